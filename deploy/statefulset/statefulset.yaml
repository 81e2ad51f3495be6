apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: holdfast
  namespace: kube-system
spec:
  serviceName: holdfast
  replicas: 2
  # A replica on a dead node must not keep the other from starting.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast
  template:
    metadata:
      labels:
        app.kubernetes.io/name: holdfast
    spec:
      serviceAccountName: holdfast
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - key: CriticalAddonsOnly
          operator: Exists
        # Only Holdfast removes this taint, so it must not keep Holdfast from running.
        - key: holdfast.csi/dead-mount
          operator: Exists
          effect: NoSchedule
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          # Without this, a drained node would count as the emptiest and block the replica.
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: holdfast
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: csi-attacher
          # No image is published. Build one with `make image`, and set its name with Kustomize's `images`.
          image: registry.example.com/holdfast:devel
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            - --http-endpoint=:8080
            # Set DETACH_GATE to observe for a trial that holds nothing.
            - --detach-gate=$(DETACH_GATE)
            # Drains do not wait for the settle window.
            - --settle-exempt=drained
            - --v=2
          env:
            - name: DETACH_GATE
              value: enforce
            # Keeps a burst of garbage within the memory limit below.
            - name: GOMEMLIMIT
              value: 200MiB
          ports:
            - name: metrics
              containerPort: 8080
          # The endpoint answers once the driver does.
          startupProbe:
            httpGet: {path: /healthz/leader-election, port: metrics}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz/leader-election, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /healthz/leader-election, port: metrics}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: csi-driver
          # The driver's controller, which must listen on /csi/csi.sock.
          image: registry.example.com/your-csi-driver:version
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: socket, mountPath: /csi}
      volumes:
        - name: socket
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: holdfast
  namespace: kube-system
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: holdfast
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: holdfast
  namespace: kube-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast

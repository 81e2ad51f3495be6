apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: holdfast
  namespace: kube-system
spec:
  template:
    spec:
      containers:
        # Named first so that they keep their places.
        - name: csi-attacher
        - name: csi-driver
          ports:
            - {name: healthz, containerPort: 9808}
          livenessProbe:
            httpGet: {path: /healthz, port: healthz}
            periodSeconds: 30
            # The EBS driver's Probe calls EC2, which can be throttled.
            timeoutSeconds: 60
            failureThreshold: 5
        - name: csi-provisioner
          image: registry.k8s.io/sig-storage/csi-provisioner:v6.4.1
          args: [--csi-address=/csi/csi.sock, --leader-election, --timeout=3m, --default-fstype=ext4, --extra-create-metadata]
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: csi-resizer
          image: registry.k8s.io/sig-storage/csi-resizer:v2.3.1
          args: [--csi-address=/csi/csi.sock, --leader-election, --timeout=3m, --handle-volume-inuse-error=false]
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: liveness-probe
          image: registry.k8s.io/sig-storage/livenessprobe:v2.20.1
          args: [--csi-address=/csi/csi.sock, --probe-timeout=60s]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /csi}

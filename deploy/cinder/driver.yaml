apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: holdfast
  namespace: kube-system
spec:
  template:
    spec:
      containers:
        - name: csi-attacher
        - name: csi-driver
          # The driver has a release for each of Kubernetes. Set yours with Kustomize's `images`.
          image: registry.k8s.io/provider-os/cinder-csi-plugin:v1.37.1
          command: [/bin/cinder-csi-plugin]
          args:
            - --endpoint=unix:///csi/csi.sock
            - --cloud-config=/etc/config/cloud.conf
            - --provide-node-service=false
            - --cluster=kubernetes
          volumeMounts:
            - {name: cloud-config, mountPath: /etc/config, readOnly: true}
      volumes:
        - name: cloud-config
          secret: {secretName: cloud-config}

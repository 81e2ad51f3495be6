apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: holdfast
  namespace: kube-system
spec:
  template:
    metadata:
      annotations:
        # Only the driver and the attacher call EC2, so only they get IRSA or Pod Identity credentials.
        eks.amazonaws.com/skip-containers: csi-provisioner,csi-resizer,liveness-probe
    spec:
      containers:
        # The Secret has AWS_REGION, and for static credentials AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
        - name: csi-attacher
          envFrom:
            - secretRef: {name: holdfast-aws}
        - name: csi-driver
          image: public.ecr.aws/ebs-csi-driver/aws-ebs-csi-driver:v1.70.0
          args: [controller, --endpoint=unix:///csi/csi.sock, --batching=true]
          envFrom:
            - secretRef: {name: holdfast-aws}

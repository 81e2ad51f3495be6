# Holdfast next to a driver's controller. An overlay supplies the driver:
# see ../cinder and ../ebs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - statefulset.yaml
labels:
  - pairs:
      app.kubernetes.io/name: holdfast

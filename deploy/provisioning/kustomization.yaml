# What a controller needs besides the attacher: the provisioner, the resizer
# and the driver's liveness probe. The Cinder and EBS overlays both use it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - path: sidecars.yaml

# The EBS controller with Holdfast. It needs AWS credentials and a region: see docs/ebs.md.
# On Kubernetes 1.33 or later, use ../ebs-1.33.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../statefulset
  - csidriver.yaml
components:
  - ../provisioning
patches:
  - path: driver.yaml
  - target: {kind: StatefulSet}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/name, value: csi-attacher}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --timeout=6m}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --worker-threads=100}
      # The driver interpolates the claim's name into the tags of a VolumeAttributesClass.
      - {op: test, path: /spec/template/spec/containers/3/name, value: csi-resizer}
      - {op: add, path: /spec/template/spec/containers/3/args/-, value: --extra-modify-metadata}

# The Cinder controller with Holdfast. It needs the Secret kube-system/cloud-config,
# with the key cloud.conf.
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
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --timeout=3m}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --default-fstype=ext4}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --detach-probe=required}

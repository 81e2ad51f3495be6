# For the provisioner and the resizer, beyond Holdfast's own role. A pod has
# one service account, so its containers share both.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast-provisioning
rules:
  # Make and remove volumes.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [create, delete]
  # Follow claims, and give one back to the scheduler if its node cannot have the volume.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch, update]
  # Report a resize.
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  # Read a volume's parameters.
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, volumeattributesclasses]
    verbs: [get, list, watch]
  # Restore from a snapshot.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots, volumesnapshotcontents]
    verbs: [get, list]
  # Keep a finalizer on the snapshot until the restore ends.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast-provisioning
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holdfast-provisioning
subjects:
  - kind: ServiceAccount
    name: holdfast
    namespace: kube-system

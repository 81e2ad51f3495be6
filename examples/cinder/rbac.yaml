# What Holdfast needs beyond the stock attacher's role. The chart has no value for it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast-cinder
rules:
  # Required, with the next two rules. The gate, drift repair and lost nodes.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # The InUse check, hand-back and lost nodes.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  # Free the volumes of lost nodes, and delete VolumeAttachments that are in the way.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [delete]
  # Notice failovers of the controller managers.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kube-controller-manager, cloud-controller-manager]
    verbs: [get, list, watch]
  # Get a handed-back VolumeAttachment back in seconds: make it again, or remind the
  # controller manager of its pod. The second also marks pods that have a dead mount.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # kubectl holdfast freeze is an annotation on the CSIDriver.
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    verbs: [get, list, watch]
  # Explain holds and repairs.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast-cinder
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holdfast-cinder
subjects:
  - kind: ServiceAccount
    name: csi-cinder-controller-sa
    namespace: kube-system

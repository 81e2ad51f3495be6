apiVersion: v1
kind: ServiceAccount
metadata:
  name: holdfast
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast
rules:
  # Attach and detach. patch also stores the finalizer and the hold reason.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list, watch, patch]
  # Report the outcome.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments/status]
    verbs: [patch]
  # Resolve volumes. patch stores the finalizer and kept attachments.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, patch]
  # Find the driver's ID for a node.
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [get, list, watch]
  # Without this rule and the next two, the sidecar starts only with --detach-gate=off.
  # get: the InUse and Unconfirmed checks, the out-of-service taint, drift repair.
  # list, watch: lost nodes, and holds that end the moment a node changes.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # The InUse check, hand-back and lost nodes: the pods of one node at a time.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # The same three: confirm that a pod's claim is bound to the volume.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  # Free the volumes of lost nodes, and delete VolumeAttachments that are in the way.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [delete]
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
  # Explain holds and repairs, also on the pods that they concern.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # A driver whose volumes set controllerPublishSecretRef also needs get on
  # those Secrets. Cinder's do if it serves several clouds: see examples/cinder/clouds-rbac.yaml.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holdfast
subjects:
  - kind: ServiceAccount
    name: holdfast
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: holdfast
  namespace: kube-system
rules:
  # Leader election. A standby watches, to take over as soon as the Lease is released.
  # The same reads show failovers of kube-controller-manager and cloud-controller-manager, which open the settle window.
  # The leader also keeps a Lease with its report for kubectl holdfast.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: holdfast
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: holdfast
subjects:
  - kind: ServiceAccount
    name: holdfast
    namespace: kube-system

# For --fail-over-stopped-nodes only. It lets Holdfast change any Node and delete any pod.
# It only touches its own taint and annotation, and terminating pods on a machine that is off.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast-fail-over-stopped-nodes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  # The next two are for the feature sudden-death, which needs EC2. Leave them out for other clouds.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # A kubelet's Lease, in kube-node-lease, can refute EC2.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast-fail-over-stopped-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holdfast-fail-over-stopped-nodes
subjects:
  # With a chart, this is ebs-csi-controller-sa or csi-cinder-controller-sa.
  - kind: ServiceAccount
    name: holdfast
    namespace: kube-system

apiVersion: v1
kind: PersistentVolume
metadata:
  annotations:
    holdfast.csi/presumed-${NODE_ID_HASH}: '{"version":1,"node":"${NODE}","nodeID":"${NODE_ID}","attachmentUID":"a61f8dc1-8425-4785-9070-226217319126","pvUID":"${PV_UID}","time":"${NOW}","claim":{"namespace":"${WORLD}","name":"${CLAIM}"}}'
  creationTimestamp: "2026-12-29T07:13:10Z"
  finalizers:
  - external-attacher/${WORLD}-csi-test
  name: ${PV}
  resourceVersion: "456"
  uid: ${PV_UID}
spec:
  accessModes:
  - ReadWriteOnce
  capacity:
    storage: 1Gi
  claimRef:
    name: ${CLAIM}
    namespace: ${WORLD}
    uid: 743a2373-eeb9-454c-8139-75e14c848648
  csi:
    driver: ${WORLD}.csi.test
    volumeHandle: ${HANDLE}
  persistentVolumeReclaimPolicy: Retain
  volumeMode: Filesystem
status:
  lastPhaseTransitionTime: "2026-12-29T07:13:10Z"
  phase: Pending

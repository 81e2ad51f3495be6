apiVersion: v1
kind: PersistentVolume
metadata:
  annotations:
    holdfast.csi/attached-since: "2026-12-29T07:13:10Z"
    holdfast.csi/held: InUse
    holdfast.csi/kept-${NODE_HASH}: '{"version":1,"node":"${NODE}","nodeID":"${NODE_ID}","attachmentUID":"dbd522c4-0bd5-4d3a-91cf-f0c21c17b404","pvUID":"${PV_UID}","time":"2026-12-29T07:13:10Z","claim":{"namespace":"${WORLD}","name":"${CLAIM}"}}'
  creationTimestamp: "2026-12-29T07:13:10Z"
  finalizers:
  - external-attacher/${WORLD}-csi-test
  name: ${PV}
  resourceVersion: "377"
  uid: ${PV_UID}
spec:
  accessModes:
  - ReadWriteOnce
  capacity:
    storage: 1Gi
  claimRef:
    name: ${CLAIM}
    namespace: ${WORLD}
    uid: c238682d-b539-4c43-8496-d8c9317ced33
  csi:
    driver: ${WORLD}.csi.test
    volumeHandle: ${HANDLE}
  persistentVolumeReclaimPolicy: Retain
  volumeMode: Filesystem
status:
  lastPhaseTransitionTime: "2026-12-29T07:13:10Z"
  phase: Pending

apiVersion: v1
kind: PersistentVolume
metadata:
  annotations:
    holdfast.csi/attached-since: "2027-01-08T13:25:13Z"
    holdfast.csi/held: InUse
    holdfast.csi/history: '{"version":1,"entries":[{"time":"2027-01-08T13:25:18Z","node":"${NODE}","event":"HandedBack","message":"VolumeAttachment
      ${VA} was deleted,
      but pod ${WORLD}/${POD} on node ${NODE} uses the volume (InUse).
      Volume ${HANDLE} stays attached until the VolumeAttachment is made
      again. To detach anyway: kubectl annotate --overwrite pv ${PV} holdfast.csi/detach=allow"}]}'
    holdfast.csi/kept-${NODE_HASH}: '{"version":1,"node":"${NODE}","nodeID":"${NODE_ID}","attachmentUID":"f82a3dd9-a907-4e38-babc-dfc5d2df5a9f","pvUID":"${PV_UID}","time":"2027-01-08T13:25:17Z","claim":{"namespace":"${WORLD}","name":"${CLAIM}"},"attachedSince":"2027-01-08T13:25:13Z"}'
  creationTimestamp: "2027-01-08T13:25:12Z"
  finalizers:
  - external-attacher/${WORLD}-csi-test
  name: ${PV}
  resourceVersion: "416"
  uid: ${PV_UID}
spec:
  accessModes:
  - ReadWriteOnce
  capacity:
    storage: 1Gi
  claimRef:
    name: ${CLAIM}
    namespace: ${WORLD}
    uid: 467fd8a1-a6c5-4b3f-a8c8-52aa2ec4d660
  csi:
    driver: ${WORLD}.csi.test
    volumeHandle: ${HANDLE}
  persistentVolumeReclaimPolicy: Retain
  volumeMode: Filesystem
status:
  lastPhaseTransitionTime: "2027-01-08T13:25:12Z"
  phase: Pending

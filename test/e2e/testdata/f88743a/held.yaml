apiVersion: v1
kind: PersistentVolume
metadata:
  annotations:
    holdfast.csi/history: '{"version":1,"entries":[{"time":"2027-01-08T13:25:17Z","node":"${NODE}","event":"DetachHeld","reason":"InUse","message":"Detach
      of volume ${HANDLE} is held (InUse): pod ${WORLD}/${POD} on
      node ${NODE} uses the volume. To detach anyway: kubectl annotate --overwrite
      volumeattachment ${VA}
      holdfast.csi/detach=allow"}]}'
  creationTimestamp: "2027-01-08T13:25:13Z"
  finalizers:
  - external-attacher/${WORLD}-csi-test
  name: ${PV}
  resourceVersion: "410"
  uid: ${PV_UID}
spec:
  accessModes:
  - ReadWriteOnce
  capacity:
    storage: 1Gi
  claimRef:
    name: ${CLAIM}
    namespace: ${WORLD}
    uid: 09402341-2d29-444d-8095-8bcd2c054062
  csi:
    driver: ${WORLD}.csi.test
    volumeHandle: ${HANDLE}
  persistentVolumeReclaimPolicy: Retain
  volumeMode: Filesystem
status:
  lastPhaseTransitionTime: "2027-01-08T13:25:13Z"
  phase: Pending
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata:
  annotations:
    csi.alpha.kubernetes.io/node-id: ${NODE_ID}
    holdfast.csi/attachment: '{"version":1,"volumeHandle":"${HANDLE}","nodeID":"${NODE_ID}","claim":{"namespace":"${WORLD}","name":"${CLAIM}"},"marksDetach":true}'
    holdfast.csi/held: InUse
  creationTimestamp: "2027-01-08T13:25:14Z"
  deletionGracePeriodSeconds: 0
  deletionTimestamp: "2027-01-08T13:25:16Z"
  finalizers:
  - external-attacher/${WORLD}-csi-test
  name: ${VA}
  resourceVersion: "373"
  uid: c96420aa-5d7a-43f7-8210-82b3dd0920e1
spec:
  attacher: ${WORLD}.csi.test
  nodeName: ${NODE}
  source:
    persistentVolumeName: ${PV}
status:
  attached: true
  attachmentMetadata:
    device: /dev/${HANDLE}

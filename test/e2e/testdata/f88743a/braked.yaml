apiVersion: v1
kind: PersistentVolume
metadata:
  annotations:
    holdfast.csi/history: '{"version":1,"entries":[{"time":"2027-01-08T13:25:21Z","node":"${NODE}","event":"DetachHeld","reason":"Outage","message":"Detach
      of volume ${HANDLE} is held (Outage): node ${NODE} is missing,
      and was down in an outage, so its machine may well be running; the brake lasts
      for 1m30s more at most. To detach anyway: kubectl annotate --overwrite volumeattachment
      ${VA} holdfast.csi/detach=allow"}]}'
  creationTimestamp: "2027-01-08T13:25:13Z"
  finalizers:
  - external-attacher/${WORLD}-csi-test
  name: ${PV}
  resourceVersion: "433"
  uid: ${PV_UID}
spec:
  accessModes:
  - ReadWriteOnce
  capacity:
    storage: 1Gi
  claimRef:
    name: ${CLAIM}
    namespace: ${WORLD}
    uid: da7455c1-327b-4d33-9a9b-772ffcccab71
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
    holdfast.csi/braked-for: 30s
    holdfast.csi/held: Outage
  creationTimestamp: "2027-01-08T13:25:14Z"
  deletionGracePeriodSeconds: 0
  deletionTimestamp: "2027-01-08T13:25:21Z"
  finalizers:
  - external-attacher/${WORLD}-csi-test
  name: ${VA}
  resourceVersion: "477"
  uid: 53f330ad-1e3b-4723-94a8-fde44b9aa8e8
spec:
  attacher: ${WORLD}.csi.test
  nodeName: ${NODE}
  source:
    persistentVolumeName: ${PV}
status:
  attached: true
  attachmentMetadata:
    device: /dev/${HANDLE}

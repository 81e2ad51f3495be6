apiVersion: v1
kind: PersistentVolume
metadata:
  creationTimestamp: "2027-01-08T13:25:12Z"
  finalizers:
  - external-attacher/${WORLD}-csi-test
  name: ${PV}
  resourceVersion: "424"
  uid: ${PV_UID}
spec:
  accessModes:
  - ReadWriteOnce
  capacity:
    storage: 1Gi
  claimRef:
    name: ${CLAIM}
    namespace: ${WORLD}
    uid: 2d85d5ef-f7a3-4d76-96b8-5f318969bb20
  csi:
    driver: ${WORLD}.csi.test
    volumeHandle: ${HANDLE}
  persistentVolumeReclaimPolicy: Retain
  volumeMode: Filesystem
status:
  lastPhaseTransitionTime: "2027-01-08T13:25:12Z"
  phase: Pending
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata:
  annotations:
    csi.alpha.kubernetes.io/node-id: ${NODE_ID}
    holdfast.csi/attached-since: "2027-01-08T13:25:13Z"
    holdfast.csi/attachment: '{"version":1,"volumeHandle":"${HANDLE}","nodeID":"${NODE_ID}","claim":{"namespace":"${WORLD}","name":"${CLAIM}"},"marksDetach":true}'
  creationTimestamp: "2027-01-08T13:25:19Z"
  finalizers:
  - external-attacher/${WORLD}-csi-test
  name: ${VA}
  resourceVersion: "420"
  uid: 80d99ee5-670b-48a5-a165-a4d5e1157f3e
spec:
  attacher: ${WORLD}.csi.test
  nodeName: ${NODE}
  source:
    persistentVolumeName: ${PV}
status:
  attached: true
  attachmentMetadata:
    device: /dev/${HANDLE}

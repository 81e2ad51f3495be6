apiVersion: v1
kind: PersistentVolume
metadata:
  creationTimestamp: "2027-01-08T13:25:12Z"
  finalizers:
  - external-attacher/${WORLD}-csi-test
  name: ${PV}
  resourceVersion: "322"
  uid: ${PV_UID}
spec:
  accessModes:
  - ReadWriteOnce
  capacity:
    storage: 1Gi
  claimRef:
    name: ${CLAIM}
    namespace: ${WORLD}
    uid: 1133d6c8-c237-4d3a-bbf6-b8f929db0dec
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
    holdfast.csi/attachment: '{"version":1,"volumeHandle":"${HANDLE}","nodeID":"${NODE_ID}","claim":{"namespace":"${WORLD}","name":"${CLAIM}"},"marksDetach":true}'
    holdfast.csi/unmarked: ${WORLD}/${POD}/${POD_UID}
  creationTimestamp: "2027-01-08T13:25:13Z"
  finalizers:
  - external-attacher/${WORLD}-csi-test
  name: ${VA}
  resourceVersion: "447"
  uid: 0ab9b724-5f15-4070-a108-0239dab2267c
spec:
  attacher: ${WORLD}.csi.test
  nodeName: ${NODE}
  source:
    persistentVolumeName: ${PV}
status:
  attached: true
  attachmentMetadata:
    device: /dev/${HANDLE}

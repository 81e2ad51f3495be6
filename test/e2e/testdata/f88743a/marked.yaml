apiVersion: v1
kind: PersistentVolume
metadata:
  creationTimestamp: "2027-01-08T13:25:12Z"
  finalizers:
  - external-attacher/${WORLD}-csi-test
  name: ${PV}
  resourceVersion: "307"
  uid: ${PV_UID}
spec:
  accessModes:
  - ReadWriteOnce
  capacity:
    storage: 1Gi
  claimRef:
    name: ${CLAIM}
    namespace: ${WORLD}
    uid: 542271d4-4df1-4b3c-ba11-932c00583ded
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
  creationTimestamp: "2027-01-08T13:25:13Z"
  finalizers:
  - external-attacher/${WORLD}-csi-test
  name: ${VA}
  resourceVersion: "448"
  uid: 06e5e320-2fb3-4416-b0d3-9822cf1afa67
spec:
  attacher: ${WORLD}.csi.test
  nodeName: ${NODE}
  source:
    persistentVolumeName: ${PV}
status:
  attached: true
  attachmentMetadata:
    device: /dev/${HANDLE}
---
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2027-01-08T13:25:15Z"
  generation: 1
  name: ${POD}
  namespace: ${WORLD}
  ownerReferences:
  - apiVersion: apps/v1
    controller: true
    kind: StatefulSet
    name: db
    uid: db
  resourceVersion: "436"
  uid: ${POD_UID}
spec:
  containers:
  - image: db
    imagePullPolicy: Always
    name: db
    resources: {}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - mountPath: /data
      name: data
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: ${NODE}
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: default-scheduler
  securityContext: {}
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
  volumes:
  - name: data
    persistentVolumeClaim:
      claimName: ${CLAIM}
status:
  conditions:
  - lastProbeTime: "2027-01-08T13:25:26Z"
    lastTransitionTime: "2027-01-08T13:25:26Z"
    message: Volume ${HANDLE} was detached from node ${NODE} outside
      Kubernetes, so a mount of it has probably gone bad. Once it is attached again,
      restart the pod.
    reason: VolumeDropped
    status: "True"
    type: holdfast.csi/AttachmentLost
  - lastProbeTime: "2027-01-08T13:25:26Z"
    lastTransitionTime: "2027-01-08T13:25:26Z"
    message: Volume ${HANDLE} was detached from node ${NODE} outside
      Kubernetes, so a mount of it has probably gone bad. Once it is attached again,
      restart the pod.
    reason: VolumeDropped
    status: "True"
    type: holdfast.csi/lost-${DRIVER_HASH}-${HANDLE_HASH}
  - lastProbeTime: null
    lastTransitionTime: null
    status: "True"
    type: Ready
  containerStatuses:
  - image: db
    imageID: ""
    lastState: {}
    name: db
    ready: false
    restartCount: 0
    state:
      running:
        startedAt: null
  phase: Running
  qosClass: BestEffort

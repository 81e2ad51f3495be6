apiVersion: v1
kind: PersistentVolume
metadata:
  creationTimestamp: "2026-12-29T07:13:10Z"
  finalizers:
  - external-attacher/${WORLD}-csi-test
  name: ${PV}
  resourceVersion: "317"
  uid: ${PV_UID}
spec:
  accessModes:
  - ReadWriteOnce
  capacity:
    storage: 1Gi
  claimRef:
    name: ${CLAIM}
    namespace: ${WORLD}
    uid: a76cc87e-3d65-4aad-b7ef-657f454a0a80
  csi:
    driver: ${WORLD}.csi.test
    volumeHandle: ${HANDLE}
  persistentVolumeReclaimPolicy: Retain
  volumeMode: Filesystem
status:
  lastPhaseTransitionTime: "2026-12-29T07:13:10Z"
  phase: Pending
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata:
  annotations:
    csi.alpha.kubernetes.io/node-id: ${NODE_ID}
    holdfast.csi/attachment: '{"version":1,"volumeHandle":"${HANDLE}","nodeID":"${NODE_ID}","claim":{"namespace":"${WORLD}","name":"${CLAIM}"}}'
  creationTimestamp: "2026-12-29T07:13:10Z"
  finalizers:
  - external-attacher/${WORLD}-csi-test
  name: ${VA}
  resourceVersion: "418"
  uid: ce916022-14ff-4408-be9e-05ff9c97ebe0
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
  creationTimestamp: "2026-12-29T07:13:10Z"
  generation: 1
  name: ${POD}
  namespace: ${WORLD}
  ownerReferences:
  - apiVersion: apps/v1
    controller: true
    kind: StatefulSet
    name: db
    uid: db
  resourceVersion: "402"
  uid: 15f1db49-f9bd-4a9b-a92c-54aa63ab9da6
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
  - lastProbeTime: "2026-12-29T07:13:10Z"
    lastTransitionTime: "2026-12-29T07:13:10Z"
    message: Volume ${HANDLE} was detached from node ${NODE} outside
      Kubernetes, so a mount of it has probably gone bad. Once it is attached again,
      restart the pod.
    reason: VolumeDropped
    status: "True"
    type: holdfast.csi/AttachmentLost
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

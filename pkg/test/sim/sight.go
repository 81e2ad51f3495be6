package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

const (
	namespace   = "shop"
	podsPerNode = 4
)

func claimOf(v int) string { return "data-" + handleOf(v) }

// NodeObject is a Node. The zero value is one that has always been Ready.
type NodeObject struct {
	// Silent says that no kubelet speaks for it, and Unready that one is alive and not Ready.
	Missing, Silent, Unready bool
	// Disrupted is Karpenter's taint, and Deleting a deletionTimestamp. Unmanaged says that the controller manager does not attach its volumes.
	Disrupted, Cordoned, Deleting, Unmanaged bool
	// WasUnreachable is true for a missing Node whose last version had Ready=Unknown.
	WasUnreachable bool
	BootCount      uint8
	// Shutdown is the cloud's taint, OutOfService an operator's, and FailedOver and Closed are the sidecar's.
	Shutdown, OutOfService, FailedOver, Closed bool
	InUse, Attached                            Volumes
	// LooksReady says that Kubernetes has yet to notice that it is Silent. CalledOff is the sidecar's annotation, until kubelet reports.
	LooksReady, CalledOff bool
	// Rewound says that it is from a backup, and that kubelet has not noticed.
	Rewound bool
	// The times are seconds since Epoch. Heartbeat is lastHeartbeatTime, by kubelet's clock.
	CreatedAt, ReadyAt, ClosedAt, Heartbeat int32
}

func bootIDOf(bootCount uint8) string { return fmt.Sprint("boot-", bootCount) }

func (n NodeObject) ready() bool { return !n.Silent && !n.Unready }

// Owner is the kind of a pod's controller.
type Owner uint8

const (
	replicaSet Owner = iota
	statefulSet
	noOwner
)

// PodObject is a Pod.
type PodObject struct {
	UID   uint16
	Phase Phase
	Owner Owner
	// Marks has the volumes for which it has the condition of a dead mount.
	Volumes, Marks Volumes
	// HasRun says that it waits again, after it has run before a reboot or on another machine. Tolerant says that no taint evicts it.
	HasRun, Tolerant bool
	// MarkedBoot is the node's BootCount in its LostMount condition.
	MarkedBoot uint8
}

func (p PodObject) uid() types.UID { return types.UID(fmt.Sprint("pod-", p.UID)) }

// Sight is what the API server holds of a node.
type Sight struct {
	Node   NodeObject
	Pods   [podsPerNode]PodObject
	Frozen bool
}

// nodeObject adds status.volumesAttached.
func (w *World) nodeObject(n int) NodeObject {
	node := w.Nodes[n].NodeObject
	if node.Missing {
		return NodeObject{Missing: true, Silent: true, WasUnreachable: node.WasUnreachable}
	}
	for v := range w.PVs {
		if link := w.Links[v*len(w.Nodes)+n]; link.Unnoticed || (link.VA.remade || link.VA.attached) && !link.VA.deleted && !link.Restored {
			node.Attached |= 1 << v
		}
	}
	return node
}

func (w *World) sightOf(n int) Sight {
	sight := Sight{Node: w.nodeObject(n), Frozen: w.Frozen}
	pods := sight.Pods[:0]
	for _, pod := range w.Pods {
		if int(pod.Node) == n && pod.inAPI() {
			if pod.Phase == mounted {
				pod.Phase = pending
			}
			pods = append(pods, pod.PodObject)
		}
	}
	slices.SortFunc(pods, func(a, b PodObject) int { return cmp.Or(cmp.Compare(a.UID, b.UID), cmp.Compare(a.Phase, b.Phase)) })
	return sight
}

func uniqueName(v int) corev1.UniqueVolumeName {
	return volume.Volume{Driver: driver, Handle: handleOf(v)}.UniqueName()
}

func (w *World) timeOf(seconds int32) metav1.Time {
	if w.Timeless {
		return metav1.NewTime(w.objectTime().Add(time.Duration(seconds) * time.Second))
	}
	return metav1.NewTime(Epoch.Add(time.Duration(seconds) * time.Second))
}

func (w *World) realNode(n NodeObject) *corev1.Node {
	if n.Missing {
		return nil
	}
	ready := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: w.timeOf(n.ReadyAt), LastHeartbeatTime: w.timeOf(n.Heartbeat)}
	if n.Silent && !n.LooksReady {
		ready.Status = corev1.ConditionUnknown
	} else if n.Unready {
		ready.Status = corev1.ConditionFalse
	}
	node := &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: n.Cordoned}, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{ready}}}
	node.Status.NodeInfo.BootID = bootIDOf(n.BootCount)
	if node.CreationTimestamp = w.timeOf(n.CreatedAt); n.Deleting {
		node.DeletionTimestamp = &node.CreationTimestamp
	}
	if !n.Unmanaged {
		node.Annotations = map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
	}
	if n.CalledOff {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, api.AnnotationOffSince, observe.LastReport(node))
	}
	taint := func(has bool, t corev1.Taint) {
		if has {
			t.TimeAdded = new(w.timeOf(n.ClosedAt))
			node.Spec.Taints = append(node.Spec.Taints, t)
		}
	}
	taint(n.Disrupted, corev1.Taint{Key: "karpenter.sh/disrupted"})
	taint(n.Shutdown, corev1.Taint{Key: "node.cloudprovider.kubernetes.io/shutdown"})
	taint(n.OutOfService, corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute})
	taint(n.FailedOver, observe.OurTaint)
	taint(n.Closed, observe.ClosingTaint)
	for v := range w.PVs {
		if n.InUse.has(v) {
			node.Status.VolumesInUse = append(node.Status.VolumesInUse, uniqueName(v))
		}
		if n.Attached.has(v) {
			node.Status.VolumesAttached = append(node.Status.VolumesAttached, corev1.AttachedVolume{Name: uniqueName(v)})
		}
	}
	return node
}

// nodeState is what a read of a Node says, of no volume.
func (w *World) nodeState(n int) gate.Node {
	object := w.nodeObject(n)
	state := remember(w, &w.memo.nodes, object, func() gate.Node { return observe.NodeState("", w.realNode(object), "") })
	state.Name = nodeNames[n]
	return state
}

func (w *World) realPods(sight Sight) (pods []corev1.Pod) {
	for _, p := range sight.Pods {
		if p.Phase == absent {
			continue
		}
		pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: string(p.uid()), UID: p.uid()}}
		if p.Owner != noOwner {
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: [...]string{"ReplicaSet", "StatefulSet"}[p.Owner], Controller: new(true)}}
		}
		if p.Phase >= running {
			pod.Status.Phase = corev1.PodRunning
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
		}
		if p.Phase == pending && p.HasRun {
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: 1, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}}}}
		}
		if p.Phase == evicted {
			pod.DeletionTimestamp = new(metav1.NewTime(Epoch))
		}
		condition := func(kind string) {
			pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: corev1.PodConditionType(kind), Status: corev1.ConditionTrue, Message: "lost"})
		}
		if p.Marks != 0 {
			condition(api.ConditionAttachmentLost)
			pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: api.ConditionLostMount, Status: corev1.ConditionTrue, Message: bootIDOf(p.MarkedBoot)})
		}
		for v := range w.PVs {
			if p.Volumes.has(v) {
				pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claimOf(v)}}})
			}
			if p.Marks.has(v) {
				condition(api.LostCondition(driver, handleOf(v)))
			}
		}
		pods = append(pods, pod)
	}
	return pods
}

var errInjected, errDenied = errors.New("injected"), errors.New("this sidecar may not read nodes, pods and claims")

// use is the outcome of a Read, by the production reader's rules.
func (w *World) use(step plan.Step, node string, sight Sight, at time.Time) gate.VolumeUsage {
	if !w.HasCorePermissions {
		return gate.VolumeUsage{ReadAt: at, Node: gate.Node{Name: node}, Err: errDenied}
	}
	query := w.codec.Query(step.Of)
	query.ByName, query.Trusted = step.ByName, step.VerifiedPodUID
	use := gate.VolumeUsage{ReadAt: at, Node: observe.NodeState(node, w.realNode(sight.Node), query.UniqueName())}
	use.Pods = must(query.Wanting(observe.UsersOf(driver, w.realPods(sight)), func(claim api.Ref) (*string, error) {
		for v, pv := range w.Sidecar.Cache.PVs {
			if claim.Name == claimOf(v) && pv != noPV {
				return &pv.object.Name, nil
			}
		}
		return nil, nil
	}))
	if sight.Frozen && step.ForGate {
		use.Freeze.Until = Epoch.AddDate(100, 0, 0)
	}
	return use
}

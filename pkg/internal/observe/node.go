package observe

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

const (
	taintShutdown     = "node.cloudprovider.kubernetes.io/shutdown"
	taintKarpenter    = "karpenter.sh/disrupted"
	taintAutoscaler   = "ToBeDeletedByClusterAutoscaler"
	annotationManaged = "volumes.kubernetes.io/controller-managed-attach-detach"
)

// OurTaint is the one that --fail-over-stopped-nodes adds.
var OurTaint = corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: api.TaintValue, Effect: corev1.TaintEffectNoExecute}

// IsOurs reports whether a taint is OurTaint.
func IsOurs(t corev1.Taint) bool { return t.MatchTaint(&OurTaint) && t.Value == OurTaint.Value }

// ClosingTaint is the one that --restart-pods adds.
var ClosingTaint = corev1.Taint{Key: api.TaintDeadMount, Effect: corev1.TaintEffectNoSchedule}

// IsClosing reports whether a taint is ClosingTaint.
func IsClosing(t corev1.Taint) bool { return t.MatchTaint(&ClosingTaint) }

// NodeState is what a Node, or nil for none, says of itself and of one volume.
func NodeState(name string, node *corev1.Node, volume corev1.UniqueVolumeName) gate.Node {
	state := gate.Node{Name: name, Known: true}
	if node == nil {
		return state
	}
	state.Exists, state.CreatedAt, state.Cordoned = true, node.CreationTimestamp.Time, node.Spec.Unschedulable
	_, state.ControllerManaged = node.Annotations[annotationManaged]
	ready := ReadyOf(node)
	if state.Heartbeat = ready.LastHeartbeatTime.Time; ready.Status == corev1.ConditionTrue {
		state.Ready, state.ReadyAt = true, ready.LastTransitionTime.Time
	}
	// Unknown is the node lifecycle controller's word, not kubelet's.
	state.KubeletReporting = state.Ready || ready.Status == corev1.ConditionFalse
	state.Deleting, state.BootID = node.DeletionTimestamp != nil, node.Status.NodeInfo.BootID
	for _, t := range node.Spec.Taints {
		// The controller manager goes by the key alone, and so does the override.
		state.HasOutOfServiceTaint = state.HasOutOfServiceTaint || t.Key == corev1.TaintNodeOutOfService && !IsOurs(t)
		state.HasFailoverTaint = state.HasFailoverTaint || IsOurs(t)
		state.HasShutdownTaint = state.HasShutdownTaint || t.Key == taintShutdown
		state.HasAutoscalerTaint = state.HasAutoscalerTaint || t.Key == taintKarpenter || t.Key == taintAutoscaler
		state.HasKarpenterTaint = state.HasKarpenterTaint || t.Key == taintKarpenter
		if IsClosing(t) {
			state.HasDeadMountTaint, state.DeadMountTaintAddedAt = true, ptr.Deref(t.TimeAdded, metav1.Time{}).Time
		}
	}
	if state.HasFailoverTaint && node.Annotations[api.AnnotationOffSince] == LastReport(node) {
		state.InstanceStopConfirmed, state.HasShutdownTaint, state.Ready, state.KubeletReporting, state.ReadyAt = true, true, false, false, time.Time{}
	}
	state.InVolumesInUse = slices.Contains(node.Status.VolumesInUse, volume)
	state.InVolumesAttached = slices.ContainsFunc(node.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return v.Name == volume })
	return state
}

// LastReport returns the time of kubelet's last report, by its own clock.
func LastReport(node *corev1.Node) string {
	return ReadyOf(node).LastHeartbeatTime.UTC().Format(time.RFC3339)
}

// ReadyOf returns the Ready condition, which is empty if there is none or no Node.
func ReadyOf(node *corev1.Node) corev1.NodeCondition {
	if node != nil {
		if n := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady }); n >= 0 {
			return node.Status.Conditions[n]
		}
	}
	return corev1.NodeCondition{}
}

// trimNode cuts a Node down to what NodeState reads.
func trimNode(node *corev1.Node) {
	trimmed := corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion, CreationTimestamp: node.CreationTimestamp, DeletionTimestamp: node.DeletionTimestamp},
		Spec:       corev1.NodeSpec{Unschedulable: node.Spec.Unschedulable, Taints: node.Spec.Taints},
		Status:     corev1.NodeStatus{VolumesInUse: node.Status.VolumesInUse, VolumesAttached: node.Status.VolumesAttached},
	}
	trimmed.Status.NodeInfo.BootID = node.Status.NodeInfo.BootID
	state := NodeState(node.Name, node, "")
	if ready := ReadyOf(node); ready.Type != "" {
		ready.Reason, ready.Message = "", ""
		trimmed.Status.Conditions = []corev1.NodeCondition{ready}
	}
	if state.ControllerManaged {
		metav1.SetMetaDataAnnotation(&trimmed.ObjectMeta, annotationManaged, "true")
	}
	if state.InstanceStopConfirmed {
		metav1.SetMetaDataAnnotation(&trimmed.ObjectMeta, api.AnnotationOffSince, LastReport(&trimmed))
	}
	*node = trimmed
}

// ModelOf is what a Node, or nil for none, says of itself and of all its volumes.
func ModelOf(name string, node *corev1.Node) model.Node {
	state := model.Node{Node: NodeState(name, node, "")}
	state.Heartbeat = time.Time{} // a report with no news is no change
	if node != nil {
		for _, volume := range node.Status.VolumesInUse {
			state.VolumesInUse = append(state.VolumesInUse, string(volume))
		}
		for _, volume := range node.Status.VolumesAttached {
			state.VolumesAttached = append(state.VolumesAttached, string(volume.Name))
		}
	}
	return state
}

package podrestart

import (
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
)

// A node stays closed for MinTaintDuration, within which the eviction must be made, and for MaxTaintDuration if the pod does not go.
const (
	MinTaintDuration = 10 * time.Second
	MaxTaintDuration = 5 * time.Minute
)

// NeedsTaint reports whether a pod's eviction needs the taint first, given all pods on its node that want the volume.
// kubelet keeps the dead staging mount for as long as any of them is there, and gives it to each new one.
func NeedsTaint(pod gate.Pod, wanting []gate.Pod) bool {
	return !pod.OwnedByStatefulSet || len(wanting) > 1
}

// ShouldRemoveTaint reports whether to remove the taint. leaving says that a pod with a dead mount may have
// yet to go from there. It goes by the node and its pods alone, so any leader of any driver can tell.
func ShouldRemoveTaint(node gate.Node, leaving bool, now time.Time) bool {
	age := now.Sub(node.DeadMountTaintAddedAt).Abs()
	return node.HasDeadMountTaint && (age >= MaxTaintDuration || age >= MinTaintDuration && !leaving)
}

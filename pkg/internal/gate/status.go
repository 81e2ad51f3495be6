package gate

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

// NeedsReferenceStatus reports whether the Node may come from a snapshot of etcd that is older than the volume's last mount.
// A restore to before the attach also removes the VA, so a first VA needs no reference unless a restore is suspected.
func (r DetachRequest) NeedsReferenceStatus() bool {
	return r.OutlivedVA || !r.Observations.RestoreCutoff.IsZero() || r.Observations.ReferenceStatus.Observed
}

// HasCurrentStatus reports whether kubelet has posted the Node's status after the reference status, if one is needed.
func (in Input) HasCurrentStatus() bool {
	node, reference := in.getInstanceNode(), in.Request.Observations.ReferenceStatus
	if !in.Request.NeedsReferenceStatus() {
		return true
	}
	if !reference.Observed {
		return false
	}
	// Heartbeats have a resolution of one second, and only kubelet removes an entry from volumesInUse.
	unmounted := reference.InUse && node.Exists && !node.InVolumesInUse && node.Heartbeat.Equal(reference.Heartbeat.Time)
	return unmounted || node.Heartbeat.After(reference.Heartbeat.Time)
}

// mayBeFromSnapshot reports whether one of the Node's taints may be out of date, given whether the reference status had it.
// kubelet does not remove taints, so a current status says nothing about them.
func (in Input) mayBeFromSnapshot(inReference bool) bool {
	return inReference || in.Request.NeedsReferenceStatus() && !in.Request.Observations.ReferenceStatus.Observed
}

// GetUpdatedReference returns the reference status after a read of the Node. A lower heartbeat replaces the
// reference: either etcd has been restored again, or kubelet's clock has been set back.
func (in Input) GetUpdatedReference() api.ReferenceStatus {
	reference, node := in.Request.Observations.ReferenceStatus, in.Usage.Node
	if !node.Exists {
		node = in.getInstanceNode()
	}
	wentBack := node.Exists && node.Heartbeat.Before(reference.Heartbeat.Time)
	if reference.Observed && !wentBack {
		// A taint that is added again after its removal does not come from the snapshot.
		reference.OutOfServiceTaint = reference.OutOfServiceTaint && node.HasOutOfServiceTaint
		reference.ShutdownTaint = reference.ShutdownTaint && node.HasShutdownTaint
		return reference
	}
	reference = NewReference(node)
	reference.OutOfServiceTaint, reference.ShutdownTaint = node.HasOutOfServiceTaint, node.HasShutdownTaint
	return reference
}

// NewReference returns a reference that only a later status of the Node supersedes. It disqualifies no taint.
func NewReference(node Node) api.ReferenceStatus {
	return api.ReferenceStatus{Observed: true, Heartbeat: metav1.NewTime(node.Heartbeat), InUse: node.InVolumesInUse}
}

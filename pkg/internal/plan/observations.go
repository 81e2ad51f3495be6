package plan

import (
	"slices"
	"strings"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// NodeChanged records a Node from the watch, or its deletion. Only the watch has a deleted Node's last state, so
// each attachment that was in use on a Ready node stores that.
func (p *Planner) NodeChanged(current model.Node, now time.Time) {
	node := p.Node(current.Name)
	wasRemoved := !current.Exists || current.CreatedAt.After(node.CreatedAt) // a new list can skip the deletion
	if wasRemoved && node.Ready && !node.IsDraining() {
		for _, entry := range node.VolumesInUse {
			p.recordRemovalInUse(node.Node, entry)
		}
	}
	p.Cluster.NodeChanged(current, now)
}

// recordRemovalInUse flags the attachments of one entry of status.volumesInUse, including those of the instance's former node name.
func (p *Planner) recordRemovalInUse(node model.Node, entry string) {
	_, handle, _ := strings.Cut(entry, "^")
	v := p.volumes[model.VolumeID{Handle: handle}]
	if v == nil {
		return
	}
	for _, a := range v.attachments {
		isSameInstance := a.Node == node.Name || slices.Contains(p.env.NodesWithID(a.NodeID), node.Name)
		if a.MayBeAttached() && isSameInstance && string(a.UniqueName()) == entry {
			a.Observations.NodeRemovedInUse = true
			p.env.Enqueue(v.id)
		}
	}
}

// refreshObservations applies the Node's state in the watch to the attachment's observations.
func (r reconciler) refreshObservations() {
	observations := &r.a.Observations
	if observations.NodeRemovedInUse && r.n.Ready && r.a.CurrentID == r.a.NodeID && r.GetCachedNode(&r.a.Attachment).InVolumesInUse {
		observations.NodeRemovedInUse = false
	}
	if r.a.IsActiveVA() && slices.Contains(r.v.markedNodes, r.a.Node) {
		observations.PodsMarked = true
	}
	if observations.PodsMarked && !r.a.HasNodeIDChanged() {
		r.rememberMarkedNode()
	}
	if reference := &observations.ReferenceStatus; r.a.IsActiveVA() && r.n.Exists { // the gate's reads do this for a detach request
		reference.OutOfServiceTaint = reference.OutOfServiceTaint && r.n.HasOutOfServiceTaint
		reference.ShutdownTaint = reference.ShutdownTaint && r.n.HasShutdownTaint
	}
	if r.n.Exists {
		observations.ShutdownTaintStale = r.n.ShutdownTaintStale || observations.ShutdownTaintStale && r.n.HasShutdownTaint
	}
}

// storeObservations writes them for the next leader, if the VA or record has others.
func (r reconciler) storeObservations() Step {
	if !r.a.isRecorded() || r.a.Observations.Equal(r.a.StoredObservations) {
		return Step{}
	}
	return newStep(StoreObservations, Upkeep)
}

// shareObservations passes observations between the attachments of one node ID that have the same node name.
func shareObservations(attachments []*attachment) {
	for _, a := range attachments {
		for _, other := range attachments {
			if other == a || other.Node != a.Node || !other.MayBeAttached() || other.State == model.Foreign {
				continue
			}
			ours, theirs := &a.Observations, other.Observations
			ours.NodeRemovedInUse = ours.NodeRemovedInUse || theirs.NodeRemovedInUse
			ours.ShutdownTaintStale = ours.ShutdownTaintStale || theirs.ShutdownTaintStale
			ours.PodsMarked = ours.PodsMarked || theirs.PodsMarked
			if a.IsActiveVA() && (a.outlivedVA() || other.IsRecord()) && other.isRecorded() && !ours.ReferenceStatus.Observed {
				ours.ReferenceStatus = other.getObservationsForSuccessor().ReferenceStatus
			}
		}
	}
}

// outlivedVA reports whether the attachment is a record or an orphan, or a VA that has taken over from one.
func (a *attachment) outlivedVA() bool { return !a.IsVA() || a.AttachedSince.Before(a.CreatedAt) }

// readReferenceStatus gives a live VA the reference status that its record lacked.
// If it were read only at the detach, it would already include the unmount, and the next status can take five minutes.
func (r reconciler) readReferenceStatus() Step {
	a := r.a
	if !a.outlivedVA() || a.Observations.ReferenceStatus.Observed || !r.HasCorePermissions || r.Mode == gate.Off {
		return Step{}
	}
	if !r.hasReadWithin(gate.MaxObservationAge) {
		return r.newReadStep(Upkeep, true)
	}
	if a.usage.Err != nil {
		return newWait("", gate.MaxObservationAge-r.timeSince(a.usage.ReadAt))
	}
	a.Observations.ReferenceStatus = gate.NewReference(a.usage.Node)
	return replanStep
}

// getObservationsForSuccessor returns what a record or VA that replaces the attachment starts with.
func (a *attachment) getObservationsForSuccessor() api.Observations {
	observations := a.Observations
	observations.ListedOnlyAfterStage = a.isListedOnlyAfterStage()
	switch {
	case a.State == model.Foreign:
		observations.ReferenceStatus = api.ReferenceStatus{}
	case !a.outlivedVA() && observations.RestoreCutoff.IsZero():
		// A first VA shows that etcd has not gone back to before the attach, so every status is current.
		observations.ReferenceStatus.Observed = true
	}
	return observations
}

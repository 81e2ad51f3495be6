package plan

import (
	"cmp"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

const (
	// A VA that may be unwanted is looked at every gate.ConfirmationInterval for fastPollDuration, which is longer than the default eviction takes, and then every slowPollInterval.
	fastPollDuration, slowPollInterval = 10 * time.Minute, time.Minute
	// staleVATimeout is how long a VA that keeps failing, or is forgotten, may keep another node waiting.
	staleVATimeout = 10 * time.Second
)

// staleVAState has the time since which an attached VA may have been forgotten.
type staleVAState struct{ since time.Time }

// deleteIfStale has the reasons for which Holdfast deletes a VA. The deletion is only a request, and passes the gate like any other.
func (r reconciler) deleteIfStale() Step {
	if !r.a.IsActiveVA() {
		return Step{}
	}
	return r.firstRunnableStep(reconciler.deleteFromLostNode, reconciler.deleteFailingVA, reconciler.deleteUntrackedVA, reconciler.deleteVAWithoutPV, reconciler.deleteRecreatedVA)
}

// hasNoReferencingPods counts terminating pods too, or the controller manager would make the VA again.
func (a *attachment) hasNoReferencingPods() bool {
	return a.usage.PodsKnown() && len(a.usage.Pods) == 0
}

// deleteFromLostNode spares the volumes of a deleted instance the controller manager's six minutes.
func (r reconciler) deleteFromLostNode() Step {
	a := r.a
	if !r.LostNodeReleaseEnabled || r.SyncedAt.IsZero() || r.n.Ready || !a.HasFinalizer || a.Err != "" {
		return Step{}
	}
	every, unwanted := r.getPollInterval(r.getNodeChangeTime()), a.hasNoReferencingPods() && a.usage.Node.IsNotReadyOrDeleted()
	proven := a.probes.probe.ConfirmsNotPublished() && r.timeSince(a.probes.probe.At) <= maxConfirmationAge
	if r.n.Exists && len(a.usage.Pods) > 0 && a.repair.phase == noDrift {
		every = slowPollInterval // its machine is most likely there still
	}
	step := r.deleteOnFreshRead(every, unwanted && proven, model.LostNodeReleased, "node %[2]s is lost, no pod on it wants volume %[1]s, and the backend no longer has it attached there")
	// By name, so that the volumes of a node share two reads. A pod too many only leaves the VA to the controller manager.
	if step.ByName = step.Action == Read && !a.PVMissing; unwanted && !proven {
		return r.probeAtInterval(every).orIfWaiting(step)
	}
	return step
}

// deleteFailingVA frees a volume from a VA that never attached, such as one that a backup has brought back.
func (r reconciler) deleteFailingVA() Step {
	if !r.StaleVADeletionEnabled || r.a.State != model.Attaching || r.a.AttachError == "" || r.getWaiterSince().IsZero() {
		return Step{}
	}
	if left := r.timeUntil(r.getWaiterSince().Add(staleVATimeout)); left > 0 {
		return newWait("", left)
	}
	return r.deleteOnFreshRead(r.getPollInterval(r.getWaiterSince()), r.a.hasNoReferencingPods(), model.StaleAttachmentDeleted, "it keeps failing, no pod on node %[2]s wants volume %[1]s, and another node waits for it")
}

// deleteUntrackedVA frees a volume from an attached VA that the controller manager does not know of, and so would never delete.
func (r reconciler) deleteUntrackedVA() Step {
	a, node, seen := r.a, r.a.usage.Node, r.GetCachedNode(&r.a.Attachment)
	if !r.StaleVADeletionEnabled || !a.WasAttached || !a.PVMissing && r.getWaiterSince().IsZero() || seen.Known && !isUntrackedOn(seen) {
		a.stale = staleVAState{}
		return Step{}
	}
	if a.stale.since = cmp.Or(a.stale.since, r.now); r.timeSince(a.stale.since) < staleVATimeout {
		return newWait("", staleVATimeout-r.timeSince(a.stale.since))
	}
	why := "no pod on node %[2]s wants volume %[1]s, the node lists it neither as attached nor as in use, and "
	if a.PVMissing {
		why += "its PersistentVolume does not exist"
	} else {
		why += "another node waits for it"
	}
	return r.deleteOnFreshRead(r.getPollInterval(a.stale.since), a.hasNoReferencingPods() && isUntrackedOn(node), model.StaleAttachmentDeleted, why)
}

func isUntrackedOn(node gate.Node) bool {
	return node.Exists && node.ControllerManaged && !node.InVolumesAttached && !node.InVolumesInUse
}

// deleteVAWithoutPV makes room for a right VA. The controller manager names a VA for its handle and node, so it takes one for a PV that has gone as its own.
func (r reconciler) deleteVAWithoutPV() Step {
	if a := r.a; !r.StaleVADeletionEnabled || !a.PVMissing || a.WasAttached || a.attach.phase != rereadDone {
		return Step{}
	}
	return r.deleteOnFreshRead(r.getPollInterval(r.a.Since), len(r.a.usage.Pods) > 0, model.StaleAttachmentDeleted, "its PersistentVolume does not exist, and a pod on node %[2]s wants the volume through another")
}

// deleteRecreatedVA cleans up after rejoin. The controller manager deletes no VA that it has forgotten.
func (r reconciler) deleteRecreatedVA() Step {
	a, node := r.a, r.a.usage.Node
	if !r.RecreateVAEnabled || !a.Recreated || r.GetCachedNode(&a.Attachment).Exists && r.GetCachedNode(&a.Attachment).InVolumesAttached {
		return Step{}
	}
	mounted := node.KubeletReporting && node.InVolumesInUse // outside enforce, the gate would not wait for this
	return r.deleteOnFreshRead(r.getPollInterval(a.Since), a.hasNoReferencingPods() && !node.InVolumesAttached && !mounted, model.RemadeAttachmentDeleted,
		"Holdfast made it, no pod on node %[2]s wants volume %[1]s any more, and the controller manager has forgotten it")
}

func (r reconciler) getPollInterval(since time.Time) time.Duration {
	if r.timeSince(since) < fastPollDuration {
		return gate.ConfirmationInterval
	}
	return slowPollInterval
}

// deleteOnFreshRead reads at an interval until a fresh read shows the VA unwanted.
func (r reconciler) deleteOnFreshRead(every time.Duration, unwanted bool, event model.Event, why string) Step {
	switch {
	case unwanted && r.hasReadWithin(gate.MaxObservationAge):
		return newStep(Delete, Unwanted).withEvent(r.newNotice(event, "Deleted: "+why+"."))
	case unwanted || !r.hasReadWithin(every):
		return r.newReadStep(Unwanted, false)
	}
	return newWait("", every-r.timeSince(r.a.usage.ReadAt))
}

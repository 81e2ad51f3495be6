package plan

import (
	"cmp"
	"slices"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// followNodeID moves an attachment to its node's current ID if the backend knows the instance by that, as after a driver upgrade.
// Nothing has drifted then. A pending detach starts again, and has to pass the gate for the current ID.
func (r reconciler) followNodeID() Step {
	a := r.a
	if !a.HasNodeIDChanged() || !a.hasState(model.Attached, model.Deleted, model.Kept, model.Detaching) || !a.isIdle() {
		return Step{}
	}
	if slices.ContainsFunc(r.v.listByNodeID(a.CurrentID), (*attachment).MayBeAttached) {
		return Step{}
	}
	update := newStep(UpdateNodeID, Upkeep)
	if a.Allowed {
		update.Notice = r.newNotice(model.OverrideRemoved, "Removed annotation %[3]s: it was for node ID %s, and node %[2]s now has volume %[1]s under %[5]s. "+
			"The detach goes through the checks for that ID.", api.AnnotationDetach, a.NodeID, a.CurrentID)
	}
	answer, failure := r.getLastResult(), a.work.calls.Problem
	if failure.Detach && failure.Code == codeNotFound && answer.Result != gate.NotPublished && answer.Result != gate.Published {
		return update
	}
	if answer.Result != gate.NotPublished || !slices.Contains(listOtherNodeIDs(answer), a.CurrentID) {
		return Step{}
	}
	if answer.GetTimeUntilConfirmed(r.ProbeReportsNodes && !a.IsPublishComplete()) == 0 {
		return update
	}
	return newWait("the backend shows the volume under "+a.CurrentID+", the new ID of node "+a.Node+", and has yet to confirm that", 0).orIfWaiting(r.probeAtInterval(gate.ConfirmationInterval))
}

// releaseFormerID ends an InUse hold for a node's former ID once the backend confirms the volume gone from it: a pod's status does not say on which
// machine it runs. There is no Unpublish, because the driver might take the former ID for the present machine.
func (r reconciler) releaseFormerID() Step {
	a := r.a
	if a.IsActiveVA() || !a.HasNodeIDChanged() || !a.detach.isHeldAs(api.InUse) || !r.canQueryBackend() || a.mayBeUnlisted() {
		return Step{}
	}
	answer := r.getLastResult()
	onlyRecordOfCurrentID := slices.Contains(listOtherNodeIDs(answer), a.CurrentID) && !slices.ContainsFunc(r.v.listByNodeID(a.CurrentID), (*attachment).MayBeAttached)
	if answer.GetTimeUntilConfirmed(r.ProbeReportsNodes && !a.IsPublishComplete()) == 0 && r.timeSince(answer.At) <= gate.MaxObservationAge && !onlyRecordOfCurrentID {
		return r.releaseAttachment()
	}
	if a.probes.probe.Result == gate.NotPublished {
		return r.probeAtInterval(gate.ConfirmationInterval)
	}
	return r.probeAtInterval(r.getPollInterval(a.Since))
}

// findRenamedNode returns the only other node that has the attachment's node ID, if its own Node is missing, or "".
func (r reconciler) findRenamedNode() string {
	if r.n.Exists || r.SyncedAt.IsZero() || r.a.HasNodeIDChanged() {
		return ""
	}
	if others := remove(r.env.NodesWithID(r.a.NodeID), r.a.Node); len(others) == 1 {
		return others[0]
	}
	return ""
}

// mergeRenamedNode returns the read for the gate, in which the renamed Node stands for a missing one: its kubelet runs on the same instance.
func (r reconciler) mergeRenamedNode(step Step, o Outcome) gate.VolumeUsage {
	use, renamed := o.Usage, o.RenamedUsage
	if step.RenamedNode == "" || use.Err != nil || use.Node.Exists {
		return use
	}
	if renamed.Err != nil {
		use.Err, use.Pods = renamed.Err, nil
		return use
	}
	if !renamed.Node.Exists {
		return use
	}
	if r.isAttachedUnderOtherName() { // what the new name uses is guarded by its own attachment
		renamed.Node.InVolumesInUse, renamed.Pods = false, nil
	}
	use.Node, use.Pods = renamed.Node, append(filter(use.Pods, gate.Pod.IsNotTerminating), renamed.Pods...)
	if renamed.ReadAt.Before(use.ReadAt) {
		use.ReadAt = renamed.ReadAt
	}
	return use
}

// getSeenNode returns the watch's state of the Node that the gate's read is about.
func (r reconciler) getSeenNode() gate.Node {
	a := r.a.Attachment
	a.Node = cmp.Or(r.a.detach.evaluation.usage.Node.Name, a.Node)
	return r.GetCachedNode(&a)
}

// hasFollowedNodeID reports whether the saved node ID has changed since old, other than for a repair, which goes on to publish.
func (a *attachment) hasFollowedNodeID(old model.Attachment) bool {
	bothSaved := old.MayBeAttached() && a.MayBeAttached() && old.Err == "" && a.Err == ""
	return bothSaved && old.NodeID != a.NodeID && a.State != model.Repairing
}

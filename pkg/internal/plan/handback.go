package plan

import (
	"slices"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// canHandBack reports whether the stored objects permit a hand-back. The gate's checkNotInUse adds what depends on pods, the node and late calls.
func (r reconciler) canHandBack() bool {
	a := r.a
	pv, ok := r.v.findPV(a.PV)
	if !r.HandBackEnabled || a.State != model.Deleted || a.Shared || a.CurrentID != a.NodeID || !ok || pv.Deleting && !pv.HasFinalizer {
		return false
	}
	if record := r.findRecordOn(pv); record != nil {
		return record.NodeID == a.NodeID // another machine's must not be overwritten
	}
	return true
}

// findRecordOn returns what a new record for the attachment's node would replace.
func (r reconciler) findRecordOn(pv model.PV) *attachment {
	key := api.RecordKey(r.a.Node)
	return find(r.v.attachments, func(o *attachment) bool {
		return o.Key.Annotation == key && o.PV == pv.Name && !o.hasState(model.Foreign, model.Orphaned)
	})
}

// planHandBack releases the VA without Unpublish, so that it can be made again. The record comes first: the attachment is never unrecorded.
func (r reconciler) planHandBack(verdict gate.Decision) (step Step) {
	a := r.a
	pv, _ := r.v.findPV(a.PV)
	switch record := r.findRecordOn(pv); {
	case record != nil && record.UID == a.UID && record.State == model.Kept && !record.Allowed:
		n := r.newNotice(model.HandedBack, "VolumeAttachment %[3]s was deleted, but %s (InUse). Volume %[1]s stays attached until the VolumeAttachment is made again. %[5]s",
			a.Key.Name, verdict.Message, record.describeOverride())
		n.PV, n.Pods, n.Mounted = pv.Name, verdict.Pods, slices.ContainsFunc(verdict.Pods, gate.Pod.HasStarted)
		step = newStep(HandBack, Holds).withEvent(n).withOnComplete(reconciler.transferHoldToRecord)
	case a.work.recordWrites.Left(r.now) > 0:
		verdict.Message, verdict.EndsIn = verdict.Message+", and the record that a hand-back needs cannot be written: "+a.work.recordWrites.Problem.Text, a.work.recordWrites.Left(r.now)
		return r.holdDetach(verdict)
	default:
		step = r.writeRecord(Keep, Holds, pv, false)
		step.Held = verdict.Reason
	}
	step.Permit = verdict
	return step.withOnStart(reconciler.beginHandBack)
}

func (r reconciler) beginHandBack(step Step) {
	r.clearDisprovedUnpublish(step.Permit)
	r.ensureInDoubtCalls().inDoubtUnpublish = inDoubtUnpublish{} // the gate has found that none can land
	// A Publish for the new VA would mend a drop that no comparison has seen, and leave no trace of it. That VA can come before the reply.
	if record := r.findOnSameNode((*attachment).IsRecord); record != nil && step.Action == HandBack {
		r.savePublishContext(record)
		record.drift.suspect, record.drift.since = r.ProbeReportsNodes && r.PodConditionsEnabled, r.now
	}
}

// deferDetach releases a VA whose detach lacks confirmation while its Node is being deleted, and leaves the detach to a record.
// Karpenter terminates the instance, which is that confirmation, only once the node has no VAs.
func (r reconciler) deferDetach(verdict gate.Decision) Step {
	a, node := r.a, r.a.detach.evaluation.usage.Node
	unconfirmed := verdict.Reason == api.Unconfirmed || verdict.Reason == api.Outage || verdict.Reason == api.ProbeFailed && node.IsUnreachable()
	pv, hasPV := r.v.findPV(a.PV)
	if !unconfirmed || !node.Deleting || a.State != model.Deleted || a.Shared || !hasPV || pv.Deleting && !pv.HasFinalizer {
		return Step{}
	}
	record := r.findRecordOn(pv)
	if record != nil && record.UID == a.UID && !record.Allowed {
		notice := r.newNotice(model.DetachDeferred, "Released VolumeAttachment %[3]s without a detach, because node %[2]s is being deleted and its manager may wait for that. "+
			"Volume %[1]s stays attached, and is held (%[4]s): %.500s.", a.Key.Name, verdict.Reason, verdict.Message)
		notice.PV = pv.Name
		step := newStep(HandBack, Holds).withEvent(notice).withOnComplete(reconciler.transferHoldToRecord)
		step.Permit = verdict
		return step
	}
	if record != nil && record.NodeID != a.NodeID || a.work.recordWrites.Left(r.now) > 0 {
		return Step{}
	}
	step := r.writeRecord(Keep, Holds, pv, r.getUnpublishInDoubtFor(a.NodeID) > 0)
	step.Held = verdict.Reason
	return step
}

// transferHoldToRecord spares a record that has just been through the gate, as its VA, a second look.
func (r reconciler) transferHoldToRecord(step Step, _ Outcome) {
	if record := r.findOnSameNode((*attachment).IsRecord); record != nil {
		r.Planner.newReconciler(r.v, record, r.now).enterHold(step.Permit, r.a.detach.evaluation.usage)
	}
}

package plan

import (
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

const (
	// maxRecordWriteAttempts is how often a record, a note or a mark is tried before the detach goes on without it.
	maxRecordWriteAttempts = 3
	// tombstoneTTL is how long a presumed detach is watched, and warningRepeatInterval how long the API server keeps an Event by default.
	tombstoneTTL, warningRepeatInterval = 30 * 24 * time.Hour, time.Hour
)

// lastWarning is the last one about something that only a person can mend.
type lastWarning struct {
	text string
	at   time.Time
}

func (r reconciler) emitWarning(about string, notice model.Notice) Step {
	r.a.warning = lastWarning{about, r.now}
	return r.emitAndReplan(notice)
}

// planRecord plans for a kept attachment. It is a request unless a VA stands behind it.
func (r reconciler) planRecord() Step {
	a := r.a
	switch va, step := r.findOnSameNode((*attachment).IsVA), r.ensurePVFinalizer(); {
	case va != nil && va.State == model.Attached && va.UID != a.UID:
		return newStep(Release, Volumes) // a new VA has confirmed the attachment
	case !step.isEmpty():
		return step
	case va != nil:
		a.detach, a.unpublish = detachState{}, unpublishState{}
		return newWait(va.Describe()+" stands behind the record", 0).orIfWaiting(r.firstRunnableStep(reconciler.markPods, func(r reconciler) Step { return r.confirmAndReportDrift(reconciler.reportDriftToPods) }))
	}
	return r.firstRunnableStep(reconciler.markPods, reconciler.planRepair, reconciler.recreateVA, reconciler.planDetach, reconciler.clearDetachIntent)
}

// clearDetachIntent takes the mark off a record that a pod wants again, once its Unpublish cannot land.
func (r reconciler) clearDetachIntent() Step {
	if r.a.State != model.Detaching || !r.a.detach.isHeldAs(api.InUse) {
		return Step{}
	}
	if left := r.getUnpublishInDoubtFor(r.a.NodeID); left > 0 {
		return newWait("", left)
	}
	return newStep(EndDetach, Volumes)
}

// findPVForRecord prefers the attachment's own PV, but any of the volume will do.
func (r reconciler) findPVForRecord() (model.PV, bool) {
	pv, ok := r.v.findPV(r.a.PV)
	if !ok && len(r.v.pvs) > 0 {
		pv, ok = r.v.pvs[0], true
	}
	return pv, ok && r.HasCorePermissions
}

// writeRecord writes a record or a note, once the pause after the last failure is over.
func (r reconciler) writeRecord(action Action, lane Lane, pv model.PV, detaching bool) Step {
	if keeps := r.a.work.recordWrites; keeps.Left(r.now) > 0 {
		return newWait("the record cannot be written: "+keeps.Problem.Text, keeps.Left(r.now))
	}
	unmarked, _ := r.n.Pods.ListUnmarked(r.a.Handle)
	return newStep(action, lane).withEdit(Edit{PV: pv, Detaching: detaching, Pods: unmarked, Observations: r.a.getObservationsForSuccessor()})
}

// becomeOrphan takes in that the attachment's VA or record has gone, and reports whether the volume may be attached all the same.
func (a *attachment) becomeOrphan(s model.Snapshot, now time.Time) bool {
	switch {
	case a.State == model.Orphaned:
		return true
	case a.work.running.Calls():
	case a.work.releasing, !a.MayBeAttached(), a.State == model.Foreign, a.Err != "", s.Moved(a.Key):
		return false
	case a.Allowed && !a.IsActiveVA(): // an override and a removal together are how an operator ends a detach that cannot succeed
		return false
	}
	a.WasAttached = a.WasAttached || a.attach.phase == published // the VA may have said so, and a pod have mounted it, unseen
	a.State, a.Publishing, a.HasFinalizer, a.Allowed, a.OverrideError, a.Held, a.Shared = model.Orphaned, !a.IsPublishComplete(), false, false, "", "", false
	// A restore of etcd may have removed the object, so the Node's status is in doubt, unless kubelet cannot have mounted the volume.
	a.Observations.ReferenceStatus = api.ReferenceStatus{Observed: !a.isMountable() && !a.AttachedSince.Before(a.CreatedAt)}
	a.resetState(now)
	return true
}

// planOrphan is promise 3 against other writers: it gives the attachment a record again. While that is impossible, the orphan goes through the gate from memory.
func (r reconciler) planOrphan() Step {
	a, event, what := r.a, model.FinalizerBypassed, "VolumeAttachment "+r.a.Key.Name+" has gone without Holdfast's consent"
	if a.Key.Annotation != "" {
		event, what = model.RecordRestored, "Another writer has removed the record "+a.Key.Annotation
	}
	notice := func(outcome string) model.Notice {
		return r.newNotice(event, "%[3]s, and volume %[1]s may be attached to node %s. %[4]s", what, outcome)
	}
	pv, ok := r.findPVForRecord()
	switch ok = ok && r.findRecordOn(pv) == nil; {
	case slices.ContainsFunc(r.v.busy, func(o *attachment) bool { return o.NodeID == a.NodeID && o.work.releasing }): // perhaps because this one stood in for it
		return newWait("a write that may remove what else records it", 0)
	case r.findOnSameNode(r.canBeSupersededBy) != nil:
		return r.removeAttachment()
	case !a.isIdle():
		return r.planDetach()
	case !r.HasCorePermissions:
		r.emitAndReplan(notice("Nothing accounts for it now: check the backend, and detach it there if no pod needs it."))
		return r.removeAttachment()
	case !ok && a.warning.at.IsZero():
		return r.emitWarning("", notice("No record can be written now, so a restart of the sidecar would forget it."))
	case !ok:
		return r.planDetach()
	}
	step := r.writeRecord(Keep, Holds, pv, r.getUnpublishInDoubtFor(a.NodeID) > 0).withEvent(notice("A record stands in for it, and goes through the gate."))
	if step.Notice.PV = pv.Name; step.isWait() && a.work.recordWrites.Failures >= maxRecordWriteAttempts {
		return step.orIfWaiting(r.planDetach())
	}
	return step
}

func (r reconciler) removeAttachment() Step {
	r.replaceAttachments(r.v, []*attachment{r.a}, func() []*attachment { return nil })
	r.a.State = 0
	return replanStep
}

// planTombstone watches the place of a detach that was never proven. If the volume shows there again it is ours to detach, so the note becomes a record.
func (r reconciler) planTombstone() Step {
	a, holder, timedOut := r.a, find(r.v.listByNodeID(r.a.NodeID), (*attachment).MayBeAttached), r.v.getInDoubtCalls(r.a.NodeID).unpublishTimedOut
	switch pv, _ := r.v.findPV(a.PV); {
	case a.HasDetachIntent && (timedOut.IsZero() || holder == nil && r.getRemainingInDoubt(timedOut) == 0):
		return newStep(Release, Volumes)
	case a.HasDetachIntent:
		return newWait("", r.getRemainingInDoubt(timedOut)) // for awaitTimedOutUnpublish
	case holder != nil && (holder.State == model.Attached || holder.IsRecord() && holder.isIdle()), r.timeSince(a.Since) >= tombstoneTTL:
		return newStep(Release, Volumes)
	case holder == nil && a.drift.reappeared && r.findRecordOn(pv) == nil:
		return r.writeRecord(Keep, Volumes, pv, false).withOnComplete(func(r reconciler, _ Step, _ Outcome) { r.a.drift.reappeared = false }).withEvent(r.newNotice(model.AttachmentReturned,
			"Volume %[1]s shows on %[3]s (node %[2]s) again, after its detach was taken as done. A record stands in for it, and goes through the gate.", a.NodeID))
	}
	return newWait("", tombstoneTTL-r.timeSince(a.Since))
}

func (r reconciler) reportUnreadable() Step {
	a, left := r.a, r.timeUntil(r.a.warning.at.Add(warningRepeatInterval))
	if a.warning.text != a.Err || left == 0 {
		return r.emitWarning(a.Err, r.newNotice(model.UnreadableRecord,
			"Annotation %[3]s is %s. It is kept, and holds the volume. Check the backend, then remove it: kubectl annotate pv %s %[3]s-", a.Key.Annotation, a.Err, a.PV))
	}
	return newWait("the record cannot be read", left).orIfWaiting(r.ensurePVFinalizer())
}

// planForeignRecord decides on a record that was written for another PV. This one may have replaced that, annotations and all,
// or come with the backup of a cluster that still uses the disk. So only a record of our own machine is adopted.
func (r reconciler) planForeignRecord() Step {
	a, answer, every := r.a, r.getLastResult(), slowPollInterval
	what, ours := "record for node "+a.Node+" was written for another PersistentVolume", r.HasCorePermissions && a.CurrentID == a.NodeID
	drop := func(why string) Step {
		return newStep(Release, Volumes).withEvent(r.newNotice(model.ForeignRecordDropped, "Dropped without a call: the %s, and %s.", what, why))
	}
	switch pv, _ := r.v.findPV(a.PV); {
	case answer.GetTimeUntilConfirmed(a.Publishing) == 0:
		return drop("the backend does not have the volume there")
	case ours && (a.Allowed || !r.canQueryBackend() || answer.Result == gate.Published || answer.Result == gate.Untrusted):
		return r.writeRecord(Keep, Volumes, pv, a.HasDetachIntent).withEvent(r.newNotice(model.RecordRestored, "The %s, and the volume may still be attached there. It is this one's now, and goes through the gate.", what))
	case a.Allowed:
		return drop("an operator has let it go")
	case !r.canQueryBackend():
		return drop("it cannot be told from that of another cluster")
	case answer.Result == gate.NotPublished:
		every = gate.ConfirmationInterval
	}
	return newWait("the "+what+"; it stays until the backend shows the volume gone from "+a.NodeID+", or an operator allows it", 0).orIfWaiting(r.ensurePVFinalizer()).orIfWaiting(r.probeAtInterval(every))
}

// cleanUpPV removes the finalizer from a PV that is leaving, once no attachment needs it. An override goes with the last record, so that it opens the gate for no later one.
func (r reconciler) cleanUpPV() Step {
	switch pv, _ := r.v.findPV(r.a.PV); {
	case pv.HasStaleAnnotations:
		return newStep(TidyPV, Volumes).withEdit(Edit{PV: pv})
	case !pv.Retiring || !pv.HasFinalizer:
		return newWait("the override has no record to apply to", 0)
	case !pv.ReferencedByVA && !slices.ContainsFunc(r.v.attachments, func(o *attachment) bool { return o.State == model.Orphaned || o.PV == pv.Name && o.MayBeAttached() }):
		return newStep(ReleasePV, Volumes).withEdit(Edit{PV: pv})
	}
	return newWait("an attachment still needs the PersistentVolume", 0)
}

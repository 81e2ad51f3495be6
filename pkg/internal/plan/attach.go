package plan

import (
	"cmp"
	"fmt"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/backoff"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

const (
	// deletionRaceDelay is how long a deletion that is under way gets to land.
	deletionRaceDelay = 500 * time.Millisecond
	// The gRPC codes that rules depend on.
	codeNotFound, codeResourceExhausted = 5, 8
)

type attachPhase uint8

const (
	rereadNeeded   attachPhase = iota // the cache may show a VA that has been deleted
	rereadDone                        // the API server has shown it live, which is good for one Publish
	published                         // the Publish has succeeded, and the VA has yet to say so
	repaired                          // it says so, and the mark of the repair is left to be removed
	repairRejected                    // a repair's Publish cannot land, so its mark can go too
)

// attachState is the way to a Publish, a first one or a repair's, and on until its outcome is stored.
type attachState struct {
	phase     attachPhase
	placement placementCheck
	// placementSince is when placement last became placementClear, or since when it has been placementElsewhere.
	placementSince time.Time
	// unpublished is true if this process added the finalizer, and has not called Publish since.
	unpublished bool
	// waitingSince is when it began to wait for another holder, or for a late call.
	waitingSince time.Time
	// pvError says why a PV that the cache lacks is of no use, if it exists after all.
	pvError        string
	publishContext map[string]string
}

func (s *attachState) hasUnstoredResult() bool { return s.phase >= published }

// requireReread asks for another check before the next Publish.
func (s *attachState) requireReread(endsWait bool) {
	if s.phase == rereadDone {
		s.phase = rereadNeeded
	}
	if endsWait {
		s.waitingSince = time.Time{}
	}
}

// planAttach takes a new VA to its Publish.
func (r reconciler) planAttach() Step {
	if r.a.State == model.Attaching && !r.a.HasFinalizer {
		return r.newSaveStep(AddFinalizer, Attaches)
	}
	return r.firstNonEmptyStep(reconciler.detachFromFormerID, reconciler.reportPublishError, reconciler.waitForConflicts, reconciler.withdrawFinalizer, reconciler.waitForPublishBackoff,
		reconciler.waitForDriftCheck, reconciler.checkPlacementFirst, reconciler.saveAndPublish)
}

// detachFromFormerID takes a VA through the gate for the ID that its node had at the last try. Its release makes it Asked again.
func (r reconciler) detachFromFormerID() (step Step) {
	if a := r.a; a.HasNodeIDChanged() {
		if step = r.planDetach(); step.isWait() {
			return step.orIfWaiting(r.waitBeforePublish(fmt.Sprintf("the detach from %s, the former ID of node %s", a.NodeID, a.Node), 0))
		}
	}
	return step
}

func (r reconciler) reportPublishError() Step {
	switch obstacle := cmp.Or(r.a.Err, r.a.PublishError); {
	case obstacle == "":
		return Step{}
	case r.a.attach.phase == rereadNeeded:
		return r.newRereadStep() // a cache may only be behind
	default:
		step := newFailingWait(cmp.Or(r.a.attach.pvError, obstacle), 0)
		step.Problem.Transient = r.a.CurrentID == "" && !r.a.PVMissing // the driver has yet to register
		return step
	}
}

// waitForPublishBackoff waits out the pause after a failure. A full node is tried again once a detach from it has succeeded.
func (r reconciler) waitForPublishBackoff() Step {
	if calls := r.a.work.calls; calls.Problem.Code == codeResourceExhausted && r.n.LastDetachAt.After(calls.at) {
		return Step{}
	}
	return r.waitForCallBackoff(Publish)
}

// saveAndPublish writes the finalizers and the details first: whenever the process dies, the next one knows what may be attached.
func (r reconciler) saveAndPublish() Step {
	a, step := r.a, r.ensurePVFinalizer()
	switch {
	case !step.isEmpty():
		step.Lane = Attaches
	case !a.HasFinalizer, !a.Saved, a.Held != "", a.Publishing, a.HasDetachIntent:
		step = r.newSaveStep(AddFinalizer, Attaches)
		step.WithProbe = r.needsPlacementProbe() && !r.canTakeOver()
	default:
		step = r.firstNonEmptyStep(reconciler.takeOver, reconciler.checkPlacement, reconciler.planPublish)
	}
	// After a hand-back the pod has its mount already, and thousands of such VAs may come at once.
	if record := find(r.v.listByNodeID(a.NodeID), (*attachment).IsRecord); record != nil {
		step.Background, step.PVC = true, record.Claim
	}
	return step
}

// newSaveStep is a write that precedes a Publish. Its reply shows whether the cached VA is still the live one.
func (r reconciler) newSaveStep(action Action, lane Lane) Step {
	unmarked, _ := r.n.Pods.ListUnmarked(r.a.Handle)
	// With the gate off no pod is read, so every Unpublish would have to be marked, at the cost of a write.
	step := newStep(action, lane).withEdit(Edit{Pods: unmarked, MarksDetach: r.Mode != gate.Off})
	return step.withOnStart(func(r reconciler, _ Step) { r.a.attach.requireReread(true) }).withOnComplete(reconciler.handleSave)
}

func (r reconciler) handleSave(step Step, o Outcome) {
	if step.Action == BeginRepair {
		r.forgetStaging()
	}
	switch a := r.a; {
	case step.Action == AddFinalizer && a.State != model.Attaching:
		return
	case step.Action == AddFinalizer && a.AttachError != "":
		// A deletion that began before the finalizer came drops the VA in spite of it. An error ends the
		// controller manager's wait, and what clears the error is often what makes it delete the VA.
		a.work.calls.Until = r.now.Add(deletionRaceDelay)
	default:
		a.attach.phase = rereadDone
	}
	if step.WithProbe {
		r.a.attach.unpublished = step.Of.State == model.Asked
		r.handlePlacementProbe(step, o)
	}
}

func (r reconciler) newRereadStep() Step {
	return newStep(Reread, Attaches).withOnComplete(func(r reconciler, _ Step, o Outcome) { r.a.attach.phase, r.a.attach.pvError = rereadDone, o.PVError })
}

func (r reconciler) planPublish() Step {
	if r.a.attach.phase == rereadNeeded {
		return r.newRereadStep() // a retry has nothing to write, and must ask
	}
	return newStep(Publish, Attaches).withOnStart(reconciler.beginPublish).withOnComplete(reconciler.handlePublish)
}

func (r reconciler) beginPublish(Step) {
	r.a.attach.requireReread(true)
	r.a.attach.placement, r.a.attach.unpublished = placementUnchecked, false
	r.recordDetachedBeforePublish()
	r.forgetStaging()
	r.resetProbeHistory()
	r.discardPublishContexts()
}

func (r reconciler) handlePublish(_ Step, o Outcome) {
	a := r.a
	r.resetProbeHistory()
	r.recordPublishResult(o.Result)
	if a.drift.since = r.now; o.Result == Done {
		a.attach.phase, a.attach.publishContext, a.work.calls.Backoff = published, o.PublishContext, backoff.Backoff{}
		a.takeover.unpublishAttempted = false
		if a.IsRecord() {
			a.takeover.publishContext = o.PublishContext
		}
		return
	}
	a.usage = gate.VolumeUsage{}
	// Nothing can land on an instance that does not exist. Its Node stays Ready for most of a minute, so this is how a deleted instance often begins.
	if r.handlePublishFailure(o); o.Problem.Code == codeNotFound {
		a.attach.phase = repairRejected
	}
}

// storePublishResult writes down a Publish that has ended, even if the VA was deleted meanwhile.
func (r reconciler) storePublishResult() Step {
	a, phase := r.a, r.a.attach.phase
	switch {
	case phase == published && a.IsVA():
		return newStep(MarkAttached, Attaches).withEdit(Edit{PublishContext: a.attach.publishContext}).withTiming(r, a.State == model.Attaching).withOnComplete(func(r reconciler, _ Step, _ Outcome) {
			if r.a.attach = (attachState{}); r.a.State == model.Repairing {
				r.a.attach.phase = repaired
			}
		})
	case a.State == model.Orphaned:
	case a.Publishing:
		return newStep(EndRepair, Attaches)
	case phase != repairRejected:
		r.endRepair()
	}
	a.attach = attachState{}
	return replanStep
}

// ensureFinalizers gives an attached VA what it lacks: finalizers that somebody removed, or the details if the stock sidecar attached it.
func (r reconciler) ensureFinalizers() Step {
	if a := r.a; !a.HasFinalizer || !a.Saved && a.Err == "" {
		return r.newSaveStep(AddFinalizer, Upkeep)
	}
	return r.ensurePVFinalizer()
}

func (r reconciler) ensurePVFinalizer() Step {
	if pv, ok := r.v.findPV(r.a.PV); ok && !pv.HasFinalizer && !pv.Deleting {
		return newStep(AddPVFinalizer, Upkeep).withEdit(Edit{PV: pv})
	}
	return Step{}
}

func (r reconciler) planWithoutPublish() Step {
	switch a := r.a; {
	case a.IsActiveVA() && !a.WasAttached:
		return newStep(MarkAttached, Attaches)
	case a.State == model.Deleted: // an earlier driver's, which no call could ever end
		return newStep(Release, Detaches).withEvent(r.newNotice(model.ReleasedWithoutDetach,
			"The driver no longer attaches volumes, so volume %[1]s gets no Unpublish. If an earlier one attached it to node %s, detach it in the backend."))
	case a.State == model.Leftover:
		return r.cleanUpPV()
	}
	return Step{}
}

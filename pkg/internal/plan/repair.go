package plan

import (
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// repairReadMaxAge is long enough for a repair to get a Publish slot after its read.
const repairReadMaxAge = time.Minute

type repairPhase uint8

const (
	noDrift        repairPhase = iota
	driftSuspected             // the backend has shown the volume gone, or a late call of ours may have taken it
	driftConfirmed             // two answers have, so that pods may be marked
)

// repairState is the way from a drop to the Publish that mends it.
type repairState struct {
	phase repairPhase
	// causedByOwnCall says that a late call of ours may be the cause, and reported that the drop has been announced.
	causedByOwnCall, reported bool
	// otherNodeIDs names the machines that have the volume instead, and probed says that a probe has looked for those since the last Publish.
	otherNodeIDs string
	probed       bool
}

func (a *attachment) needsRepair() bool {
	return a.State == model.Repairing || a.repair.phase != noDrift && a.hasState(model.Attached, model.Kept)
}

// isExpectedInBackend reports whether the backend is expected to have the attachment now.
func (a *attachment) isExpectedInBackend() bool {
	return a.Err == "" && !a.work.running.Calls() && a.isIdle() && a.hasState(model.Attached, model.Kept)
}

func (a *attachment) suspectDrift() {
	a.repair.phase, a.usage = max(a.repair.phase, driftSuspected), gate.VolumeUsage{}
	a.attach.requireReread(false)
}

// updateDriftPhase takes in what an answer says of a drop.
func (r reconciler) updateDriftPhase(answer gate.Probe) {
	if answer.Result == gate.Published {
		r.a.recordStaging()
	}
	switch a, s := r.a, &r.a.repair; {
	case answer.Result != gate.Published:
		if s.phase == driftSuspected && a.WasAttached && answer.ConfirmsNotPublished() {
			s.phase = driftConfirmed
		}
	case s.phase != noDrift && !s.causedByOwnCall && a.isExpectedInBackend() && a.AttachError == "" && !a.Publishing:
		// The first answer was stale, or somebody else has mended it. An error or a mark that is stored takes a Publish to clear.
		*s, a.drift = repairState{}, driftState{since: r.now, listed: true}
	default:
		s.phase, a.drift.listed = min(s.phase, driftSuspected), true
	}
}

func (r reconciler) recordOtherNodes(answer gate.Probe) {
	if s := &r.a.repair; r.a.needsRepair() {
		if s.probed = true; answer.Result != gate.ProbeFailed {
			s.otherNodeIDs = answer.OtherNodeIDs
		}
	}
}

// isDriftUnconfirmed reports whether the backend has shown the volume dropped, and has yet to do so again.
func (r reconciler) isDriftUnconfirmed() bool {
	s, answer := r.a.repair, r.getLastResult().Result
	return s.phase == driftSuspected && r.a.IsPublishComplete() && (answer == gate.NotPublished || answer == gate.ProbeFailed && !s.causedByOwnCall)
}

func (r reconciler) waitForDriftConfirmation() Step {
	return newWait("the backend has shown the volume dropped, and pods are marked only once it has done so twice", 0).orIfWaiting(r.probeAtInterval(gate.ConfirmationInterval))
}

// planRepair publishes an attached VA again, or a record whose pod is still there.
func (r reconciler) planRepair() Step {
	switch a := r.a; {
	case !a.needsRepair():
		return r.awaitTimedOutUnpublish()
	case r.DriftRepairDisabled && a.State != model.Repairing && !a.repair.causedByOwnCall:
		return r.confirmAndReportDrift(reconciler.reportUnrepairedDrift)
	case a.Err != "":
		return newFailingWait(a.Err, 0)
	case a.IsRecord() && (a.Allowed || a.HasNodeIDChanged() || !a.isIdle()):
		return Step{}
	}
	return r.firstNonEmptyStep(reconciler.waitForPublishBackoff, reconciler.checkRepair, reconciler.waitForConflicts, reconciler.saveAndRepair)
}

// checkRepair warns the pods, and objects while a Publish could do harm.
func (r reconciler) checkRepair() Step {
	a, s, use, lasts := r.a, r.a.repair, r.a.usage, repairReadMaxAge
	if use.Err != nil || use.Node.IsNotReadyOrDeleted() {
		lasts = gate.MaxObservationAge
	}
	switch left := lasts - r.timeSince(use.ReadAt); {
	case a.attach.phase == rereadDone:
	case !r.hasReadWithin(lasts):
		return r.newReadStep(Upkeep, true) // by name, so that the repairs of a dead node can share their reads
	case use.Err != nil:
		return newFailingWait(use.Err.Error(), left)
	case use.Node.IsNotReadyOrDeleted():
		return newFailingWait("the repair waits for node "+a.Node+" to be seen Ready", left)
	case a.IsRecord() && !slices.ContainsFunc(use.Pods, gate.Pod.IsNotTerminating):
		return newWait("", left)
	case r.isDriftUnconfirmed() && (slices.ContainsFunc(use.Pods, gate.Pod.HasMount) || a.HasNodeIDChanged() && !r.ProbeReportsNodes):
		return r.waitForDriftConfirmation() // the Publish would wipe out the evidence, and is of no use to a pod whose mount is dead
	case s.phase == driftConfirmed && !s.reported && r.ProbeReportsNodes && r.timeSince(a.probes.probe.At) > repairReadMaxAge:
		return r.newProbeStep(Probes) // while the repair waited, the volume may have come back and the pods have started anew
	case (s.phase == driftConfirmed || r.isDriftUnconfirmed()) && !s.reported:
		return r.reportDriftToPods()
	case a.HasNodeIDChanged() && !r.ProbeReportsNodes && (s.phase != driftConfirmed || a.Publishing):
		return newStep(MarkUnattached, Attaches) // it cannot come back as it was. An ordinary attach knows what to do about that
	case a.HasNodeIDChanged() && r.ProbeReportsNodes && a.probes.probe.GetTimeUntilConfirmed(a.Publishing) > 0:
		// The former ID is given up with no Unpublish, which the pod that waits for this repair would hold for ever.
		return newFailingWait("the repair waits for probes to show the volume gone from "+a.NodeID+", the former ID of node "+a.Node, 0).orIfWaiting(r.probeAtInterval(gate.ConfirmationInterval))
	case r.ProbeReportsNodes && !s.probed:
		return r.newProbeStep(Probes)
	case r.v.singleNode && s.otherNodeIDs != "" && s.otherNodeIDs != a.CurrentID:
		return newFailingWait("the repair waits for the backend to free the volume, which it has attached to "+describeInstance(s.otherNodeIDs, r.findNodeWithID(s.otherNodeIDs)), 0).orIfWaiting(r.probeAtInterval(gate.ConfirmationInterval))
	case r.v.singleNode && r.describeSuspicion(a.probes.probe) != "":
		return newFailingWait("the repair waits for "+r.describeSuspicion(a.probes.probe), 0).orIfWaiting(r.probeAtInterval(gate.ConfirmationInterval))
	}
	return newFailingWait(a.PublishError, 0) // which is no objection if there is none
}

func (r reconciler) saveAndRepair() Step {
	if !r.a.Publishing || r.a.HasNodeIDChanged() {
		step := r.newSaveStep(BeginRepair, Attaches) // no probe may let another node have the volume meanwhile, even after a restart
		step.Observations = r.a.Observations
		step.Observations.Staged = step.Observations.Staged && r.isStillListed()
		return step
	}
	return r.planPublish()
}

func (r reconciler) endRepair() {
	a := r.a
	r.recordMountsBeforeRepair()
	a.repair, a.drift, a.usage = repairState{}, driftState{since: r.now, listed: a.drift.listed, misses: a.drift.misses}, gate.VolumeUsage{}
	r.emitAndReplan(r.newNotice(model.AttachmentRepaired, "Volume %[1]s is attached to node %s again."))
}

// awaitTimedOutUnpublish publishes once more when such a call can no longer land. It may have done so since the volume was attached again.
func (r reconciler) awaitTimedOutUnpublish() Step {
	switch timedOut := r.v.getInDoubtCalls(r.a.NodeID).unpublishTimedOut; {
	case timedOut.IsZero() || !r.a.isExpectedInBackend():
		return Step{}
	case r.getRemainingInDoubt(timedOut) > 0:
		return newWait("", r.getRemainingInDoubt(timedOut))
	}
	r.a.repair.causedByOwnCall = true
	r.a.suspectDrift()
	return replanStep
}

// confirmAndReportDrift takes a drop that this attachment will not repair to its proof, and then to the given rule.
func (r reconciler) confirmAndReportDrift(announce func(reconciler) Step) Step {
	switch s := &r.a.repair; {
	case s.phase == noDrift || s.reported:
		return Step{}
	case r.isDriftUnconfirmed():
		return r.waitForDriftConfirmation()
	case s.phase == driftSuspected:
		s.phase = noDrift
		return replanStep
	case r.a.usage.Err != nil && r.hasReadWithin(time.Second):
		return newWait("", time.Second)
	case r.a.usage.Err != nil || !r.hasReadWithin(repairReadMaxAge):
		return r.newReadStep(Upkeep, true)
	}
	return announce(r)
}

// reportDriftToPods announces a drop. Every pod that has a mount by now got it before the drop.
func (r reconciler) reportDriftToPods() Step {
	r.a.repair.reported = true
	return r.reportLostMounts(filter(r.a.usage.Pods, gate.Pod.HasMount))
}

// reportUnrepairedDrift is all that --repair-drift=false leaves of a repair.
func (r reconciler) reportUnrepairedDrift() Step {
	n := r.newNotice(model.AttachmentLost, "Volume %[1]s was detached from node %s outside Kubernetes, and --repair-drift=false leaves it so. Scale its workload to zero and back.")
	r.a.repair.reported, n.Pods = true, filter(r.a.usage.Pods, gate.Pod.HasMount)
	return r.emitAndReplan(n)
}

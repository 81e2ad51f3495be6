package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// maxUnverified is how many Unpublish calls may succeed against the probe's word before that counts as more than a stale answer.
const maxUnverified = 3

type unpublishPhase uint8

const (
	unpublishNeeded unpublishPhase = iota // no call has succeeded, or none that counts
	verifying                             // one has, and the probe is to confirm it
	contradicted                          // probes keep denying it, and a record is to take over
	detached                              // it is done
	presumed                              // it only counts as done
)

// unpublishState is the end of a detach: from the gate's consent to the release.
type unpublishState struct {
	phase unpublishPhase
	// called says that a call has been made, and overridden that an operator let the last one through.
	called, overridden bool
	// unverified counts the calls that succeeded while a probe disagreed.
	unverified int
	// runningPods are the pods that ran at the last call.
	runningPods []gate.Pod
}

func (r reconciler) waitForUnpublishBackoff() Step {
	if step := r.waitForCallBackoff(Unpublish); !step.isEmpty() {
		return r.storeHold().orIfWaiting(step)
	}
	return Step{}
}

// doesUnpublishKeepFailing reports whether the backend keeps refusing the detach.
func (r reconciler) doesUnpublishKeepFailing() bool {
	return r.a.work.calls.Failures >= persistentFailureCount
}

// backOffUnlessPodWaits lets the gate look during the pause if a pod may be back: a hand-back is its only way to the volume.
func (r reconciler) backOffUnlessPodWaits() Step {
	if seen := r.GetCachedNode(&r.a.Attachment); r.doesUnpublishKeepFailing() && seen.Ready && seen.InVolumesInUse {
		return Step{}
	}
	return r.waitForUnpublishBackoff()
}

func (r reconciler) planUnpublish(verdict gate.Decision) Step {
	a, use := r.a, r.a.detach.evaluation.usage
	// Each try that fails would keep a Publish to this machine waiting for two more minutes.
	next := find(r.v.listByNodeID(a.NodeID), func(o *attachment) bool { return o.IsActiveVA() && r.getWaitDuration(o) >= multiAttachErrorDelay })
	if left := r.getUnpublishInDoubtFor(a.NodeID); left > 0 && next != nil {
		return r.storeHold().orIfWaiting(newWait(next.Describe()+" is about to take the attachment over", left))
	}
	// The next leader must know of a call that it could not infer.
	if mayBeWanted := len(use.Pods) > 0 || a.MarksDetach && !use.PodsKnown(); a.State == model.Kept || a.State == model.Deleted && !a.HasDetachIntent && mayBeWanted {
		return newStep(BeginDetach, Detaches)
	}
	return Step{Action: Unpublish, Lane: Detaches, Permit: verdict}.withEdit(Edit{Held: cmp.Or(a.detach.hold.reason, a.Held)}).withOnStart(reconciler.beginUnpublish).withOnComplete(reconciler.handleUnpublish)
}

func (r reconciler) beginUnpublish(step Step) {
	a, s := r.a, &r.a.unpublish
	if a.timing.endHold(r.now); !s.called || step.Permit.Override != "" && !s.overridden {
		r.emitBypassEvent(step.Permit)
	}
	s.called, s.overridden, a.detach.phase, a.detach.hold.reason, a.detach.hold.inOutageHold = true, step.Permit.Override != "", cleared, "", false
	a.takeover.unpublishAttempted = true
	r.discardPublishContexts()
	// A node with a new ID has its pods on another machine.
	s.runningPods = filter(a.detach.evaluation.usage.Pods, func(pod gate.Pod) bool { return pod.HasMount() && !pod.Terminating && !a.HasNodeIDChanged() })
}

// emitBypassEvent reports a detach that the checks did not pass.
func (r reconciler) emitBypassEvent(verdict gate.Decision) {
	var n model.Notice
	switch statements := map[gate.Override]string{gate.ByAnnotation: "annotation " + api.AnnotationDetach, gate.ByTaint: "taint node.kubernetes.io/out-of-service"}; {
	case verdict.Override != "":
		n = r.newNotice(model.DetachOverridden, "Detaching volume %[1]s from node %s, as the %s demands (probe: %s).", statements[verdict.Override], r.a.probes.probe.Result)
	case verdict.Exemption != "":
		n = r.newNotice(model.SettleExempted, "Detaching volume %[1]s from node %s within the settle window, as --settle-exempt=%s allows.", verdict.Exemption)
	case verdict.Reason != "":
		n = r.newNotice(model.DetachWouldBeHeld, "Detaching volume %[1]s, which --detach-gate=enforce would hold (%[3]s): %s.", verdict.Reason, verdict.Message)
		n.Pods, n.Mounted = verdict.Pods, verdict.Reason == api.InUse && (len(verdict.Pods) == 0 || slices.ContainsFunc(verdict.Pods, gate.Pod.HasStarted))
	default:
		return
	}
	n.Label = cmp.Or(string(verdict.Override), string(verdict.Exemption), string(verdict.Reason))
	r.emitAndReplan(n)
}

func (r reconciler) handleUnpublish(_ Step, o Outcome) {
	a := r.a
	o.Problem.Detach = true
	switch r.recordUnpublishResult(o.Result); {
	case o.Result == Done:
		a.unpublish.phase = verifying
		r.RecordDetach(r.n, r.now)
		if r.ProbeReportsNodes && (a.unpublish.overridden || r.Mode != gate.Enforce && a.IsVA()) {
			r.v.placement.ignore(a.NodeID)
		}
	case a.detach.phase == notRequested:
		return // the attachment has another purpose by now
	case o.Result != Stale && o.Result != Preempted:
		r.recordCallFailure(o)
		r.presumeOrRetry(o.Problem.Text)
	}
	a.detach.enterPhase(cleared, r.now)
}

// presumeOrRetry has the three ways in which a detach counts as done although Unpublish fails.
func (r reconciler) presumeOrRetry(failure string) {
	a, answer, left, shown := r.a, r.a.probes.probe, time.Duration(0), ""
	listed := !answer.VolumeNotFound && !r.ProbeReportsNodes && r.timeSince(a.probes.listing.At) <= maxConfirmationAge
	if listed {
		answer = a.probes.listing
	}
	if a.detach.evaluation.usage.Node.IsNotReadyOrDeleted() {
		r.requestListing()
	}
	switch {
	case !a.detach.evaluation.probed:
	case answer.VolumeNotFound:
		left, shown = max(0, gate.ConfirmationInterval-answer.NotFoundFor), "no longer exists"
	case answer.Result != gate.NotPublished:
	case a.detach.evaluation.usage.Node.IsNotReadyOrDeleted(): // a backend may refuse to detach from an instance that no longer exists
		left, shown = answer.GetTimeUntilConfirmed(!a.IsPublishComplete()), "is gone from the lost node "+a.Node
	case !a.WasAttached:
		left, shown = answer.GetTimeUntilConfirmed(true), "never arrived on node "+a.Node
	}
	if listed && left > 0 {
		left = max(left, gate.ConfirmationInterval) // only the next listing brings the proof nearer
	}
	if a.work.calls.Until = r.now.Add(minNonZero(a.work.calls.Left(r.now), left)); shown != "" && left == 0 {
		a.unpublish.phase = presumed
		r.emitAndReplan(r.newNotice(model.DetachedByBackend, "Volume %[1]s %[3]s, so the detach is done although Unpublish failed: %s", shown, failure))
	} else if !a.IsVA() {
		r.emitAndReplan(r.newNotice(model.DetachFailed, "Cannot detach volume %[1]s from node %s: %s", failure))
	}
}

func (r reconciler) completeDetach() Step {
	switch r.a.unpublish.phase {
	case unpublishNeeded:
		return Step{}
	case verifying:
		return r.verifyDetach()
	case contradicted:
		return r.leaveToRecord()
	default:
		return r.firstNonEmptyStep(reconciler.markPodsOfForcedDetach, reconciler.releaseRecord, reconciler.writeTombstone, reconciler.releaseAttachment)
	}
}

// verifyDetach probes after an Unpublish that succeeded. Drivers answer OK for a volume that they cannot find, so a detach that the probe contradicts, or cannot confirm, is not done.
func (r reconciler) verifyDetach() Step {
	const succeeded, listed = "Unpublish of volume %[1]s from node %[2]s succeeded, but ", "the backend still lists it there"
	switch a, s, answer := r.a, &r.a.unpublish, r.a.probes.probe; {
	case r.Mode != gate.Enforce && a.IsVA() || !r.ProbeReportsNodes:
		s.phase = detached
	case !a.detach.evaluation.probed:
		return r.newProbeStep(Detaches).withQuery(Query{ForGate: true, Brief: s.overridden})
	case answer.VolumeNotFound, answer.Result == gate.Untrusted, answer.Result == gate.ProbeFailed && s.overridden:
		s.phase = presumed
	case answer.Result == gate.ProbeFailed:
		return r.retryDetach("", r.newNotice(model.DetachVerifying, succeeded+"the probe after it failed: %v. Trying again.", answer.Err))
	case answer.Result != gate.Published:
		s.phase = detached
	case s.unverified < maxUnverified-1:
		s.unverified++
		return r.retryDetach("", r.newNotice(model.DetachVerifying, succeeded+listed+". Trying again."))
	case a.Allowed: // the CSI spec lets a driver list too many nodes
		s.phase, s.runningPods = detached, nil
		r.emitAndReplan(r.newNotice(model.DetachUnverified, succeeded+listed+". Taking it as detached, as the override demands."))
	case a.State == model.Deleted && s.unverified < maxUnverified:
		s.phase = contradicted
		r.emitAndReplan(r.newNotice(model.DetachUnverified, succeeded+listed+". It is kept off other nodes, and tried again."))
	default:
		return r.retryContradictedDetach()
	}
	return replanStep
}

func (r reconciler) retryContradictedDetach() Step {
	notice := r.newNotice(model.DetachFailed, "Unpublish of volume %[1]s from node %s keeps succeeding, but the backend still lists it there. %s", r.a.describeOverride())
	r.a.unpublish.unverified = maxUnverified
	return r.retryDetach(notice.Message, notice)
}

func (r reconciler) retryDetach(problem string, notice model.Notice) Step {
	r.a.unpublish.phase = unpublishNeeded
	r.a.work.calls.Fail(model.VolumeError{Text: problem, Detach: true}, r.Retry, r.now)
	r.a.detach.enterPhase(cleared, r.now)
	return r.emitAndReplan(notice)
}

// leaveToRecord lets a contradicted VA go, because a node's manager may wait for that. A record goes on with its detach.
func (r reconciler) leaveToRecord() Step {
	switch pv, ok := r.findPVForRecord(); {
	case r.findOnSameNode((*attachment).IsRecord) != nil:
		return r.releaseAttachment()
	case ok && r.findRecordOn(pv) == nil && r.a.work.recordWrites.Failures < maxRecordWriteAttempts:
		return r.writeRecord(Keep, Detaches, pv, r.getUnpublishInDoubtFor(r.a.NodeID) > 0)
	}
	return r.retryContradictedDetach()
}

// releaseRecord drops a record that would outlive its attachment, and be held for nothing.
func (r reconciler) releaseRecord() (step Step) {
	if step.otherAttachment = r.findOnSameNode((*attachment).IsRecord); step.otherAttachment != nil {
		step.Action, step.Lane = Release, Detaches
	}
	return step
}

// writeTombstone leaves a note on the PV if the volume may show on the node again: Nova hides the attachments of a shelved server,
// and a Publish that timed out may be on its way. Where no comparison would find the harm of an Unpublish that timed out,
// the note tells the next leader of that call. Without a PV, or if that keeps refusing the write, the detach is done all the same.
func (r reconciler) writeTombstone() Step {
	a, late := r.a, r.v.getInDoubtCalls(r.a.NodeID)
	mayReturn := r.BackendReportsNodes && (a.unpublish.phase == presumed || r.couldOutliveLastCall(late.publishTimedOut))
	driftIsVisible := r.BackendReportsNodes && (r.ProbeReportsNodes || !a.MultiNode) // a listing may name only one node of a shared volume
	overtaken := !driftIsVisible && r.getRemainingInDoubt(late.unpublishTimedOut) > 0
	noted := slices.ContainsFunc(r.v.listByNodeID(a.NodeID), func(o *attachment) bool { return o.State == model.Presumed && o.HasDetachIntent == overtaken })
	if pv, ok := r.findPVForRecord(); ok && (mayReturn || overtaken) && !noted && a.work.recordWrites.Failures < maxRecordWriteAttempts {
		return r.writeRecord(Presume, Detaches, pv, overtaken)
	}
	return Step{}
}

// releaseAttachment ends the request, whose attachment is gone or is another's now.
func (r reconciler) releaseAttachment() Step {
	switch a := r.a; {
	case a.State == model.Orphaned:
		return r.removeAttachment()
	case a.IsVA() && (a.IsActiveVA() || a.Shared) && (a.WasAttached || a.DetachError != ""):
		return newStep(MarkUnattached, Detaches) // the VA stays, so it must say that nothing is attached
	}
	return newStep(Release, Detaches).withTiming(r, r.a.State == model.Deleted && r.a.unpublish.phase >= detached)
}

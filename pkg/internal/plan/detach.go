package plan

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// maxReadsPerEvaluation ends an evaluation in which every read is too old by the time that it is needed.
const maxReadsPerEvaluation = 4

var errTooSlow = errors.New("the API server answers too slowly for its facts to be fresh")

type detachPhase uint8

const (
	notRequested  detachPhase = iota
	firstRead                 // pods' claims go by their names, which costs no read for each volume
	readingClaims             // a pod may want the volume, so claims are read. After a mass deletion that must delay no ordinary detach
	held                      // the gate has objected
	cleared                   // it has stopped objecting, so this is an ordinary detach again
)

// detachState is a request's way through the gate. A request is a deleted VA, a record that no VA stands behind, an orphan, or the former ID of a VA's node.
type detachState struct {
	phase      detachPhase
	evaluation gateEvaluation
	hold       holdState
	// wasUnused says that a read has shown the volume out of use.
	wasUnused bool
	// unusedSince is the first read of a Ready node that has registered again, since the last started pod, InUse hold or status from before the attach.
	// unusedReadySince tells that spell of being Ready from a later one.
	unusedSince      time.Time
	unusedReadySince int64
}

// gateEvaluation is the facts for one verdict. None from before since counts.
type gateEvaluation struct {
	since     time.Time
	usage     gate.VolumeUsage
	leasesErr error
	reads     int
	// probed says that the last probe was made for it.
	probed bool
}

// enterPhase makes the next verdict rest on new facts.
func (s *detachState) enterPhase(phase detachPhase, now time.Time) {
	s.phase, s.evaluation = phase, gateEvaluation{since: now}
}

func (s *detachState) isHeldAs(reasons ...api.Reason) bool {
	return s.phase == held && slices.Contains(reasons, s.hold.reason)
}

func (r reconciler) planDetach() Step {
	a := r.a
	r.GetNodeCounts(r.now) // for the news of an outage
	switch {
	case a.Err != "":
		return Step{Waiting: Waiting{Reason: a.Err, Problem: model.VolumeError{Text: a.Err, Detach: true}}}
	case r.findOnSameNode(func(o *attachment) bool { return o.IsActiveVA() && r.canBeSupersededBy(o) }) != nil:
		return r.releaseAttachment() // the attachment is that VA's now
	case a.detach.phase == notRequested:
		a.detach.hold.elapsed = a.Elapsed
		if a.detach.enterPhase(firstRead, r.now); !a.IsVA() {
			a.detach.phase = readingClaims // a record will most likely be held
		}
		return replanStep
	case a.OverrideError != "" && a.warning.text != a.OverrideError:
		return r.emitWarning(a.OverrideError, r.newNotice(model.InvalidAnnotation, "Ignored: %s", a.OverrideError))
	}
	return r.firstNonEmptyStep(reconciler.completeDetach, reconciler.waitWhileHeld, reconciler.backOffUnlessPodWaits, reconciler.waitForOrphan, reconciler.followDecision)
}

// findOnSameNode returns another attachment that the API server holds for the same node and ID, and that matches.
func (r reconciler) findOnSameNode(match func(*attachment) bool) *attachment {
	return find(r.v.listByNodeID(r.a.NodeID), func(o *attachment) bool { return o != r.a && o.Node == r.a.Node && o.isRecorded() && match(o) })
}

func (a *attachment) isRecorded() bool { return a.IsRecord() || a.HasFinalizer }

// isAttachedUnderOtherName reports whether the same machine holds the volume under another node name.
func (r reconciler) isAttachedUnderOtherName() bool {
	return slices.ContainsFunc(r.v.listByNodeID(r.a.NodeID), func(o *attachment) bool { return o.Node != r.a.Node && (o.isRecorded() || o.State == model.Orphaned) })
}

// canBeSupersededBy reports whether another attachment could take this one's place. A VA that never attached cannot be handed back, and so would not protect a mount as well.
func (r reconciler) canBeSupersededBy(o *attachment) bool {
	return o.WasAttached || o.Key.Annotation != "" || !r.a.isMountable() // foundAttached depends on a probe
}

// isMountable reports whether kubelet may have been told that the volume is attached. A record does not say whether it ever was.
func (a *attachment) isMountable() bool {
	return a.WasAttached || a.foundAttached || a.Key.Annotation != ""
}

// waitForOrphan is for a mount that only the orphan knows of, as under the instance's other node name.
func (r reconciler) waitForOrphan() Step {
	if o := find(r.v.listByNodeID(r.a.NodeID), func(o *attachment) bool { return o.State == model.Orphaned }); o != nil && r.a.State != model.Orphaned {
		return newWait(o.Describe()+" has yet to get its record", 0)
	}
	return Step{}
}

func (r reconciler) getGateInput() gate.Input {
	a, s, late := r.a, &r.a.detach, r.v.getInDoubtCalls(r.a.NodeID)
	mountable := a.isMountable() || r.findOnSameNode((*attachment).isMountable) != nil
	isRenamed := s.evaluation.usage.Node.Known && s.evaluation.usage.Node.Name != a.Node
	f := gate.Input{
		Mode: r.Mode, Policy: r.Policy, NodeCounts: r.GetNodeCounts(r.now), Usage: s.evaluation.usage, Window: r.env.Window(), CachedNode: r.getSeenNode(), BackendReportsNodes: r.canQueryBackend(), HasForceDetachToken: r.HasForceDetachToken(r.n, r.now),
		Request: gate.DetachRequest{
			Subject: a.GetSubject(), SeenAt: s.evaluation.since, Allowed: a.Allowed, WasInUse: a.Held == api.InUse, Elapsed: r.getElapsedHolds(),
			IsRecord: !a.IsVA(), OutlivedVA: a.outlivedVA(), Reusable: a.IsRecord() && !a.HasNodeIDChanged(), CanHandBack: r.canHandBack() && !isRenamed, WasUnused: s.wasUnused,
			UnpublishInDoubtFor: r.getUnpublishInDoubtFor(a.NodeID), NoPodAtUnpublish: late.noPod, BackendDetaching: late.detaching, UnpublishKeepsFailing: r.doesUnpublishKeepFailing(),
			AttachedSince: a.AttachedSince, Observations: a.Observations, UnusedSince: s.unusedSince,
			Mountable: mountable, Renamed: isRenamed, InstanceReplaced: mountable && a.HasNodeIDChanged(), NodeIDUnknown: mountable && a.CurrentID == "" && !isRenamed,
		},
	}
	// A watch that has missed this node's loss may have missed an outage.
	f.NodeCounts.WatchBehind = f.NodeCounts.WatchBehind || r.OutageHoldEnabled && f.Usage.Node.IsNotReadyOrDeleted() && !f.CachedNode.IsNotReadyOrDeleted()
	if f.Window.Err = s.evaluation.leasesErr; s.evaluation.probed {
		f.Probe = a.probes.probe
		if last := r.getLastResult(); !last.At.Before(s.evaluation.since) && r.timeSince(last.At) <= gate.MaxObservationAge {
			f.Probe = last
		}
		f.Probe.UntrustedFor = r.getLastResult().UntrustedFor // that listings tell nothing is no evidence, and so need not be fresh
	}
	return f
}

func (r reconciler) evaluateGate() gate.Decision {
	look, f := r.a.detach.evaluation, r.getGateInput()
	verdict := gate.Decide(f, r.now)
	// A probe can queue for longer than a read lasts. Reading again first would start it all over.
	if !look.probed {
		if then := gate.Decide(f, look.usage.ReadAt); then.Action == gate.SendProbe {
			return then
		}
	}
	if verdict.Action == gate.Read && look.reads >= maxReadsPerEvaluation {
		f.Usage = gate.VolumeUsage{ReadAt: r.now, Err: errTooSlow}
		return gate.Decide(f, r.now)
	}
	return verdict
}

// followDecision does what the gate asks for, until it has a verdict.
func (r reconciler) followDecision() Step {
	a, s, verdict := r.a, &r.a.detach, r.evaluateGate()
	ordinary := s.phase == firstRead || s.phase == cleared || a.Allowed
	probe := Query{ForGate: true, Brief: verdict.Override != "", QueryInstance: verdict.QueryInstance}
	switch {
	case verdict.Action == gate.Read:
		return r.readForGate(ordinary)
	case verdict.NeedsForceDetachToken && r.GetTimeUntilToken(r.now) == 0:
		r.AcquireForceDetachToken(r.n, r.now)
		return replanStep
	case verdict.Action == gate.Hold:
		if step := r.deferDetach(verdict); !step.isEmpty() {
			return step
		}
		return r.holdDetach(verdict)
	case verdict.Action == gate.HandBack:
		return r.planHandBack(verdict)
	case !r.waitForUnpublishBackoff().isEmpty():
		return r.waitForUnpublishBackoff()
	case verdict.Action == gate.Detach && r.isAttachedUnderOtherName():
		return r.releaseAttachment() // pods may use the instance under its other name. The last name to pass makes the call
	case verdict.Action == gate.SendProbe && verdict.Override == "" && r.isHoldLikelyToPersist():
		return r.newProbeStep(Probes).withQuery(probe)
	case !ordinary:
		s.phase = cleared
		return replanStep
	case verdict.Action == gate.SendProbe:
		return r.newProbeStep(Detaches).withQuery(probe)
	}
	s.evaluation.reads = 0 // facts that grow old while the call waits say nothing of the API server
	return r.planUnpublish(verdict)
}

func (r reconciler) readForGate(ordinary bool) Step {
	s, step := &r.a.detach, newStep(Read, Holds).withOnComplete(reconciler.handleGateRead)
	if ordinary {
		step.Lane = Detaches
	}
	byName := s.phase == firstRead && r.Mode == gate.Enforce && !r.a.Allowed
	return step.withQuery(Query{ForGate: true, ByName: byName, VerifiedPodUID: s.hold.verifiedPodUID, RenamedNode: r.findRenamedNode(), After: maxTime(s.evaluation.since, r.getNodeChangeTime(), r.holdsInvalidatedAt)})
}

func (r reconciler) handleGateRead(step Step, o Outcome) {
	o.Usage = r.mergeRenamedNode(step, o)
	a, s, node := r.a, &r.a.detach, o.Usage.Node
	s.evaluation.usage, s.evaluation.leasesErr, s.evaluation.reads = o.Usage, o.LeasesErr, s.evaluation.reads+1
	f := r.getGateInput()
	if o.Usage.Err == nil && f.Request.NeedsReferenceStatus() {
		a.Observations.ReferenceStatus = f.GetUpdatedReference()
		f.Request.Observations = a.Observations
	}
	s.wasUnused = s.wasUnused || f.IsVolumeUnused()
	if s.hold.requireRecheck(); step.ByName && len(o.Usage.Pods) > 0 {
		s.phase, s.evaluation.usage = readingClaims, gate.VolumeUsage{}
	}
	switch readySince := maxTime(node.CreatedAt, node.ReadyAt).Unix(); {
	case o.Usage.Err != nil:
	case !node.Ready, !node.WasRecreatedAfter(a.AttachedSince) && !f.Request.Renamed, !f.HasCurrentStatus() && !a.HasNodeIDChanged(), slices.ContainsFunc(o.Usage.Pods, gate.Pod.HasStarted):
		s.unusedSince, s.unusedReadySince = time.Time{}, 0
	case s.unusedSince.IsZero(), s.unusedReadySince != readySince:
		s.unusedSince, s.unusedReadySince = r.now, readySince
	}
	if node.KubeletReporting && !a.HasNodeIDChanged() && (a.CurrentID != "" || f.Request.Renamed || !node.WasRecreatedAfter(a.AttachedSince)) {
		a.probes.instanceOff = resultStreak{} // a kubelet runs on that very machine
	}
}

// enterHold takes in the gate's objection, which rests on the given read.
func (r reconciler) enterHold(verdict gate.Decision, use gate.VolumeUsage) {
	s := &r.a.detach
	if s.hold = r.newHoldState(verdict, use); verdict.Reason == api.InUse {
		s.unusedSince = time.Time{}
		r.shareReadWithRecreate(use)
	}
	r.a.timing.heldSince = cmp.Or(r.a.timing.heldSince, r.now)
	s.enterPhase(held, r.now)
}

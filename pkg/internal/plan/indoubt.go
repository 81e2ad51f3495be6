package plan

import (
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// inDoubtCalls is the calls for one node ID that may still land. Each does so within gate.InDoubtTimeout of its time, or never.
type inDoubtCalls struct {
	nodeID string
	inDoubtUnpublish
	// A call that has timed out may be on its way still, so a later success does not end these.
	publishTimedOut, unpublishTimedOut time.Time
}

// inDoubtUnpublish is one that failed, or that the last leader may have made. A later success ends it.
// This is the only place that says so: the marks on VAs and records are read into it at the start.
type inDoubtUnpublish struct {
	failedAt time.Time
	// noPod says that no pod wanted the volume at that call. detaching says that the backend has shown it under way, which may take any time.
	noPod, detaching bool
	// notDetaching is the answers that have shown none since it has been too old to land.
	notDetaching resultStreak
}

func (v *volume) getInDoubtCalls(nodeID string) inDoubtCalls {
	if l := find(v.inDoubt, func(l *inDoubtCalls) bool { return l.nodeID == nodeID }); l != nil {
		return *l
	}
	return inDoubtCalls{}
}

// ensureInDoubtCalls returns the attachment's, to be changed.
func (r reconciler) ensureInDoubtCalls() *inDoubtCalls {
	ours := func(l *inDoubtCalls) bool { return l.nodeID == r.a.NodeID }
	if !slices.ContainsFunc(r.v.inDoubt, ours) {
		r.v.inDoubt = append(r.v.inDoubt, &inDoubtCalls{nodeID: r.a.NodeID})
	}
	return find(r.v.inDoubt, ours)
}

// pruneInDoubtCalls returns when it can drop more.
func (v *volume) pruneInDoubtCalls(now time.Time) (within time.Duration) {
	v.inDoubt = slices.DeleteFunc(v.inDoubt, func(l *inDoubtCalls) bool {
		if len(v.listByNodeID(l.nodeID)) > 0 {
			return *l == inDoubtCalls{nodeID: l.nodeID}
		}
		left := max(0, maxTime(l.failedAt, l.publishTimedOut, l.unpublishTimedOut).Add(gate.InDoubtTimeout).Sub(now))
		within = minNonZero(within, left)
		return left == 0
	})
	return within
}

// getRemainingInDoubt is how much longer a call may land that failed at the given time, which may be zero.
func (r reconciler) getRemainingInDoubt(failed time.Time) time.Duration {
	return r.timeUntil(failed.Add(gate.InDoubtTimeout))
}

// inheritCalls assumes the worst of the last leader: that it made the call just before it died.
func (r reconciler) inheritCalls() {
	a, l := r.a, r.ensureInDoubtCalls()
	if a.hasState(model.Deleted, model.Detaching) || a.State == model.Foreign && a.HasDetachIntent {
		// The lack of a mark says nothing of the stock sidecar, or of an older release.
		a.takeover.unpublishAttempted = true
		l.failedAt, l.noPod = r.now, a.MarksDetach && !a.HasDetachIntent && (l.failedAt.IsZero() || l.noPod)
	}
	if a.State == model.Presumed && !a.HasDetachIntent && r.timeSince(a.Since) < gate.InDoubtTimeout {
		l.failedAt, l.noPod = r.now, false // the detach may have counted as done although its Unpublish failed
	}
	if a.State == model.Deleted && a.DetachError != "" || a.State == model.Detaching || a.State == model.Presumed && a.HasDetachIntent {
		l.unpublishTimedOut = r.now
	}
}

func (r reconciler) recordPublishResult(result Result) {
	if l := r.ensureInDoubtCalls(); result >= Unanswered {
		l.publishTimedOut = r.now
	} else if result == Done && !r.couldOutliveLastCall(l.unpublishTimedOut) {
		l.unpublishTimedOut = time.Time{}
	}
}

func (r reconciler) recordUnpublishResult(result Result) {
	switch l := r.ensureInDoubtCalls(); result {
	case Done:
		l.inDoubtUnpublish = inDoubtUnpublish{}
	case Unanswered, Preempted:
		l.unpublishTimedOut = r.now
		fallthrough
	case Failed:
		l.inDoubtUnpublish = inDoubtUnpublish{failedAt: r.now, detaching: l.detaching}
	}
}

func (r reconciler) couldOutliveLastCall(timedOut time.Time) bool {
	return timedOut.Add(gate.InDoubtTimeout).After(r.a.work.calls.at)
}

// getUnpublishInDoubtFor is how much longer an earlier Unpublish may land, at least.
func (r reconciler) getUnpublishInDoubtFor(nodeID string) time.Duration {
	if r.needsDetachingProbe(r.v.getInDoubtCalls(nodeID)) {
		return gate.ConfirmationInterval
	}
	return r.getRemainingInDoubt(r.v.getInDoubtCalls(nodeID).failedAt)
}

// needsDetachingProbe reports whether the backend has yet to say that no detach is under way. Where it can, time alone ends no such wait.
func (r reconciler) needsDetachingProbe(l inDoubtCalls) bool {
	return r.ProbeReportsDetaching && (l.detaching || !l.failedAt.IsZero()) && r.getRemainingInDoubt(l.failedAt) == 0
}

func (r reconciler) probeInDoubtDetach() Step {
	if r.a.Err == "" && r.needsDetachingProbe(r.v.getInDoubtCalls(r.a.NodeID)) {
		return r.probeAtInterval(gate.ConfirmationInterval)
	}
	return Step{}
}

// recordDetachingState ends that wait with the second answer that shows none.
func (r reconciler) recordDetachingState(answer gate.Probe, askedAt time.Time) {
	switch l := r.ensureInDoubtCalls(); {
	case answer.Detaching:
		l.inDoubtUnpublish = inDoubtUnpublish{failedAt: l.failedAt, detaching: true}
	case answer.Result != gate.ProbeFailed && r.needsDetachingProbe(*l) && l.notDetaching.extend(true, askedAt, answer.At) >= gate.ConfirmationInterval:
		l.inDoubtUnpublish = inDoubtUnpublish{}
	}
}

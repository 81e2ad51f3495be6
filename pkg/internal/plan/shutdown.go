package plan

import (
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/backoff"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// evictionPollInterval is how long Kubernetes gets to act on the taint before the pods are read again.
const evictionPollInterval = time.Second

// podRemovalState is the last read of a dead machine's pods.
type podRemovalState struct {
	readAt time.Time
	// pods are those to remove, and done says that the read has shown none, now or to come.
	pods  []gate.Pod
	done  bool
	retry backoff.Backoff
}

// removePods spares the volumes of a dead machine the wait for the pod garbage collector. It only
// ends a deletion that Kubernetes has begun, so a pod that tolerates the taint stays.
func (r reconciler) removePods() Step {
	s, changedAt := &r.a.removal, maxTime(r.getNodeChangeTime(), r.holdsInvalidatedAt)
	if !r.ShutdownDetectionEnabled || !r.n.InstanceStopConfirmed || !r.n.IsShutdownConfirmed(r.now) || r.GetNodeCounts(r.now).IsOutage() {
		return Step{}
	}
	every := max(evictionPollInterval, min(r.timeSince(r.getNodeChangeTime())/2, slowPollInterval))
	switch stale := s.readAt.Before(changedAt); {
	case s.retry.Left(r.now) > 0:
		return newWait("", s.retry.Left(r.now))
	case !stale && s.done:
		return Step{}
	case !stale && len(s.pods) > 0 && r.timeSince(s.readAt) <= gate.MaxObservationAge:
		n := r.newNotice(model.PodRemoved, "Removed the terminating pod %[3]s from node %[2]s, so that volume %[1]s can move: %[4]s.", s.pods[0].Ref, r.n.FormatShutdownEvidence())
		n.Pods = s.pods[:1]
		return newStep(RemovePod, Unwanted).withEdit(Edit{Pods: n.Pods}).withEvent(n).withOnComplete(reconciler.handlePodRemoval)
	case !stale && len(s.pods) == 0 && r.timeSince(s.readAt) < every:
		return newWait("", every-r.timeSince(s.readAt))
	}
	return newStep(Read, Unwanted).withQuery(Query{ForGate: true, After: maxTime(changedAt, r.now.Add(-evictionPollInterval/2))}).withOnComplete(reconciler.handlePodRemovalRead)
}

func (r reconciler) handlePodRemovalRead(_ Step, o Outcome) {
	s, use := &r.a.removal, o.Usage
	s.readAt, s.pods, s.done = use.ReadAt, nil, use.PodsKnown() && len(use.Pods) == 0
	if use.Node.InstanceStopConfirmed && use.Freeze.Err == nil && !use.Freeze.Until.After(r.now) {
		s.pods = slices.DeleteFunc(slices.Clone(use.Pods), gate.Pod.IsNotTerminating)
	}
}

func (r reconciler) handlePodRemoval(_ Step, o Outcome) {
	s := &r.a.removal
	// A pod that a finalizer keeps would be removed again and again.
	if s.pods = s.pods[min(1, len(s.pods)):]; len(s.pods) == 0 || o.Result != Done {
		s.retry.Fail(o.Problem, r.Retry, r.now)
	}
}

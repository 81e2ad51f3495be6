package plan

import (
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/text"
)

const (
	// transientErrorGracePeriod is how long a passing problem stays out of attachError. Any error there makes
	// the controller manager back off for up to 2 minutes, and the pod waits for that, not for us.
	transientErrorGracePeriod = 45 * time.Second
	// persistentFailureCount is how many calls must fail in a row to be more than a hiccup.
	persistentFailureCount = 3
)

// transientCodes are gRPC's Canceled, Unknown, DeadlineExceeded, FailedPrecondition, Aborted, Internal and Unavailable.
var transientCodes = []int32{1, 2, 4, 9, 10, 13, 14}

// suppressedError is a first attach's problem that its VA does not show yet.
type suppressedError struct {
	since time.Time
	text  string
}

// getRemainingSuppression is how much longer a problem may stay out of the VA's status, if a pod waits.
func (r reconciler) getRemainingSuppression(problem model.VolumeError) time.Duration {
	switch a := r.a; {
	case !problem.Transient, !r.HasCorePermissions, a.WasAttached, !a.IsVA(), a.AttachError != "":
		return 0
	case a.suppressed.since.IsZero():
		return transientErrorGracePeriod
	}
	return r.timeUntil(r.a.suppressed.since.Add(transientErrorGracePeriod))
}

// showError puts the reason for a wait into the VA's status.
func (r reconciler) showError(problem model.VolumeError) Step {
	a, shown := r.a, r.a.AttachError
	if problem.Detach {
		shown = a.DetachError
	}
	if problem.Text = text.Clean(problem.Text); problem.Text == "" || problem.Text == shown || !a.IsVA() {
		return Step{}
	}
	if left := r.getRemainingSuppression(problem); left > 0 {
		a.suppressed = suppressedError{r.now.Add(left - transientErrorGracePeriod), problem.Text}
		// The controller manager moves no volume while it waits for its attach, so the quiet ends with the last pod.
		if !r.hasReadWithin(gate.MaxObservationAge) {
			return r.newReadStep(Upkeep, true)
		}
		if len(a.usage.Pods) > 0 {
			return newWait("", min(left, gate.MaxObservationAge-r.timeSince(a.usage.ReadAt)))
		}
	}
	return Step{Action: ShowError, Lane: Upkeep, Waiting: Waiting{Problem: problem}}
}

// handlePublishFailure names a stray that may be the cause, and keeps the pauses short while the controller manager is waiting.
func (r reconciler) handlePublishFailure(o Outcome) {
	o.Problem.Transient = slices.Contains(transientCodes, o.Problem.Code)
	if stray := find(r.listings.confirmedUnaccounted[r.a.Handle], func(s model.Unaccounted) bool { return s.NodeID != r.a.NodeID }); stray.NodeID != "" && r.v.singleNode {
		o.Problem.Text, o.Problem.Transient = describeUnaccounted(stray)+" Publish: "+o.Problem.Text, false
	}
	if calls := &r.a.work.calls; r.getRemainingSuppression(o.Problem) > 0 {
		calls.Failures = min(calls.Failures, persistentFailureCount-1)
	}
	r.recordCallFailure(o)
}

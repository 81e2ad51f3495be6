package plan

import (
	"github.com/holdfast-csi/holdfast/pkg/internal/backoff"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// deniedWrites is the writes that a role or an admission policy has denied. No quick retry would change that, so they back off as calls do.
type deniedWrites struct {
	backoff.Backoff
	// actions has a bit for each. All others go on.
	actions uint64
}

func (r reconciler) recordDeniedWrite(action Action, cause string) {
	s, problem := &r.a.denied, model.VolumeError{Text: "the API server refuses a write: " + cause, Detach: !r.a.IsActiveVA()}
	if !action.Changes() && s.Failures > 0 {
		problem = s.Problem // the first cause is the one to show
	}
	s.actions |= 1 << action
	if s.Fail(problem, r.Retry, r.now); s.Failures == 1 {
		r.emitAndReplan(r.newNotice(model.WriteRefused, "For volume %[1]s on node %s, %s", problem.Text))
	}
}

// delayIfDenied waits out the pause. The VA shows why, unless it is attached: only a Publish would clear the error again.
func (r reconciler) delayIfDenied(step Step) Step {
	s := r.a.denied
	if s.Left(r.now) == 0 || s.actions&(1<<step.Action) == 0 {
		return step
	}
	paused := newWait(s.Problem.Text, step.RequeueAfter)
	if step.Action.Changes() && (!r.a.WasAttached || !r.a.IsActiveVA()) {
		paused.Problem = s.Problem
	}
	return paused
}

// expireDeniedWrites forgets them once the pause is over and no write is left to make.
func (r reconciler) expireDeniedWrites(step Step) Step {
	if left := r.a.denied.Left(r.now); left > 0 {
		return step.orIfWaiting(newWait("", left))
	}
	if step.isWait() {
		r.a.denied = deniedWrites{}
	}
	return step
}

package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/backoff"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/text"
)

const (
	// maxRequestBackoff caps the pause after a request failed, so that work resumes soon after an outage of the API server.
	maxRequestBackoff = 5 * time.Second
	// maxUnsentBackoff caps the pause after a call could not be made. Secrets cannot be watched with the stock role.
	maxUnsentBackoff = 10 * time.Second
)

// executionState is an attachment's step under way, of which it takes one at a time, and the pauses after those that failed.
type executionState struct {
	running Action
	// superseded says that the attachment has changed since that step began, and writeInDoubt that a write may have landed which the cache does not show.
	superseded, writeInDoubt bool
	// releasing says that we are removing the VA's finalizer or the record ourselves.
	releasing bool
	calls     callState
	// recordWrites backs off the writing of a record, and writes all other requests that a policy has not refused.
	recordWrites, writes backoff.Backoff
}

// callState is the last Publish or Unpublish, and when it began. Its failures include calls that could not be made, and no call that was displaced or overtaken.
type callState struct {
	backoff.Backoff
	at time.Time
}

func (w *executionState) supersede() { w.superseded, w.calls.Until = w.running != Wait, time.Time{} }

// serializeStep has the rule of one writer. A step that may change who holds the volume waits for another such
// on a single-node volume, and on a shared one for those of the same node ID. So do two writes to a PV.
func (r reconciler) serializeStep(step Step) Step {
	if writes := r.a.work.writes; writes.Left(r.now) > 0 && step.Action.onObject() {
		return newWait("the API server: "+writes.Problem.Text, minNonZero(writes.Left(r.now), step.RequeueAfter))
	}
	onPV := writesPV(cmp.Or(step.otherAttachment, r.a), step.Action)
	for _, o := range r.v.busy {
		together := r.v.singleNode || o.NodeID == r.a.NodeID
		if step.Action.Changes() && (o.work.running.Changes() || o.work.writeInDoubt) && together || onPV && writesPV(o, o.work.running) {
			return newWait("a step for "+o.Describe(), step.RequeueAfter)
		}
	}
	return step
}

func writesPV(a *attachment, action Action) bool {
	return action.onObject() && action != Reread && !a.IsVA() || action == Keep || action == Presume || action == AddPVFinalizer
}

func (r reconciler) beginStep(step Step) {
	if step.Action == Release || step.Action == HandBack {
		cmp.Or(step.otherAttachment, r.a).work.releasing = true
	}
	if r.a.work.running = step.Action; step.Action.Calls() {
		r.a.work.calls.at = r.now
	}
	if r.v.updateBusy(r.a); step.onStart != nil {
		step.onStart(r, step)
	}
}

func (r reconciler) finishStep(step Step, o Outcome) (retryIn time.Duration) {
	w, counts := &r.a.work, true
	w.running, o.Problem.Text = Wait, text.Clean(o.Problem.Text)
	for i := range o.Usage.Pods {
		o.Usage.Pods[i].Mount.BootID = o.Usage.Node.BootID
	}
	if step.WithProbe {
		r.recordPlacement(o.Probe) // even if the write has failed, so that its retry needs no probe
	}
	if step.Action.onObject() {
		counts = r.handleWrite(step, o)
	} else if step.Action == Read || step.Action == Probe {
		counts = o.Result == Done && !w.superseded // or it was asked for a purpose that has changed
	}
	if counts && step.onComplete != nil {
		step.onComplete(r, step, o)
	}
	if w.superseded = false; o.Result == Done && step.Notice.Event != "" {
		r.emitAndReplan(step.Notice)
	}
	if slices.Contains(r.v.busy, r.a) { // or it has left the volume meanwhile
		r.v.updateBusy(r.a)
	}
	if step.Action.Calls() {
		return w.calls.Left(r.now)
	}
	_, marks := r.n.Pods.ListUnmarked(r.a.Handle)
	return max(w.writes.Left(r.now), r.a.denied.Left(r.now), r.a.removal.retry.Left(r.now), w.recordWrites.Left(r.now), r.timeUntil(r.a.recreate.pauseUntil), marks.Left(r.now), r.n.Pods.SummarizeMarked(r.a.Handle, r.now).RetryIn)
}

func (r reconciler) handleWrite(step Step, o Outcome) (done bool) {
	w, retry := &r.a.work, &r.a.work.writes
	if step.Action == Keep || step.Action == Presume {
		retry = &w.recordWrites
	}
	if w.writeInDoubt = w.writeInDoubt || o.Result >= Unanswered && step.Action.Changes(); !w.writeInDoubt {
		cmp.Or(step.otherAttachment, r.a).work.releasing = false
	}
	switch {
	case o.Result == Done:
		*retry, w.writes = backoff.Backoff{}, backoff.Backoff{}
	case o.Result == Stale:
	case o.Result == Unsent:
		w.calls.Fail(o.Problem, r.Retry.AtMost(maxUnsentBackoff), r.now)
	case o.Result == Denied && retry == &w.recordWrites:
		retry.Fail(o.Problem, r.Retry, r.now)
	case o.Result == Denied:
		r.recordDeniedWrite(step.Action, o.Problem.Text)
	default:
		retry.Fail(o.Problem, r.Retry.AtMost(maxRequestBackoff), r.now)
	}
	return o.Result == Done
}

// verifyWrite finds out whether a write has landed.
func (r reconciler) verifyWrite() Step {
	return newStep(Reread, Upkeep).withQuery(Query{WriteInDoubt: true}).withOnComplete(func(r reconciler, _ Step, _ Outcome) {
		r.a.work.writeInDoubt, r.a.work.releasing = false, false
		r.a.attach.requireReread(false)
	})
}

// recordCallFailure arranges the next try: at once if the attachment has changed meanwhile, or the call was not to blame.
func (r reconciler) recordCallFailure(o Outcome) {
	switch w := &r.a.work; {
	case w.superseded, o.Result == Preempted, o.Result == Stale:
	case o.Result == Unsent:
		w.calls.Fail(o.Problem, r.Retry.AtMost(maxUnsentBackoff), r.now)
	default:
		w.calls.Fail(o.Problem, r.Retry, r.now)
	}
}

// waitForCallBackoff waits out that pause, if the call was of this kind.
func (r reconciler) waitForCallBackoff(action Action) Step {
	if calls := r.a.work.calls; calls.Left(r.now) > 0 && calls.Problem.Detach == (action == Unpublish) {
		return Step{Waiting: Waiting{"the next try", calls.Left(r.now), calls.Problem}}
	}
	return Step{}
}

// isIdle reports whether all that came of the last call has been dealt with.
func (a *attachment) isIdle() bool {
	return !a.attach.hasUnstoredResult() && a.unpublish.phase == unpublishNeeded
}

func (a *attachment) hasState(states ...model.State) bool {
	return find(states, func(s model.State) bool { return s == a.State }) != 0
}

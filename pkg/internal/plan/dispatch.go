package plan

import (
	"cmp"
	"fmt"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/nodes"
)

// reconciler plans for attachment a of volume v on node n. A rule is a method that returns a Step.
type reconciler struct {
	*Planner
	Config
	v   *volume
	a   *attachment
	n   *nodes.Node
	now time.Time
}

func (p *Planner) newReconciler(v *volume, a *attachment, now time.Time) reconciler {
	return reconciler{p, p.env.Config(), v, a, p.Node(a.Node), now}
}

// planNextStep returns the zero Step for an attachment that is forgotten.
func (r reconciler) planNextStep() Step {
	step := r.planOnce()
	for tries := 0; step.replan; tries++ {
		if r.env.Enqueue(r.v.id); r.a.State == 0 {
			return Step{}
		}
		if step = r.planOnce(); tries == 32 {
			step = newWait("", time.Second) // rules that go round in circles must not stop all others
		}
	}
	step.Volume, step.Key, step.a, step.Of = r.v.id, r.a.Key, r.a, &cmp.Or(step.otherAttachment, r.a).Attachment
	return step
}

func (r reconciler) planOnce() Step {
	if running := r.a.work.running; running != Wait {
		return newWait(running.String()+" is under way", 0)
	}
	r.refreshObservations()
	step := r.delayIfDenied(r.planForState())
	if step = step.orIfWaiting(r.delayIfDenied(r.showError(step.Problem))); step.isWait() && r.SupportsPublish {
		step = step.orIfWaiting(r.delayIfDenied(r.firstRunnableStep(reconciler.removePods, reconciler.deleteIfStale, reconciler.releaseFormerID, reconciler.probeForWaiter, reconciler.confirmDrift, reconciler.probeInDoubtDetach)))
		step = step.orIfWaiting(r.delayIfDenied(r.firstRunnableStep(reconciler.storeObservations, reconciler.removeUnusedOverride)))
	}
	return r.serializeStep(r.expireDeniedWrites(step))
}

func (r reconciler) planForState() Step {
	switch a := r.a; {
	case a.work.writeInDoubt:
		return r.verifyWrite()
	case !r.SupportsPublish:
		return r.planWithoutPublish()
	case a.attach.hasUnstoredResult():
		return r.storePublishResult()
	case a.mustStoreRestore(r.restoreCutoff, r.Mode):
		return r.storeRestore()
	}
	if step := r.firstNonEmptyStep(reconciler.followNodeID, reconciler.dismissUnstagedDrift); !step.isEmpty() {
		return step
	}
	switch r.a.State {
	case model.Asked, model.Attaching:
		return r.planAttach()
	case model.Attached, model.Repairing:
		return r.firstRunnableStep(reconciler.markPods, reconciler.planRepair, reconciler.ensureFinalizers, reconciler.readReferenceStatus, reconciler.restartPods, reconciler.clearStaleMarks)
	case model.Deleted:
		return r.firstRunnableStep(reconciler.markPods, reconciler.planDetach)
	case model.Kept, model.Detaching:
		return r.planRecord()
	case model.Orphaned:
		return r.firstRunnableStep(reconciler.markPods, reconciler.planOrphan)
	case model.Presumed:
		return r.planTombstone()
	case model.Unreadable:
		return r.reportUnreadable()
	case model.Foreign:
		return r.planForeignRecord()
	default:
		return r.cleanUpPV()
	}
}

// firstNonEmptyStep returns the step of the first rule that has one, even if that is a wait.
func (r reconciler) firstNonEmptyStep(all ...func(reconciler) Step) (step Step) {
	for _, rule := range all {
		if step.isEmpty() {
			step = rule(r)
		}
	}
	return step
}

// firstRunnableStep is for rules that go on while the earlier ones wait.
func (r reconciler) firstRunnableStep(all ...func(reconciler) Step) (step Step) {
	for _, rule := range all {
		if step.isWait() {
			step = step.orIfWaiting(rule(r))
		}
	}
	return step
}

// sharedReadMaxAge is how old a read may be for an attachment to share it with its node's other volumes.
const sharedReadMaxAge = 2 * time.Second

// newReadStep asks for the node and its pods, for something other than the gate.
func (r reconciler) newReadStep(lane Lane, byName bool) Step {
	return newStep(Read, lane).withQuery(Query{After: maxTime(r.now.Add(-sharedReadMaxAge), r.getMinReadTime()), ByName: byName}).withOnComplete(reconciler.handleRead)
}

func (r reconciler) getNodeChangeTime() time.Time { return maxTime(r.n.ChangedAt, r.SyncedAt) }

// getMinReadTime is the last news. A read from before a drop showed may lack a pod that has started just in time to lose its mount.
func (r reconciler) getMinReadTime() time.Time {
	if r.a.repair.phase == noDrift || r.a.repair.reported {
		return r.getNodeChangeTime()
	}
	// A late listing can break the run of answers, and leave the drop standing.
	return maxTime(r.getNodeChangeTime(), cmp.Or(r.a.probes.notPublished.since, r.a.probes.probe.At))
}

func (r reconciler) handleRead(_ Step, o Outcome) { r.a.usage = o.Usage }

// hasReadWithin reports whether that read is recent, and there has been no news since.
func (r reconciler) hasReadWithin(limit time.Duration) bool {
	return r.timeSince(r.a.usage.ReadAt) < limit && !r.getMinReadTime().After(r.a.usage.ReadAt)
}

// newNotice words an event. In the format, %[1]s is the volume's handle, %[2]s the node, and %[3]s the first of more. A bare %s takes the one after the last.
func (r reconciler) newNotice(event model.Event, format string, more ...any) model.Notice {
	return model.Notice{Event: event, Message: fmt.Sprintf("%.0[1]s%.0[2]s"+format, append([]any{r.a.Handle, r.a.Node}, more...)...)}
}

// emitAndReplan gives a notice at once, for a change of state.
func (r reconciler) emitAndReplan(notice model.Notice) Step {
	r.env.Notify(&r.a.Attachment, notice)
	return replanStep
}

// timeSince is centuries for the zero time.
func (r reconciler) timeSince(t time.Time) time.Duration { return r.now.Sub(t) }

func (r reconciler) timeUntil(until time.Time) time.Duration { return max(0, until.Sub(r.now)) }

func maxTime(times ...time.Time) (last time.Time) {
	for _, t := range times {
		if t.After(last) {
			last = t
		}
	}
	return last
}

// minNonZero takes 0 for never.
func minNonZero(a, b time.Duration) time.Duration { return cmp.Or(min(a, b), max(a, b)) }

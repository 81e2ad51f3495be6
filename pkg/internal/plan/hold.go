package plan

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

const minRecheckInterval, maxRecheckInterval = 2 * time.Second, 30 * time.Second

// holdState is the gate's last objection.
type holdState struct {
	// reason lasts until Unpublish is called.
	reason  api.Reason
	message string
	// It was made at decidedAt on facts of readAt, and stands until recheckUntil.
	readAt, decidedAt, recheckUntil time.Time
	// elapsed is up to decidedAt.
	elapsed gate.ElapsedHolds
	// stored says that this attachment has written the reason to its object.
	stored, needsToken, inOutageHold bool
	// verifiedPodUID is a started pod that is known to use the volume. Its claim needs no second read.
	verifiedPodUID types.UID
}

func (h *holdState) requireRecheck() { h.recheckUntil = time.Time{} }

func (r reconciler) holdDetach(verdict gate.Decision) Step {
	a := r.a
	if verdict.Reason != cmp.Or(a.detach.hold.reason, a.Held) {
		notice := r.newNotice(model.DetachHeld, "Detach of volume %[1]s is held (%[3]s): %.500s. %s", verdict.Reason, verdict.Message, a.describeOverride())
		notice.Label, notice.Pods = string(verdict.Reason), verdict.Pods
		r.emitAndReplan(notice)
	}
	if verdict.Reason != a.detach.hold.reason && (verdict.Reason == api.Unconfirmed || verdict.Reason == api.Outage) {
		r.requestListing()
	}
	r.enterHold(verdict, a.detach.evaluation.usage)
	return replanStep
}

func (r reconciler) newHoldState(verdict gate.Decision, use gate.VolumeUsage) holdState {
	// The pause doubles as the hold ages. Holds with the same pause are rechecked at the same moment, so that those of one node share a read.
	s, pause := &r.a.detach, minRecheckInterval
	for pause < maxRecheckInterval && pause*8 <= r.timeSince(r.a.Since) {
		pause = min(2*pause, maxRecheckInterval)
	}
	if cmp.Or(use.Err, use.Freeze.Err, s.evaluation.leasesErr) != nil {
		pause = min(pause, maxRequestBackoff)
	}
	h := holdState{
		reason: verdict.Reason, message: verdict.Message, elapsed: r.getElapsedHolds(), needsToken: verdict.NeedsForceDetachToken, inOutageHold: verdict.InOutageHold,
		readAt: maxTime(use.ReadAt, s.evaluation.since), decidedAt: r.now, recheckUntil: r.now.Add(minNonZero(pause-r.timeSince(r.now.Truncate(pause)), verdict.EndsIn)),
		stored: s.hold.stored && s.hold.reason == verdict.Reason, verifiedPodUID: find(verdict.Pods, gate.Pod.HasStarted).UID,
	}
	if h.reason == api.Frozen && !r.SyncedAt.IsZero() && len(use.Pods) == 0 { // the watches show all that could end it sooner
		h.recheckUntil = r.now.Add(verdict.EndsIn)
	}
	if h.elapsed.UnreachableDuringOutage = h.elapsed.UnreachableDuringOutage || h.reason == api.Outage; h.reason == api.InUse {
		// What it waited for before this use says nothing of what comes after.
		h.elapsed = gate.ElapsedHolds{UnreachableDuringOutage: r.n.UnreachableDuringOutage || h.elapsed.UnreachableDuringOutage && !use.Node.KubeletReporting}
	}
	return h
}

// getElapsedHolds adds the time since the last hold. A hold is rechecked when its cause ends, so a long gap is the sidecar's own stall.
func (r reconciler) getElapsedHolds() gate.ElapsedHolds {
	h := r.a.detach.hold
	w, since := h.elapsed, min(r.timeSince(h.decidedAt), maxRecheckInterval+gate.MaxObservationAge)
	if w.UnreachableDuringOutage = w.UnreachableDuringOutage || r.n.UnreachableDuringOutage; h.reason == api.Settling {
		w.Settling += since
	} else if h.inOutageHold {
		w.Outage += since
	}
	return w
}

// waitWhileHeld waits while the last verdict stands. It is rechecked on time, and at once
// if the node changes, has its turn, another node starts to wait, or there is news for all.
func (r reconciler) waitWhileHeld() Step {
	h, left := r.a.detach.hold, r.timeUntil(r.a.detach.hold.recheckUntil)
	switch {
	case left == 0, r.getNodeChangeTime().After(h.readAt), r.getWaiterSince().After(h.decidedAt), h.reason != api.InUse && r.holdsInvalidatedAt.After(h.readAt), h.needsToken && r.HasForceDetachToken(r.n, r.now):
		return Step{}
	case h.needsToken && r.GetTimeUntilToken(r.now) == 0:
		r.AcquireForceDetachToken(r.n, r.now)
		return replanStep
	case h.needsToken:
		left = min(left, r.GetTimeUntilToken(r.now))
	}
	return newWait("the detach is held as "+string(h.reason), left).orIfWaiting(r.storeHold())
}

// isHoldLikelyToPersist reports whether the hold will most likely outlast the next probe.
func (r reconciler) isHoldLikelyToPersist() bool {
	s := &r.a.detach
	return s.isHeldAs(api.ProbeFailed) ||
		s.isHeldAs(api.Unconfirmed) && (!s.hold.needsToken || !r.HasForceDetachToken(r.n, r.now)) ||
		s.isHeldAs(api.Outage) && (s.hold.inOutageHold || r.GetNodeCounts(r.now).IsOutage()) ||
		s.isHeldAs(api.Settling) && r.Policy.ExemptGone && r.env.Window().GetRemaining(r.now) > 0
}

// storeHold keeps the hold's annotations true. The records of one PV share them, so there each writes only its own changes, and none removes them.
func (r reconciler) storeHold() Step {
	a, h := r.a, r.a.detach.hold
	// The time waited is stored in thirds, so that leaders who keep changing reach its limit at the cost of few writes.
	waited := gate.ElapsedHolds{Settling: h.elapsed.Settling.Truncate(r.env.Window().Length / 3), Outage: h.elapsed.Outage.Truncate(r.Policy.OutageHold / 3), UnreachableDuringOutage: h.elapsed.UnreachableDuringOutage}
	switch shared := a.Shared && !a.IsVA(); {
	case a.State == model.Orphaned, a.Held == h.reason && (h.reason == "" || a.Elapsed == waited), shared && (h.stored || h.reason == ""):
		return Step{}
	case shared:
		waited = gate.ElapsedHolds{UnreachableDuringOutage: waited.UnreachableDuringOutage || a.Elapsed.UnreachableDuringOutage}
	}
	return newStep(ShowHold, Holds).withEdit(Edit{Held: h.reason, Elapsed: waited}).withOnComplete(func(r reconciler, _ Step, _ Outcome) { r.a.detach.hold.stored = true })
}

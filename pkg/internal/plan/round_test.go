package plan

import (
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/backoff"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/nodes"
)

// Round is for the explorer, to which every time is now, short ago or long ago. It drops what decides nothing
// in that world: what sets the length of a pause, words an event, saves a read, or is too old to count.
func (p *Planner) Round(now, short, long time.Time, omits, brakeRunsOut bool) {
	p.SyncedAt, p.holdsInvalidatedAt, p.evictedAt = long, time.Time{}, time.Time{}
	for _, n := range []*nodes.Node{p.Node("a"), p.Node("b")} {
		n.ChangedAt, n.LastDetachAt = long, time.Time{}
	}
	p.listings = listingState{}
	p.each(now, func(r reconciler) {
		r.roundWork()
		r.roundDetach(short, brakeRunsOut)
		r.roundAnswers(short)
		a := r.a
		a.mountsBeforeRepair = nil
		if a.attach.placement != placementElsewhere || a.State != model.Attaching {
			a.attach.placementSince = now
		}
		a.takeover.unpublishAttempted = a.takeover.unpublishAttempted && a.PublishContext != nil
		a.suppressed, a.timing = suppressedError{since: long}, timing{}
		if shorten(&a.stale.since, now, short); a.State != model.Attaching {
			shorten(&a.attach.waitingSince, now, short)
		}
		if a.usage.ReadAt.Equal(long) || a.State == model.Kept && a.repair.phase == noDrift && a.usage.ReadAt.Before(now) {
			a.usage = gate.VolumeUsage{}
		}
		if a.drift.since = (time.Time{}); !a.IsActiveVA() && a.State != model.Kept {
			a.drift.misses = 0
		}
		a.drift.listed = a.drift.listed && (omits || r.PodRestartEnabled)
		for _, l := range r.v.inDoubt {
			if shorten(&l.notDetaching.since, now, short); r.getRemainingInDoubt(l.failedAt) == 0 && !r.ProbeReportsDetaching {
				l.inDoubtUnpublish = inDoubtUnpublish{}
			}
		}
	})
	for _, v := range p.volumes {
		v.pruneInDoubtCalls(now)
		showsUnaccounted := slices.ContainsFunc(v.placement.nodeIDs, func(id string) bool {
			return len(v.listByNodeID(id)) == 0 || v.listByNodeID(id)[0].State == model.Asked
		})
		if shorten(&v.placement.probedAt, now, short); !showsUnaccounted && (v.placement.probedAt.Before(now) || len(v.placement.nodeIDs) > 0) {
			v.placement = placement{ignoredIDs: v.placement.ignoredIDs}
		}
	}
}

func (p *Planner) each(now time.Time, visit func(reconciler)) {
	for _, v := range p.volumes {
		for _, a := range v.attachments {
			visit(p.newReconciler(v, a, now))
		}
	}
}

// shorten is for a time of which it only matters whether it is more than 10 s ago.
func shorten(t *time.Time, now, short time.Time) {
	if !t.IsZero() && t.Before(now) {
		*t = short
	}
}

func (r reconciler) roundWork() {
	w := &r.a.work
	for _, b := range []*backoff.Backoff{&w.calls.Backoff, &w.writes, &w.recordWrites} {
		if b.FailedAt = (time.Time{}); b.Until.IsZero() {
			b.Problem = model.VolumeError{}
		}
	}
	w.calls.Failures, w.writes.Failures, w.recordWrites.Failures = 0, 0, min(w.recordWrites.Failures, maxRecordWriteAttempts)
	if l := r.v.getInDoubtCalls(r.a.NodeID); l.publishTimedOut.IsZero() && (w.running != Publish || l.unpublishTimedOut.IsZero()) {
		w.calls.at = r.now
	}
}

func (r reconciler) roundDetach(short time.Time, brakeRunsOut bool) {
	s, h := &r.a.detach, &r.a.detach.hold
	if r.a.unpublish.called = false; s.phase == notRequested {
		return
	}
	if r.a.unpublish.phase >= detached {
		r.a.probes, r.a.unpublish = probeHistory{}, unpublishState{phase: r.a.unpublish.phase, runningPods: r.a.unpublish.runningPods}
		*s = detachState{phase: cleared, evaluation: gateEvaluation{since: short}}
	}
	shorten(&s.evaluation.since, r.now, short)
	shorten(&s.evaluation.usage.ReadAt, r.now, short)
	s.phase, s.evaluation.reads = max(s.phase, readingClaims), 0
	h.readAt, h.decidedAt, h.message, h.verifiedPodUID, h.elapsed.Outage = r.now, s.evaluation.since, "", "", h.elapsed.Outage.Truncate(r.Policy.OutageHold)
	if h.inOutageHold && brakeRunsOut {
		h.elapsed.Outage = r.Policy.OutageHold
	}
}

func (r reconciler) roundAnswers(short time.Time) {
	s, gap := &r.a.probes, r.timeSince(short)
	for _, each := range []*resultStreak{&s.instanceOff, &s.untrusted, &s.notPublishedAfterTimeout, &s.notFound} {
		shorten(&each.since, r.now, short)
	}
	if r.a.IsPublishComplete() || !r.ProbeReportsNodes { // a longer run proves no more
		shorten(&s.notPublished.since, r.now, short)
	}
	if s.listing.Result == gate.Published {
		s.listing = gate.Probe{}
	}
	s.listing.NotPublishedFor, s.listing.UntrustedFor = min(s.listing.NotPublishedFor, gap), min(s.listing.UntrustedFor, gap)
	if shorten(&s.listing.At, r.now, short); r.a.IsActiveVA() && !s.listing.At.IsZero() {
		s.listing.At = short
	}
	if s.probe.At.Before(r.now) && s.probe.Result != gate.NotPublished && !r.a.detach.evaluation.probed {
		s.probe = gate.Probe{}
	}
}

// Lapses take guards away that rest on the planner's memory. Each acts on the explorer's Round.
var Lapses = map[string]func(reconciler){
	"one writer":                              func(r reconciler) { r.v.busy = nil },
	"the wait for late calls":                 func(r reconciler) { r.v.inDoubt = nil },
	"the wait for holders":                    func(r reconciler) { r.v.singleNode = false },
	"drift repair":                            func(r reconciler) { r.a.repair = repairState{} },
	"a turn where listings tell nothing":      func(r reconciler) { r.a.probes.listing.UntrustedFor = 0 },
	"the doubt in a taint after the shutdown": func(r reconciler) { r.n.ShutdownTaintStale = false },
	"the brake's hold on a node that it caught": func(r reconciler) {
		r.a.detach.hold.elapsed.UnreachableDuringOutage = r.a.detach.hold.elapsed.UnreachableDuringOutage && r.a.detach.evaluation.usage.ReadAt.IsZero()
	},
	"the second answer before a detach":            func(r reconciler) { r.a.probes.probe.NotPublishedFor = gate.ConfirmationInterval },
	"the second listing before a detach":           func(r reconciler) { r.a.probes.listing.NotPublishedFor = gate.ConfirmationInterval },
	"the second answer that a machine is off":      func(r reconciler) { r.a.probes.probe.InstanceOffFor = gate.ConfirmationInterval },
	"the second answer before a mark":              func(r reconciler) { r.a.repair.phase = min(2*r.a.repair.phase, driftConfirmed) },
	"the wait for a Node that registered again":    func(r reconciler) { r.a.AttachedSince = r.now },
	"the wait for an unmount there":                func(r reconciler) { r.a.detach.unusedSince = r.now.Add(-time.Minute) },
	"deleting a VolumeAttachment that we've made":  func(r reconciler) { r.a.Recreated = false },
	"the memory of a Node that was removed in use": func(r reconciler) { r.a.Observations.NodeRemovedInUse = false },
	"the reference status":                         func(r reconciler) { r.a.Observations.ReferenceStatus = api.ReferenceStatus{Observed: r.a.IsRecord()} },
	"the suspicion of a restore":                   func(r reconciler) { r.restoreCutoff = time.Time{} },
	"the doubt in a snapshot's taints": func(r reconciler) {
		r.a.Observations.ReferenceStatus.OutOfServiceTaint, r.a.Observations.ReferenceStatus.ShutdownTaint = false, false
	},
	"the publish context of a handed-back VA": func(r reconciler) { r.a.takeover.publishContext = nil },
	"the probe before a Publish":              func(r reconciler) { r.a.attach.placement, r.a.attach.placementSince = placementClear, r.now },
	"the probe after Unpublish": func(r reconciler) {
		if r.a.unpublish.phase == verifying {
			r.a.unpublish.phase = detached
		}
	},
}

// Suffer applies one of the Lapses.
func (p *Planner) Suffer(lapse string, now time.Time) { p.each(now, Lapses[lapse]) }

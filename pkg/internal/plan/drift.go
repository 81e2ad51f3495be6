package plan

import (
	"slices"
	"strings"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/text"
)

// relistDelay is the time until a listing that has to confirm a miss, and driftProbeTimeout how long an attach waits for a probe that it can do without.
const relistDelay, driftProbeTimeout = time.Second, 5 * time.Second

// driftState is what listings have shown of an attachment. None from before since counts.
type driftState struct {
	since time.Time
	// suspect asks for a probe, and omitted says that the listing may only have been cut off.
	suspect, omitted bool
	// listed says that the backend has shown the volume on its node, and misses how many listings have not since.
	listed bool
	misses int
	// reappeared says that it shows there again, after a presumed detach.
	reappeared bool
}

// listingEntry is what one listing says of a volume.
type listingEntry struct {
	model.Placement
	// isListed is false if the listing left the volume out or calls it missing, or the backend cannot list. isListingEmpty says that it left out all of ours.
	isListed, isListingEmpty bool
	requestedAt              time.Time
}

// applyListing returns how soon the attachment wants another listing, or 0.
func (r reconciler) applyListing(e listingEntry) (within time.Duration) {
	a, s, shown := r.a, &r.a.drift, slices.Contains(e.NodeIDs, r.a.NodeID)
	if s.since.After(e.requestedAt) {
		return 0 // only what was attached before the listing began can be missed in it
	}
	driftBefore, repairBefore := a.drift, a.repair
	if a.AttachError != "" && a.isExpectedInBackend() && !a.needsRepair() && !a.HasNodeIDChanged() && !r.DriftRepairDisabled {
		a.suspectDrift() // an earlier leader has, and the backend may not show it again. Only a Publish clears the error, and this answer may object to that
	}
	switch {
	case a.State == model.Presumed:
		s.suspect, s.reappeared = !a.HasDetachIntent && r.ProbeReportsNodes && (shown || !e.isListed), s.reappeared || shown && !r.ProbeReportsNodes
	case !r.ProbeReportsNodes:
		within = r.applyListingAsProbe(e, shown)
	case e.isListed && !e.Authoritative:
	case shown:
		r.updateDriftPhase(a.probes.addResult(gate.Probe{Result: gate.Published}, e.requestedAt))
	case a.isExpectedInBackend() && (a.repair.phase == noDrift || r.DriftRepairDisabled && !e.isListed):
		s.suspect, s.omitted = true, !e.isListed
	}
	if a.drift != driftBefore || a.repair != repairBefore {
		r.env.Enqueue(r.v.id)
	}
	return within
}

// applyListingAsProbe lets the listing stand in for one.
func (r reconciler) applyListingAsProbe(e listingEntry, shown bool) (within time.Duration) {
	a, s, answer, missed := r.a, &r.a.drift, gate.Probe{Result: gate.Untrusted, At: r.now}, true
	answer.OtherNodeIDs = strings.Join(filter(e.NodeIDs, func(id string) bool { return id != a.NodeID && id != "" }), ", ")
	switch {
	case shown:
		answer.Result, s.misses, missed = gate.Published, 0, false
	case e.isListed && !e.Authoritative:
		missed = false
	case a.MultiNode && answer.OtherNodeIDs != "": // some drivers name only one node of a shared volume
		s.listed, s.misses, missed = true, 0, false
	case !e.isListed && (e.isListingEmpty || s.listed && r.listings.showsDetached): // it may have been cut short, and the next may tell
		answer.Result = gate.NoProbe
	case e.isListed || s.listed: // some drivers omit detached volumes
		answer.Result = gate.NotPublished
	}
	if missed && a.isExpectedInBackend() && a.repair.phase == noDrift {
		// One Publish mends an omitted volume that is detached, and does no harm to one that is not.
		if s.misses = min(s.misses+1, 3); s.misses == 1 {
			within = relistDelay
		} else if s.misses == 2 || e.isListed {
			a.suspectDrift()
		}
	}
	answer = a.probes.addResult(answer, e.requestedAt)
	a.probes.listing = answer
	r.recordOtherNodes(answer)
	r.updateDriftPhase(answer)
	held := a.detach.isHeldAs(api.Unconfirmed, api.Outage)
	if answer.ConfirmsNotPublished() || answer.UntrustedFor >= gate.ConfirmationInterval {
		a.detach.hold.requireRecheck()
	}
	awaited := held || a.State == model.Foreign
	if awaited || a.repair.phase != noDrift {
		r.env.Enqueue(r.v.id)
	}
	if answer.Result == gate.NotPublished && (awaited || a.repair.phase == driftSuspected) || answer.Result == gate.Untrusted && held && answer.UntrustedFor < gate.ConfirmationInterval {
		return gate.ConfirmationInterval
	}
	return within
}

// confirmDrift probes what a listing has made suspect. What the listing showed elsewhere goes first: the rest may only have been cut off.
func (r reconciler) confirmDrift() (step Step) {
	// One answer serves all of a volume's notes.
	if r.a.drift.suspect && (!r.a.isSuspectTombstone() || find(r.v.attachments, (*attachment).isSuspectTombstone) == r.a) {
		step = r.newProbeStep(Probes).withOnComplete(reconciler.handleDriftProbe)
		step.Background = r.a.drift.omitted
	}
	return step
}

func (a *attachment) isSuspectTombstone() bool { return a.State == model.Presumed && a.drift.suspect }

func (r reconciler) handleDriftProbe(step Step, o Outcome) {
	a := r.a
	if elsewhere := o.Probe.OtherNodeIDs; a.State == model.Presumed && o.Probe.Result != gate.Published && len(elsewhere) < text.MessageLimit {
		for _, note := range filter(r.v.attachments, (*attachment).isSuspectTombstone) {
			note.drift.suspect = strings.Contains(elsewhere, note.NodeID)
		}
	}
	a.drift.suspect, a.drift.reappeared = false, a.State == model.Presumed && o.Probe.Result == gate.Published
	if o.Probe.Result == gate.NotPublished && a.isExpectedInBackend() {
		a.drift.listed = false
		a.suspectDrift()
	}
	r.handleProbe(step, o)
}

// waitForDriftCheck gives the record that a VA takes over time for its probes. A slow backend must not delay a mass hand-back.
func (r reconciler) waitForDriftCheck() Step {
	var until time.Time
	switch record := r.findOnSameNode((*attachment).IsRecord); {
	case record == nil:
	case record.repair.phase != noDrift && !record.repair.reported && !record.probes.notPublished.since.IsZero():
		until = record.probes.notPublished.since.Add(gate.ConfirmationInterval + driftProbeTimeout)
	case record.drift.suspect:
		until = record.drift.since.Add(driftProbeTimeout)
	}
	if r.timeUntil(until) == 0 {
		return Step{}
	}
	return newWait("a probe that tells whether the volume was dropped under its pods", r.timeUntil(until))
}

package plan

import (
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// SuspectRestore records that etcd may have been restored to a snapshot that was taken no later than cutoff, by the API server's clock.
// The volume of a detach that was requested by then may have been attached and mounted again since.
func (p *Planner) SuspectRestore(cutoff, now time.Time) {
	p.restoreCutoff = maxTime(p.restoreCutoff, cutoff.Truncate(time.Second))
	p.InvalidateHolds(now)
}

// GetUnstoredRestoreCutoff returns that cutoff for as long as a detach has yet to store it, and otherwise the zero time.
func (p *Planner) GetUnstoredRestoreCutoff() time.Time {
	if p.restoreCutoff.IsZero() {
		return time.Time{}
	}
	mode := p.env.Config().Mode
	for _, v := range p.volumes {
		if slices.ContainsFunc(v.attachments, func(a *attachment) bool { return a.mustStoreRestore(p.restoreCutoff, mode) }) {
			return p.restoreCutoff
		}
	}
	return time.Time{}
}

// isDetachRequest reports whether the attachment has to pass the gate, now or once its node has no active VA.
func (a *attachment) isDetachRequest() bool {
	return a.hasState(model.Deleted, model.Kept, model.Detaching, model.Orphaned) || a.State == model.Attaching && a.HasNodeIDChanged()
}

func (a *attachment) mustStoreRestore(cutoff time.Time, mode gate.Mode) bool {
	isGated := mode != gate.Off || !a.IsVA()
	return isGated && a.isDetachRequest() && !a.Since.After(cutoff) && a.StoredObservations.RestoreCutoff.Time.Before(cutoff)
}

// storeRestore precedes every other step of such a detach. Its write also removes the override, which may come from the snapshot.
func (r reconciler) storeRestore() Step {
	a := r.a
	observations := a.Observations
	observations.RestoreCutoff.Time, observations.ReferenceStatus = r.restoreCutoff, api.ReferenceStatus{}
	if a.State == model.Orphaned {
		a.StoredObservations = observations // it has no object to write to
		a.applyStoredRestore(r.now)
		return replanStep
	}
	step := newStep(StoreRestore, Holds).withEdit(Edit{Observations: observations})
	if a.Allowed {
		step.Notice = r.newNotice(model.OverrideRemoved, "Removed annotation %[3]s: etcd may have been restored since it was set, "+
			"and volume %[1]s may be mounted on node %[2]s again. The detach now goes through the checks. %[4]s", api.AnnotationDetach, a.describeOverride())
	}
	return step
}

// applyStoredRestore discards what was known of the attachment before the restore.
func (a *attachment) applyStoredRestore(now time.Time) {
	a.Observations.RestoreCutoff, a.Observations.ReferenceStatus = a.StoredObservations.RestoreCutoff, a.StoredObservations.ReferenceStatus
	a.detach = detachState{hold: holdState{reason: a.detach.hold.reason}}
	a.takeover = takeover{unpublishAttempted: true}
	a.drift.since = now
}

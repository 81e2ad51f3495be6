package plan

import (
	"cmp"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// unusedOverrideTTL is how long the allow annotation may stay on an attachment that is not being detached.
const unusedOverrideTTL = time.Minute

// removeUnusedOverride keeps an override from opening the gate for a later deletion that nobody intended.
func (r reconciler) removeUnusedOverride() Step {
	a := r.a
	if !a.Allowed || r.isDetachPending() {
		a.overrideUnusedSince = time.Time{}
		return Step{}
	}
	a.overrideUnusedSince = cmp.Or(a.overrideUnusedSince, r.now)
	if remaining := r.timeUntil(a.overrideUnusedSince.Add(unusedOverrideTTL)); remaining > 0 {
		return newWait("", remaining)
	}
	return newStep(RemoveOverride, Upkeep).withEvent(r.newNotice(model.OverrideRemoved,
		"Removed annotation %[3]s: no detach was pending for %s, and it would have applied to a later one. No action is needed.", api.AnnotationDetach, unusedOverrideTTL))
}

// isDetachPending reports whether the override on the attachment's object has a detach to apply to. The records of a PV share one override.
func (r reconciler) isDetachPending() bool {
	switch a := r.a; {
	case a.IsActiveVA():
		return a.isDetachRequest()
	case a.IsRecord():
		return a.Shared || r.findOnSameNode((*attachment).IsActiveVA) == nil
	}
	return r.a.State != model.Leftover
}

// describeOverride recommends the plugin, which refuses if the hold has ended, and asks first.
func (a *attachment) describeOverride() string {
	switch {
	case a.State == model.Orphaned:
		return "It has no object to take an override."
	case a.IsVA():
		return "To detach anyway: kubectl holdfast allow va/" + a.Key.Name
	case a.MultiNode || a.Shared:
		return "To detach anyway, from every node on which it is kept: kubectl holdfast allow pv/" + a.PV
	}
	return "To detach anyway: kubectl holdfast allow pv/" + a.PV
}

package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

const (
	// multiAttachErrorDelay is how long a wait stays out of status.attachError. An error there makes the controller manager back off, which would slow an ordinary move.
	multiAttachErrorDelay = 10 * time.Second
	// maxConfirmationAge is the longest pause between two probes of a holder that somebody waits for.
	maxConfirmationAge = time.Minute
)

// waitForConflicts is promise 4.
func (r reconciler) waitForConflicts() Step {
	if r.v.singleNode {
		if holder := find(r.v.attachments, r.conflictsWith); holder != nil {
			r.a.attach.placement = placementUnchecked
			return r.waitBeforePublish(holder.Describe()+" to let go of the volume", r.getRemainingInDoubt(holder.attach.waitingSince))
		}
	}
	switch id, left := r.a.CurrentID, r.getUnpublishInDoubtFor(r.a.CurrentID); {
	case r.v.getInDoubtCalls(id).detaching && left > 0:
		return r.waitBeforePublish("an earlier Unpublish from "+id+" to land: the backend shows the attachment as detaching or busy", left)
	case left > 0:
		return r.waitBeforePublish("an earlier Unpublish from "+id+" to succeed, or to be too old to land", left)
	}
	return Step{}
}

func (r reconciler) conflictsWith(o *attachment) bool {
	switch {
	case o == r.a || !o.MayBeAttached():
		return false
	case o.Err != "":
		return o.Node != r.a.Node && o.Key.Annotation != api.RecordKey(r.a.Node)
	}
	provenGone := r.canConfirmByProbe(o) && o.probes.probe.GetTimeUntilConfirmed(!o.IsPublishComplete()) == 0 && r.timeSince(o.probes.probe.At) <= maxConfirmationAge
	return o.NodeID != r.a.CurrentID && !r.hasPriorityOver(o) && !r.isDeadlockedWith(o) && !provenGone
}

// hasPriorityOver orders two VAs that both have our finalizer and are both not attached. Holdfast never makes such a pair, but the
// stock sidecar and a restored backup do. They take turns, the older first, because either may be the one that the backend has.
func (r reconciler) hasPriorityOver(o *attachment) bool {
	a := r.a
	return a.State == model.Attaching && o.State == model.Attaching &&
		cmp.Or(a.work.calls.FailedAt.Compare(o.work.calls.FailedAt), a.Since.Compare(o.Since), cmp.Compare(a.Key.Name, o.Key.Name)) < 0
}

// isDeadlockedWith ends the deadlock between an attachment that exists and a VA with our finalizer that waits for it. After two minutes of that, no Publish of the VA can land.
func (r reconciler) isDeadlockedWith(o *attachment) bool {
	if o.State != model.Attaching {
		return false
	}
	if o.attach.placement == placementElsewhere && slices.Contains(r.v.placement.nodeIDs, r.a.CurrentID) {
		return r.timeSince(o.attach.placementSince) >= gate.InDoubtTimeout
	}
	exists := r.a.WasAttached || r.findOnSameNode((*attachment).IsRecord) != nil
	return exists && r.getWaitDuration(o) >= gate.InDoubtTimeout
}

// canConfirmByProbe reports whether probes can show that a holder has lost the volume. They cannot while it goes on trying to publish, or may be attached and unlisted.
func (r reconciler) canConfirmByProbe(o *attachment) bool {
	return r.ProbeReportsNodes && o.Err == "" && (o.IsPublishComplete() || !o.IsActiveVA()) && !o.mayBeUnlisted()
}

// waitBeforePublish parks the attachment. The holder's release plans it again.
func (r reconciler) waitBeforePublish(what string, within time.Duration) Step {
	switch s, quiet := &r.a.attach, multiAttachErrorDelay-r.getWaitDuration(r.a); {
	case s.waitingSince.IsZero():
		*s = attachState{waitingSince: r.now}
		return replanStep
	case r.a.WasAttached:
		return newFailingWait("the repair waits for "+what, within)
	case quiet > 0:
		return newWait("waiting for "+what, minNonZero(quiet, within))
	}
	return newFailingWait("waiting for "+what, within)
}

func (r reconciler) getWaitDuration(o *attachment) time.Duration {
	return r.timeSince(cmp.Or(o.attach.waitingSince, r.now))
}

// getWaiterSince returns the time since which a Publish to another node has waited for this attachment, or zero.
func (r reconciler) getWaiterSince() (since time.Time) {
	if r.v.singleNode && r.a.MayBeAttached() {
		for _, o := range r.v.attachments {
			if at := o.attach.waitingSince; o != r.a && o.CurrentID != r.a.NodeID && !at.IsZero() && (since.IsZero() || at.Before(since)) {
				since = at
			}
		}
	}
	return since
}

func (r reconciler) probeForWaiter() Step {
	if since := r.getWaiterSince(); !since.IsZero() && r.canConfirmByProbe(r.a) {
		return r.probeAtInterval(min(max(gate.ConfirmationInterval, r.timeSince(since)/4), maxConfirmationAge))
	}
	return Step{}
}

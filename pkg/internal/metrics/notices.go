package metrics

import "github.com/holdfast-csi/holdfast/pkg/internal/model"

// Count adds a notice to its counter, if it has one.
func Count(notice model.Notice) {
	if notice.Mounted && notice.Event == model.HandedBack {
		DeletedInUse.WithLabelValues("handed_back").Inc()
	} else if notice.Mounted {
		DeletedInUse.WithLabelValues("detached").Inc()
	}
	switch notice.Event {
	case model.DetachHeld:
		Holds.WithLabelValues(notice.Label).Inc()
	case model.DetachWouldBeHeld:
		ObservedHolds.WithLabelValues(notice.Label).Inc()
	case model.DetachOverridden:
		Overrides.WithLabelValues(notice.Label).Inc()
	case model.SettleExempted:
		Exemptions.WithLabelValues(notice.Label).Inc()
	case model.DetachUnverified:
		Unverified.Inc()
	case model.HandedBack:
		HandBacks.Inc()
	case model.AttachmentRemade:
		Remade.WithLabelValues("made").Inc()
	case model.RemadeAttachmentDeleted:
		Remade.WithLabelValues("deleted").Inc()
	case model.AttachmentLost:
		if !notice.ByHoldfast {
			Drift.WithLabelValues("found").Inc()
		}
	case model.AttachmentRepaired:
		Drift.WithLabelValues("repaired").Inc()
	case model.PodEvicted:
		Evictions.Inc()
	case model.PodRemoved:
		Removals.Inc()
	case model.WriteRefused:
		Refusals.Inc()
	case model.LostNodeReleased:
		LostNodeReleases.Inc()
	case model.StaleAttachmentDeleted:
		StaleDeletions.Inc()
	case model.NodeFailedOver:
		Taints.WithLabelValues("added").Inc()
	case model.NodeReturned:
		Taints.WithLabelValues("removed").Inc()
	}
}

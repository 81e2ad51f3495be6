package plan

import (
	"slices"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// takeover lets the VA that replaces a handed-back one become attached without a Publish, which on some drivers recreates the attachment.
type takeover struct {
	// publishContext is that of the handed-back VA, or nil if a Publish is needed. It can hold storage credentials, and so is only in memory.
	publishContext map[string]string
	// unpublishAttempted is true if this or an earlier leader may have called Unpublish for the attachment.
	unpublishAttempted bool
}

// savePublishContext passes a VA's publish context to its record, unless the attachment is in doubt.
func (r reconciler) savePublishContext(record *attachment) {
	switch a := r.a; {
	case a.takeover.unpublishAttempted, a.isConfirmedDetachedBy(r.getLastResult()):
		r.discardPublishContexts()
	case a.IsPublishComplete() && a.AttachError == "":
		record.takeover.publishContext = a.PublishContext
	}
}

// isConfirmedDetachedBy reports whether probe proves that the backend no longer has the attachment.
func (a *attachment) isConfirmedDetachedBy(probe gate.Probe) bool {
	return probe.ConfirmsNotPublished() && !a.mayBeUnlisted()
}

// discardPublishContexts is for a call that may change the attachment. On a single-node volume it may change the others too.
func (r reconciler) discardPublishContexts() {
	affected := r.v.listByNodeID(r.a.NodeID)
	if r.v.singleNode {
		affected = r.v.attachments
	}
	for _, other := range affected {
		other.takeover.publishContext = nil
	}
}

// sharePublishContext passes a saved context between the attachments of one node ID, because a VA can be handed back again before it is attached.
func sharePublishContext(attachments []*attachment) {
	for _, a := range attachments {
		source := find(attachments, func(other *attachment) bool { return other.Node == a.Node && other.takeover.publishContext != nil })
		if source != nil && (a.IsRecord() || a.IsVA() && !a.WasAttached) {
			a.takeover.publishContext = source.takeover.publishContext
		}
	}
}

// canTakeOver reports whether the VA's record vouches for the attachment, so that no Publish is needed.
func (r reconciler) canTakeOver() bool {
	record := r.findOnSameNode((*attachment).IsRecord)
	if record == nil || record.State != model.Kept || !record.IsPublishComplete() || len(r.a.takeover.publishContext) == 0 {
		return false
	}
	driftConfirmed := record.repair.phase == driftConfirmed || record.repair.reported || record.isConfirmedDetachedBy(record.probes.probe)
	return !driftConfirmed && !record.repair.causedByOwnCall
}

func (r reconciler) takeOver() Step {
	if !r.canTakeOver() {
		return Step{}
	}
	r.a.Observations.Staged = r.findOnSameNode((*attachment).IsRecord).Observations.Staged
	r.a.attach = attachState{phase: published, publishContext: r.a.takeover.publishContext}
	return replanStep
}

// clearDisprovedUnpublish handles the Unpublish that a new leader only assumes: no pod could have started after it.
func (r reconciler) clearDisprovedUnpublish(verdict gate.Decision) {
	if r.ensureInDoubtCalls().noPod && slices.ContainsFunc(verdict.Pods, gate.Pod.HasStarted) && r.a.Observations.RestoreCutoff.IsZero() {
		r.a.takeover.unpublishAttempted = false
	}
}

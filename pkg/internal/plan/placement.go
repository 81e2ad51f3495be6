package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// placement is where the last probe showed a single-node volume. Some drivers' Publish takes the volume from another node.
type placement struct {
	nodeIDs  []string
	probedAt time.Time
	// isElsewhere is true if nodeIDs are other nodes than that of the attachment which probed.
	isElsewhere bool
	// ignoredIDs had a successful Unpublish that no probe has to confirm. CSI lets a driver list too many nodes.
	ignoredIDs []string
}

// placementCheck is the result of comparing that with the node of an attach.
type placementCheck uint8

const (
	placementUnchecked placementCheck = iota
	placementClear                    // the next Publish may be made
	placementElsewhere                // another node of this cluster has the volume
	placementUnknown                  // another node may have it, and the probe has failed
)

func listOtherNodeIDs(answer gate.Probe) []string {
	if answer.OtherNodeIDs == "" {
		return nil
	}
	return strings.Split(answer.OtherNodeIDs, ", ")
}

// recordPlacement stores the answer to any probe of the attachment.
func (r reconciler) recordPlacement(answer gate.Probe) {
	p := &r.v.placement
	switch answer.Result {
	case gate.Published:
		p.nodeIDs, p.probedAt, p.isElsewhere = []string{r.a.NodeID}, answer.At, false
		r.a.foundAttached = r.a.foundAttached || r.isUnexplainedAttachment()
	case gate.NotPublished:
		p.nodeIDs, p.probedAt, p.isElsewhere = listOtherNodeIDs(answer), answer.At, answer.OtherNodeIDs != ""
		p.ignoredIDs = filter(p.ignoredIDs, func(id string) bool { return slices.Contains(p.nodeIDs, id) })
	}
}

// isUnexplainedAttachment reports whether an attachment that the backend shows may be older than this VA's first Publish.
func (r reconciler) isUnexplainedAttachment() bool {
	a := r.a
	return a.IsVA() && !a.WasAttached && !a.foundDetached && !a.HasNodeIDChanged() && r.findOnSameNode((*attachment).IsRecord) == nil
}

// recordDetachedBeforePublish uses the last probe of any attachment, because an attach after a move makes none of its own.
func (r reconciler) recordDetachedBeforePublish() {
	last := r.v.placement
	if !r.a.WasAttached && r.timeSince(last.probedAt) <= maxConfirmationAge && !slices.Contains(last.nodeIDs, r.a.CurrentID) {
		r.a.foundDetached = true
	}
}

// invalidate is for a Publish to nodeID, whose outcome no earlier probe shows.
func (p *placement) invalidate(nodeID string) {
	*p = placement{ignoredIDs: remove(p.ignoredIDs, nodeID)}
}

func (p *placement) ignore(nodeID string) {
	p.ignoredIDs = append(remove(p.ignoredIDs, nodeID), nodeID)
}

// isForeignID reports whether nodeID belongs to another node of this cluster, and counts for the check.
func (r reconciler) isForeignID(nodeID string) bool {
	return nodeID != r.a.CurrentID && !slices.Contains(r.v.placement.ignoredIDs, nodeID) && r.findNodeWithID(nodeID) != ""
}

func (r reconciler) needsPlacementProbe() bool {
	isClear := r.a.attach.placement == placementClear && r.timeSince(r.a.attach.placementSince) < gate.MaxObservationAge
	if !r.ProbeReportsNodes || !r.v.singleNode || isClear {
		return false
	}
	last := r.v.placement
	isUnaccountedHere := r.a.State == model.Asked && slices.Contains(last.nodeIDs, r.a.CurrentID) && r.findOnSameNode((*attachment).IsRecord) == nil
	return r.timeSince(last.probedAt) >= gate.MaxObservationAge || isUnaccountedHere || slices.ContainsFunc(last.nodeIDs, r.isForeignID)
}

// checkPlacement probes if the write of the finalizer did not, or if the attach is being retried.
func (r reconciler) checkPlacement() Step {
	if !r.needsPlacementProbe() {
		return Step{}
	}
	if r.a.attach.placement > placementClear {
		return newStep(Probe, Probes).withOnComplete(reconciler.handlePlacementProbe) // it may hang, and must not take an attach's worker
	}
	return newStep(Probe, Attaches).withQuery(Query{Brief: true}).withOnComplete(reconciler.handlePlacementProbe)
}

// checkPlacementFirst probes before the finalizer is written, if a conflict is likely.
func (r reconciler) checkPlacementFirst() Step {
	isLikely := r.a.attach.placement > placementClear || slices.ContainsFunc(r.v.placement.nodeIDs, r.isForeignID)
	if r.a.State != model.Asked || !isLikely {
		return Step{}
	}
	return r.checkPlacement()
}

// withdrawFinalizer keeps a VA that has made no call from counting as a holder, which would block the node that has the volume.
func (r reconciler) withdrawFinalizer() Step {
	if s := r.a.attach; r.a.State == model.Attaching && s.unpublished && s.placement == placementElsewhere {
		return newStep(Release, Attaches)
	}
	return Step{}
}

// handlePlacementProbe counts a conflict as a failed attempt, so that it is retried with backoff and another VA can win a tie.
func (r reconciler) handlePlacementProbe(_ Step, o Outcome) {
	a := r.a
	r.recordPlacement(o.Probe)
	problem := model.VolumeError{Transient: true} // one answer may be stale
	if otherID := find(listOtherNodeIDs(o.Probe), r.isForeignID); otherID != "" {
		if a.attach.placement != placementElsewhere {
			a.attach.placement, a.attach.placementSince = placementElsewhere, r.now
		}
		problem.Text = "waiting for the backend to free the volume, which it has attached to " + describeInstance(otherID, r.findNodeWithID(otherID))
		if stray := find(r.listings.confirmedUnaccounted[a.Handle], func(s model.Unaccounted) bool { return s.NodeID == otherID }); stray.NodeID != "" {
			problem = model.VolumeError{Text: describeUnaccounted(stray)}
		}
	} else if suspicion := r.describeSuspicion(o.Probe); suspicion != "" {
		a.attach.placement = placementUnknown
		problem.Text = "waiting for " + suspicion
	} else {
		a.attach.placement, a.attach.placementSince = placementClear, r.now
		return
	}
	a.attach.requireReread(false)
	a.work.calls.Fail(problem, r.Retry.AtMost(gate.ConfirmationInterval), r.now)
}

// describeSuspicion says what a Publish has to wait for after a failed probe, or "" if nothing suggests that another node has the volume.
func (r reconciler) describeSuspicion(answer gate.Probe) string {
	if answer.Result != gate.ProbeFailed {
		return ""
	}
	if r.HasCorePermissions && r.SyncedAt.IsZero() {
		return fmt.Sprintf("the backend or the first list of Nodes to say whether another node has the volume: %v", answer.Err)
	}
	if node := r.findSuspectedNode(); node != "" {
		return fmt.Sprintf("the backend to say whether node %s has the volume: %v", node, answer.Err)
	}
	return ""
}

// findSuspectedNode returns another node that an earlier answer showed with the volume, or that lists it as in use, or "".
func (r reconciler) findSuspectedNode() string {
	var shownIDs []string
	if r.v.placement.isElsewhere {
		shownIDs = slices.Clone(r.v.placement.nodeIDs)
	}
	for stray := range r.listings.unaccountedCounts {
		if stray.Handle == r.a.Handle {
			shownIDs = append(shownIDs, stray.NodeID)
		}
	}
	var suspected []string
	for _, id := range filter(shownIDs, r.isForeignID) {
		suspected = append(suspected, r.findNodeWithID(id))
	}
	for _, node := range r.ListNodesUsing(r.a.Volume) {
		hasID := func(id string) bool { return slices.Contains(r.env.NodesWithID(id), node) }
		if node != r.a.Node && !hasID(r.a.CurrentID) && !slices.ContainsFunc(r.v.placement.ignoredIDs, hasID) {
			suspected = append(suspected, node)
		}
	}
	if len(suspected) == 0 {
		return ""
	}
	return slices.Min(suspected)
}

// findNodeWithID returns a node whose CSINode has the ID, or "".
func (p *Planner) findNodeWithID(nodeID string) string {
	if names := p.env.NodesWithID(nodeID); len(names) > 0 {
		return names[0]
	}
	return ""
}

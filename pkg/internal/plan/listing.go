package plan

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// settleListInterval is the interval of listings while a failover makes drift likely.
const settleListInterval = 10 * time.Second

// listingState is what the backend's listings have shown beyond single attachments.
type listingState struct {
	// showsDetached says that the driver has been seen to list a volume with no node.
	showsDetached bool
	// unaccountedCounts counts the listings in a row that have shown each. It takes two to
	// confirm one, because a detach may have finished while the first was under way.
	unaccountedCounts map[model.Unaccounted]int
	// confirmedUnaccounted has those by their handle.
	confirmedUnaccounted map[string][]model.Unaccounted
	// Listings come quickly until fastPollUntil.
	fastPollUntil time.Time
}

// requestListing is for a detach that only listings can give evidence for.
func (r reconciler) requestListing() {
	if r.BackendReportsNodes && !r.ProbeReportsNodes {
		r.listings.fastPollUntil = r.now.Add(2 * gate.ConfirmationInterval)
		r.env.Relist()
	}
}

// ListUnaccounted returns the confirmed ones.
func (p *Planner) ListUnaccounted() (strays []model.Unaccounted) {
	for _, handle := range slices.Sorted(maps.Keys(p.listings.confirmedUnaccounted)) {
		strays = append(strays, p.listings.confirmedUnaccounted[handle]...)
	}
	return strays
}

// ReconcileWithBackend takes in a listing, by the backend's handles. It is nil if the backend can only be probed.
// It returns how soon an attachment wants another listing, or 0.
func (p *Planner) ReconcileWithBackend(listed map[string]model.Placement, began, now time.Time) (within time.Duration) {
	l := &p.listings
	for _, placement := range listed {
		l.showsDetached = l.showsDetached || len(placement.NodeIDs) == 0
	}
	for id := range p.volumes {
		v := p.syncVolume(id, now)
		for _, a := range v.attachments {
			if handle, err := a.BackendHandle(); err == nil {
				placement, mentioned := listed[handle]
				within = minNonZero(within, p.newReconciler(v, a, now).applyListing(listingEntry{placement, mentioned && !placement.VolumeNotFound, len(listed) == 0, began}))
			}
		}
	}
	return minNonZero(within, p.reportUnaccounted(listed))
}

// GetListInterval is the time from the start of the last listing to that of the next, given the usual one, how long the last took, and what Compare returned.
// A slow backend gets as much rest as it gave work.
func (p *Planner) GetListInterval(usual, took, within time.Duration, now time.Time) time.Duration {
	if p.listings.fastPollUntil.After(now) {
		within = minNonZero(within, gate.ConfirmationInterval)
	}
	if within > 0 {
		usual = min(usual, took+within)
	}
	if p.env.Window().GetRemaining(now) > 0 {
		usual = min(usual, settleListInterval)
	}
	return max(usual, 2*took)
}

// reportUnaccounted reports each once, and leaves it alone. It returns how soon a listing should confirm one that keeps a volume from a node, or 0.
func (p *Planner) reportUnaccounted(listed map[string]model.Placement) (within time.Duration) {
	l, before := &p.listings, p.listings.unaccountedCounts
	l.unaccountedCounts, l.confirmedUnaccounted = map[model.Unaccounted]int{}, map[string][]model.Unaccounted{}
	for handle, placement := range listed {
		for _, nodeID := range slices.Compact(slices.Sorted(slices.Values(placement.NodeIDs))) {
			id := model.VolumeID{Handle: handle}
			v := p.volumes[id]
			if !placement.Authoritative || nodeID == "" || v != nil && v.accountsFor(nodeID) {
				continue
			}
			pvs := p.env.Snapshot(id, model.AllAttachments).PVs
			if len(pvs) == 0 {
				continue
			}
			s := model.Unaccounted{Handle: handle, PV: pvs[0].Name, NodeID: nodeID, Node: p.findNodeWithID(nodeID)}
			if l.unaccountedCounts[s] = before[s] + 1; l.unaccountedCounts[s] > 1 {
				l.confirmedUnaccounted[handle] = append(l.confirmedUnaccounted[handle], s)
			} else if v != nil && slices.ContainsFunc(v.attachments, func(a *attachment) bool { return a.work.calls.Failures > 0 }) {
				within = gate.ConfirmationInterval
			}
			if l.unaccountedCounts[s] == 2 {
				var where model.Attachment
				where.Node = s.Node
				p.env.Notify(&where, model.Notice{Event: model.UnaccountedAttachment, PV: s.PV, Message: describeUnaccounted(s)})
			}
		}
	}
	return within
}

// accountsFor reports whether an attachment explains why the backend shows the volume on nodeID. followNodeID moves one of a former ID there.
func (v *volume) accountsFor(nodeID string) bool {
	if slices.ContainsFunc(v.listByNodeID(nodeID), func(a *attachment) bool { return a.State != model.Asked }) {
		return true
	}
	return slices.ContainsFunc(v.attachments, func(a *attachment) bool { return a.MayBeAttached() && a.HasNodeIDChanged() && a.CurrentID == nodeID })
}

func describeUnaccounted(s model.Unaccounted) string {
	const unaccounted = "The backend has volume %s attached to %s, and no VolumeAttachment or record accounts for it. It is left alone."
	message := fmt.Sprintf(unaccounted, s.Handle, describeInstance(s.NodeID, s.Node))
	if s.Node != "" {
		message += " `kubectl holdfast allow pv/" + s.PV + "` has it detached once it is out of use."
	}
	return message
}

// describeInstance names the node too, if the machine is one of the cluster's.
func describeInstance(id, node string) string {
	if node == "" {
		return id
	}
	return id + " (node " + node + ")"
}

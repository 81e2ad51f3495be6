package nodes

import (
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
)

type nodeCounts struct {
	gate.NodeCounts
	// isCurrent is false if a node has changed since the count.
	isCurrent bool
}

// GetNodeCounts returns the counts of unreachable and of all nodes, and counts again first if a node has changed.
func (c *Cluster) GetNodeCounts(now time.Time) gate.NodeCounts {
	if !c.counts.isCurrent {
		c.Recount(now)
	}
	return c.counts.NodeCounts
}

// Recount counts the nodes, and invalidates all holds if an outage has begun or ended.
// Call it every second: new and removed attachments change the counts too, and do not trigger it.
func (c *Cluster) Recount(now time.Time) {
	for name, node := range c.byName {
		if !node.Exists && now.Sub(node.ChangedAt) > deletedNodeTTL {
			node.Node = newMissingNode(name)
		}
	}
	previous := c.counts
	c.counts = nodeCounts{NodeCounts: c.countNodes(), isCurrent: true}
	if c.counts.IsOutage() != previous.IsOutage() || c.counts.WatchBehind != previous.WatchBehind {
		c.env.InvalidateHolds(now)
	}
}

// Resync makes the next GetNodeCounts count again.
func (c *Cluster) Resync() { c.counts.isCurrent = false }

// countNodes also updates each node's UnreachableDuringOutage.
func (c *Cluster) countNodes() gate.NodeCounts {
	switch {
	case c.env.GetNodeCounts != nil:
		return c.env.GetNodeCounts()
	case !c.env.Features().OutageHoldEnabled:
		return gate.NodeCounts{}
	case c.SyncedAt.IsZero():
		return gate.NodeCounts{WatchBehind: true}
	}
	var counts gate.NodeCounts
	var unreachable []*Node
	for _, node := range c.byName {
		hasAttachments, isUnreachable := c.classifyNode(node)
		if hasAttachments {
			counts.Total++
		}
		if isUnreachable {
			unreachable = append(unreachable, node)
		} else {
			node.UnreachableDuringOutage = false
		}
	}
	counts.Unreachable = len(unreachable)
	if counts.IsOutage() {
		for _, node := range unreachable {
			node.UnreachableDuringOutage = true
		}
	}
	return counts
}

// classifyNode reports whether the node may have one of the driver's volumes attached, and whether it counts toward an outage.
// A recreated Node that is not Ready yet counts too, because its kubelet may not have reported its mounts.
func (c *Cluster) classifyNode(node *Node) (hasAttachments, isUnreachable bool) {
	for _, attachments := range node.Volumes {
		for _, attachment := range attachments {
			if node.Name == "" || !attachment.MayBeAttached() {
				continue
			}
			if node.Ready {
				return true, false
			}
			hasAttachments = true
			cached := c.GetCachedNode(attachment)
			isUnreported := cached.IsUnreachable() || cached.WasRecreatedAfter(attachment.AttachedSince)
			if isUnreported && !cached.IsDrained(attachment.AttachedSince) && !cached.WasRemovedByKarpenter() {
				isUnreachable = true
			}
		}
	}
	return hasAttachments, isUnreachable
}

// Package nodes has the planner's state and rules for whole nodes: the watch's copy of each Node, outages, the rate limit
// for detaches without confirmation, and the failover taint. It has no client and no clock.
// The watch's copy only triggers reads, except for what no read can show, such as the last state of a deleted Node.
package nodes

import (
	"iter"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/podrestart"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

const (
	// RateLimitBurst is how many nodes can be force-detached, or tainted, before the rate limit applies.
	RateLimitBurst = 3
	// deletedNodeTTL is how long the last state of a deleted Node counts. Nothing would show that its instance has started again.
	deletedNodeTTL = time.Hour
)

// Features has the feature switches that this package reads.
type Features struct {
	OutageHoldEnabled bool
	// FailoverEnabled is --fail-over-stopped-nodes. ShutdownDetectionEnabled adds polling the cloud for stopped instances.
	FailoverEnabled, ShutdownDetectionEnabled bool
}

// Env has the dependencies of a Cluster.
type Env struct {
	Features func() Features
	// Enqueue asks for a volume to be planned again.
	Enqueue func(model.VolumeID)
	// InvalidateHolds asks for every held detach to be evaluated again, on reads sent after now.
	InvalidateHolds    func(now time.Time)
	ForceDetachLimiter *rate.Limiter
	// GetNodeCounts, if set, replaces the Cluster's own count, for a caller that knows only some of the nodes.
	GetNodeCounts func() gate.NodeCounts
}

// Cluster has every existing Node, and every deleted one that still has attachments.
type Cluster struct {
	env    Env
	byName map[string]*Node
	// usersByVolume has the names of the existing Nodes that list a volume, by its entry in status.volumesInUse.
	usersByVolume map[string][]string
	// SyncedAt is when the watch completed its first list, or zero.
	SyncedAt     time.Time
	counts       nodeCounts
	taintLimiter *rate.Limiter
}

// Node is the state that is kept for one node name.
type Node struct {
	// Node is the watch's copy. After a deletion it keeps the last state, except that Exists, KubeletReporting and Ready are false.
	model.Node
	Volumes map[model.VolumeID][]*model.Attachment
	Pods    podrestart.Pods
	// ChangedAt is when the watch last showed a change, other than of status.volumesAttached.
	ChangedAt time.Time
	// LastDetachAt is when a detach from the node last succeeded.
	LastDetachAt time.Time
	// UnreachableDuringOutage is true if the node has been unreachable ever since an outage.
	UnreachableDuringOutage bool
	// forceDetachUntil is when the node's force-detach token expires.
	forceDetachUntil time.Time
	instance         instanceHistory
}

// New returns a Cluster with no nodes.
func New(env Env) *Cluster {
	return &Cluster{
		env:           env,
		byName:        map[string]*Node{},
		usersByVolume: map[string][]string{},
		taintLimiter:  rate.NewLimiter(rate.Every(failoverTaintInterval), RateLimitBurst),
	}
}

// Node returns the state of the named node. For an unknown name it returns a missing Node, which is not stored.
func (c *Cluster) Node(name string) *Node {
	if node := c.byName[name]; node != nil {
		return node
	}
	return &Node{Node: newMissingNode(name), Volumes: map[model.VolumeID][]*model.Attachment{}}
}

// All iterates over the stored nodes, in no particular order.
func (c *Cluster) All() iter.Seq[*Node] { return maps.Values(c.byName) }

func newMissingNode(name string) model.Node {
	return model.Node{Node: gate.Node{Name: name, Known: true}}
}

// storeNode stores node, or removes it if it neither exists nor has attachments.
func (c *Cluster) storeNode(node *Node) {
	if !node.Exists && len(node.Volumes) == 0 {
		delete(c.byName, node.Name)
		return
	}
	c.byName[node.Name] = node
}

// IndexAttachments replaces the attachments of volume id on the nodes nodeNames with attachments.
func (c *Cluster) IndexAttachments(id model.VolumeID, nodeNames []string, attachments []*model.Attachment) {
	for _, name := range nodeNames {
		delete(c.Node(name).Volumes, id)
	}
	for _, attachment := range attachments {
		node := c.Node(attachment.Node)
		node.Volumes[id] = append(node.Volumes[id], attachment)
		c.storeNode(node)
	}
	for _, name := range nodeNames {
		if node := c.Node(name); node.Volumes[id] == nil {
			node.Pods.RemoveVolume(id.Handle)
			c.storeNode(node)
		}
	}
}

// NodeChanged records a Node from the watch, or its deletion, and enqueues the node's volumes.
func (c *Cluster) NodeChanged(current model.Node, now time.Time) {
	node := c.Node(current.Name)
	old := node.Node
	restartedUnderTaint := old.IsTaintedAsShutDown() && current.KubeletReporting
	current.ShutdownTaintStale = current.HasShutdownTaint && (old.ShutdownTaintStale || restartedUnderTaint)
	if current.Node != old.Node || !slices.Equal(current.VolumesInUse, old.VolumesInUse) {
		node.ChangedAt = now
	} else if slices.Equal(current.VolumesAttached, old.VolumesAttached) {
		return
	}

	c.indexVolumesInUse(old, current)
	node.Node = current
	if !current.Exists {
		node.Node = getDeletedState(old)
	}
	if current.KubeletReporting {
		node.forceDetachUntil = time.Time{}
		if !old.KubeletReporting || !current.ReadyAt.Equal(old.ReadyAt) {
			node.instance = instanceHistory{} // the instance has run since the cloud's earlier responses
		}
	}
	c.counts.isCurrent = false
	c.storeNode(node)
	c.enqueueVolumes(node)
}

// getDeletedState returns what is kept of a Node whose last state was last. A stale shutdown taint is dropped.
func getDeletedState(last model.Node) model.Node {
	deleted := last
	deleted.Exists, deleted.KubeletReporting, deleted.Ready = false, false, false
	deleted.HasShutdownTaint = last.IsTaintedAsShutDown() && !last.ShutdownTaintStale
	deleted.ShutdownTaintStale = false
	return deleted
}

func (c *Cluster) indexVolumesInUse(old, current model.Node) {
	for _, entry := range old.VolumesInUse {
		c.usersByVolume[entry] = slices.DeleteFunc(c.usersByVolume[entry], func(name string) bool { return name == old.Name })
		if len(c.usersByVolume[entry]) == 0 {
			delete(c.usersByVolume, entry)
		}
	}
	for _, entry := range current.VolumesInUse {
		index, _ := slices.BinarySearch(c.usersByVolume[entry], current.Name)
		c.usersByVolume[entry] = slices.Insert(c.usersByVolume[entry], index, current.Name)
	}
}

// ListNodesUsing returns the sorted names of the Nodes whose status.volumesInUse has the volume. The caller must not change them.
func (c *Cluster) ListNodesUsing(v volume.Volume) []string {
	return c.usersByVolume[string(v.UniqueName())]
}

func (c *Cluster) enqueueVolumes(node *Node) {
	for id := range node.Volumes {
		c.env.Enqueue(id)
	}
}

// GetCachedNode returns the watch's copy of the attachment's node. Its Known is false until the first list has completed.
func (c *Cluster) GetCachedNode(attachment *model.Attachment) gate.Node {
	if c.SyncedAt.IsZero() {
		return gate.Node{Name: attachment.Node}
	}
	return c.Node(attachment.Node).ForVolume(attachment.Volume)
}

package nodes

import (
	"time"

	"golang.org/x/time/rate"
)

// forceDetachTokenTTL is how long a node keeps its force-detach token after its last detach.
const forceDetachTokenTTL = 10 * time.Minute

// HasForceDetachToken reports whether the rate limit allows the node's volumes to be detached without confirmation.
func (c *Cluster) HasForceDetachToken(node *Node, now time.Time) bool {
	return c.env.ForceDetachLimiter.Limit() == rate.Inf || node.forceDetachUntil.After(now)
}

// GetTimeUntilToken returns the time until the next node can acquire a token, or 0 if one is available.
func (c *Cluster) GetTimeUntilToken(now time.Time) time.Duration {
	limiter := c.env.ForceDetachLimiter
	missingTokens := 1 - limiter.TokensAt(now)
	if missingTokens <= 0 {
		return 0
	}
	return time.Duration(missingTokens/float64(limiter.Limit())*float64(time.Second)) + time.Millisecond
}

// AcquireForceDetachToken gives the node a token, which covers all of its volumes.
func (c *Cluster) AcquireForceDetachToken(node *Node, now time.Time) {
	c.env.ForceDetachLimiter.ReserveN(now, 1)
	node.forceDetachUntil = now.Add(forceDetachTokenTTL)
	c.enqueueVolumes(node)
}

// RecordDetach renews the node's token, if it has one. It enqueues the node's volumes, because an attach may be waiting for a free slot.
func (c *Cluster) RecordDetach(node *Node, now time.Time) {
	node.LastDetachAt = now
	if node.forceDetachUntil.After(now) {
		node.forceDetachUntil = now.Add(forceDetachTokenTTL)
	}
	c.enqueueVolumes(node)
}

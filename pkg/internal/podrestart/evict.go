package podrestart

import (
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
)

// EvictionInterval paces the evictions of all nodes together.
const EvictionInterval = 2 * time.Second

// MarkedSummary is what is known of the marked pods of one volume.
type MarkedSummary struct {
	Count int
	// No read from before WrittenAt counts. RetryIn is when the first may be tried, and Blocked says that one has been refused.
	WrittenAt time.Time
	RetryIn   time.Duration
	Blocked   bool
}

// SummarizeMarked sums up the pods that may await their eviction for a volume.
func (ps *Pods) SummarizeMarked(handle string, now time.Time) (m MarkedSummary) {
	for _, p := range ps.all {
		if !slices.Contains(p.marked, handle) {
			continue
		}
		if m.Count++; m.Count == 1 || p.retry.Left(now) < m.RetryIn {
			m.RetryIn = p.retry.Left(now)
		}
		if m.Blocked = m.Blocked || p.retry.Failures > 0; p.writtenAt.After(m.WrittenAt) {
			m.WrittenAt = p.writtenAt
		}
	}
	return m
}

// ListEvictable takes in a read of the pods that want a volume, and returns those to evict: marked ones that a controller would replace.
// The marks are all that it goes by, so a new leader carries on.
func (ps *Pods) ListEvictable(handle string, read []gate.Pod) []gate.Pod {
	dead := slices.DeleteFunc(slices.Clone(read), func(p gate.Pod) bool {
		return !p.HasLostCondition || p.HasOutdatedLostCondition() || !p.HasController || p.Terminating
	})
	for _, each := range dead {
		p := ps.getEntry(each)
		p.marked = append(removeHandle(p.marked, handle), handle)
	}
	ps.retainPods(handle, dead)
	return dead
}

// NodeVolumes is the state of a node's: the conditions of those that are in place, and the claims of those that may not be.
type NodeVolumes struct {
	AttachedConditions []string
	UnattachedClaims   []api.Ref
}

// SelectNextEviction picks a dead pod whose successor could start. The one that has been refused least goes first, so that a budget hides no other.
func (ps *Pods) SelectNextEviction(dead []gate.Pod, volumes NodeVolumes, now time.Time) (_ gate.Pod, ok bool) {
	dead = slices.DeleteFunc(slices.Clone(dead), func(p gate.Pod) bool {
		// A second volume's drop may not be proven yet, or the volume have no attachment.
		return ps.getEntry(p).retry.Left(now) > 0 ||
			slices.ContainsFunc(p.Claims, func(claim api.Ref) bool { return slices.Contains(volumes.UnattachedClaims, claim) }) ||
			slices.ContainsFunc(p.LostConditions, func(mark string) bool { return !slices.Contains(volumes.AttachedConditions, mark) })
	})
	if len(dead) == 0 {
		return gate.Pod{}, false
	}
	return slices.MinFunc(dead, func(a, b gate.Pod) int { return ps.getEntry(a).retry.Failures - ps.getEntry(b).retry.Failures }), true
}

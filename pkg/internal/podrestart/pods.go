// Package podrestart keeps what is left to do for pods with a dead mount: a mark, an eviction, and the taint that
// keeps a successor off the node. It goes by pod, because VolumeAttachments and records come and go under one.
// It has no client and no clock. plan/mounts.go says when a volume is lost, and when it is back.
package podrestart

import (
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/backoff"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// maxRetryDelay is the longest pause between two tries at a pod, such as one that a disruption budget protects.
const maxRetryDelay = 30 * time.Second

// Pods has those of one node. Volumes go by their handles.
type Pods struct{ all []*pod }

type pod struct {
	gate.Pod
	// unmarked has the lost volumes for which it lacks its condition, and marked the others.
	unmarked, marked []string
	// writtenAt is the end of the last write to it. An earlier read may show it as it was.
	writtenAt time.Time
	retry     backoff.Backoff
}

func (ps *Pods) getEntry(p gate.Pod) *pod {
	if i := slices.IndexFunc(ps.all, func(o *pod) bool { return o.UID == p.UID }); i >= 0 {
		return ps.all[i]
	}
	ps.all = append(ps.all, &pod{Pod: gate.Pod{Ref: p.Ref, UID: p.UID}})
	return ps.all[len(ps.all)-1]
}

func removeHandle(handles []string, handle string) []string {
	return slices.DeleteFunc(handles, func(h string) bool { return h == handle })
}

// AddUnmarked takes in that pods have lost a volume, and are to be marked.
func (ps *Pods) AddUnmarked(handle string, pods []gate.Pod) {
	for _, each := range pods {
		p := ps.getEntry(each)
		p.Mount = each.Mount
		p.unmarked, p.marked, p.retry = append(removeHandle(p.unmarked, handle), handle), removeHandle(p.marked, handle), backoff.Backoff{}
	}
}

// ListUnmarked returns the pods that lack their condition for a volume, and how the last try has failed.
func (ps *Pods) ListUnmarked(handle string) (pods []gate.Pod, retry backoff.Backoff) {
	for _, p := range ps.all {
		if slices.Contains(p.unmarked, handle) {
			pods, retry = append(pods, p.Pod), p.retry
		}
	}
	return pods, retry
}

// RecordWrite takes in that pods have been marked for a volume, or evicted.
func (ps *Pods) RecordWrite(handle string, pods []gate.Pod, now time.Time) {
	for _, each := range pods {
		p := ps.getEntry(each)
		p.unmarked, p.marked = removeHandle(p.unmarked, handle), append(removeHandle(p.marked, handle), handle)
		p.writtenAt, p.retry = now, backoff.Backoff{}
	}
}

// RecordFailure takes in that they have not, and reports whether that is news.
func (ps *Pods) RecordFailure(pods []gate.Pod, problem model.VolumeError, limits backoff.Limits, now time.Time) (news bool) {
	for _, each := range pods {
		p := ps.getEntry(each)
		p.retry.Fail(problem, limits.AtMost(maxRetryDelay), now)
		p.writtenAt, news = now, p.retry.Failures == 1
	}
	return news
}

// RemoveVolume drops all that concerns a volume.
func (ps *Pods) RemoveVolume(handle string) { ps.retainPods(handle, nil) }

func (ps *Pods) retainPods(handle string, pods []gate.Pod) {
	ps.all = slices.DeleteFunc(ps.all, func(p *pod) bool {
		if !slices.ContainsFunc(pods, func(o gate.Pod) bool { return o.UID == p.UID }) {
			p.unmarked, p.marked = removeHandle(p.unmarked, handle), removeHandle(p.marked, handle)
		}
		return len(p.unmarked)+len(p.marked) == 0
	})
}

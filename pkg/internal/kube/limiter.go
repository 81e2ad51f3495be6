package kube

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
)

// Class is a kind of work that gets an equal share of the rate limit.
type Class int

// The classes. A request without one is Upkeep.
const (
	Upkeep Class = iota
	Attaching
	Detaching
)

type lane struct {
	class Class
	name  string
}

type (
	laneKey struct{}
	sentKey struct{}
)

// WithClass puts the requests made with ctx into a class.
func WithClass(ctx context.Context, class Class) context.Context {
	return context.WithValue(ctx, laneKey{}, lane{class: class})
}

// WithLane gives the requests made with ctx a queue of their own in their class.
func WithLane(ctx context.Context, name string) context.Context {
	l, _ := ctx.Value(laneKey{}).(lane)
	l.name += "/" + name
	return context.WithValue(ctx, laneKey{}, l)
}

// ClassOf returns that of the requests made with ctx.
func ClassOf(ctx context.Context) Class {
	l, _ := ctx.Value(laneKey{}).(lane)
	return l.class
}

// OnSend has sent called for each request made with ctx, once it has waited for the rate limit.
func OnSend(ctx context.Context, sent func()) context.Context {
	return context.WithValue(ctx, sentKey{}, sent)
}

// WithSendTime returns a time that is no later than the sending of the request
// made with ctx. It leaves out the wait for the rate limit, so that a read
// that queued for long is still fresh.
func WithSendTime(ctx context.Context) (context.Context, *time.Time) {
	sent := time.Now()
	return OnSend(ctx, func() { sent = time.Now() }), &sent
}

// Limiter is a token bucket that serves the classes in turn, and the lanes of
// a class in turn. A backlog in one lane costs the others one token each round.
type Limiter struct {
	flowcontrol.RateLimiter
	fence   func() error
	classes [Detaching + 1]*semaphore.Weighted

	mu    sync.Mutex
	lanes map[lane]*semaphore.Weighted
}

// NewLimiter returns a Limiter that refuses every request once fence fails.
// As in client-go, a negative qps is no limit, and 0 stands for its defaults.
func NewLimiter(qps float32, burst int, fence func() error) *Limiter {
	bucket := flowcontrol.NewFakeAlwaysRateLimiter()
	if qps >= 0 {
		bucket = flowcontrol.NewTokenBucketRateLimiter(cmp.Or(qps, rest.DefaultQPS), cmp.Or(burst, rest.DefaultBurst))
	}
	l := &Limiter{RateLimiter: bucket, fence: fence, lanes: map[lane]*semaphore.Weighted{}}
	for class := range l.classes {
		l.classes[class] = semaphore.NewWeighted(1)
	}
	return l
}

// Wait blocks until the request may be sent.
func (l *Limiter) Wait(ctx context.Context) error {
	own, _ := ctx.Value(laneKey{}).(lane)
	l.mu.Lock()
	if l.lanes[own] == nil {
		l.lanes[own] = semaphore.NewWeighted(1)
	}
	doors := []*semaphore.Weighted{l.lanes[own], l.classes[own.class]}
	l.mu.Unlock()

	for _, door := range doors {
		if err := door.Acquire(ctx, 1); err != nil {
			return err
		}
		defer door.Release(1)
	}
	if err := l.RateLimiter.Wait(ctx); err != nil {
		return err
	}
	if sent, ok := ctx.Value(sentKey{}).(func()); ok {
		sent()
	}
	return l.fence()
}

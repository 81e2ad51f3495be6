package ec2probe

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"
)

// batcher lets questions that wait together share one call, which begins after each of them was asked.
type batcher[V any] struct {
	describe func(context.Context, sets.Set[string]) (map[string]V, error)
	budget   *budget
	turns    *rate.Limiter
	deadline time.Duration

	// calling is held during a call. Questions that arrive meanwhile gather in next.
	calling chan struct{}
	mu      sync.Mutex
	next    *batch[V]
}

type batch[V any] struct {
	ids     sets.Set[string]
	done    chan struct{}
	answers map[string]V
	err     error
}

func (q *batcher[V]) ask(ctx context.Context, id string) (answer V, err error) {
	q.mu.Lock()
	if q.next == nil || q.next.ids.Len() == MaxFilterValues {
		q.next = &batch[V]{ids: sets.New[string](), done: make(chan struct{})}
		go q.send(context.WithoutCancel(ctx), q.next)
	}
	b := q.next
	b.ids.Insert(id)
	q.mu.Unlock()

	select {
	case <-b.done:
		return b.answers[id], b.err
	case <-ctx.Done():
		return answer, cmp.Or(q.budget.cause(), ctx.Err())
	}
}

func (q *batcher[V]) send(ctx context.Context, b *batch[V]) {
	defer close(b.done)
	q.calling <- struct{}{}
	defer func() { <-q.calling }()
	time.Sleep(q.turns.Reserve().Delay())
	q.mu.Lock()
	if q.next == b {
		q.next = nil
	}
	q.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, q.deadline)
	defer cancel()
	b.answers, b.err = q.describe(ctx, b.ids)
}

package ec2probe

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/internal/metrics"
	"github.com/holdfast-csi/holdfast/pkg/internal/text"
)

// EC2 throttles each action for the whole account, and the driver needs
// ours to finish its attaches. These cover both, and leave it most of the budget.
const (
	// A lone detach has its two probes at once. In a drain, probes gather for a second.
	looksPerSecond, looksAtOnce = 1, 2
	pagesPerSecond, pagesAtOnce = 5, 20
	firstPause, longestPause    = time.Second, 30 * time.Second
)

// result is how a call ended. The values are metric labels.
type result string

const (
	answered   result = "ok"
	overBudget result = "throttled"
	denied     result = "denied"
	failed     result = "failed"
)

// statusOf returns the HTTP status behind an error, or 0.
func statusOf(err error) int {
	var reply interface{ HTTPStatusCode() int }
	if errors.As(err, &reply) {
		return reply.HTTPStatusCode()
	}
	return 0
}

func resultOf(err error) result {
	switch {
	case err == nil:
		return answered
	case throttled(err):
		return overBudget
	case statusOf(err) == http.StatusUnauthorized || statusOf(err) == http.StatusForbidden:
		return denied
	}
	return failed
}

// budget pauses every call of one action while EC2 throttles it.
type budget struct {
	// trouble is what the log says when the action fails.
	action, trouble string

	mu sync.Mutex
	// pause doubles with each throttled call, and halves with each that is answered.
	pause    time.Duration
	resumeAt time.Time
	last     result
	// refusal is the error behind the pause.
	refusal error
}

// spend repeats a throttled call until ctx ends.
func spend[In, Out any](ctx context.Context, b *budget, call func(context.Context, *In, ...option) (*Out, error), in *In) (*Out, error) {
	for {
		if wait, refusal := b.turn(); wait > 0 {
			select {
			case <-time.After(wait):
				continue
			case <-ctx.Done():
				return nil, cmp.Or(refusal, ctx.Err())
			}
		}
		out, err := call(ctx, in)
		if errors.Is(err, context.Canceled) || b.note(ctx, err) != overBudget {
			return out, err
		}
	}
}

// turn returns how long the next call must wait. If that is no time, the caller has the turn.
func (b *budget) turn() (time.Duration, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	wait := time.Until(b.resumeAt)
	if wait <= 0 {
		b.resumeAt = time.Now().Add(b.pause)
	}
	return wait, b.refusal
}

// cause returns the throttling that a wait is due to, or nil.
func (b *budget) cause() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refusal
}

func (b *budget) note(ctx context.Context, err error) result {
	r := resultOf(err)
	metrics.EC2Calls.WithLabelValues(string(r)).Inc()
	b.mu.Lock()
	defer b.mu.Unlock()
	switch r {
	case overBudget:
		b.pause, b.refusal = min(max(firstPause, 2*b.pause), longestPause), err
		b.resumeAt = time.Now().Add(b.pause)
	case answered:
		if b.pause, b.refusal = b.pause/2, nil; b.pause < firstPause {
			b.pause = 0
		}
		b.resumeAt = time.Now().Add(b.pause)
	}
	switch log := klog.FromContext(ctx); r {
	case b.last:
	case answered:
		log.Info("EC2 answers", "action", b.action)
	default:
		log.Error(errors.New(text.Clean(err.Error())), "EC2 gives no answer to "+b.action+"; "+b.trouble, "result", r)
	}
	b.last = r
	return r
}

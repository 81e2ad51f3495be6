package observe

import (
	"context"
	"time"

	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
)

// reuseFor leaves a shared read time to be acted on before the gate refuses it.
const reuseFor = gate.MaxObservationAge - 2*time.Second

// reading is the outcome of a consistent read, and when it was sent.
type reading[V any] struct {
	value V
	err   error
	sent  time.Time
}

// shared lets callers that wait together share one read for each key.
type shared[K ~string, V any] struct {
	read    func(context.Context, K) (V, error)
	flights singleflight.Group
	recent  *cache.Expiring
}

func newShared[K ~string, V any](read func(context.Context, K) (V, error)) *shared[K, V] {
	return &shared[K, V]{read: read, recent: cache.NewExpiring()}
}

// get returns a read that was sent no earlier than after. Failures are shared
// too, so that an API server in trouble is not asked once for every volume.
func (s *shared[K, V]) get(ctx context.Context, key K, after time.Time) reading[V] {
	for {
		if last, ok := s.recent.Get(key); ok && !last.(reading[V]).sent.Before(after) {
			return last.(reading[V])
		}
		// A flight that is already under way may have been sent too early.
		result, _, _ := s.flights.Do(string(key), func() (any, error) { return s.fly(ctx, key), nil })
		if r := result.(reading[V]); !r.sent.Before(after) {
			return r
		}
	}
}

func (s *shared[K, V]) fly(ctx context.Context, key K) reading[V] {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	ctx, sent := kube.WithSendTime(ctx)
	value, err := s.read(ctx, key)
	r := reading[V]{value, err, *sent}
	if err != nil {
		// A failure is news from the moment it arrives, however long it took.
		r.sent = time.Now()
	}
	s.recent.Set(key, r, time.Until(r.sent.Add(reuseFor)))
	return r
}

package observe

import (
	"context"
	"sync"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/access"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
)

type freezes struct {
	drivers *shared[string, *storagev1.CSIDriver]

	// undated is a freeze that the API server has no time for, and seenAt when this process first saw it.
	mu      sync.Mutex
	undated string
	seenAt  time.Time
}

func newFreezes(client kube.Client) *freezes {
	return &freezes{drivers: newShared(func(ctx context.Context, name string) (*storagev1.CSIDriver, error) {
		driver, err := client.Storage.CSIDrivers().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, unlessMissing(err, "CSIDriver "+name)
		}
		return driver, nil
	})}
}

// Freeze returns a driver's freeze, as read no earlier than after, and when. Without the right it reads nothing.
func (r *Reader) Freeze(ctx context.Context, driver string, after time.Time) (freeze gate.Freeze, readAt time.Time) {
	if !r.on(access.Freeze) {
		return freeze, readAt
	}
	read := r.freezes.drivers.get(kube.WithLane(ctx, "drivers"), driver, after)
	if read.err != nil {
		return gate.Freeze{Err: read.err}, read.sent
	}
	return r.FreezeOf(read.value), read.sent
}

// FreezeOf returns the freeze on a CSIDriver, which may be nil.
func (r *Reader) FreezeOf(driver *storagev1.CSIDriver) (freeze gate.Freeze) {
	f := r.freezes
	f.mu.Lock()
	defer f.mu.Unlock()
	if driver == nil || !metav1.HasAnnotation(driver.ObjectMeta, api.AnnotationFrozenUntil) {
		f.seenAt = time.Time{}
		return freeze
	}
	writtenAt := api.FreezeWrittenAt(driver)
	if writtenAt.IsZero() {
		if value := driver.Annotations[api.AnnotationFrozenUntil]; value != f.undated || f.seenAt.IsZero() {
			f.undated, f.seenAt = value, r.client.Clock.Now()
		}
		writtenAt = f.seenAt
	}
	end, mistake := api.FreezeEnd(driver.Annotations, writtenAt)
	if freeze.End, freeze.Until = end, r.client.Clock.Local(end); mistake != nil {
		freeze.ParseError = mistake.Error()
	}
	return freeze
}

// FreezeSeenAt is what stands in for the time of a freeze that the API server has none for.
func (r *Reader) FreezeSeenAt() time.Time {
	r.freezes.mu.Lock()
	defer r.freezes.mu.Unlock()
	return r.freezes.seenAt
}

// ServerTime is the time by the API server's clock.
func (r *Reader) ServerTime() time.Time { return r.client.Clock.Now() }

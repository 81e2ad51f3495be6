package store

import (
	"context"
	"fmt"
	"maps"
	"time"

	"golang.org/x/sync/singleflight"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
)

// SecretReader reads publish Secrets, through a cache if ttl is positive.
type SecretReader struct {
	client kube.Client
	ttl    time.Duration
	// entries is nil if the cache is disabled.
	entries *cache.LRUExpireCache
	reads   singleflight.Group
}

// NewSecretReader returns a SecretReader. maxEntries must be positive if ttl is.
func NewSecretReader(client kube.Client, ttl time.Duration, maxEntries int) *SecretReader {
	r := &SecretReader{client: client, ttl: ttl}
	if ttl > 0 {
		r.entries = cache.NewLRUExpireCache(maxEntries)
	}
	return r
}

// GetData returns the data of a Secret, or nil if ref is nil. The caller must not modify it.
func (r *SecretReader) GetData(ctx context.Context, ref *api.Ref) (map[string]string, error) {
	if ref == nil {
		return nil, nil
	}
	if r.entries == nil {
		return r.fetchData(ctx, *ref)
	}
	results := r.reads.DoChan(ref.String(), func() (any, error) {
		if data, cached := r.entries.Get(*ref); cached {
			return data, nil
		}
		// Concurrent callers share this request, so the first caller's cancellation must not end it.
		data, err := r.fetchData(context.WithoutCancel(ctx), *ref)
		if err == nil {
			r.entries.Add(*ref, data, r.ttl)
		}
		return data, err
	})
	select {
	case result := <-results:
		data, _ := result.Val.(map[string]string)
		return data, result.Err
	case <-ctx.Done():
		return nil, fmt.Errorf("reading the publish Secret %s: %w", ref, ctx.Err())
	}
}

// InvalidateEntry removes the cache entry for ref, unless it has changed since the driver was sent rejectedData.
func (r *SecretReader) InvalidateEntry(ref *api.Ref, rejectedData map[string]string) {
	if ref == nil || r.entries == nil {
		return
	}
	entry, _ := r.entries.Get(*ref)
	if data, cached := entry.(map[string]string); cached && maps.Equal(data, rejectedData) {
		r.entries.Remove(*ref)
	}
}

func (r *SecretReader) fetchData(ctx context.Context, ref api.Ref) (map[string]string, error) {
	// At a high verbosity, client-go logs the body of each reply.
	ctx, cancel := context.WithTimeout(klog.NewContext(ctx, klog.Logger{}), kube.RequestTimeout)
	defer cancel()
	secret, err := r.client.Core.Secrets(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading the publish Secret %s: %w", ref, err)
	}
	data := make(map[string]string, len(secret.Data))
	for key, value := range secret.Data {
		data[key] = string(value)
	}
	return data, nil
}

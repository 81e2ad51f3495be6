package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
)

const (
	// RequestTimeout bounds one request, its wait for the rate limit included.
	RequestTimeout = time.Minute
	pageSize       = 500
)

// relistBackoff stays short, so that work resumes soon after an outage of the API server.
var relistBackoff = wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 5, Cap: 2 * time.Second}

// ErrStale means that the object had changed or gone. The cache is up to date
// again, and the caller should start over.
var ErrStale = errors.New("the object has changed")

// ErrUnsure means that a write may have landed, and that the cache may not show it.
var ErrUnsure = errors.New("it is unknown whether the write landed")

type reader[T Object] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)
}

// Resource is a typed client for objects T and their list L.
type Resource[T Object, L runtime.Object] interface {
	reader[T]
	List(context.Context, metav1.ListOptions) (L, error)
}

// Options narrow a Mirror.
type Options[T Object] struct {
	// Keep says whether an object is ours, and may trim it.
	Keep          func(T) bool
	Indexes       map[string]func(T) string
	FieldSelector string
}

// Mirror is a Cache that follows one resource, and writes to it.
type Mirror[T Object] struct {
	*Cache[T]
	client   reader[T]
	list     func(context.Context, metav1.ListOptions) (runtime.Object, error)
	selector string
	synced   chan struct{}
}

// NewMirror returns a Mirror, which stays empty until it runs.
func NewMirror[T Object, L runtime.Object](client Resource[T, L], options Options[T]) *Mirror[T] {
	return &Mirror[T]{
		Cache:    newCache(options.Keep, options.Indexes),
		client:   client,
		selector: options.FieldSelector,
		synced:   make(chan struct{}),
		list: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// client-go logs a reply that is cut short as an error. So a page is
			// read to its end, and the reflector stops without waiting for it.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), RequestTimeout)
			defer cancel()
			return client.List(ctx, options)
		},
	}
}

// Synced is closed once the first list is in.
func (m *Mirror[T]) Synced() <-chan struct{} { return m.synced }

// pagedOnly turns streamed lists off: the reflector would gather every object
// of a stream, ours or not, before the cache sees the first.
type pagedOnly struct{ *cache.ListWatch }

func (pagedOnly) IsWatchListSemanticsUnSupported() bool { return true }

// Run follows the resource until ctx ends.
func (m *Mirror[T]) Run(ctx context.Context) {
	store := feed[T]{m.Cache, sync.OnceFunc(func() { close(m.synced) })}
	// began and lasts are when the watch began and should end, or zero after a list. unreachable says that the API server has been away since.
	var began, lasts time.Time
	var unreachable bool
	source := pagedOnly{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			store.listing()
			began, lasts, unreachable = time.Time{}, time.Time{}, false
			return m.listOurs(ctx)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watcher watch.Interface, err error) {
			// The reflector makes no pause between two watches, but one before a list.
			if unreachable || time.Since(began) < time.Second {
				return nil, errMayBeRestored
			}
			if time.Now().Before(lasts) {
				err = m.canResume(ctx, options.ResourceVersion)
			}
			if options.FieldSelector = m.selector; err == nil {
				watcher, err = m.client.Watch(ctx, options)
			}
			switch {
			case err == nil:
				began = time.Now()
				lasts = began.Add(time.Duration(ptr.Deref(options.TimeoutSeconds, 0))*time.Second - time.Second)
			case ctx.Err() != nil:
				err = io.EOF // the reflector would log its own cancellation as an error
			case !apierrors.IsTooManyRequests(err): // a server that sheds load gets no list on top
				unreachable = true
			}
			return watcher, err
		},
	}}
	var kind T
	// All that this logger would say is that streamed lists are off.
	options := cache.ReflectorOptions{Name: fmt.Sprintf("%T", kind), Logger: &klog.Logger{}, Backoff: &relistBackoff}
	reflector := cache.NewReflectorWithOptions(source, kind, store, options)
	reflector.MaxInternalErrorRetryDuration = math.MaxInt64 // a stream that a proxy resets shows as such an error
	reflector.RunWithContext(WithLane(ctx, "lists"))
}

// errMayBeRestored has the reflector list again.
var errMayBeRestored = apierrors.NewResourceExpired("etcd may have been restored")

// canResume is for a watch that has ended early, as a proxy or a restore of etcd makes it. After a restore,
// the next would wait in silence for a resource version that lies in the future again.
func (m *Mirror[T]) canResume(ctx context.Context, version string) error {
	page, err := m.list(ctx, metav1.ListOptions{FieldSelector: m.selector, Limit: 1})
	switch {
	case apierrors.IsTooManyRequests(err):
		return err
	case err != nil, newer(version, page.(metav1.ListInterface).GetResourceVersion()):
		return errMayBeRestored
	}
	return nil
}

// listOurs makes a consistent list, and holds one page of others' objects at a time.
func (m *Mirror[T]) listOurs(ctx context.Context) (runtime.Object, error) {
	ours := &metainternal.List{}
	options := metav1.ListOptions{FieldSelector: m.selector, Limit: pageSize}
	for ctx.Err() == nil {
		page, err := m.list(ctx, options)
		if err != nil {
			return nil, err
		}
		err = meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
			if obj := item.(T); m.keep(obj) {
				m.trim(obj)
				// A new list must not hold a second copy of all that has not changed.
				var none T
				if held := m.Get(obj.GetName()); held != none && held.GetResourceVersion() == obj.GetResourceVersion() {
					obj = held
				}
				ours.Items = append(ours.Items, obj)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		head := page.(metav1.ListInterface)
		ours.ResourceVersion, options.Continue = head.GetResourceVersion(), head.GetContinue()
		if options.Continue == "" {
			return ours, nil
		}
	}
	return nil, ctx.Err()
}

// Fetch reads the named object from the API server. It returns nil if there is none.
func (m *Mirror[T]) Fetch(ctx context.Context, name string) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	var none T
	held := m.Get(name)
	obj, err := m.client.Get(ctx, name, metav1.GetOptions{})
	switch {
	case err == nil:
		m.Learn(obj)
		return obj, nil
	case !apierrors.IsNotFound(err):
		return none, err
	case held != none:
		m.forget(held)
	}
	return none, nil
}

// Find is Get, and Fetch if the cache has nothing: it may only be behind.
func (m *Mirror[T]) Find(ctx context.Context, name string) (T, error) {
	var none T
	if obj := m.Get(name); obj != none {
		return obj, nil
	}
	return m.Fetch(ctx, name)
}

// confirm returns ErrStale unless the API server holds this very version of obj.
func (m *Mirror[T]) confirm(ctx context.Context, obj T) error {
	var none T
	live, err := m.Fetch(ctx, obj.GetName())
	if err == nil && (live == none || live.GetResourceVersion() != obj.GetResourceVersion()) {
		return ErrStale
	}
	return err
}

package kube

import (
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
)

// Object is a pointer to an API object.
type Object interface {
	comparable
	metav1.Object
	runtime.Object
}

// Cache holds objects by name. Unlike an informer's, it takes in the replies to
// our own requests, and a lagging watch cannot undo them. That is what keeps a
// step from being done twice. Callers must not change what it returns.
type Cache[T Object] struct {
	// keep says whether an object is ours, and may trim it.
	keep  func(T) bool
	store cache.ThreadSafeStore
	// withManagers keeps the managed fields, which are much of an object's size.
	withManagers bool

	mu       sync.Mutex
	handlers []func(old, current T)
	onRewind func()
	// watched is the resourceVersion that the watch has reached.
	watched string
	// ahead maps a name to a version that a reply has shown and the watch has yet to.
	ahead map[string]string
	// gone holds the UIDs that are deleted, though the watch has yet to say so.
	gone sets.Set[types.UID]
}

func newCache[T Object](keep func(T) bool, indexes map[string]func(T) string) *Cache[T] {
	indexers := cache.Indexers{}
	for name, index := range indexes {
		indexers[name] = func(obj any) ([]string, error) {
			if value := index(obj.(T)); value != "" {
				return []string{value}, nil
			}
			return nil, nil
		}
	}
	return &Cache[T]{
		keep:  keep,
		store: cache.NewThreadSafeStore(indexers, cache.Indices{}),
		ahead: map[string]string{},
		gone:  sets.New[types.UID](),
	}
}

// Get returns the named object, or nil.
func (c *Cache[T]) Get(name string) T {
	obj, _ := c.store.Get(name)
	typed, _ := obj.(T)
	return typed
}

// List returns every object.
func (c *Cache[T]) List() []T { return typed[T](c.store.List()) }

// By returns the objects with the given value in an index.
func (c *Cache[T]) By(index, value string) []T {
	objs, err := c.store.ByIndex(index, value)
	if err != nil {
		panic(err) // no such index
	}
	return typed[T](objs)
}

// Values returns the values in an index.
func (c *Cache[T]) Values(index string) []string { return c.store.ListIndexFuncValues(index) }

func typed[T Object](objs []any) []T {
	out := make([]T, len(objs))
	for i, obj := range objs {
		out[i] = obj.(T)
	}
	return out
}

// OnChange calls handler after each later change, with nil for an object that
// is absent before or after it. The handler must not block or write.
func (c *Cache[T]) OnChange(handler func(old, current T)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handlers = append(c.handlers, handler)
}

// OnRewind calls handler when a list shows an earlier state than the watch has, as after a restore of etcd.
// The handler runs before those of OnChange, and must not block or write.
func (c *Cache[T]) OnRewind(handler func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onRewind = handler
}

// isRewound reports whether a list contradicts the watch, which has delivered every change up to c.watched.
// A restore can raise the list's own version, but not those of its objects. It needs mu.
func (c *Cache[T]) isRewound(objs []T, listVersion string) bool {
	if !newer(listVersion, c.watched) && listVersion != c.watched {
		return true
	}
	var none T
	return slices.ContainsFunc(objs, func(obj T) bool {
		_, isAhead := c.ahead[obj.GetName()]
		if newer(obj.GetResourceVersion(), c.watched) || isAhead || c.gone.Has(obj.GetUID()) {
			return false
		}
		cached := c.Get(obj.GetName())
		return cached == none || cached.GetResourceVersion() != obj.GetResourceVersion()
	})
}

// set stores obj, or removes the name if obj is nil or not ours. It needs mu.
func (c *Cache[T]) set(name string, obj T) {
	var none T
	old := c.Get(name)
	switch {
	case obj == old:
		return
	case obj != none && !c.gone.Has(obj.GetUID()) && c.keep(obj):
		if old != none && old.GetResourceVersion() == obj.GetResourceVersion() {
			return
		}
		c.trim(obj)
		c.store.Update(name, obj)
	case old != none:
		obj = none
		c.store.Delete(name)
	default:
		return
	}
	for _, handler := range c.handlers {
		handler(old, obj)
	}
}

func (c *Cache[T]) trim(obj T) {
	if !c.withManagers {
		obj.SetManagedFields(nil)
	}
}

func newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err != nil || order > 0
}

// leads reports whether a reply has shown something newer than this version.
func (c *Cache[T]) leads(name, version string) bool {
	if shown, ok := c.ahead[name]; ok && newer(shown, version) {
		return true
	}
	delete(c.ahead, name)
	return false
}

// Learn takes in an object from the reply to a request.
func (c *Cache[T]) Learn(obj T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	name, version := obj.GetName(), obj.GetResourceVersion()
	if newer(version, c.watched) && !c.leads(name, version) {
		c.set(name, obj)
		c.ahead[name] = version
	}
}

// forget takes in that an object has been deleted.
func (c *Cache[T]) forget(obj T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var none T
	if held := c.Get(obj.GetName()); held != none && held.GetUID() == obj.GetUID() {
		c.gone.Insert(obj.GetUID())
		c.set(obj.GetName(), none)
	}
}

// feed is the Cache as a reflector's store.
type feed[T Object] struct {
	*Cache[T]
	synced func()
}

func (f feed[T]) Add(obj any) error { return f.Update(obj) }

func (f feed[T]) Update(obj any) error {
	f.event(obj.(T), false)
	return nil
}

func (f feed[T]) Delete(obj any) error {
	f.event(obj.(T), true)
	return nil
}

func (f feed[T]) event(obj T, deleted bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	name := obj.GetName()
	f.watched = obj.GetResourceVersion()
	if deleted {
		f.gone.Delete(obj.GetUID())
		var none T
		obj = none
	}
	if !f.leads(name, f.watched) {
		f.set(name, obj)
	}
}

// listing is called before a consistent list, which will show all earlier
// writes. Trusting it over them also follows an etcd restore back in time.
func (f feed[T]) listing() {
	f.mu.Lock()
	defer f.mu.Unlock()
	clear(f.ahead)
	clear(f.gone)
}

func (f feed[T]) Replace(objs []any, version string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.onRewind != nil && f.isRewound(typed[T](objs), version) {
		f.onRewind()
	}
	f.watched = version
	listed, uids := map[string]T{}, sets.New[types.UID]()
	for _, name := range f.store.ListKeys() {
		var none T
		listed[name] = none
	}
	for _, obj := range typed[T](objs) {
		listed[obj.GetName()] = obj
		uids.Insert(obj.GetUID())
	}
	f.gone = f.gone.Intersection(uids)
	for name, obj := range listed {
		if !f.leads(name, version) {
			f.set(name, obj)
		}
	}
	f.synced()
	return nil
}

func (feed[T]) Resync() error { return nil }

package observe

import (
	"cmp"
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/access"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/metrics"
)

// WindowConfig says what a Window follows.
type WindowConfig struct {
	Length time.Duration
	Leases []api.Ref
	Client kube.Client
	Reader *Reader
	On     func(access.Feature) bool
}

// Window notices failovers, and times the settle window on this process's monotonic clock.
type Window struct {
	config WindowConfig
	log    klog.Logger
	opened chan struct{}

	mu    sync.Mutex
	state gate.SettleWindow
	// id names the window that is open, so that an operator can end it and no later one.
	id      string
	holders map[api.Ref]holder
	// watched has the Leases whose watch has made its first list.
	watched sets.Set[api.Ref]
}

type holder struct {
	identity, version string
	// seenAt is when this version was first seen.
	seenAt time.Time
}

// OpenWindow returns a Window that has just opened: starting to lead is a failover.
func OpenWindow(log klog.Logger, config WindowConfig) *Window {
	w := &Window{config: config, log: log, opened: make(chan struct{}, 1), holders: map[api.Ref]holder{}, watched: sets.New[api.Ref]()}
	w.state.Length = config.Length
	w.open("this attacher started to lead")
	metrics.WindowLeft.From(func() float64 { return w.Left().Seconds() })
	return w
}

func (w *Window) open(cause string) {
	if w.config.Length == 0 {
		return
	}
	w.state.Failover, w.state.Cause, w.id = time.Now(), cause, rand.String(10)
	metrics.Failovers.Inc()
	w.log.Info("Settle window opened", "cause", cause, "length", w.config.Length)
	select {
	case w.opened <- struct{}{}:
	default:
	}
}

// Opened tells its one receiver of each failover.
func (w *Window) Opened() <-chan struct{} { return w.opened }

// Left is how long the window stays open.
func (w *Window) Left() time.Duration { return w.State().GetRemaining(time.Now()) }

// State returns the window as it is known now.
func (w *Window) State() gate.SettleWindow {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.state
}

// Current returns the window and its ID, or nothing if it is closed.
func (w *Window) Current() (gate.SettleWindow, string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.state.GetRemaining(time.Now()) == 0 {
		return gate.SettleWindow{Length: w.state.Length}, ""
	}
	return w.state, w.id
}

// Thaw ends the window if it is the one with this ID.
func (w *Window) Thaw(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if id == w.id && w.state.GetRemaining(time.Now()) > 0 {
		w.state.Failover = time.Time{}
		w.log.Info("An operator has ended the settle window")
	}
}

// Read takes in the Leases as read no earlier than after, since the watch may
// lag. It returns the time of the oldest read, and the first failure.
func (w *Window) Read(ctx context.Context, after time.Time) (readAt time.Time, failure error) {
	var reads sync.WaitGroup
	sent, failures := make([]time.Time, len(w.config.Leases)), make([]error, len(w.config.Leases))
	for i, ref := range w.config.Leases {
		if !w.config.On(access.WatchOf(ref)) || w.clusterLacks(ref) {
			continue
		}
		reads.Go(func() {
			var lease *coordinationv1.Lease
			if lease, sent[i], failures[i] = w.config.Reader.Lease(ctx, ref, after); failures[i] == nil {
				w.observe(ref, lease, sent[i])
			}
		})
	}
	reads.Wait()
	return Oldest(sent...), cmp.Or(failures...)
}

// clusterLacks spares a cluster with no cloud controller manager a read for each detach. The watch tells if one comes.
// Any other Lease is expected, and so is read even while it is missing.
func (w *Window) clusterLacks(ref api.Ref) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return ref == access.CloudLease && w.watched.Has(ref) && w.holders[ref].version == ""
}

// Watch follows one of the Leases until ctx ends.
func (w *Window) Watch(ctx context.Context, ref api.Ref) {
	mirror := kube.MirrorLease(w.config.Client, ref)
	mirror.OnChange(func(old, lease *coordinationv1.Lease) {
		var newerThan time.Time
		if old != nil && lease != nil && older(lease.ResourceVersion, old.ResourceVersion) {
			newerThan = time.Now() // only a new list takes a mirror back
		}
		w.observe(ref, lease, newerThan)
	})
	var watch sync.WaitGroup
	defer watch.Wait()
	watch.Go(func() { mirror.Run(ctx) })
	select {
	case <-mirror.Synced():
		w.observe(ref, mirror.Get(ref.Name), time.Time{})
		w.mu.Lock()
		defer w.mu.Unlock()
		w.watched.Insert(ref)
	case <-ctx.Done():
	}
}

func older(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return err == nil && order < 0
}

// observe takes in a Lease, or nil for none, as it was no earlier than newerThan.
// The first look at each sets the baseline. Reads and the watch overtake each
// other, so an old version is ignored, unless it is known to be the later one.
func (w *Window) observe(ref api.Ref, lease *coordinationv1.Lease, newerThan time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	last, known := w.holders[ref]
	if lease == nil {
		w.holders[ref] = last
		return
	}
	wentBack := older(lease.ResourceVersion, last.version)
	if lease.ResourceVersion == last.version || wentBack && !newerThan.After(last.seenAt) {
		return
	}
	current := holder{ptr.Deref(lease.Spec.HolderIdentity, ""), lease.ResourceVersion, time.Now()}
	w.holders[ref] = current
	switch {
	case wentBack:
		w.open("Lease " + ref.String() + " went back in time, as after a restore of etcd")
	case known && current.identity != last.identity:
		w.open("Lease " + ref.String() + " changed hands")
	}
}

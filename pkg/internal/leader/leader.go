// Package leader elects the one replica that acts.
package leader

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
)

// healthSlack is how long past its Lease a leader that does not exit counts as healthy.
const healthSlack = 20 * time.Second

// Config says which Lease is contended for, and how.
type Config struct {
	Client                               kube.Client
	Lease                                api.Ref
	Labels                               map[string]string
	Duration, RenewDeadline, RetryPeriod time.Duration
	ReleaseOnExit                        bool
}

// Election is this process's part in an election.
type Election struct {
	config  Config
	lock    *lock
	health  *leaderelection.HealthzAdaptor
	elector *leaderelection.LeaderElector
	// won carries a context that ends with the term.
	won             chan context.Context
	previousRenewal atomic.Pointer[time.Time]
}

// New returns an Election.
func New(config Config) (*Election, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("reading the hostname: %w", err)
	}
	e := &Election{config: config, health: leaderelection.NewLeaderHealthzAdaptor(healthSlack), won: make(chan context.Context, 1)}
	e.lock = &lock{duration: config.Duration.Truncate(time.Second), Interface: &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: config.Lease.Namespace, Name: config.Lease.Name},
		Client:    observedLeases{config.Client.Coordination.Leases(config.Lease.Namespace), e.recordPreviousLease},
		Labels:    config.Labels,
		// Two pods of one StatefulSet ordinal, or on the host's network, share a hostname.
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + rand.String(10)},
	}}
	e.elector, err = leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: e.lock, Name: config.Lease.Name,
		LeaseDuration: config.Duration, RenewDeadline: config.RenewDeadline, RetryPeriod: config.RetryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) {
				if e.lock.begin(term) {
					e.won <- term
				}
			},
			OnStoppedLeading: func() {},
		},
	})
	e.health.SetLeaderElection(e.elector)
	return e, err
}

// Identity is this process's name in the Lease.
func (e *Election) Identity() string { return e.lock.Identity() }

// Fence fails once this process has led and another may lead.
func (e *Election) Fence() error { return e.lock.fence() }

// Check is the health check.
func (e *Election) Check(r *http.Request) error { return e.health.Check(r) }

// Run waits for the Lease until stop ends, and calls lead with a context that
// ends if the Lease is lost. It renews the Lease until lead returns, and only
// then releases it.
func (e *Election) Run(stop context.Context, lead func(context.Context) error) error {
	ctx := context.WithoutCancel(stop)
	standby, endStandby := context.WithCancel(stop)
	defer endStandby()
	freed := e.watch(standby)
	for stop.Err() == nil {
		term, end := e.try(ctx, stop, freed)
		if term == nil {
			continue
		}
		endStandby()
		err := lead(term)
		lost := term.Err() != nil || e.Fence() != nil
		end()
		if lost {
			return ErrLost
		}
		e.release(ctx)
		return err
	}
	e.release(ctx)
	return nil
}

// try runs the elector until it wins. It gives up, and returns nil, when the
// Lease is freed: a new try asks at once, where this one would sleep first.
func (e *Election) try(ctx, stop context.Context, freed <-chan struct{}) (term context.Context, end func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		e.elector.Run(ctx)
	}()
	end = func() {
		cancel()
		<-done
	}
	select {
	case term = <-e.won:
		return term, end
	case <-freed:
	case <-stop.Done():
	}
	calledOff := false
	e.lock.unlessLeading(func() {
		cancel()
		calledOff = true
	})
	if !calledOff {
		return <-e.won, end
	}
	end()
	return nil, nil
}

func (e *Election) watch(ctx context.Context) <-chan struct{} {
	freed := make(chan struct{}, 1)
	mirror := kube.MirrorLease(e.config.Client, e.config.Lease)
	mirror.OnChange(func(old, lease *coordinationv1.Lease) {
		if old != nil && lease != nil && ptr.Deref(lease.Spec.HolderIdentity, "") == "" {
			select {
			case freed <- struct{}{}:
			default:
			}
		}
	})
	go mirror.Run(ctx)
	return freed
}

// release frees the Lease if it is ours. The elector's own release would also
// run after a failed renewal, while the workers are still at work.
func (e *Election) release(ctx context.Context) {
	if !e.config.ReleaseOnExit {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, e.config.RenewDeadline)
	defer cancel()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		record, _, err := e.lock.Get(ctx)
		if err != nil || record.HolderIdentity != e.lock.Identity() {
			return err
		}
		record.HolderIdentity, record.LeaseDurationSeconds = "", 1
		return e.lock.Update(ctx, *record)
	})
	if err != nil && !apierrors.IsNotFound(err) {
		klog.FromContext(ctx).Error(err, "Cannot release the Lease; it will run out by itself")
	}
}

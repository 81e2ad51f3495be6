package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	csiconfig "github.com/kubernetes-csi/csi-lib-utils/config"
	"github.com/kubernetes-csi/csi-lib-utils/connection"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/access"
	"github.com/holdfast-csi/holdfast/pkg/internal/backend"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/leader"
	"github.com/holdfast-csi/holdfast/pkg/internal/metrics"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
	"github.com/holdfast-csi/holdfast/pkg/internal/version"
)

// sidecar is what a leader and a standby both have.
type sidecar struct {
	*options
	conn     *backend.Connection
	backend  observe.Backend
	client   kube.Client
	features *access.Features
	// namespace is that of its Leases.
	namespace string
	// election is nil without --leader-election.
	election           *leader.Election
	permissionsChecked atomic.Bool
}

// run returns when stop has ended and the work has, or on a fatal error.
func run(stop context.Context, o *options) error {
	klog.InfoS("Starting Holdfast", "version", version.Version, "gate", o.Mode)
	config, err := csiconfig.BuildConfig(o.KubeConfig, *o.SidecarConfiguration)
	if err != nil {
		return fmt.Errorf("no API server to talk to; outside a pod, set --kubeconfig: %w", err)
	}
	config.UserAgent = "holdfast/" + version.Version
	listener, err := o.listen(stop)
	if err != nil {
		return err
	}
	s := &sidecar{options: o}
	if err := s.connect(stop, config); err != nil {
		return err
	}
	metrics.BuildInfo.WithLabelValues(version.Version, s.conn.Name, string(o.Mode)).Set(1)

	group, stop := errgroup.WithContext(stop)
	group.Go(func() error { return s.conn.Watch(stop) })
	if listener != nil {
		group.Go(func() error { return serve(stop, listener, s.handler()) })
	}
	group.Go(func() (err error) {
		disabled := s.disabled()
		if off, ok := disabled[access.LeaseWatch]; ok {
			for _, lease := range o.settleLeases {
				disabled[access.WatchOf(lease)] = off
			}
		}
		// This precedes the election, so that a replica without the core permissions never takes the Lease.
		requireCore := o.Mode != gate.Off && s.conn.Attaches()
		if s.features, err = access.Start(stop, s.client, access.Needs(s.namespace, o.settleLeases), disabled, requireCore); err != nil {
			return err
		}
		s.permissionsChecked.Store(true)
		go s.features.Recheck(stop, o.CompareEvery)
		if s.election == nil {
			return s.lead(context.WithoutCancel(stop), stop)
		}
		return s.election.Run(stop, func(term context.Context) error { return s.lead(term, stop) })
	})
	return group.Wait()
}

func (s *sidecar) connect(ctx context.Context, config *rest.Config) error {
	socket, err := filepath.Abs(s.socketPath())
	if err != nil {
		return fmt.Errorf("--csi-address: %w", err)
	}
	connection.SetMaxGRPCLogLength(s.maxLog)
	waiting, connected := context.WithCancel(ctx)
	go wait.UntilWithContext(waiting, func(context.Context) { reportDenial(socket) }, 10*time.Second)
	s.conn, err = backend.Connect(ctx, "unix://"+socket, s.timeout)
	if connected(); err != nil {
		return err
	}
	klog.InfoS("Connected to the CSI driver", "driver", s.conn.Name, "attaches", s.conn.Attaches())
	if s.conn.AdvertisesGetNodeInfo() {
		klog.Warningf("Driver %q advertises GET_NODE_INFO, but Holdfast does not call ControllerGetNodeInfo. "+
			"Keep the driver's node plugin reporting topology and volume limits in NodeGetInfo, or nodes may register without them", s.conn.Name)
	}
	if s.backend, err = s.chooseBackend(ctx); err != nil {
		return fmt.Errorf("--detach-probe=%s: %w", s.probe, err)
	}
	if err := s.findNamespace(); err != nil {
		return err
	}
	if s.LeaderElection {
		if s.election, err = s.newElection(config); err != nil {
			return err
		}
	}
	limited := rest.CopyConfig(config)
	limited.RateLimiter = kube.NewLimiter(config.QPS, config.Burst, s.fence)
	s.client, err = kube.NewClient(limited)
	return err
}

// reportDenial names what an image swap can run into: the stock image runs as root, and ours does not.
func reportDenial(socket string) {
	const writable = 2
	if err := syscall.Access(socket, writable); errors.Is(err, fs.ErrPermission) {
		klog.ErrorS(err, "Cannot use the driver's socket; set this container's runAsUser to the driver's", "socket", socket, "user", os.Getuid())
	}
}

// newElection makes a client of its own, so that a backlog of work cannot cost the Lease.
func (s *sidecar) newElection(config *rest.Config) (*leader.Election, error) {
	unlimited := rest.CopyConfig(config)
	unlimited.QPS = -1
	client, err := kube.NewClient(unlimited)
	if err != nil {
		return nil, err
	}
	return leader.New(leader.Config{
		Client: client, Lease: api.Ref{Namespace: s.namespace, Name: api.LeaseName(s.conn.Name)}, Labels: s.leaseLabels(),
		Duration: s.LeaderElectionLeaseDuration, RenewDeadline: s.LeaderElectionRenewDeadline, RetryPeriod: s.LeaderElectionRetryPeriod,
		ReleaseOnExit: s.releaseOnExit(),
	})
}

func (s *sidecar) fence() error {
	if s.election == nil {
		return nil
	}
	return s.election.Fence()
}

func (s *sidecar) healthy(r *http.Request) error {
	// A readiness probe then stops a rollout whose new pod is about to exit.
	if !s.permissionsChecked.Load() {
		return errors.New("the API server has not confirmed the required permissions yet")
	}
	if s.election == nil {
		return nil
	}
	return s.election.Check(r)
}

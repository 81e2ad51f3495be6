package sidecar

import (
	"context"
	"os"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/access"
	"github.com/holdfast-csi/holdfast/pkg/internal/backend"
	"github.com/holdfast-csi/holdfast/pkg/internal/controller"
	"github.com/holdfast-csi/holdfast/pkg/internal/events"
	"github.com/holdfast-csi/holdfast/pkg/internal/history"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/metrics"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
	"github.com/holdfast-csi/holdfast/pkg/internal/report"
	"github.com/holdfast-csi/holdfast/pkg/internal/store"
	"github.com/holdfast-csi/holdfast/pkg/internal/version"
)

// grace is how long calls in flight may take to finish after SIGTERM.
const grace = 3 * time.Second

// lead works for one term. It returns once term or stop has ended, and every call has.
func (s *sidecar) lead(term, stop context.Context) error {
	// calls outlives taking by the grace, unless the term ends.
	calls, endCalls := context.WithCancel(term)
	defer endCalls()
	taking, endTaking := context.WithCancel(calls)
	var running sync.WaitGroup
	defer running.Wait()
	defer context.AfterFunc(stop, func() {
		endTaking()
		time.AfterFunc(grace, endCalls)
	})()

	parts := s.parts(calls)
	for _, lease := range s.settleLeases {
		running.Go(func() {
			s.features.When(taking, access.WatchOf(lease), func(ctx context.Context) { parts.Window.Watch(ctx, lease) })
		})
	}
	// The caches are filled only now. A standby's could lack the last leader's
	// last writes, and those say who holds which volume.
	if err := parts.Store.Start(taking, &running); err != nil {
		return err
	}
	restoreCutoff, err := s.findRestoreCutoff(taking)
	if err != nil {
		return err
	}
	writer := history.NewWriter(history.Env{PVs: s.client.Core.PersistentVolumes(), Wrote: parts.Store.LearnPV})
	parts.History = history.NewJournal(writer, parts.Store.UIDOfPV, s.client.Clock.Now)
	c := controller.New(parts, s.Config)
	if !restoreCutoff.IsZero() {
		c.SuspectRestore("no leader renewed its Lease for over "+maxLeaderGap.String(), restoreCutoff)
	}
	running.Go(func() {
		var writing sync.WaitGroup
		writing.Go(func() { writer.Run(taking, c.Busy) })
		c.Run(calls, taking)
		writing.Wait()
		writer.Flush(term) // the last steps have made their entries, and the Lease is still ours
	})
	running.Go(func() { s.features.When(taking, access.Report, func(ctx context.Context) { s.postReports(ctx, c) }) })
	metrics.Leading.Set(1)
	klog.InfoS("Leading")

	for resync := time.Tick(s.resync); ; {
		select {
		case <-taking.Done():
			return nil
		case <-resync:
			c.Resync()
		}
	}
}

func (s *sidecar) parts(ctx context.Context) controller.Parts {
	p := controller.Parts{
		Driver:    backend.NewDriver(s.conn, backend.Config{Timeout: s.timeout, DefaultFSType: s.defaultFSType, Fence: s.fence}),
		Reader:    observe.NewReader(s.client, s.conn.Name, s.features.On),
		Secrets:   store.NewSecretReader(s.client, s.secretCacheTTL, s.secretCacheMaxEntries),
		Client:    s.client,
		CSIDriver: kube.MirrorDriver(s.client, s.conn.Name),
		Features:  s.features,
		Events:    events.Start(ctx, s.client.Core, func() bool { return s.features.On(access.Events) }),
	}
	p.Store = store.New(s.client, s.conn.Name, p.Driver.Check)
	p.Prober = s.newProber(ctx, p.Store)
	window := observe.WindowConfig{Leases: s.settleLeases, Client: s.client, Reader: p.Reader, On: s.features.On}
	if s.features.On(access.Settling) {
		window.Length = s.settleWindow
	}
	p.Window = observe.OpenWindow(klog.Background(), window)
	return p
}

func (s *sidecar) postReports(ctx context.Context, c *controller.Controller) {
	since := time.Now()
	leader, _ := os.Hostname() // it is only shown
	if s.election != nil {
		leader = s.election.Identity()
	}
	report.Post(ctx, s.client, api.Ref{Namespace: s.namespace, Name: api.ReportName(s.conn.Name)}, func() report.Report {
		r := c.Report()
		r.Driver, r.Release, r.SettleLeases = s.conn.Name, version.Version, s.settleLeases
		r.Leader, r.Elected, r.LeadsSince = leader, s.election != nil, since
		r.AdvertisesGetNodeInfo = s.conn.AdvertisesGetNodeInfo()
		r.FreezeSeenAt = c.Reader.FreezeSeenAt()
		return r
	})
}

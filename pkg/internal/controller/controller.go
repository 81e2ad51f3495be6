// Package controller tells the planner what the watches show, and runs its steps in fair shares.
// It decides nothing.
package controller

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/internal/access"
	"github.com/holdfast-csi/holdfast/pkg/internal/backend"
	"github.com/holdfast-csi/holdfast/pkg/internal/backoff"
	"github.com/holdfast-csi/holdfast/pkg/internal/events"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/history"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/nodes"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
	"github.com/holdfast-csi/holdfast/pkg/internal/store"
)

// Parts is what a Controller works with.
type Parts struct {
	Store     *store.Store
	Secrets   *store.SecretReader
	Driver    *backend.Driver
	Prober    *observe.Prober
	Reader    *observe.Reader
	Window    *observe.Window
	Client    kube.Client
	CSIDriver *kube.Mirror[*storagev1.CSIDriver]
	Features  *access.Features
	Events    *events.Recorder
	History   *history.Journal
}

// Config is the controller's part of the flags.
type Config struct {
	Mode                 gate.Mode
	Policy               gate.Policy
	Workers              int
	RetryStart, RetryMax time.Duration
	UnconfirmedInterval  time.Duration
	// CompareEvery is --reconcile-sync.
	CompareEvery time.Duration
}

// Controller works for one term as leader.
type Controller struct {
	Parts
	config Config
	// replan has the volumes to plan again. That takes no request, so one worker does it.
	replan workqueue.TypedDelayingInterface[model.VolumeID]
	lanes  map[plan.Lane]*lane
	pace   *observe.Pace
	// relist says that the next listing may be due sooner.
	relist chan struct{}
	// requests counts the steps under way that are requests to the API server.
	requests atomic.Int32

	// mu is never held during a request or a call.
	mu      sync.Mutex
	planner *plan.Planner
	probes  map[model.Key]probing
}

// New returns a Controller that follows the store, which must be filled already.
func New(parts Parts, config Config) *Controller {
	c := &Controller{
		Parts: parts, config: config, replan: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[model.VolumeID]{}),
		lanes: newLanes(config.Workers, parts.Prober.Batch()), pace: observe.NewPace(), probes: map[model.Key]probing{}, relist: make(chan struct{}, 1),
	}
	env := plan.Env{
		Config: c.planConfig, Window: c.Window.State, Snapshot: c.Store.Snapshot, Enqueue: c.replan.Add, Notify: c.notify, NodesWithID: c.Store.ListNodesWithID, Relist: c.listSooner,
		ForceDetachLimiter: rate.NewLimiter(rate.Every(config.UnconfirmedInterval), nodes.RateLimitBurst),
	}
	// The handlers take mu, so they are added before it is held. Until the first look they have nothing to tell.
	c.planner = plan.New(env, nil, time.Now())
	c.Store.OnChange(
		func(id model.VolumeID, only string) { c.locked(func() { c.planner.VolumeChanged(id, only) }) },
		func(node string) { c.locked(func() { c.planner.CSINodeChanged(node) }) },
	)
	c.locked(func() { c.planner = plan.New(env, c.Store.IDs().UnsortedList(), time.Now()) })
	c.Store.OnRewind(c.handleRewind)
	c.exportGauges()
	return c
}

func (c *Controller) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// Run works until stop ends. Steps that are under way then go on until ctx does.
func (c *Controller) Run(ctx, stop context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for kind, lane := range c.lanes {
		running.Go(func() { lane.run(ctx, stop, func(ctx context.Context, t *task) { c.work(ctx, kind, t) }) })
	}
	running.Go(func() { c.Features.When(stop, access.DriftReport, c.compareForever) })
	running.Go(func() { c.Features.When(stop, access.InUse, c.watchNodes) })
	running.Go(func() { c.Features.When(stop, access.InUse, c.countForever) })
	running.Go(func() { c.Features.When(stop, access.InUse, c.failOverForever) })
	running.Go(func() { c.Features.When(stop, access.InUse, c.reopenForever) })
	running.Go(func() { c.Features.When(stop, access.SuddenDeath, c.askAboutMachinesForever) })
	running.Go(func() { c.Features.When(stop, access.Freeze, c.watchFreeze) })
	running.Go(func() { c.Features.When(stop, access.Events, c.tellDelaysForever) })
	for _, feature := range []access.Feature{access.InUse, access.HandBack, access.LostNodes, access.StaleVAs, access.Remake, access.RestartPods} {
		if !c.Features.On(feature) {
			running.Go(func() { c.Features.When(stop, feature, func(context.Context) { c.Resync() }) })
		}
	}
	context.AfterFunc(stop, c.replan.ShutDown)
	for id, shutdown := c.replan.Get(); !shutdown; id, shutdown = c.replan.Get() {
		// Changes that come meanwhile wait, so planning takes the same share of the time however many nodes share a volume.
		if rest := time.Duration(c.dispatch(id)/plannedPerMillisecond) * time.Millisecond; rest > 0 {
			time.AfterFunc(rest, func() { c.replan.Done(id) })
		} else {
			c.replan.Done(id)
		}
	}
}

// Resync plans every volume again.
func (c *Controller) Resync() { c.locked(c.planner.Resync) }

func (c *Controller) watchNodes(ctx context.Context) {
	observe.WatchNodes(ctx, c.Client,
		func() { c.locked(func() { c.planner.NodesSynced(time.Now()) }) },
		c.handleRewind,
		func(node model.Node) { c.locked(func() { c.planner.NodeChanged(node, time.Now()) }) },
	)
}

func (c *Controller) countForever(ctx context.Context) {
	braking := false
	wait.UntilWithContext(ctx, func(context.Context) {
		c.locked(func() { c.planner.Recount(time.Now()) })
		if census := c.census(); census.IsOutage() != braking {
			braking = !braking
			klog.InfoS("The outage brake has changed", "on", braking, "nodesDown", census.Unreachable, "nodesWithVolumes", census.Total)
		}
	}, time.Second)
}

func (c *Controller) census() gate.NodeCounts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.planner.GetNodeCounts(time.Now())
}

func (c *Controller) eachStatus(visit func(plan.Status)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for s := range c.planner.Statuses() {
		visit(s)
	}
}

func (c *Controller) planConfig() plan.Config {
	on, policy := c.Features.On, c.config.Policy
	policy.ExemptGone = policy.ExemptGone && c.Prober.Trusted()
	return plan.Config{
		Policy: policy, OutageHoldEnabled: on(access.OutageBrake), RecreateVAEnabled: on(access.Remake), PodConditionsEnabled: on(access.PodConditions), PodRestartEnabled: on(access.RestartPods),
		Mode: c.config.Mode, Retry: backoff.Limits{Start: c.config.RetryStart, Max: c.config.RetryMax}, SupportsPublish: c.Driver.Attaches(),
		ProbeReportsNodes: c.Prober.Trusted(), ProbeReportsDetaching: c.Prober.SeesDetaching(), DriftRepairDisabled: !on(access.DriftRepair), BackendReportsNodes: on(access.DriftReport) && (c.Prober.Trusted() || c.Prober.Lists()), HasCorePermissions: on(access.InUse),
		HandBackEnabled: on(access.HandBack), LostNodeReleaseEnabled: on(access.LostNodes) && c.Prober.Trusted(), StaleVADeletionEnabled: on(access.StaleVAs), FailoverEnabled: on(access.StoppedNodes), ShutdownDetectionEnabled: on(access.SuddenDeath),
	}
}

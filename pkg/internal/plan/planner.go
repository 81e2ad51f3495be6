package plan

import (
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast-csi/holdfast/pkg/internal/backoff"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/nodes"
)

// Config is the flags, the driver's abilities and the features that are on.
type Config struct {
	Mode   gate.Mode
	Policy gate.Policy
	Retry  backoff.Limits
	// SupportsPublish is false for a driver that needs no Publish. DriftRepairDisabled is --repair-drift=false.
	SupportsPublish, DriftRepairDisabled bool
	// ProbeReportsNodes says that a probe tells which nodes have a volume, and ProbeReportsDetaching that it also tells of a detach that is still to land.
	// BackendReportsNodes says that a probe or a listing tells the first, and that they are compared with the attachments.
	ProbeReportsNodes, ProbeReportsDetaching, BackendReportsNodes bool
	// HasCorePermissions is false only under --detach-gate=off without the core permissions. No record is written then, because none could pass the gate.
	HasCorePermissions, HandBackEnabled, LostNodeReleaseEnabled, StaleVADeletionEnabled            bool
	OutageHoldEnabled, RecreateVAEnabled, PodConditionsEnabled, PodRestartEnabled, FailoverEnabled bool
	// ShutdownDetectionEnabled says that the cloud is asked which machines are off, and that their pods may be removed.
	ShutdownDetectionEnabled bool
}

// canQueryBackend reports whether the backend can tell which machines have a volume, even if it is not compared yet.
func (c Config) canQueryBackend() bool { return c.BackendReportsNodes || c.ProbeReportsNodes }

// Env is what surrounds a Planner. No function may block, or call the Planner.
type Env struct {
	Config   func() Config
	Window   func() gate.SettleWindow
	Snapshot func(id model.VolumeID, only string) model.Snapshot
	// NodesWithID returns a new slice with the sorted names of the nodes whose CSINode has the ID.
	NodesWithID func(nodeID string) []string
	// Enqueue asks for a call of Plan, and Relist for one of GetListInterval.
	Enqueue func(model.VolumeID)
	Relist  func()
	Notify  func(*model.Attachment, model.Notice)
	// ForceDetachLimiter paces the nodes that are detached without evidence.
	ForceDetachLimiter *rate.Limiter
	// Census, if set, stands in for the planner's own, for a look at one volume of many.
	GetNodeCounts func() gate.NodeCounts
}

// Planner has all that one leader knows. Losing that makes the next one more careful, never less. It is not safe for concurrent use.
type Planner struct {
	*nodes.Cluster
	env     Env
	volumes map[model.VolumeID]*volume
	// holdsInvalidatedAt is the last call of News.
	holdsInvalidatedAt time.Time
	// The next eviction waits until evictUntil, and for a read that is later than evictedAt.
	evictUntil, evictedAt time.Time
	listings              listingState
	// restoreCutoff is the latest argument of SuspectRestore, or zero.
	restoreCutoff time.Time
}

// New returns a Planner that has just taken over the given volumes from another leader.
func New(env Env, inherited []model.VolumeID, now time.Time) *Planner {
	p := &Planner{env: env, volumes: map[model.VolumeID]*volume{}}
	features := func() nodes.Features {
		c := env.Config()
		return nodes.Features{OutageHoldEnabled: c.OutageHoldEnabled, FailoverEnabled: c.FailoverEnabled, ShutdownDetectionEnabled: c.ShutdownDetectionEnabled}
	}
	p.Cluster = nodes.New(nodes.Env{Features: features, Enqueue: env.Enqueue, InvalidateHolds: p.InvalidateHolds, ForceDetachLimiter: env.ForceDetachLimiter, GetNodeCounts: env.GetNodeCounts})
	for _, id := range inherited {
		v := p.syncVolume(id, now)
		for _, a := range v.attachments {
			p.newReconciler(v, a, now).inheritCalls()
			p.newReconciler(v, a, now).inheritMarks()
		}
	}
	p.Resync()
	return p
}

// VolumeChanged takes in that a volume's snapshot may have changed: only the part for the named VA, or model.Whole.
func (p *Planner) VolumeChanged(id model.VolumeID, only string) {
	if v := p.volumes[id]; v != nil && !slices.Contains(v.changed, only) {
		v.changed = append(v.changed, only)
	}
	p.env.Enqueue(id)
}

// CSINodeChanged takes in that a node has another ID, or none.
func (p *Planner) CSINodeChanged(name string) {
	for id := range p.Node(name).Volumes {
		p.VolumeChanged(id, model.AllAttachments)
	}
}

// NodesSynced takes in that NodeChanged has been told of every Node.
func (p *Planner) NodesSynced(now time.Time) {
	p.SyncedAt = now
	p.Resync()
}

// Resync has every volume planned again, as after a change of the Config.
func (p *Planner) Resync() {
	p.Cluster.Resync()
	p.InvalidateHolds(p.holdsInvalidatedAt)
}

// InvalidateHolds has every hold rechecked: a freeze or an outage has begun or ended, or an operator has ended the window.
func (p *Planner) InvalidateHolds(now time.Time) {
	p.holdsInvalidatedAt = now
	for id := range p.volumes {
		p.env.Enqueue(id)
	}
}

// syncVolume returns a volume, as new as the caches.
func (p *Planner) syncVolume(id model.VolumeID, now time.Time) *volume {
	if p.volumes[id] == nil {
		p.volumes[id] = &volume{id: id, changed: []string{model.AllAttachments}}
	}
	v := p.volumes[id]
	if slices.Contains(v.changed, model.AllAttachments) {
		v.changed = []string{model.AllAttachments}
	}
	for _, only := range v.changed {
		p.applySnapshot(v, only, now)
	}
	v.changed = nil
	return v
}

// Plan shows the next step of each attachment of a volume. It returns when to ask again at the latest: with 0, only Wake brings that about.
func (p *Planner) Plan(id model.VolumeID, now time.Time, show func(Step)) (within time.Duration) {
	v := p.syncVolume(id, now)
	for _, a := range slices.Clone(v.attachments) { // one may be forgotten on the way
		if step := p.newReconciler(v, a, now).planNextStep(); step.Of != nil {
			show(step)
			within = minNonZero(within, step.RequeueAfter)
		}
	}
	within = minNonZero(within, v.pruneInDoubtCalls(now))
	if len(v.attachments)+len(v.inDoubt) > 0 || len(v.placement.ignoredIDs)+len(v.markedNodes) > 0 && len(v.pvs) > 0 {
		return within
	}
	if remaining := gate.MaxObservationAge - now.Sub(v.placement.probedAt); !v.placement.probedAt.IsZero() && remaining > 0 {
		return remaining // the probe after a detach saves the next attach its own
	}
	delete(p.volumes, id)
	return 0
}

// Next returns the next step of one attachment, to be taken now. For one that has gone it is a Wait.
func (p *Planner) Next(id model.VolumeID, key model.Key, now time.Time) (step Step) {
	v := p.syncVolume(id, now)
	if a := find(v.listByName(key), func(a *attachment) bool { return a.Key == key }); a != nil {
		if step = p.newReconciler(v, a, now).planNextStep(); step.Of != nil {
			step.Of = new(*step.Of)
		}
	}
	return step
}

// Begin takes in that a step, which has only just been planned, is under way.
func (p *Planner) Begin(step Step, now time.Time) {
	p.newReconciler(p.volumes[step.Volume], step.a, now).beginStep(step)
}

// Finish takes in how a step has ended. The caches must show its writes already. After a failure it returns the pause until the next try.
func (p *Planner) Finish(step Step, o Outcome, now time.Time) (retryIn time.Duration) {
	p.env.Enqueue(step.Volume)
	return p.newReconciler(p.syncVolume(step.Volume, now), step.a, now).finishStep(step, o)
}

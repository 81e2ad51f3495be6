package sim

import (
	"cmp"
	"slices"
	"time"

	"golang.org/x/time/rate"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/nodes"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
	"github.com/holdfast-csi/holdfast/pkg/internal/store"
)

// Sidecar is one process. As in production, a volume is planned only when the planner has asked for that.
type Sidecar struct {
	Planner *plan.Planner
	Cache   Cache
	Window  gate.SettleWindow
	// Volumes is in the order of their IDs.
	Volumes []Planned
	Running []plan.Step
	// changes is a memo for the explorer.
	changes map[model.Key]*change
}

// Planned is a volume's last plan.
type Planned struct {
	ID    model.VolumeID
	Steps []plan.Step
	// WakeAt is when to plan again, or zero.
	WakeAt time.Time
}

// Cache is what the watches, and the replies to writes, have shown.
type Cache struct {
	VAs            []*VA
	PVs            []*PV
	Nodes          []CachedNode
	Outage, Frozen bool
	Freezes        uint16
	RestoredAt     int32
}

// CachedNode is a Node and its CSINode.
type CachedNode struct {
	NodeObject
	ID           MachineID
	Unregistered bool
}

// Clone returns a copy that can be changed.
func (c Cache) Clone() Cache {
	c.VAs, c.PVs, c.Nodes = slices.Clone(c.VAs), slices.Clone(c.PVs), slices.Clone(c.Nodes)
	return c
}

// Watch brings a cache up to date, unless the watches have stalled.
func (w *World) Watch(c *Cache) {
	if w.Stalled {
		return
	}
	c.VAs, c.PVs, c.Nodes, c.Outage, c.Frozen = c.VAs[:0], append(c.PVs[:0], w.PVs...), c.Nodes[:0], w.Outage, w.Frozen
	c.Freezes, c.RestoredAt = w.Freezes, w.RestoredAt
	for _, link := range w.Links {
		c.VAs = append(c.VAs, link.VA)
	}
	for n, node := range w.Nodes {
		c.Nodes = append(c.Nodes, CachedNode{w.nodeObject(n), node.ID, node.Unregistered})
	}
}

// cached gives the production store the objects of the present sidecar.
type cached struct{ w *World }

func (c cached) vas(match func(*store.VA) bool) (found []*store.VA) {
	for _, va := range c.w.Sidecar.Cache.VAs {
		if va.exists && match(va.object) {
			found = append(found, va.object)
		}
	}
	return found
}

func (c cached) pvs(match func(*store.PV) bool) (found []*store.PV) {
	for _, pv := range c.w.Sidecar.Cache.PVs {
		if pv != noPV && match(pv.object) {
			found = append(found, pv.object)
		}
	}
	return found
}

func (c cached) VA(name string) *store.VA {
	return cmp.Or(c.vas(func(va *store.VA) bool { return va.Name == name })...)
}

func (c cached) PV(name string) *store.PV {
	return cmp.Or(c.pvs(func(pv *store.PV) bool { return pv.Name == name })...)
}

func (c cached) VAsWith(handle string) (found []*store.VA) {
	if v, nodes := slices.Index(handles, handle), len(c.w.Nodes); v >= 0 {
		for _, va := range c.w.Sidecar.Cache.VAs[v*nodes:][:nodes] {
			if va.exists {
				found = append(found, va.object)
			}
		}
	}
	return found
}

func (c cached) VAsNaming(pv string) []*store.VA {
	return c.vas(func(va *store.VA) bool { return *va.Spec.Source.PersistentVolumeName == pv })
}

func (c cached) PVsWith(handle string) []*store.PV {
	return c.pvs(func(pv *store.PV) bool { return pv.Spec.CSI.VolumeHandle == handle })
}

func (c cached) Handles() []string {
	return mapped(c.pvs(func(*store.PV) bool { return true }), func(pv *store.PV) string { return pv.Spec.CSI.VolumeHandle })
}

func (c cached) CSINode(name string) *storagev1.CSINode {
	node := c.w.Sidecar.Cache.Nodes[slices.Index(nodeNames, name)]
	if node.Unregistered {
		return nil
	}
	return &storagev1.CSINode{Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: driver, NodeID: node.ID.String()}}}}
}

// Start makes a new sidecar, which finds what the cache has.
func (w *World) Start(cache Cache) {
	w.Sidecar = &Sidecar{Cache: cache, Window: gate.SettleWindow{Length: w.Window, Failover: w.Now, Cause: "this attacher started to lead"}}
	env := plan.Env{
		Config: func() plan.Config { return w.Config }, Window: func() gate.SettleWindow { return w.Sidecar.Window }, Snapshot: w.codec.Snapshot,
		Enqueue: func(id model.VolumeID) { w.Sidecar.planned(id).WakeAt = w.Now },
		Notify:  func(a *model.Attachment, notice model.Notice) { w.Tell(w.nameOf(a, notice.PV), describeNotice(notice)) },
		Relist:  func() {}, // a Run asks at each moment
		NodesWithID: func(id string) (names []string) {
			for n, node := range w.Sidecar.Cache.Nodes {
				if !node.Unregistered && node.ID.String() == id {
					names = append(names, nodeNames[n])
				}
			}
			return names
		},
		ForceDetachLimiter: rate.NewLimiter(rate.Every(w.TurnEvery), nodes.RateLimitBurst),
	}
	if w.Explored {
		env.GetNodeCounts = func() gate.NodeCounts {
			if w.Sidecar.Cache.Outage {
				return gate.NodeCounts{Unreachable: 4, Total: 6}
			}
			return gate.NodeCounts{}
		}
	}
	if w.Tamper.Env != nil {
		w.Tamper.Env(&env)
	}
	var ids []model.VolumeID
	found := func(id model.VolumeID, _ string) {
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	for _, pv := range cache.PVs {
		w.codec.PVChanged(pv.object, pv.object, found)
	}
	for _, va := range cache.VAs {
		w.codec.VAChanged(nil, va.object, found)
	}
	w.Sidecar.Planner = plan.New(env, ids, w.Now)
	w.suspectRestore()
	if w.WatchesNodes {
		w.SyncNodes()
	}
}

// suspectRestore stands for both ways of detecting one: resource versions that go back, and the last leader's Leases.
func (w *World) suspectRestore() {
	if restoredAt := w.Sidecar.Cache.RestoredAt; restoredAt > 0 {
		w.Sidecar.Planner.SuspectRestore(w.timeOf(restoredAt).Time, w.Now)
	}
}

// SyncNodes is the node watch's first list.
func (w *World) SyncNodes() {
	for n, node := range w.Sidecar.Cache.Nodes {
		if !node.Missing {
			w.Sidecar.Planner.NodeChanged(observe.ModelOf(nodeNames[n], w.realNode(node.NodeObject)), w.Now)
		}
	}
	w.Sidecar.Planner.NodesSynced(w.Now)
}

// Crash leaves the calls that are under way to land late.
func (w *World) Crash() {
	for i := range w.Plugs {
		p := w.on(i/len(w.Machines), i%len(w.Nodes), i%len(w.Machines))
		crashForgetsATimeout(p)
		crashForgetsARemoval(p)
		crashForgetsMarks(p)
		p.plug.ContextKnown = false
	}
	for _, step := range w.Sidecar.Running {
		if step.Action.Calls() {
			w.PlaceOf(step.Of).late(step.Action).Pending = true
		}
	}
	w.Stalled = false
}

// See gives the sidecar a newer cache, and tells the planner what has changed.
func (w *World) See(cache Cache) {
	old, planner := w.Sidecar.Cache, w.Sidecar.Planner
	w.Sidecar.Cache = cache
	if cache.RestoredAt != old.RestoredAt {
		w.suspectRestore()
	}
	for i, va := range cache.VAs {
		if va != old.VAs[i] {
			w.codec.VAChanged(old.VAs[i].object, va.object, planner.VolumeChanged)
		}
	}
	for v, pv := range cache.PVs {
		if pv != old.PVs[v] {
			w.codec.PVChanged(old.PVs[v].object, pv.object, planner.VolumeChanged)
		}
	}
	for n, node := range cache.Nodes {
		if node.NodeObject != old.Nodes[n].NodeObject && w.WatchesNodes {
			if last := old.Nodes[n].NodeObject; node.WasUnreachable && !last.Missing {
				last.Silent, last.LooksReady = true, false
				planner.NodeChanged(observe.ModelOf(nodeNames[n], w.realNode(last)), w.Now)
			}
			planner.NodeChanged(observe.ModelOf(nodeNames[n], w.realNode(node.NodeObject)), w.Now)
		}
		if node.ID != old.Nodes[n].ID || node.Unregistered != old.Nodes[n].Unregistered {
			planner.CSINodeChanged(nodeNames[n])
		}
	}
	if cache.Frozen != old.Frozen || cache.Freezes != old.Freezes {
		planner.InvalidateHolds(w.Now)
	}
	if cache.Outage != old.Outage {
		planner.Recount(w.Now)
	}
}

func (s *Sidecar) planned(id model.VolumeID) *Planned {
	i, found := slices.BinarySearchFunc(s.Volumes, id, func(p Planned, id model.VolumeID) int {
		return cmp.Or(cmp.Compare(p.ID.Handle, id.Handle), cmp.Compare(p.ID.VA, id.VA))
	})
	if !found {
		s.Volumes = slices.Insert(s.Volumes, i, Planned{ID: id})
	}
	return &s.Volumes[i]
}

// Plan plans each volume that is awake, until none is.
func (w *World) Plan() {
	s := w.Sidecar
	for range 1000 {
		i := slices.IndexFunc(s.Volumes, func(p Planned) bool { return !p.WakeAt.IsZero() && !p.WakeAt.After(w.Now) })
		if i < 0 {
			return
		}
		id := s.Volumes[i].ID
		s.Volumes[i].WakeAt = time.Time{}
		var steps []plan.Step
		within := s.Planner.Plan(id, w.Now, func(step plan.Step) { steps = append(steps, step) })
		if w.Tamper.Within != nil {
			within = w.Tamper.Within(within)
		}
		planned := s.planned(id)
		if planned.Steps = steps; planned.WakeAt.IsZero() && within > 0 {
			planned.WakeAt = w.Now.Add(within)
		}
		for i := range steps {
			if w.Tamper.Step != nil {
				w.Tamper.Step(&steps[i])
			}
			if planned.WakeAt != w.Now {
				w.checkWait(steps[i])
			}
		}
	}
	w.breaks("the planner goes round in circles")
}

// Begin starts a step of the last plan, unless the planner has thought better of it since.
func (w *World) Begin(planned plan.Step) (step plan.Step, ok bool) {
	s := w.Sidecar
	s.planned(planned.Volume).WakeAt = w.Now
	if step = s.Planner.Next(planned.Volume, planned.Key, w.Now); step.Action == plan.Wait {
		return step, false
	}
	if w.Tamper.Step != nil {
		w.Tamper.Step(&step)
	}
	s.Planner.Begin(step, w.Now)
	s.Running = append(s.Running, step)
	return step, true
}

// Finish ends a step.
func (w *World) Finish(step plan.Step, o plan.Outcome) (retryIn time.Duration) {
	s := w.Sidecar
	s.Running = slices.DeleteFunc(s.Running, func(running plan.Step) bool { return running.Of == step.Of })
	return s.Planner.Finish(step, o, w.Now)
}

func (s *Sidecar) change(w *World, step plan.Step) *change {
	return remember(w, &s.changes, step.Key, func() *change { return w.changeOf(step) })
}

// knows reports whether the last plan had an attachment that matches.
func (s *Sidecar) knows(match func(*model.Attachment) bool) bool {
	for i := range s.Volumes {
		for j := range s.Volumes[i].Steps {
			if match(s.Volumes[i].Steps[j].Of) {
				return true
			}
		}
	}
	return false
}

func (s *Sidecar) knowsUID(uid types.UID) bool {
	return s.knows(func(a *model.Attachment) bool { return a.UID == uid }) || slices.ContainsFunc(s.Running, func(step plan.Step) bool { return step.Of.UID == uid })
}

package explore

import (
	"hash/maphash"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
	"github.com/holdfast-csi/holdfast/pkg/test/sim"
)

// sidecar is one state of the process. Each is stored once, and never changes.
type sidecar struct {
	*sim.Sidecar
	view  view
	steps []plan.Step
	// busy says that it has a step to take, and braked that it holds a detach for an outage.
	busy, braked bool
	// asks has the nodes whose detach may be about to pass the gate.
	asks [2]bool
	// broken says what is wrong with its plan, if anything is.
	broken string
}

// view is a sim.Cache that can be compared.
type view struct {
	vas        [2]*sim.VA
	pvs        [1]*sim.PV
	nodes      [2]sim.CachedNode
	outage     bool
	restoredAt int32
}

func (v *view) cache() sim.Cache {
	return sim.Cache{VAs: v.vas[:], PVs: v.pvs[:], Nodes: v.nodes[:], Outage: v.outage, RestoredAt: v.restoredAt}
}

// event is something that happens to a sidecar.
type event struct {
	to   *sidecar
	kind eventKind
	// step is a place in the sidecar's steps, or for the end of a call among those that run.
	step int
	// shown is where a listing has the volume.
	shown [2]bool
	// view is the one after the event.
	view   view
	answer sim.Answer
}

type eventKind uint8

const (
	sees eventKind = iota
	starts
	steps
	beginsCall
	endsCall
	lists
	waitsShort
	waitsLong
)

type identity struct {
	view   view
	memory [2]uint64
}

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// undergo changes the loaded state's sidecar.
func (x *explorer) undergo(e event) {
	x.watch()
	if e.to, e.view = x.sidecar, x.view; e.kind == sees && e.view == x.sidecar.view {
		return
	}
	next := x.after[e]
	if next == nil {
		next = x.compute(e)
		x.after[e] = next
	}
	if x.sidecar, x.world.Sidecar = next, next.Sidecar; x.world.Broken == "" {
		x.world.Broken = next.broken
	}
}

// watch leaves out of the view what only says when to look. Of a Node that has gone it keeps the worse case: that it had the volume.
func (x *explorer) watch() {
	cache := x.view.cache()
	x.world.Watch(&cache)
	x.view.outage, x.view.restoredAt = cache.Outage, cache.RestoredAt
	for n := range x.view.nodes {
		node := &x.view.nodes[n]
		node.InUse, node.CreatedAt, node.ReadyAt, node.FailedOver, node.Closed = 1, 0, 0, false, false
		node.Heartbeat = 0
	}
}

func (x *explorer) compute(e event) *sidecar {
	w, s, broken := x.world, &sidecar{view: e.view}, x.world.Broken
	if w.Broken = ""; e.kind == starts {
		w.Start(s.view.cache())
	} else {
		w.Sidecar = &sim.Sidecar{Planner: e.to.Planner, Running: e.to.Running}
		valueOf(w.Sidecar).unshare()
		w.Sidecar.Cache, w.Sidecar.Volumes = e.to.Cache, slices.Clone(e.to.Volumes)
	}
	var step plan.Step
	switch e.kind {
	case steps, beginsCall:
		if step, _ = w.Begin(e.to.steps[e.step]); step.Action != e.to.steps[e.step].Action {
			panic("the planner has changed its mind for no reason")
		}
	case endsCall:
		step = w.Sidecar.Running[e.step]
	case waitsShort, waitsLong:
		x.pass(map[eventKind]time.Duration{waitsShort: Short, waitsLong: Long}[e.kind], false)
	}
	switch w.See(s.view.cache()); e.kind {
	case steps, endsCall:
		w.Finish(step, w.Outcome(step, e.answer, w.Now))
	case lists:
		w.Sidecar.Planner.ReconcileWithBackend(w.Listing(), w.Now, w.Now)
	}
	x.plan(s, e.kind == starts || e.to.busy)
	s.broken, w.Broken = w.Broken, broken

	x.key = valueOf(w.Sidecar.Planner).encode(x.key[:0])
	for _, step := range w.Sidecar.Running { // the rest of a call was checked when it began
		x.key = valueOf(step.Of).encode(append(x.key, step.Permit.Override...))
	}
	for _, step := range s.steps {
		x.key = append(x.key, byte(step.Action))
	}
	for _, planned := range w.Sidecar.Volumes {
		x.key = strconv.AppendBool(x.key, planned.WakeAt.IsZero())
	}
	id := identity{s.view, [2]uint64{maphash.Bytes(seeds[0], x.key), maphash.Bytes(seeds[1], x.key)}}
	if x.sidecars[id] == nil {
		x.sidecars[id] = s
	}
	return x.sidecars[id]
}

// pass wakes a volume only if the planner has asked for that, or if all are to be woken.
func (x *explorer) pass(d time.Duration, all bool) {
	x.round(d)
	for i := range x.world.Sidecar.Volumes {
		if planned := &x.world.Sidecar.Volumes[i]; all || !planned.WakeAt.IsZero() {
			planned.WakeAt = x.world.Now
		}
	}
}

func (x *explorer) round(passed time.Duration) {
	sidecar := x.world.Sidecar
	valueOf(sidecar.Planner).age(passed)
	x.planner.Round(sidecar.Planner, passed, sidecar.Cache.Outage)
}

// plan rounds the memory before and after, and so plans an awake volume twice. A step that waits in its lane is planned anew when it begins.
func (x *explorer) plan(s *sidecar, busy bool) {
	w := x.world
	w.Sidecar.Planner.GetNodeCounts(w.Now)
	if busy || slices.ContainsFunc(w.Sidecar.Volumes, func(p sim.Planned) bool { return p.WakeAt.Equal(w.Now) }) {
		x.pass(0, true)
		w.Plan()
		x.pass(0, true)
		w.Plan()
	}
	x.round(0)
	s.Sidecar = w.Sidecar
	for _, planned := range s.Volumes {
		if s.steps == nil {
			s.steps = slices.Clip(planned.Steps) // a copy would cost a tenth of the search's memory
		} else {
			s.steps = append(s.steps, planned.Steps...)
		}
	}
	for _, step := range s.steps {
		n := w.PlaceOf(step.Of).N
		s.busy, s.asks[n] = s.busy || step.Action != plan.Wait, s.asks[n] || !step.Of.IsActiveVA() && (step.Action != plan.Wait || step.Of.Held == "")
	}
	for status := range s.Planner.Statuses() {
		s.braked = s.braked || status.Hold == api.Outage
	}
}

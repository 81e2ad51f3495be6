package explore

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
	"github.com/holdfast-csi/holdfast/pkg/test/sim"
)

// state is the whole world. It is small and comparable, so that millions fit in a map.
type state struct {
	sidecar  *sidecar
	pvs      [1]*sim.PV
	links    [2]sim.Link
	nodes    [2]sim.Node
	pods     [2]sim.Pod
	machines [2]sim.Machine
	plugs    [2]sim.Plug
	cluster  sim.Cluster
	// calm says that the faults have stopped. Time then passes between any two listings, and listed says that it has yet to.
	calm, listed bool
	// faults is how many more may come.
	faults uint8
}

// move is one transition.
type move struct {
	// command is its line in a transcript.
	command func() string
	broken  string
}

func (x *explorer) load(s state) {
	x.state, x.view, x.world.Sidecar, x.world.Broken = s, s.sidecar.view, s.sidecar.Sidecar, ""
}

// mover offers the moves from one state. Each of its methods reports whether more are wanted.
type mover struct {
	*explorer
	from  state
	yield func(move, state) bool
}

// moves returns every move that is possible in a state, in the order in which a calm world takes them. That makes no choice, such as a pod's coming or going.
func (x *explorer) moves(s state) iter.Seq2[move, state] {
	return func(yield func(move, state) bool) {
		x.load(s)
		m := mover{x, s, yield}
		// Nothing in the world reads an error or a hold's reason, so when it is written makes no other story.
		// Only the next leader reads the observations, and a write that fails leaves it without them.
		isUnordered := func(step plan.Step) bool {
			return step.Action == plan.ShowError || step.Action == plan.ShowHold || step.Action == plan.StoreObservations
		}
		if i := slices.IndexFunc(s.sidecar.steps, isUnordered); i >= 0 {
			m.step(i)
			return
		}
		_ = each(len(x.rules), m.rule) && each(len(s.sidecar.Running), m.endCall) && each(len(s.sidecar.steps), m.step) && m.list() && m.waitShort() && m.waitLong() && m.crash()
	}
}

func each(n int, more func(int) bool) bool {
	for i := range n {
		if !more(i) {
			return false
		}
	}
	return true
}

// offer hands on the state after an event, and goes back to the one before it.
func (m mover) offer(e event, fault bool, command func() string) bool {
	if fault && m.planner.Faults != nil && !m.planner.Faults.MatchString(command()) {
		m.load(m.from)
		return true
	}
	m.undergo(e)
	if m.world.Check(); fault {
		m.faults--
	}
	if a, b := m.pods[0], m.pods[1]; cmp.Or(cmp.Compare(a.Phase, b.Phase), cmp.Compare(a.Node, b.Node), cmp.Compare(a.UID, b.UID)) < 0 {
		m.pods = [2]sim.Pod{b, a}
	}
	for n := range m.links {
		m.links[n].Consent = m.links[n].Consent && m.sidecar.asks[n]
	}
	next, broken := m.state, m.world.Broken
	m.load(m.from)
	return next == m.from || m.yield(move{command, broken}, next)
}

func saying(command string) func() string { return func() string { return command } }

func (m mover) rule(i int) bool {
	r := &m.rules[i]
	fault := r.rule.Kind == sim.Fault
	// The nodes are alike, so the first pod may as well come to the first.
	spent := r.rule.Sentence == "a pod arrives" && (m.cluster.Arrivals == m.bound.pods || m.cluster.Arrivals == 0 && r.place.N > 0)
	return spent || fault && m.faults == 0 || m.calm && r.rule.Kind == sim.Choice || !r.rule.Do(r.place) || m.offer(event{kind: sees}, fault, r.command)
}

func (m mover) list() bool {
	if !m.world.BackendReportsNodes || m.cluster.Blind || m.listed {
		return true
	}
	m.listed = m.calm
	m.world.Listed()
	shown := [2]bool{m.plugs[0].Plugged && !m.cluster.Lying, m.plugs[1].Plugged && !m.cluster.Lying}
	return m.offer(event{kind: lists, shown: shown}, false, saying("the backend is listed"))
}

// waitShort lets time pass freely while the sidecar waits. That it stands still with work to do is a fault.
func (m mover) waitShort() bool {
	busy := m.sidecar.busy
	return m.calm || m.cluster.Lying || busy && m.faults == 0 || m.offer(event{kind: waitsShort}, busy, saying("wait "+Short.String()))
}

func (m mover) waitLong() bool {
	if m.cluster.Lying || m.sidecar.busy || !m.world.KubeletReportsWithin20s() {
		return true
	}
	for n := range m.plugs {
		m.plugs[n].CallsLandWithinTwoMinutes(plan.Publish)
		m.plugs[n].CallsLandWithinTwoMinutes(plan.Unpublish)
		m.plugs[n].KubeletUnmountsWithin20s()
	}
	m.listed, m.cluster.Outwaited = false, m.cluster.Outwaited || m.sidecar.braked && !m.view.outage
	return m.offer(event{kind: waitsLong}, false, saying("wait "+Long.String()))
}

func (m mover) crash() bool {
	if m.faults == 0 || !m.world.MayCrash() {
		return true
	}
	m.world.Crash()
	return m.offer(event{kind: starts}, true, saying("the sidecar restarts"))
}

func (m mover) step(i int) bool {
	step := &m.sidecar.steps[i]
	command := func(how sim.Ending) string { return m.world.StepCommand(*step, how) }
	if step.Action.Calls() {
		m.world.BeginCall(*step)
	} else if !m.bound.slow || !step.Action.Changes() {
		return step.Action == plan.Wait || m.end(step, event{kind: steps, step: i}, command)
	}
	return m.offer(event{kind: beginsCall, step: i}, false, func() string { return command("hangs") })
}

func (m mover) endCall(i int) bool {
	step := &m.sidecar.Running[i]
	return m.end(step, event{kind: endsCall, step: i}, func(how sim.Ending) string { return fmt.Sprintf("%s: the hung %s %s", step.Of.Node, step.Action, how) })
}

// end offers each way in which a step can end.
func (m mover) end(step *plan.Step, e event, command func(sim.Ending) string) bool {
	endings := []sim.Ending{sim.Works}
	if m.faults > 0 {
		endings = append(endings, m.world.Faults(*step, m.bound.late)...)
	}
	return each(len(endings), func(i int) bool {
		e.answer = m.world.Do(*step, endings[i], new(m.view.cache()))
		return m.offer(e, i > 0, func() string { return command(endings[i]) })
	})
}

package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/nodes"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

const (
	// tick parts any two events.
	tick      = time.Microsecond
	listEvery = time.Minute
	forever   = 100 * 365 * 24 * time.Hour
)

// Run is a world in real durations. What is due happens at once, unless it is paused.
type Run struct {
	*World
	// Fate says how a step ends, and how long it takes.
	Fate func(plan.Step) (Ending, time.Duration)
	// Say is given each line of the story. It may be nil.
	Say func(about, text string)

	// paused has the first words of the sentences that are not due for now.
	paused []string
	flying []flight
	// lastRead is by node.
	lastRead map[string]flight
	// timers are the world's own, by what they end.
	timers map[timer]time.Time
	// changed says that a rule may have become due.
	changed bool

	startedAt, askedAt, listedAt time.Time
	listAgain                    time.Duration
	// alter changes each listing, or returns nil for one that fails.
	alter func(map[string]model.Placement) map[string]model.Placement
}

// flight is a step under way. A call takes effect at its end, and all else at its start.
type flight struct {
	step       plan.Step
	ending     Ending
	answer     Answer
	detail     string
	sent, ends time.Time
	// pending says that it has its effect when it ends, as a call or a hung write does. Otherwise only the reply is late.
	pending bool
}

type timer struct {
	plug int
	// call is Wait for an unmount.
	call plan.Action
}

// NewRun starts a sidecar in a new world.
func NewRun(o Options) *Run {
	r := &Run{World: NewWorld(o), timers: map[timer]time.Time{}, lastRead: map[string]flight{}, Fate: func(plan.Step) (Ending, time.Duration) { return Works, 0 }}
	r.Tell = r.say
	r.start()
	return r
}

func (r *Run) say(about, text string) {
	if r.Say != nil {
		r.Say(about, text)
	}
}

func (r *Run) start() {
	var cache Cache
	r.Watch(&cache)
	r.Start(cache)
	r.startedAt = r.Now
	r.flying, r.askedAt, r.listedAt, r.listAgain, r.changed = nil, r.Now, r.Now.Add(-listEvery), 0, true
}

// Restart kills the sidecar, and starts another.
func (r *Run) Restart() {
	r.Crash()
	for _, f := range r.flying {
		r.noteLate(f.step)
	}
	r.Now = r.Now.Add(tick)
	r.start()
}

// FailOver opens the settle window.
func (r *Run) FailOver() {
	r.Sidecar.Window.Failover, r.Sidecar.Window.Cause = r.Now, "a Lease changed hands"
}

// Apply makes a move of the world, if it is possible.
func (r *Run) Apply(rule Rule, p Place) bool {
	unmounting := p.plug.Unmounting
	if !rule.Do(p) {
		return false
	}
	if p.plug.Unmounting && !unmounting {
		r.timers[timer{plug: p.V*len(r.Machines) + p.M}] = r.Now.Add(gate.UnmountGracePeriod - time.Second)
	}
	r.sync(r.Sidecar.Cache.Clone())
	return true
}

// sync lets the watches catch up with a change.
func (r *Run) sync(cache Cache) {
	r.Now, r.changed = r.Now.Add(tick), true
	r.expire()
	r.Watch(&cache)
	r.See(cache)
}

func (r *Run) isPaused(sentence string) bool {
	return slices.ContainsFunc(r.paused, func(who string) bool { return who == "everything" || strings.HasPrefix(sentence, who) })
}

// Settle goes on until nothing more happens at this moment.
func (r *Run) Settle() {
	for range 2000 {
		r.Plan()
		if r.changed {
			r.Sidecar.Planner.Recount(r.Now)
			r.Plan()
			r.Check()
		}
		// Plan gives up on a planner that goes round in circles. No story expects that.
		if slices.ContainsFunc(r.Sidecar.Volumes, func(p Planned) bool { return !p.WakeAt.IsZero() && !p.WakeAt.After(r.Now) }) {
			break
		}
		if r.Broken != "" && !r.Unsafe || !r.applyDue() && !r.landNext() && !r.list() && !r.ask() && !r.beginNext() {
			return
		}
	}
	r.Broken, r.Unsafe = "the world never comes to rest", false
}

func (r *Run) applyDue() bool {
	for _, rule := range routine {
		if !r.changed || r.isPaused(rule.Sentence) {
			continue
		}
		for p := range r.Places(rule) {
			if r.Apply(rule, p) {
				r.say("", rule.Command(p))
				return true
			}
		}
	}
	r.changed = false
	return false
}

func (r *Run) beginNext() bool {
	for _, planned := range r.Sidecar.Volumes {
		for _, step := range planned.Steps {
			if step.Action != plan.Wait && !r.isPaused("the sidecar") {
				r.begin(step, r.Fate)
				return true
			}
		}
	}
	return false
}

func (r *Run) begin(planned plan.Step, fate func(plan.Step) (Ending, time.Duration)) {
	step, ok := r.Begin(planned)
	if !ok {
		return
	}
	r.Now = r.Now.Add(tick)
	ending, takes := fate(step)
	f := flight{step: step, ending: ending, sent: r.Now, ends: r.Now.Add(takes)}
	if r.Say != nil {
		f.detail = r.describeStep(step)
	}
	if f.pending = step.Action.Calls() || step.Action.Changes() && takes == forever; step.Action.Calls() {
		r.BeginCall(step)
		r.Check()
	} else if !f.pending {
		f.answer = r.do(step, ending)
	}
	if step.Action == plan.Read {
		r.share(&f)
	}
	if r.flying = append(r.flying, f); takes > 0 && r.Say != nil {
		r.say(r.nameOf(step.Of, ""), f.detail+" begins")
	}
	r.landNext()
}

func (r *Run) share(read *flight) {
	if last, ok := r.lastRead[read.step.Of.Node]; ok && read.ending == IsShared && !last.sent.Before(read.step.After) {
		read.answer, read.sent = last.answer, last.sent
	}
	r.lastRead[read.step.Of.Node] = *read
}

func (r *Run) do(step plan.Step, ending Ending) Answer {
	cache := r.Sidecar.Cache.Clone()
	answer := r.Do(step, ending, &cache)
	if step.Action != plan.Read && step.Action != plan.Probe {
		r.sync(cache)
	}
	return answer
}

func (r *Run) landNext() bool {
	i := slices.IndexFunc(r.flying, func(f flight) bool { return !f.ends.After(r.Now) })
	if i < 0 {
		return false
	}
	f := r.flying[i]
	r.flying, r.Now = slices.Delete(r.flying, i, i+1), r.Now.Add(tick)
	if f.pending {
		if f.answer = r.do(f.step, f.ending); f.answer.Code == internal || f.answer.Code == deadlineExceeded {
			r.noteLate(f.step) // a refusal gives an earlier call no more time
		}
	}
	outcome := r.Outcome(f.step, f.answer, f.sent)
	if r.Say != nil {
		r.say(r.nameOf(f.step.Of, ""), f.detail+describeOutcome(f, outcome))
	}
	r.Finish(f.step, outcome)
	return true
}

func (r *Run) noteLate(step plan.Step) {
	if p := r.PlaceOf(step.Of); step.Action.Calls() && p.M < len(r.Machines) && *p.late(step.Action) != (LateCall{}) {
		r.timers[timer{p.V*len(r.Machines) + p.M, step.Action}] = r.Now.Add(gate.InDoubtTimeout - time.Second)
	}
}

func (r *Run) listAt() time.Time {
	if !r.BackendReportsNodes || r.isPaused("the listings") {
		return r.Now.Add(forever)
	}
	return r.listedAt.Add(r.Sidecar.Planner.GetListInterval(listEvery, 0, r.listAgain, r.Now))
}

func (r *Run) list() bool { return when(!r.listAt().After(r.Now), r.List) }

// List compares with the backend now.
func (r *Run) List() {
	r.listedAt, r.listAgain, r.Now = r.Now.Add(tick), 0, r.Now.Add(2*tick)
	listed := r.Listing()
	if r.alter != nil {
		if listed = r.alter(listed); listed == nil {
			return
		}
	}
	r.Listed()
	// The planner takes volumes in no order.
	var told [][2]string
	r.Tell = func(about, text string) { told = append(told, [2]string{about, text}) }
	r.listAgain = r.Sidecar.Planner.ReconcileWithBackend(listed, r.listedAt, r.Now)
	r.Tell = r.say
	if r.listAgain > 0 {
		r.say("", "a listing asks for another in "+r.listAgain.String())
	}
	slices.SortFunc(told, func(a, b [2]string) int { return slices.Compare(a[:], b[:]) })
	for _, line := range told {
		r.say(line[0], line[1])
	}
}

func (r *Run) askAt() time.Time {
	if !r.ShutdownDetectionEnabled {
		return r.Now.Add(forever)
	}
	return r.askedAt.Add(nodes.InstancePollInterval)
}

// ask is the controller's round of questions about machines.
func (r *Run) ask() bool {
	return when(!r.askAt().After(r.Now), func() {
		r.askedAt, r.Now = r.Now, r.Now.Add(tick)
		for _, question := range r.Sidecar.Planner.ListInstances() {
			answer := r.answer(question)
			r.Sidecar.Planner.RecordInstanceStatus(answer, r.Now)
			r.changed = r.changed || answer.State == gate.InstanceOff || r.Nodes[slices.Index(nodeNames, answer.Node)].Shutdown || r.Nodes[slices.Index(nodeNames, answer.Node)].FailedOver
		}
	})
}

// Wait lets time pass.
func (r *Run) Wait(d time.Duration) {
	end := r.Now.Add(d)
	for r.Settle(); r.Now.Before(end) && (r.Broken == "" || r.Unsafe); r.Settle() {
		next := end
		sooner := func(t time.Time) {
			if !t.IsZero() && t.Before(next) {
				next = t
			}
		}
		sooner(r.listAt())
		sooner(r.askAt())
		for _, planned := range r.Sidecar.Volumes {
			sooner(planned.WakeAt)
		}
		for _, f := range r.flying {
			sooner(f.ends)
		}
		for _, at := range r.timers {
			sooner(at)
		}
		// The sidecar looks at tainted nodes every second.
		if r.changed = slices.ContainsFunc(r.Nodes, func(n Node) bool {
			return n.Closed || r.FailoverEnabled && !r.ShutdownDetectionEnabled && n.Shutdown && !n.FailedOver
		}); r.changed {
			sooner(r.Now.Add(time.Second))
		}
		r.Now = next
		r.Sidecar.Planner.Recount(r.Now)
		r.expire()
	}
	if d >= time.Minute {
		r.checkDiagnosis()
	}
}

func (r *Run) expire() {
	for t, at := range r.timers {
		if at.After(r.Now) {
			continue
		}
		if delete(r.timers, t); t.call == plan.Wait {
			r.Plugs[t.plug].KubeletUnmountsWithin20s()
		} else {
			r.Plugs[t.plug].CallsLandWithinTwoMinutes(t.call)
		}
	}
}

// calm is longer than the outage brake, the turns of all nodes and the longest backoff together.
const calm = 30 * time.Minute

// CalmDown ends every fault, and checks that the world becomes whole.
func (r *Run) CalmDown() {
	r.paused, r.changed = nil, true
	for quiet := time.Duration(0); quiet < calm && r.Broken == ""; quiet += calm / 6 {
		for r.Settle(); r.Broken == "" && r.recover(); r.Settle() {
			quiet = 0
		}
		r.Wait(calm / 6)
	}
	if broken := r.Unsettled(); broken != "" {
		r.breaks("%s", broken)
	}
}

func (r *Run) recover() bool {
	for _, rule := range recoveries {
		for p := range r.Places(rule) {
			if r.Apply(rule, p) {
				r.say("", rule.Command(p))
				return true
			}
		}
	}
	return false
}

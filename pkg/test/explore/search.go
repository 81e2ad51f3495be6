package explore

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
	"github.com/holdfast-csi/holdfast/pkg/test/sim"
)

// Planner is what the search needs of the planner's own tests.
type Planner struct {
	// Round is called once time has passed. It drops from the memory what decides nothing in this world, so that there are finitely many states.
	Round  func(_ *plan.Planner, passed time.Duration, outage bool)
	Tamper sim.Tamper
	// Faults, if set, narrows the search to those whose line in a transcript matches.
	Faults *regexp.Regexp
	// MostStates ends a search before the memory does.
	MostStates int
}

// Result is the outcome of a search.
type Result struct {
	States int
	// Broken is a promise, or "". Script is the shortest transcript that leads there.
	Broken, Script string
}

// bound is how much may happen in one story.
type bound struct {
	pods   uint16
	faults uint8
	// late adds calls that time out, and slow lets the world move while a write is under way.
	late, slow bool
	topics     []sim.Topic
	options    string
}

// parseBound reads pods/faults, and words that docs/testing.md explains.
func parseBound(text string) (b bound, _ error) {
	if _, err := fmt.Sscanf(text, "%d/%d", &b.pods, &b.faults); err != nil {
		return b, fmt.Errorf("the bound %q is not pods/faults: %w", text, err)
	}
	backend, heals, more := "mute", "no-remake no-conditions", ""
	b.topics = []sim.Topic{sim.Always}
	for _, word := range strings.Split(text, "+")[1:] {
		switch word {
		case "probe":
			backend = ""
		case "ec2", "list", "omit":
			backend = word
		case "late":
			b.late = true
		case "slow":
			b.slow = true
		case "hold":
			more = "hold "
			fallthrough
		case "lost":
			b.topics, more = append(b.topics, sim.Lost), more+"fail-over"
		case "restore":
			b.topics = append(b.topics, sim.Restore)
		case "revoke":
			b.topics, backend = append(b.topics, sim.Revoke), "revoke"
		case "heal":
			b.topics, heals = append(b.topics, sim.Heal), "restart-pods"
		default:
			return b, fmt.Errorf("the bound %q has the unknown word %q", text, word)
		}
	}
	if backend == "mute" {
		heals = strings.TrimSuffix(heals, "restart-pods") // nothing would ever show a drop
	}
	b.options = strings.Join(strings.Fields(strings.Join([]string{"explored", backend, heals, more}, " ")), " ")
	return b, nil
}

// placedRule is a rule of the world at one place.
type placedRule struct {
	rule    sim.Rule
	place   sim.Place
	command func() string
}

type explorer struct {
	bound   bound
	planner Planner
	rules   []placedRule
	// world works on the loaded state and view.
	world *sim.World
	state
	view view

	sidecars map[identity]*sidecar
	after    map[event]*sidecar
	key      []byte
	// states is in the order of their discovery, and parents has the place of each one's first.
	states  []state
	parents []int32
	// seen has the most faults that were left in each. With fewer, a state has no story of its own.
	seen map[state]uint8
	// settles has the states from which a calm world is known to become whole.
	settles map[state]struct{}
}

// Search visits every state within a bound such as 2/1+probe.
func Search(text string, planner Planner) (Result, error) {
	b, err := parseBound(text)
	if err != nil {
		return Result{}, err
	}
	options, err := sim.ParseOptions(b.options)
	if err != nil {
		return Result{}, err
	}
	options.Timeless, options.PodCount, options.Tamper = true, 2, planner.Tamper
	x := &explorer{
		bound: b, planner: planner, world: sim.NewWorld(options),
		sidecars: map[identity]*sidecar{}, after: map[event]*sidecar{}, seen: map[state]uint8{}, settles: map[state]struct{}{},
	}
	x.start()
	result := x.search()
	if result.States = len(x.states); result.States > planner.MostStates {
		return result, fmt.Errorf("the bound %s has more than %d states: if the planner has a new counter or time, bound it in Round, in plan/round_test.go", text, planner.MostStates)
	}
	return result, nil
}

func (x *explorer) start() {
	w := x.world
	x.state = state{pvs: [1]*sim.PV(w.PVs), links: [2]sim.Link(w.Links), nodes: [2]sim.Node(w.Nodes), faults: x.bound.faults}
	w.Cluster, w.PVs, w.Links, w.Nodes, w.Pods, w.Machines, w.Plugs = &x.cluster, x.pvs[:], x.links[:], x.nodes[:], x.pods[:], x.machines[:], x.plugs[:]
	for _, rule := range sim.Rules {
		for place := range w.Places(rule) {
			if slices.Contains(x.bound.topics, rule.Topic) {
				x.rules = append(x.rules, placedRule{rule, place, saying(rule.Command(place))})
			}
		}
	}
	x.undergo(event{kind: starts})
	x.add(x.state, -1)
}

func (x *explorer) search() Result {
	for i := 0; i < len(x.states); i++ {
		if len(x.states) > x.planner.MostStates {
			return Result{}
		}
		for m, next := range x.moves(x.states[i]) {
			if x.add(next, i); m.broken != "" {
				return x.tell(i, m.command(), m.broken)
			}
		}
	}
	for i, s := range x.states {
		if broken := x.calmDown(s); broken != "" {
			return x.tell(i, "the faults stop", broken)
		}
	}
	return Result{}
}

func (x *explorer) add(s state, parent int) {
	key := s
	key.faults = 0
	if faults, seen := x.seen[key]; !seen || faults < s.faults {
		x.seen[key] = s.faults
		x.states, x.parents = append(x.states, s), append(x.parents, int32(parent))
	}
}

// calmDown stops the faults, and follows what is due until the world repeats itself.
func (x *explorer) calmDown(s state) (broken string) {
	s.calm, s.faults, s.cluster.Arrivals = true, 0, x.bound.pods
	var path []state
	for _, known := x.settles[s]; !known && !slices.Contains(path, s); _, known = x.settles[s] {
		path = append(path, s)
		for _, next := range x.moves(s) {
			s = next
			break
		}
	}
	if again := slices.Index(path, s); again >= 0 {
		for _, resting := range path[again:] {
			if x.load(resting); x.world.Unsettled() != "" {
				return x.world.Unsettled()
			}
		}
	}
	for _, passed := range path {
		x.settles[passed] = struct{}{}
	}
	return ""
}

// tell writes down the moves to a state, and a last one.
func (x *explorer) tell(i int, last, broken string) Result {
	lines := []string{last}
	for ; x.parents[i] >= 0; i = int(x.parents[i]) {
		for m, next := range x.moves(x.states[x.parents[i]]) {
			if next == x.states[i] {
				lines = slices.Insert(lines, 0, m.command())
				break
			}
		}
	}
	return Result{Broken: broken, Script: fmt.Sprintf("== %s [%s]\npause everything\n%s\n", broken, x.bound.options, strings.Join(lines, "\n"))}
}

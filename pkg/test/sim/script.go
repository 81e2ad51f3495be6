package sim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

// indent starts each line of output. All other lines are the script.
const indent = "    "

// Play runs a script, and returns it with what happened written under each command. pkg/internal/plan/testdata/README.md has the language.
func Play(script string, tamper Tamper) (string, error) {
	var (
		out      strings.Builder
		p        *player
		failures []error
	)
	for number, text := range strings.Split(strings.TrimRight(script, "\n"), "\n") {
		if strings.HasPrefix(text, indent) {
			continue
		}
		out.WriteString(text + "\n")
		var err error
		switch title, isTitle := strings.CutPrefix(text, "== "); {
		case isTitle:
			p, err = newPlayer(title, tamper)
		case text == "" || text[0] == '#':
		case p == nil:
			err = errors.New("a story starts with == and its title")
		default:
			err = p.play(text)
			p.story.flush(&out)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("line %d, %q: %w", number+1, text, err))
		}
	}
	return out.String(), errors.Join(failures...)
}

type player struct {
	*Run
	story story
	fates []fate
	// waits has the last reason that was told for each attachment.
	waits map[string]string
}

// fate is how steps of one kind end.
type fate struct {
	// place is "" for all.
	place, action string
	ending        Ending
	takes         time.Duration
	once          bool
}

func newPlayer(title string, tamper Tamper) (*player, error) {
	_, options, _ := strings.Cut(strings.TrimSuffix(title, "]"), " [")
	o, err := ParseOptions(options)
	o.Tamper = tamper
	p := &player{Run: NewRun(o), waits: map[string]string{}}
	p.Fate = p.fate
	p.Say = func(about, text string) { p.story.add(p.Now.Sub(Epoch), about, text) }
	p.Settle()
	return p, err
}

func (p *player) fate(step plan.Step) (Ending, time.Duration) {
	at := p.PlaceOf(step.Of)
	for i, f := range slices.Backward(p.fates) {
		if f.action == step.Action.String() && (f.place == "" || f.place == p.At(at.V, at.N).String()) {
			if f.once {
				p.fates = slices.Delete(p.fates, i, i+1)
			}
			return f.ending, f.takes
		}
	}
	return Works, 0
}

// play runs one line. Nothing happens between its commands.
func (p *player) play(text string) error {
	text, quiet := strings.CutPrefix(text, "given ")
	for command := range strings.SplitSeq(text, "; ") {
		if err := p.command(command); err != nil {
			return err
		}
	}
	err := p.finishLine()
	if quiet {
		p.story.lines = nil
	}
	return err
}

func (p *player) finishLine() error {
	if p.Settle(); p.Say != nil {
		p.tellWaits()
	}
	broken := p.Broken
	if p.Broken = ""; broken == "" {
		return nil
	}
	if p.waits["broken"] != broken {
		p.say("BROKEN", broken)
	}
	if p.waits["broken"] = broken; p.Unsafe {
		return nil
	}
	return errors.New(broken)
}

func (p *player) tellWaits() {
	waits := map[string]string{"broken": p.waits["broken"]}
	for _, planned := range p.Sidecar.Volumes {
		for _, step := range planned.Steps {
			name := p.nameOf(step.Of, "")
			if waits[name] = step.Reason; step.Action == plan.Wait && step.Reason != "" && step.Reason != p.waits[name] && !strings.HasSuffix(step.Reason, "under way") {
				p.say(name, "waits: "+step.Reason)
			}
		}
	}
	p.waits = waits
}

// commands are those that are no rule of the world. The first group of each pattern is the place.
var commands = map[*regexp.Regexp]func(p *player, place string, args []string) error{
	pattern(`wait (\S+)`): func(p *player, _ string, args []string) error {
		d, err := time.ParseDuration(args[0])
		// A timer that was set for this very time is a few ticks later.
		p.Wait(d + 10*time.Millisecond)
		return err
	},
	pattern(`pause (kubelet|Kubernetes|the controller manager|the sidecar|the listings|everything)`): withWord(func(p *player, who string) { p.paused = append(p.paused, who) }),

	pattern(`resume`):                 simply(func(p *player) { p.paused, p.changed = nil, true }),
	pattern(`the sidecar restarts`):   simply(func(p *player) { p.Restart() }),
	pattern(`a Lease changes hands`):  simply(func(p *player) { p.FailOver() }),
	pattern(`the backend is listed`):  simply(func(p *player) { p.List() }),
	pattern(`the node watch is late`): simply(func(p *player) { p.WatchesNodes = false }),
	pattern(`the node watch syncs`):   simply(func(p *player) { p.WatchesNodes = true; p.SyncNodes() }),
	pattern(`the faults stop`):        simply(func(p *player) { p.fates, p.alter = nil, nil; p.CalmDown() }),
	pattern(`status`):                 simply((*player).tellStatus),
	pattern(`the sidecar restarts with \[(.*)\]`): func(p *player, _ string, args []string) error {
		o, err := ParseOptions(args[0])
		o.NodeCount, o.VolumeCount, o.Shared, o.Tamper = p.NodeCount, p.VolumeCount, p.Shared, p.Tamper
		p.Options = o
		p.Restart()
		return err
	},
	pattern(`listings (fail|are whole|are empty|are cut short|are not trusted|know no volume|name one node)`): withWord(func(p *player, how string) { p.alter = alterations[how] }),

	pattern(`(next|every) (\w+) (hangs|takes \S+|.+)`): func(p *player, place string, args []string) (err error) {
		f := fate{place: place, action: args[1], ending: Works, once: args[0] == "next"}
		if takes, ok := strings.CutPrefix(args[2], "takes "); ok {
			f.takes, err = time.ParseDuration(takes)
		} else if args[2] == "hangs" {
			f.takes = forever
		} else {
			f.ending, err = parseEnding(args[2])
		}
		p.fates = append(p.fates, f)
		return errors.Join(err, checkAction(f.action))
	},
	pattern(`the hung (\w+) (.+)`): func(p *player, place string, args []string) (err error) {
		i := slices.IndexFunc(p.flying, func(f flight) bool {
			at := p.PlaceOf(f.step.Of)
			return f.step.Action.String() == args[0] && (place == "" || place == p.At(at.V, at.N).String())
		})
		if i < 0 {
			return errors.New("no such step is under way")
		}
		p.flying[i].ends = p.Now
		p.flying[i].ending, err = parseEnding(args[1])
		p.landNext()
		return err
	},
	pattern(`step (\S+) (\w+) (.+)`): func(p *player, place string, args []string) (err error) {
		ending, takes := Works, forever
		if args[2] != "hangs" {
			ending, err = parseEnding(args[2])
			takes = 0
		}
		return errors.Join(err, p.takeStep(args[0]+" "+place, args[1], ending, takes))
	},
}

// StepCommand is how a script asks for a step while the sidecar is paused.
func (w *World) StepCommand(step plan.Step, ending Ending) string {
	kind, place, _ := strings.Cut(w.nameOf(step.Of, ""), " ")
	return fmt.Sprintf("%s: step %s %s %s", cmp.Or(place, "a"), kind, step.Action, ending)
}

// takeStep first takes the few steps that the explorer's coarser memory leaves out, such as a second read.
func (p *player) takeStep(name, action string, ending Ending, takes time.Duration) error {
	for range 4 {
		var next plan.Step
		p.Plan()
		for _, planned := range p.Sidecar.Volumes {
			for _, step := range planned.Steps {
				if named := p.nameOf(step.Of, ""); named == name || named+" a" == name {
					next = step
				}
			}
		}
		if next.Action.String() == action {
			p.begin(next, func(plan.Step) (Ending, time.Duration) { return ending, takes })
			return nil
		}
		if !p.Explored || next.Action == plan.Wait || next.Action.Changes() {
			break
		}
		p.begin(next, p.Fate)
	}
	return errors.New("that is not the planner's next step")
}

func pattern(command string) *regexp.Regexp {
	return regexp.MustCompile(`^(?:([a-h]'?(?: v\d+)?): )?` + command + `$`)
}

func withWord(do func(*player, string)) func(*player, string, []string) error {
	return func(p *player, _ string, args []string) error {
		do(p, args[0])
		return nil
	}
}

func simply(do func(*player)) func(*player, string, []string) error {
	return func(p *player, _ string, _ []string) error { do(p); return nil }
}

var alterations = map[string]func(map[string]model.Placement) map[string]model.Placement{
	"fail":      func(map[string]model.Placement) map[string]model.Placement { return nil },
	"are empty": func(map[string]model.Placement) map[string]model.Placement { return map[string]model.Placement{} },
	"are cut short": func(listed map[string]model.Placement) map[string]model.Placement {
		delete(listed, handleOf(0))
		return listed
	},
	"are not trusted": eachEntry(func(p model.Placement) model.Placement {
		return model.Placement{NodeIDs: mapped(p.NodeIDs, strings.ToUpper)}
	}),
	"know no volume": eachEntry(func(model.Placement) model.Placement { return model.Placement{VolumeNotFound: true} }),
	"name one node":  eachEntry(func(p model.Placement) model.Placement { p.NodeIDs = p.NodeIDs[max(0, len(p.NodeIDs)-1):]; return p }),
}

func eachEntry(alter func(model.Placement) model.Placement) func(map[string]model.Placement) map[string]model.Placement {
	return func(listed map[string]model.Placement) map[string]model.Placement {
		for handle, placement := range maps.Clone(listed) {
			listed[handle] = alter(placement)
		}
		return listed
	}
}

func parseEnding(text string) (Ending, error) {
	if !slices.Contains(endings, Ending(text)) {
		return Works, fmt.Errorf("a step cannot end so, only as one of %q", endings)
	}
	return Ending(text), nil
}

func checkAction(name string) error {
	for action := plan.Read; action <= plan.TidyPV; action++ {
		if action.String() == name {
			return nil
		}
	}
	return fmt.Errorf("no step is called %s", name)
}

var anySentence = pattern(`(.*)`)

func (p *player) command(text string) error {
	for pattern, run := range commands {
		if match := pattern.FindStringSubmatch(text); match != nil {
			return run(p, match[1], match[2:])
		}
	}
	match := anySentence.FindStringSubmatch(text)
	i := slices.IndexFunc(Rules, func(r Rule) bool { return r.Sentence == match[2] })
	if i < 0 {
		return fmt.Errorf("no command is %q: pkg/internal/plan/testdata/README.md says where to find them", match[2])
	}
	p.Plan()
	for place := range p.Places(Rules[i]) {
		if Rules[i].Command(place) == text {
			if !p.Apply(Rules[i], place) {
				return fmt.Errorf("%q is not possible now", text)
			}
			return nil
		}
	}
	return fmt.Errorf("%q has no such place, or needs one", text)
}

// tellStatus shows what the metrics, the report and the owners of a volume are told.
func (p *player) tellStatus() {
	p.Settle()
	var lines [][2]string
	for s := range p.Sidecar.Planner.Statuses() {
		var what phrase
		what.add(true, "%s", s.State)
		what.add(s.Hold != "", "held as %s", s.Hold)
		what.add(s.Call.Calls(), "in %s", s.Call)
		what.add(s.Waiting, "waiting")
		what.add(s.Failing, "failing")
		what.add(s.Repairing, "repairing")
		what.add(s.EvictionBlocked, "eviction blocked")
		what.add(s.WriteError != "", "writes fail")
		what.add(s.Delay(p.Now) != "", "%q", s.Delay(p.Now))
		lines = append(lines, [2]string{p.nameOf(s.Attachment, ""), what.between("status: ", "")})
	}
	slices.SortFunc(lines, func(a, b [2]string) int { return slices.Compare(a[:], b[:]) })
	for _, line := range lines {
		p.say(line[0], line[1])
	}
	var nodes phrase
	census := p.Sidecar.Planner.GetNodeCounts(p.Now)
	nodes.add(census.Unreachable > 0, "%d of %d nodes are down", census.Unreachable, census.Total)
	nodes.add(census.WatchBehind, "the census is pending")
	for _, name := range slices.Sorted(slices.Values(mapped(p.Sidecar.Planner.ListTaintCandidates(p.Now), func(n gate.Node) string { return n.Name }))) {
		nodes.add(true, "%s is tainted", name)
	}
	if len(nodes) > 0 {
		p.say("", nodes.between("status: ", ""))
	}
}

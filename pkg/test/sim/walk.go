package sim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

const (
	storms       = 4
	movesInStorm = 60
)

// walker writes a script as it plays it.
type walker struct {
	*player
	*rand.Rand
	lines []string
	err   error
}

// Walk plays a random story: storms of faults, each followed by a calm. It returns the script, which Play replays exactly,
// how much time has passed in it, and the promise that it has broken.
func Walk(seed uint64, tamper Tamper) (script string, passed time.Duration, _ error) {
	w := &walker{Rand: rand.New(rand.NewPCG(seed, 0))}
	title := fmt.Sprintf("Walk %d [%s]", seed, w.options())
	w.player, w.err = newPlayer(title, tamper)
	w.Say, w.lines = nil, []string{"== " + title}
	for range storms {
		for i := 0; i < movesInStorm && w.err == nil; i++ {
			w.move()
		}
		w.run("the faults stop")
	}
	return strings.Join(w.lines, "\n") + "\n", w.Now.Sub(Epoch), w.err
}

func pick[T any](r *rand.Rand, all ...T) T { return all[r.IntN(len(all))] }

func (w *walker) options() string {
	words := []string{
		fmt.Sprint("nodes=", pick(w.Rand, 2, 2, 3, 8)), fmt.Sprint("volumes=", pick(w.Rand, 1, 2, 3, 12)),
		pick(w.Rand, "", "", "ec2", "ec2", "sudden-death", "probe-only", "list", "omit", "mute"), pick(w.Rand, "", "", "", "paced", "hold"),
	}
	for _, word := range []string{"shared", "window", "exempt-drained", "exempt-gone", "restart-pods", "fail-over"} {
		if w.IntN(3) == 0 {
			words = append(words, word)
		}
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func (w *walker) run(format string, args ...any) {
	if w.err == nil {
		w.lines = append(w.lines, fmt.Sprintf(format, args...))
		w.err = w.play(w.lines[len(w.lines)-1])
	}
}

func (w *walker) move() {
	switch dice := w.IntN(100); {
	case dice < 30:
		w.applyAny(Choice)
	case dice < 50:
		w.applyAny(Fault)
	case dice < 62:
		w.applyAny(Recovery)
	case dice < 72:
		w.spoilAStep()
	case dice < 75 && w.MayCrash():
		w.run("the sidecar restarts")
	case dice < 77:
		w.run("a Lease changes hands")
	case dice < 79:
		w.run("pause %s", pick(w.Rand, "kubelet", "the controller manager"))
	case dice < 84:
		w.run("resume")
	default:
		w.wait()
	}
}

// applyAny picks a rule first and then a place, so that a rule with few places is as likely as any.
func (w *walker) applyAny(kind Kind) {
	for _, i := range w.Perm(len(Rules)) {
		if Rules[i].Kind != kind {
			continue
		}
		places := slices.Collect(w.Places(Rules[i]))
		for _, j := range w.Perm(len(places)) {
			if command := Rules[i].Command(places[j]); w.Apply(Rules[i], places[j]) {
				w.lines, w.err = append(w.lines, command), w.finishLine()
				return
			}
		}
	}
}

func (w *walker) spoilAStep() {
	action := pick(w.Rand, plan.Publish, plan.Publish, plan.Unpublish, plan.Unpublish, plan.Probe, plan.Read, plan.Action(w.IntN(int(plan.TidyPV))+1))
	switch how := w.IntN(4); {
	case checkAction(action.String()) != nil:
	case how == 0:
		w.run("next %s takes %s", action, w.duration(8*time.Second))
	case how == 1 && action.Calls():
		w.run("next %s %s", action, TimesOut)
	case how == 2 && action.Calls():
		w.run("next %s takes %s", action, w.duration(time.Minute))
	case how == 2 && action.Changes():
		w.run("next %s %s", action, IsRefused)
	default:
		w.run("next %s %s", action, Fails)
	}
}

// duration is as likely to be of one order of magnitude as of another.
func (w *walker) duration(longest time.Duration) time.Duration {
	const shortest = 100 * time.Millisecond
	return time.Duration(float64(shortest) * math.Pow(float64(longest/shortest), w.Float64())).Round(shortest)
}

func (w *walker) wait() {
	if !w.KubeletReportsWithin20s() {
		w.run("resume")
	}
	if w.Lying {
		w.run("wait %s; the backend tells the truth again", w.duration(9*time.Second))
	} else {
		w.run("wait %s", w.duration(20*time.Minute))
	}
}

// Shorten drops each line of a walk's script without which it still ends in the same failure.
func Shorten(script string, failure error) string {
	lines := strings.Split(strings.TrimSpace(script), "\n")
	for shorter := true; shorter; {
		shorter = false
		for i := len(lines) - 2; i > 0; i-- {
			if fewer := slices.Delete(slices.Clone(lines), i, i+1); failsWith(fewer, failure) {
				lines, shorter = fewer, true
			}
		}
	}
	return strings.Join(lines, "\n") + "\n"
}

func failsWith(lines []string, failure error) bool {
	p, err := newPlayer(strings.TrimPrefix(lines[0], "== "), Tamper{})
	p.Say = nil
	for _, line := range lines[1:] {
		if err == nil && !p.assumptionsPermit(line) {
			return false
		}
		if err == nil {
			err = p.play(line)
		}
	}
	return err != nil && err.Error() == failure.Error()
}

// assumptionsPermit reports whether a walk could go on with a line.
func (p *player) assumptionsPermit(line string) bool {
	if strings.HasPrefix(line, "wait") {
		return p.KubeletReportsWithin20s() && p.Lying == strings.Contains(line, "truth")
	}
	return line != "the sidecar restarts" || p.MayCrash()
}

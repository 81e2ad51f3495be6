// Package chaos moves pods about under random faults, while the world's checker
// watches the promises. A seed fixes the choices, but not the timing.
package chaos

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-csi/holdfast/test/world"
)

// Config is one run.
type Config struct {
	Seed     uint64
	Duration time.Duration
	// Flags are added to the sidecars'.
	Flags []string
	// Hurry ends the faults with a failover, which cuts short the controller manager's two-minute waits.
	Hurry bool
	// Until, if set, is the only promise whose violation ends the faults early.
	Until world.Promise
}

// flags shorten every timer, so that each fault can outlast the one it tests.
var flags = []string{
	"--leader-election", "--leader-election-lease-duration=4s", "--leader-election-renew-deadline=3s", "--leader-election-retry-period=500ms",
	"--settle-window=2s", "--timeout=1s", "--probe-deadline=1s", "--retry-interval-start=100ms", "--retry-interval-max=2s",
	"--reconcile-sync=2s", "--unconfirmed-detach-interval=1s", "--fail-over-stopped-nodes",
}

type run struct {
	Config
	w     *world.World
	nodes []*world.Node
	// planeFaults counts the faults of the control plane.
	planeFaults int
	// dead is a machine that is gone, and restores counts the VAs that came back for it.
	dead     *world.Node
	restores int
	// victim is a pod that the churn leaves to the faults.
	victim *world.Pod
	// sleeper is a machine that gets stopped, and remote has a pod on each node that an outage takes.
	sleeper *world.Pod
	remote  []*world.Pod
	// hung, unready, booting and condemned each have a node that only the fault of that name touches.
	hung, unready, booting, condemned *world.Pod
	// lying is held by the fault that falsifies probes. lied has the time of each volume's last stale one.
	lying sync.Mutex
	lied  sync.Map
	// overlap is held by each fault, for writing by one that runs alone. sweeping keeps the checker's sweep out.
	overlap  sync.RWMutex
	sweeping sync.Mutex

	mu       sync.Mutex
	replicas [2]*world.Sidecar
}

// Run needs a managed world on a control plane of its own. It ends early if the
// checker objects, and otherwise waits until the world is whole. It returns how
// often each fault was injected.
func Run(w *world.World, config Config) map[string]int {
	r := &run{Config: config, w: w, nodes: world.Each(4, func(int) *world.Node { return w.AddNode() })}
	// With the gate off there are no reads to look for, and it is the harm that must be caught.
	w.Checker.Strict.Store(r.gated())
	r.revive()
	pods := w.RunPods(16, r.nodes...)
	r.victim, r.dead = w.RunPods(1, r.nodes[0])[0], w.AddNode()
	r.dead.Terminate()
	r.sleeper, r.remote = w.RunPod(), world.Each(4, func(int) *world.Pod { return w.RunPod() })
	r.hung, r.unready, r.booting, r.condemned = w.RunPod(), w.RunPod(), w.RunPod(), w.RunPod()

	defer func() {
		for _, replica := range r.running() {
			replica.Kill()
		}
	}()
	var background, actors sync.WaitGroup
	defer background.Wait()
	whole, end := context.WithCancel(w.Ctx())
	defer end()
	background.Go(func() { every(whole, 300*time.Millisecond, r.revive) })
	// A new controller manager takes each VA it finds as mounted until that node next reports.
	background.Go(func() {
		every(whole, 5*time.Second, func() {
			for _, node := range w.Nodes() {
				node.Heartbeat()
			}
		})
	})
	faulty, calm := context.WithTimeout(whole, config.Duration)
	defer calm()
	background.Go(func() {
		every(whole, 500*time.Millisecond, func() {
			r.sweeping.Lock()
			defer r.sweeping.Unlock()
			if w.Checker.Sweep(); w.Checker.Broken(config.Until) || config.Until == 0 && !w.Checker.Clean() {
				calm()
			}
		})
	})

	actors.Go(func() { r.churn(faulty, pods) })
	injected := r.inject(faulty)
	actors.Wait()
	if !w.Checker.Clean() {
		return injected
	}
	if config.Hurry {
		w.Plane.FailOver()
	}
	w.Say("the faults have stopped")
	w.Patience = 6 * time.Minute
	w.AwaitWhole()
	w.Say("the world is whole")
	r.checkAvailable()
	return injected
}

func (r *run) gated() bool { return !slices.Contains(r.Flags, "--detach-gate=off") }

// checkAvailable is promise 7: with the faults over, nothing waits, and every node can attach and detach.
func (r *run) checkAvailable() {
	for _, pod := range r.w.RunPods(len(r.nodes), r.nodes...) {
		pod.Stop()
	}
	r.w.AwaitWhole()
	for _, gauge := range []string{"holdfast_waiting_attaches", "holdfast_oldest_hold_seconds", "holdfast_repairs_pending"} {
		r.awaitSteadyLeader().AwaitMetric(gauge, 0)
	}
	for _, pod := range []*world.Pod{r.sleeper, r.hung, r.booting} {
		pod.Node.AwaitTaint(world.FailedOver, false)
	}
	r.w.Say("nothing waits, and every node can attach and detach")
}

// awaitSteadyLeader returns a replica that has just shown, by an attach, that it leads and that its watches flow.
func (r *run) awaitSteadyLeader() *world.Sidecar {
	r.w.AddVolume().On(r.nodes[0]).Attach().Delete()
	r.w.Await("the leader", func() bool { return r.leader().Leading() && !r.leader().Exited() })
	return r.leader()
}

func every(ctx context.Context, interval time.Duration, f func()) {
	for ; ctx.Err() == nil; time.Sleep(interval) {
		f()
	}
}

func pick[E any](dice *rand.Rand, from []E) E { return from[dice.IntN(len(from))] }

// revive restarts the replicas that have exited, as kubelet would.
func (r *run) revive() {
	for i, replica := range r.running() {
		if replica == nil || replica.Exited() {
			replica = r.w.Launch(world.Launch{Args: slices.Concat(flags, r.Flags)})
			r.mu.Lock()
			r.replicas[i] = replica
			r.mu.Unlock()
		}
	}
}

func (r *run) running() [2]*world.Sidecar {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.replicas
}

// leader returns the replica that leads, or any if none does.
func (r *run) leader() *world.Sidecar {
	replicas := r.running()
	if replicas[1].Leading() && !replicas[1].Exited() {
		return replicas[1]
	}
	return replicas[0]
}

// churn lets pods come, go and move. Each volume has one pod at most.
func (r *run) churn(ctx context.Context, pods []*world.Pod) {
	dice := rand.New(rand.NewPCG(r.Seed, 1))
	volumes := world.Each(len(pods), func(i int) *world.Volume { return pods[i].Volume })
	every(ctx, 400*time.Millisecond, func() {
		i, node, comes := dice.IntN(len(pods)), pick(dice, r.nodes), dice.IntN(4) > 0
		if pods[i] != nil {
			pods[i].Stop()
		}
		if pods[i] = nil; comes {
			pods[i] = r.w.AddPod(volumes[i], node)
		}
	})
}

// inject deals the faults like cards, so that a short run meets them all. They overlap, but none with itself.
func (r *run) inject(ctx context.Context) map[string]int {
	dice, injected := rand.New(rand.NewPCG(r.Seed, 2)), map[string]int{}
	var active sync.WaitGroup
	defer active.Wait()
	var deck []int
	busy := make([]sync.Mutex, len(faults))
	for ctx.Err() == nil {
		if len(deck) == 0 {
			deck = dice.Perm(len(faults))
		}
		n, own := deck[0], rand.New(rand.NewPCG(dice.Uint64(), 3))
		deck = deck[1:]
		if f := faults[n]; busy[n].TryLock() {
			injected[f.name]++
			r.w.Say("%s", f.name)
			active.Go(func() {
				defer busy[n].Unlock()
				r.overlap.RLock()
				defer r.overlap.RUnlock()
				f.strike(r, own)
			})
		}
		time.Sleep(time.Duration(500+dice.IntN(2500)) * time.Millisecond)
	}
	return injected
}

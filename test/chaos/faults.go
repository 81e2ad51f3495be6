package chaos

import (
	"math/rand/v2"
	"sync"
	"syscall"
	"time"

	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// A fault returns when it is over.
type fault struct {
	name   string
	strike func(*run, *rand.Rand)
}

// alone is for a fault that the promises cover only by itself: a sidecar that
// dies before it has replaced a record forgets it.
func alone(strike func(*run, *rand.Rand)) func(*run, *rand.Rand) {
	return func(r *run, dice *rand.Rand) {
		r.overlap.RUnlock()
		defer r.overlap.RLock()
		r.overlap.Lock()
		defer r.overlap.Unlock()
		r.awaitSteadyLeader()
		strike(r, dice)
	}
}

var faults = []fault{
	{"SIGKILL of the leader", func(r *run, _ *rand.Rand) { r.leader().Kill() }},
	{"SIGTERM of the leader", func(r *run, _ *rand.Rand) { r.leader().Signal(syscall.SIGTERM) }},
	{"SIGSTOP of the leader", func(r *run, dice *rand.Rand) {
		leader := r.leader()
		leader.Signal(syscall.SIGSTOP)
		linger(dice, 2, 12)
		leader.Signal(syscall.SIGCONT)
	}},
	{"controller manager failover or API server restart", func(r *run, dice *rand.Rand) {
		// One fault, so that the two never overlap. Each restart leaves the
		// controller manager backing off for a while, so it is the rarer one.
		if r.planeFaults++; r.planeFaults%3 == 2 {
			r.w.Say("  the API server restarts")
			r.w.Plane.RestartAPIServer()
			linger(dice, 1, 5)
		}
		r.w.Plane.FailOver()
	}},
	{"stalled watches", func(r *run, dice *rand.Rand) {
		defer r.w.Proxy.StallWatches()()
		linger(dice, 1, 6)
	}},
	{"failing requests", func(r *run, dice *rand.Rand) {
		roll := shared(dice)
		r.w.Proxy.On(func(world.Request) world.Fault {
			n := roll(6)
			return world.Fault{Fail: n == 0, LoseReply: n == 1}
		})
		defer r.w.Proxy.On(nil)
		linger(dice, 2, 6)
	}},
	{"driver restart", func(r *run, dice *rand.Rand) {
		r.w.Backend.Stop()
		linger(dice, 0, 2)
		r.w.Backend.Start(r.w.T)
	}},
	{"driver errors, and calls that time out yet land", func(r *run, dice *rand.Rand) {
		ways, roll := []simdriver.Fault{driverError, {Delay: 3 * time.Second}, {}}, shared(dice)
		defer r.misbehave(func(simdriver.Call) simdriver.Fault { return ways[roll(len(ways))] }, simdriver.Publish, simdriver.Unpublish)()
		linger(dice, 3, 8)
	}},
	{"stale and failing probes", (*run).staleProbes},
	{"a blind backend, whose Unpublish answers OK and does nothing", (*run).blindBackend},
	{"wrong deletions", func(r *run, dice *rand.Rand) {
		for _, pod := range r.w.Pods() {
			if dice.IntN(2) == 0 {
				pod.Delete()
			}
		}
	}},
	{"deleted node", func(r *run, dice *rand.Rand) {
		node := pick(dice, r.nodes)
		node.Vanish()
		linger(dice, 1, 14)
		node.Register()
		linger(dice, 0, 2)
		node.Resume()
	}},
	{"one node's calls hang", func(r *run, dice *rand.Rand) {
		defer r.hang(pick(dice, r.nodes))()
		linger(dice, 3, 8)
	}},
	{"a backup brings back the VA of a machine that is gone", func(r *run, dice *rand.Rand) {
		if r.restores++; r.restores <= 8 {
			v := r.w.AddVolume()
			v.On(r.dead).Inherit(false)
			r.w.AddPod(v, pick(dice, r.nodes))
		}
	}},
	{"another writer removes a VA or record", alone(func(r *run, _ *rand.Rand) {
		r.sweeping.Lock()
		defer r.sweeping.Unlock()
		pod := r.victim
		pod.Strip()
		r.w.Await("a record again", func() bool { return !pod.InBackend() || pod.Recorded() })
	})},
	{"force-deleted pod", func(r *run, dice *rand.Rand) {
		if pod := r.victim; pod.Running() {
			pod.ForceDelete()
			r.victim = r.w.AddPod(pod.Volume, pod.Node, world.Stuck)
			pod.Delete()
			linger(dice, 1, 3)
			pod.Stop()
			r.victim.Stuck.Store(false)
		}
	}},
	{"stopped machine", (*run).stopMachine},
	{"hung machine", (*run).hangMachine},
	{"kubelet that is not Ready", (*run).turnUnready},
	{"shutdown taint that outlives the shutdown", (*run).bootSlowly},
	{"condemned node", (*run).condemn},
	{"outage", (*run).outage},
	{"detach behind our back", func(r *run, dice *rand.Rand) {
		r.w.Backend.Set(pick(dice, r.w.Volumes()).Handle, pick(dice, r.nodes).ID, false)
	}},
}

// hang stalls the backend's work on the volumes of a node's pods.
func (r *run) hang(node *world.Node) (resume func()) {
	var resumes []func()
	for _, pod := range r.w.Pods() {
		if pod.Node == node {
			_, resume := r.w.Backend.Stall(pod.Volume.Handle)
			resumes = append(resumes, resume)
		}
	}
	return func() {
		for _, resume := range resumes {
			resume()
		}
	}
}

func linger(dice *rand.Rand, least, most int) {
	time.Sleep(time.Duration(least*1000+dice.IntN((most-least)*1000)) * time.Millisecond)
}

// shared returns a die that several goroutines can roll.
func shared(dice *rand.Rand) func(sides int) int {
	var mu sync.Mutex
	own := rand.New(rand.NewPCG(dice.Uint64(), 4))
	return func(sides int) int {
		mu.Lock()
		defer mu.Unlock()
		return own.IntN(sides)
	}
}

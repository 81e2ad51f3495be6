package e2e

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// A flow is a series of steps that the sidecar takes for one pod.
type flow struct {
	name string
	// steps names the writes and driver calls, in order.
	steps []string
	// prepare brings the world to the brink, and returns what sets the flow off.
	prepare func(*world.World) (begin func() *world.Pod)
}

var flows = []flow{
	{"attach", []string{"PV finalizer", "probe", "VA finalizer", "Publish", "status"}, func(w *world.World) func() *world.Pod {
		a := unused(w)
		return func() *world.Pod { return w.AddPod(a.Volume, a.Node) }
	}},
	{"detach", []string{"probe", "Unpublish", "second probe", "release"}, func(w *world.World) func() *world.Pod {
		pod := w.RunPod()
		return func() *world.Pod {
			pod.Stop()
			return pod
		}
	}},
	{"hand-back", []string{"record", "release", "probe", "new VA's finalizer", "status", "record dropped"}, func(w *world.World) func() *world.Pod {
		pod := w.RunPod()
		return func() *world.Pod {
			pod.Delete()
			return pod
		}
	}},
}

// fates are what the pod does while the sidecar is dead. After a detach, to stay is to come back.
var fates = map[string]func(*world.World, *world.Pod){
	"stays": func(w *world.World, pod *world.Pod) {
		if len(w.Pods()) == 0 {
			w.AddPod(pod.Volume, pod.Node)
		}
	},
	"leaves": func(_ *world.World, pod *world.Pod) { pod.Stop() },
	"moves": func(w *world.World, pod *world.Pod) {
		pod.Stop()
		w.AddPod(pod.Volume, w.AddNode())
	},
}

// The checker sees to it that no volume in use is unpublished on the way.
func TestKillBetweenAnyTwoStepsEndsWhole(t *testing.T) {
	t.Parallel()
	for _, flow := range flows {
		for step, name := range flow.steps {
			for fate, befall := range fates {
				t.Run(fmt.Sprintf("%s/after %s/pod %s", flow.name, name, fate), func(t *testing.T) {
					w := newManagedWorld(t, simdriver.Cinder)
					flags := []string{noWindow, quickRetry, "--reconcile-sync=1h"}
					sidecar := w.Start(flags...)
					begin := flow.prepare(w)
					killAfter(w, sidecar, step+1)
					pod := begin()
					sidecar.AwaitExit()
					w.Checker.Sweep()

					befall(w, pod)
					w.Start(flags...)
					w.AwaitWhole()
				})
			}
		}
	}
}

// killAfter kills the sidecar when its nth step has had its effect, before it hears of that.
func killAfter(w *world.World, sidecar *world.Sidecar, n int) {
	var steps atomic.Int64
	landed := func() {
		if steps.Add(1) == int64(n) {
			sidecar.Kill()
		}
	}
	for _, method := range []simdriver.Method{simdriver.Publish, simdriver.Unpublish, simdriver.Probe} {
		w.Backend.Always(method, simdriver.Fault{Landed: landed})
	}
	w.Proxy.On(func(r world.Request) world.Fault {
		if r.Changes() {
			return world.Fault{Landed: landed}
		}
		return world.Fault{}
	})
}

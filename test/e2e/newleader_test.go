package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// These are what a new leader must make of the things that happened before its time.

// delayFirst holds up the next call of a method on its way, so that later ones overtake it.
func delayFirst(w *world.World, method simdriver.Method) (land func()) {
	gate := make(chan struct{})
	w.Backend.First(1, method, simdriver.Fault{Late: gate})
	before := w.Backend.Count(method)
	return func() {
		close(gate)
		w.Await("the late call to land", func() bool { return !w.Backend.Calls(method)[before].Ended.IsZero() })
	}
}

func TestUnpublishMadeWithNoSightOfThePodsIsOutwaitedByTheNextLeader(t *testing.T) {
	t.Parallel()
	for name, begin := range map[string]func(*world.World) (*world.Sidecar, *world.Pod){
		"their read fails, under an override": func(w *world.World) (*world.Sidecar, *world.Pod) {
			sidecar, pod := w.Start(noWindow), w.RunPod()
			w.Proxy.On(func(r world.Request) world.Fault { return world.Fault{Fail: readsPods(r)} })
			pod.Annotate(allow, "allow")
			return sidecar, pod
		},
		"the role is the stock sidecar's": func(w *world.World) (*world.Sidecar, *world.Pod) {
			return startAs(w, w.NewAccount(world.StockRole()), gateOff), w.RunPod()
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, simdriver.EBS)
			sidecar, pod := begin(w)
			land := delayFirst(w, simdriver.Unpublish)
			pod.Delete()
			awaitCalls(w, simdriver.Unpublish, 1)
			sidecar.Kill()
			equal(t, "detaches under the pod", len(w.Checker.Take(world.NeverInUse)), 1)

			w.Proxy.On(nil)
			pod.Patch(`{"metadata":{"annotations":{"holdfast.csi/detach":null}}}`)
			w.Start(noWindow)
			w.AwaitEvent(pod.Name, "DetachHeld", "may still land")
			equal(t, "it is handed back", pod.VA() == nil, false)
			land()
		})
	}
}

func TestPublishAfterATimedOutUnpublishOutlivesARestart(t *testing.T) {
	t.Parallel()
	for name, attachedBefore := range map[string]bool{"before the next attach": false, "after it": true} {
		t.Run(name, func(t *testing.T) {
			// Without a probe or a listing, no drift repair can hide a fault.
			w := newWorld(t, simdriver.Profile{Capabilities: simdriver.EBS.Capabilities})
			sidecar := startImpatient(w, noWindow, quickRetry)
			a := unused(w).Attach()
			land := delayFirst(w, simdriver.Unpublish)
			if a.Delete().AwaitDetached(); attachedBefore {
				a.Attach()
			}
			sidecar.Kill()
			w.Start(noWindow)
			a.Attach()
			land()
			equal(t, "the late call has detached it", a.InBackend(), false)
			w.Await("one more Publish", a.InBackend)
		})
	}
}

// recordOnAReplacedPV returns a running pod whose record has been copied to a new PV, while no sidecar ran.
func recordOnAReplacedPV(w *world.World) *world.Pod {
	w.T.Helper()
	sidecar := w.Start(noWindow)
	pod := handedBack(w)
	sidecar.Kill()
	old := pod.Volume.PV()
	forceRemove(w, pod.Volume)
	again := &corev1.PersistentVolume{Spec: old.Spec}
	again.Name, again.Annotations = old.Name, old.Annotations
	world.Create(w, w.Admin.CoreV1().PersistentVolumes().Create, again)
	return pod
}

func TestRecordOnAReplacedPVStaysIfTheProbeShowsTheVolumeThere(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	pod := recordOnAReplacedPV(w)
	w.Start(noWindow)
	w.Await("the record to be the new PV's", func() bool {
		records := pod.Volume.Records()
		return len(records) == 1 && records[0].Record.VolumeUID == pod.Volume.PV().UID
	})
	next := rival(w, pod)
	calls(w, simdriver.Unpublish, 0)
	pod.Stop()
	next.AwaitAttached()
	equal(t, "it is still on the old node", pod.InBackend(), false)
}

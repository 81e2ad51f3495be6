package e2e

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// These are the kinds of trouble in which a volume must be neither harmed nor forgotten.

var everything = labels.Everything()

func TestRepairWaitsForAVolumeOnAnUnknownMachine(t *testing.T) {
	t.Parallel()
	for name, profile := range map[string]simdriver.Profile{"probe": simdriver.Cinder, "list only": simdriver.GCE} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, profile)
			unused(w).Inherit(true)
			a := unused(w).Inherit(true)
			drop(w, a)
			w.Backend.Set(a.Volume.Handle, "i-stranger", true)
			w.Start(noWindow, quickSync, quickRetry)
			a.AwaitError("attached to i-stranger")
			awaitMore(w, simdriver.List, 3)
			calls(w, simdriver.Publish, 0)
			w.Backend.Set(a.Volume.Handle, "i-stranger", false)
			w.Await("the repair", a.InBackend)
		})
	}
}

func TestWatchesAndTheWindowSurviveARestoreOfEtcd(t *testing.T) {
	t.Parallel()
	plane := controlplane.Start(t, controlplane.Options{NoControllerManager: true, Durable: true})
	w := world.New(t, plane, world.Options{Profile: simdriver.Cinder})
	flag, failOver := settleLease(w)
	sidecar := w.Start(flag, "--settle-window=1s")
	awaitLeaseWatch(w)
	a := unused(w)
	restore := plane.Backup()
	for range 200 {
		a.Volume.Annotate("test/time", time.Now().String())
	}
	failOver()
	sidecar.AwaitMetric("holdfast_failovers_total", 2)

	restore()
	sidecar.AwaitLog("went back in time")
	failOver()
	sidecar.AwaitMetric("holdfast_failovers_total", 4)
	a.Create()
	w.Await("an attach", func() bool { return world.Usable(a.VA()) })
}

func TestNodeIDsThatAreSpeltDifferentlyProveNothing(t *testing.T) {
	w := newWorld(t, simdriver.Profile{Capabilities: simdriver.Cinder.Capabilities, IDPrefix: "openstack:///"})
	sidecar := w.Start(noWindow, quickSync)
	pod := w.RunPod()
	rival(w, pod)
	awaitMore(w, simdriver.Probe, 1)
	awaitMore(w, simdriver.List, 10)
	calls(w, simdriver.Publish, 1)
	equal(t, "warnings on the pod", len(w.Events(pod.PodName, "AttachmentLost")), 0)
	contains(t, sidecar.Log(), "names a machine that no CSINode has")
}

func TestRecordThatAnotherWriterRemovesIsWrittenAgain(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(*world.World, *world.Pod){
		"its annotations are stripped": func(_ *world.World, pod *world.Pod) { pod.Volume.Patch(`{"metadata":{"annotations":null}}`) },
		"the PV is replaced": func(w *world.World, pod *world.Pod) {
			pv := pod.Volume.PV()
			forceRemove(w, pod.Volume)
			again := world.NewPV(pv.Name, w.Driver, pod.Volume.Handle)
			again.Spec = pv.Spec
			world.Create(w, w.Admin.CoreV1().PersistentVolumes().Create, again)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, simdriver.EBS)
			sidecar := w.Start(noWindow)
			pod := handedBack(w)
			remove(w, pod)
			w.AwaitEvent(pod.Volume.Name, "RecordRestored", "A record stands in")
			sidecar.Kill()
			w.Start(noWindow)
			pod.Stop()
			w.AwaitWhole()
		})
	}
}

func TestAttachmentWithNowhereToBeRecordedIsDetachedFromMemory(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	sidecar := w.Start(noWindow)
	pod := handedBack(w)
	forceRemove(w, pod.Volume)
	sidecar.AwaitLog("No record can be written")
	stillHeld(w)
	pod.Stop()
	w.Await("the detach", func() bool { return !pod.InBackend() })
}

func TestHeldAttachmentThatLosesItsFinalizerIsDetachedInTheEnd(t *testing.T) {
	withAndWithoutProbe(t, func(w *world.World) {
		w.Start(noWindow, noHandBack)
		pod := w.RunPod()
		pod.Delete().AwaitHeld(api.InUse).Strip()
		w.AwaitEvent(pod.Volume.Name, "FinalizerBypassed", pod.Name)
		stillHeld(w)
		pod.Stop()
		w.AwaitWhole()
	})
}

func TestAllowedAttachmentThatIsRemovedByForceIsLetGo(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	w.Start(noWindow, noRetry, longRetry)
	a := unused(w).Attach()
	w.Backend.First(1, simdriver.Unpublish, failing)
	a.Annotate(allow, "allow")
	a.Delete().AwaitError("on fire").Strip()
	drain(w)
	equal(t, "records", len(a.Volume.Records()), 0)
}

func TestDroppedVolumeOfARecordIsRepairedAndItsPodWarned(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, quickSync)
	pod := handedBack(w)
	drop(w, pod.Attachment)
	w.AwaitEvent(pod.PodName, "AttachmentLost", "restart the pod")
	sidecar.AwaitMetric(`holdfast_drift_total{step="repaired"}`, 1)
	equal(t, "in the backend", pod.InBackend(), true)
	equal(t, "the mark of a Publish in flight", pod.Volume.Records()[0].Record.Publishing, false)
}

func TestOverrideThatHasServedARecordDoesNotServeTheNext(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	w.Start(noWindow)
	v := w.AddVolume(shareable)
	pods := world.Each(2, func(int) *world.Pod { return w.AddPod(v, v.On(w.AddNode()).Attach().Node).AwaitRunning() })
	pods[0].Delete().AwaitGone()
	land := block(w, simdriver.Unpublish)
	v.Annotate(allow, "allow")
	awaitCalls(w, simdriver.Unpublish, 1)
	pods[1].Delete().AwaitGone()
	land()
	w.Await("the first record to go", func() bool { return len(v.Records()) == 1 })
	drain(w)
	equal(t, "the second node has the volume", pods[1].InBackend(), true)
	equal(t, "detaches under a pod", len(w.Checker.Take(world.NeverInUse)), 1)
}

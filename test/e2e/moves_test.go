package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

func TestPassingErrorShowsInEventsAndThePlugin(t *testing.T) {
	w := newManagedWorld(t, simdriver.Cinder)
	a := unattachable(w)
	w.Start(noWindow)
	pod := w.AddPod(a.Volume, a.Node)
	w.AwaitEvent(pod.PodName, "VolumeDelayed", "no node ID")
	awaitOutput(w, "explain va/"+pod.Name, "has not registered on node", "Who: driver")
	a.Node.RegisterDriver()
	pod.AwaitRunning()
}

func TestWholeAttachesAndDetachesAreTimed(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow)
	a := unused(w).Attach()
	sidecar.AwaitMetric("holdfast_attach_duration_seconds_count", 1)
	a.Delete().AwaitDetached()
	sidecar.AwaitMetric("holdfast_detach_held_seconds_count", 1)
	equal(t, "held", sidecar.Metric("holdfast_detach_held_seconds_sum"), 0)

	a.Attach()
	w.Backend.Always(simdriver.Probe, failing)
	a.Delete().AwaitHeld(api.ProbeFailed)
	w.Backend.On(simdriver.Probe, nil)
	sidecar.AwaitMetric("holdfast_detach_held_seconds_count", 2)
	equal(t, "detaches", sidecar.Metric("holdfast_detach_duration_seconds_count"), 2)
	equal(t, "time was held", sidecar.Metric("holdfast_detach_held_seconds_sum") > 0, true)
}

func TestStrayIsNamedAndAllowFreesItThroughTheGate(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, quickSync, "--retry-interval-max=2s")
	stray := unused(w)
	w.Backend.Set(stray.Volume.Handle, stray.Node.ID, true)
	pv := "pv/" + stray.Volume.Name
	w.AwaitEvent(stray.Volume.Name, "UnaccountedAttachment", stray.Node.Name, "allow "+pv)
	awaitOutput(w, "explain "+pv, "on "+stray.Node.Name, "State: Unaccounted", "allow "+pv)

	// A pod that comes there meanwhile keeps the disk.
	user := w.AddPod(stray.Volume, stray.Node, world.Stuck)
	contains(t, holdfast(w, "", "allow", "--yes", pv).stdout, "it has a record now")
	w.AwaitEvent(stray.Volume.Name, "DetachHeld", "InUse")
	calls(w, simdriver.Unpublish, 0)
	user.Stop()
	w.Await("the detach", func() bool { return !stray.InBackend() && len(stray.Volume.Records()) == 0 })
}

func TestBoundPVThatIsBeingDeletedIsAttached(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	a := unused(w, func(pv *corev1.PersistentVolume) { pv.Finalizers = []string{"kubernetes.io/pv-protection"} })
	world.Patch(w, w.Admin.CoreV1().PersistentVolumes().Patch, a.Volume.Name, `{"status":{"phase":"Bound"}}`, "status")
	a.Volume.Delete()
	equal(t, "terminating", a.Volume.PV().DeletionTimestamp != nil, true)
	a.Attach().Delete().AwaitDetached()
}

func TestDeletedVAGoesUnderADriverThatNoLongerAttaches(t *testing.T) {
	w := newWorld(t, simdriver.Profile{})
	a := unused(w).Inherit(true)
	w.Start(noWindow)
	a.Delete().AwaitGone()
	w.AwaitEvent(a.Name, "ReleasedWithoutDetach", a.Node.Name)
}

func TestExplainOfAPodLeavesOutASharedVolumesOtherNodes(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	v := w.AddVolume(shareable)
	pod := w.AddPod(v, w.AddNode())
	pod.Attach()
	world.Times(8, func(int) { v.On(w.AddNode()).Attach() })
	output := holdfast(w, "", "explain", "-n", w.Name, "pod/"+pod.PodName).stdout
	contains(t, output, "has 8 attachments on other nodes", "on "+pod.Node.Name)
	equal(t, "attachments explained", strings.Count(output, "State:"), 1)
}

func TestWhatStartsTheStockSidecarStartsThisOne(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Launch(world.Launch{Scheme: "unix:", Args: []string{"", "--default-fstype", "", "--retry-interval-start=10m", noWindow}}).AwaitLeading()
	drain(w)
}

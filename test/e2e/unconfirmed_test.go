package e2e

import (
	"net/http"
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// These are the detaches that no kubelet vouches for.

const (
	untilEvidence = "--unconfirmed-detach=hold"
	paced         = "--unconfirmed-detach=paced"
	slowTurns     = "--unconfirmed-detach-interval=1h"
	noBrake       = "--outage-hold=0"
)

func heldAs(reason api.Reason) string {
	return `holdfast_held_detaches{reason="` + string(reason) + `"}`
}

// onNewNodes attaches one volume to each of so many new nodes.
func onNewNodes(w *world.World, count int) []world.Attachment {
	return world.Each(count, func(int) world.Attachment { return unused(w).Attach() })
}

func each(all []world.Attachment, do func(world.Attachment)) {
	world.Times(len(all), func(i int) { do(all[i]) })
}

// vanishAndDelete returns once the sidecar's watch has shown the nodes gone, and the VAs are deleted.
func vanishAndDelete(sidecar *world.Sidecar, all []world.Attachment) {
	each(all, func(a world.Attachment) { a.Node.Vanish() })
	sidecar.AwaitMetric("holdfast_outage_nodes", float64(len(all)))
	each(all, func(a world.Attachment) { a.Delete() })
}

func TestMissingNodesTakeTurnsWhereTheProbeIsNotTrusted(t *testing.T) {
	w := newWorld(t, simdriver.Hostpath)
	sidecar := w.Start(noWindow, slowTurns, noBrake)
	each(onNewNodes(w, 5), func(a world.Attachment) { a.Node.Vanish(); a.Delete() })
	w.Await("three detaches", func() bool { return countVAs(w) == 2 })
	sidecar.AwaitMetric(heldAs(api.Unconfirmed), 2)
	calls(w, simdriver.Unpublish, 3)
}

func TestNodeThatHasRegisteredAgainKeepsItsVolumesUntilItCanHaveReported(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	mounted := w.RunPod()
	node := mounted.Node
	idle := w.AddVolume().On(node).Attach()
	node.Vanish()
	mounted.ForceDelete()
	time.Sleep(time.Second) // timestamps are in whole seconds
	registered := time.Now().Truncate(time.Second)
	node.Register()
	mounted.Delete()
	idle.Delete()
	// On a busy machine the 20 s could run out first, so they keep starting again.
	w.Await("the hold", func() bool {
		node.TurnReady()
		time.Sleep(time.Second)
		return mounted.VA().Annotations[api.AnnotationHeld] == string(api.Unconfirmed)
	})
	node.Resume()
	w.AwaitEvent(mounted.Name, "DetachHeld", "Unconfirmed", "registered again")
	mounted.AwaitHeld(api.InUse)
	idle.AwaitDetached()
	equal(t, "it had 20 s", asked(w, simdriver.Unpublish, idle)[0].At.Sub(registered) >= 20*time.Second, true)
}

func TestUnmountGetsItsTimeOnANodeThatHasRegisteredAgainEvenAfterAHandBackAndRestarts(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow)
	pod := w.RunPod()
	pod.Node.Vanish()
	time.Sleep(time.Second) // timestamps are in whole seconds
	pod.Node.Register()
	pod.Node.Resume()
	registered := time.Now()
	// The attachment's age must pass through the record, and then through the new VA.
	pod.Delete().AwaitGone()
	sidecar.Kill()
	sidecar = w.Start(noWindow)
	pod.Attach()
	w.AwaitWhole()
	sidecar.Kill()
	w.Start(noWindow)
	time.Sleep(time.Until(registered.Add(10 * time.Second))) // so that the Node's own 20 s end first

	pod.Stop()
	stopped := time.Now()
	pod.Delete().AwaitDetached()
	equal(t, "it had 20 s", asked(w, simdriver.Unpublish, pod.Attachment)[0].At.Sub(stopped) >= 20*time.Second, true)
}

func TestOutageHoldsForItsTimeInTheBrakeAndThenPaces(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	sidecar := w.Start(noWindow, slowTurns, "--outage-hold=90s")
	all := onNewNodes(w, 5)
	vanishAndDelete(sidecar, all)
	each(all, func(a world.Attachment) { a.AwaitHeld(api.Outage) })
	contains(t, holdfast(w, "", "explain", all[0].Name).stdout, "Outage", "--outage-hold")
	drain(w)
	calls(w, simdriver.Unpublish, 1)

	// A limit that ran from the restart would hold them again.
	each(all, func(a world.Attachment) {
		a.Await("shown to have waited", func(va *va) bool { return va.Annotations[api.AnnotationBrakedFor] != "0s" })
	})
	sidecar.Kill()
	sidecar = w.Start(noWindow, slowTurns, "--outage-hold=20s")
	w.Await("three turns", func() bool { return countVAs(w) == 2 })
	sidecar.AwaitMetric(heldAs(api.Unconfirmed), 2)
	equal(t, "new Outage holds", sidecar.Metric(`holdfast_holds_total{reason="Outage"}`), 0)
}

func TestFewLostNodesAmongManyAreNoOutage(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	w.Start(noWindow, "--unconfirmed-detach-interval=100ms")
	lost := onNewNodes(w, 17)[:4]
	each(lost, func(a world.Attachment) { a.Node.Vanish() })
	each(lost, func(a world.Attachment) { a.Delete().AwaitDetached() })
}

func TestNoTurnUntilTheNodesAreListed(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	a := unused(w).Inherit(true).Delete()
	a.Node.Vanish()
	w.Proxy.On(func(r world.Request) world.Fault {
		return world.Fault{Fail: r.Method == http.MethodGet && r.URL.Path == "/api/v1/nodes"}
	})
	w.Start(noWindow)
	w.AwaitEvent(a.Name, "DetachHeld", "FactsUnavailable", "the node watch has yet to show")
	drain(w)
	w.Proxy.On(nil)
	a.AwaitDetached()
}

func TestNoTurnWhileTheNodeWatchIsBehind(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	w.Start(noWindow, noHandBack).AwaitLog(nodesListed)
	pod := w.RunPod()
	pod.Delete().AwaitHeld(api.InUse)
	resume := w.Proxy.StallWatches()
	pod.Node.Silence()
	pod.Node.Vanish()
	pod.Stop()
	pod.AwaitHeld(api.FactsUnavailable)
	resume()
	pod.AwaitDetached()
}

func TestOrderlyScaleDownIsNeitherPacedNorAnOutage(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	sidecar := w.Start(noWindow, untilEvidence)
	all, undrained := onNewNodes(w, 6), w.RunPod()
	sidecar.AwaitLog(`type="*v1.Node"`)
	undrained.ForceDelete()
	each(append(all, undrained.Attachment), func(a world.Attachment) { a.Node.Cordon(); a.Node.Vanish(); a.Delete() })
	each(all, world.Attachment.AwaitDetached)
	undrained.AwaitHeld(api.Unconfirmed)
	equal(t, "nodes in an outage", sidecar.Metric("holdfast_outage_nodes"), 0)
}

func TestHoldModeWaitsForEvidence(t *testing.T) {
	t.Parallel()
	for name, evidence := range map[string]func(*world.World, *world.Pod){
		"the cloud calls it stopped": func(_ *world.World, pod *world.Pod) { pod.Node.PowerOff() },
		"a probe shows it gone":      func(_ *world.World, pod *world.Pod) { pod.Node.Terminate() },
		"kubelet reports":            func(_ *world.World, pod *world.Pod) { pod.Stop(); pod.Node.Resume() },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			w.Start(noWindow, "--unconfirmed-detach= Hold ", "--unconfirmed-detach-interval=0")
			pod := w.RunPod()
			pod.Node.Silence()
			pod.Evict()
			pod.Delete().AwaitHeld(api.Unconfirmed)
			stillHeld(w)
			evidence(w, pod)
			pod.AwaitDetached()
		})
	}
}

func TestDrainedNodeNeedNotWaitForTheWindow(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start("--settle-window=1h", "--settle-exempt=Drained")
	other, gone, wanted := unused(w).Attach(), unused(w).Attach(), w.RunPod()
	drained := w.AddVolume().On(wanted.Node).Attach()
	drop(w, gone)
	for _, a := range []world.Attachment{other, gone, drained} {
		a.Delete().AwaitHeld(api.Settling)
	}
	wanted.Node.Cordon()
	drained.AwaitDetached()
	w.AwaitEvent(drained.Name, "SettleExempted", "drained")
	wanted.Delete().AwaitGone()
	equal(t, "exemptions", sidecar.Metric(`holdfast_settle_exemptions_total{kind="drained"}`), 1)
	calls(w, simdriver.Unpublish, 1)
}

func TestVolumeThatIsGoneNeedNotWaitForTheWindow(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start("--settle-window=1h", "--settle-exempt=gone", "--reconcile-sync=1h")
	there, gone := unused(w).Attach(), unused(w).Attach()
	there.Node.Cordon()
	there.Delete().AwaitHeld(api.Settling)
	gone.Delete().AwaitHeld(api.Settling)
	drop(w, gone)
	gone.AwaitDetached()
	w.AwaitEvent(gone.Name, "SettleExempted", "gone")
	calls(w, simdriver.Unpublish, 1)
}

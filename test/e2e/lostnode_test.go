package e2e

import (
	"testing"

	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

func TestLostNodeLosesOnlyWhatIsFreeAndUnwanted(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, "--reconcile-sync=1h")
	node := w.AddNode()
	evicted := w.RunPods(1, node)[0]
	free, stillAttached, onReadyNode := w.AddVolume().On(node).Attach(), w.AddVolume().On(node).Attach(), unused(w).Attach()
	evicted.Evict()
	for _, a := range []world.Attachment{evicted.Attachment, free, onReadyNode} {
		drop(w, a)
	}
	node.Silence()

	free.AwaitGone()
	w.AwaitEvent(free.Name, "LostNodeReleased", node.Name)
	calls(w, simdriver.Unpublish, 1)
	for _, a := range []world.Attachment{evicted.Attachment, stillAttached, onReadyNode} {
		equal(t, "VA of "+a.Volume.Name+" is untouched", world.Usable(a.VA()), true)
	}
}

func TestNodeThatOnlyTheWatchShowsLostIsNotReleased(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, "--reconcile-sync=1h")
	// A comparison that found the volume gone would read pods too.
	awaitCalls(w, simdriver.List, 1)
	a := unused(w).Attach()
	drop(w, a)
	answer := block(w, simdriver.Probe)
	attachProbeCount := w.Backend.Count(simdriver.Probe)
	a.Node.Silence()
	awaitCalls(w, simdriver.Probe, attachProbeCount+1)
	resume := w.Proxy.StallWatches()
	defer resume()
	a.Node.Resume()
	answer()
	stillHeld(w)
	equal(t, "the VA is untouched", world.Usable(a.VA()), true)
}

func TestFailedUnpublishCountsAsDoneOnlyOnALostNode(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, "--retry-interval-max=1s", "--reconcile-sync=1h", "--release-lost-nodes=false")
	lost, ready, stillAttached := unused(w).Attach(), unused(w).Attach(), unused(w).Attach()
	w.Backend.Always(simdriver.Publish, failing)
	neverAttached := w.AddVolume().On(lost.Node).Create().AwaitError("on fire")
	w.Backend.Always(simdriver.Unpublish, failing)
	lost.Node.Terminate()
	stillAttached.Node.Silence()
	drop(w, ready)
	stay := []world.Attachment{ready, stillAttached, neverAttached}
	for _, a := range stay {
		a.Delete().Await("failing to detach", func(va *va) bool { return va.Status.DetachError != nil })
	}

	lost.Delete().AwaitGone()
	w.AwaitEvent(lost.Name, "DetachedByBackend", "on fire")
	awaitMore(w, simdriver.Unpublish, 2*len(stay))
	for _, a := range stay {
		equal(t, "VA of "+a.Volume.Name+" exists", a.VA() != nil, true)
	}
}

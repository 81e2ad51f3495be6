package e2e

import (
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/test/simdriver"
)

const waiting = "holdfast_waiting_attaches"

func TestSecondNodeWaitsAndSaysForWhat(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	first := unused(w).Attach()
	second := first.Volume.On(w.AddNode()).Create().AwaitError("waiting for VolumeAttachment " + first.Name + " on node " + first.Node.Name)
	equal(t, "finalizers before its turn", len(second.VA().Finalizers), 0)
	first.Delete()
	equal(t, "attachError afterwards", second.AwaitAttached().VA().Status.AttachError, nil)
	calls(w, simdriver.Publish, 2)
}

func TestHolderThatTheBackendHasDroppedIsNotWaitedFor(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, "--release-lost-nodes=false")
	first := unused(w).Attach()
	first.Node.Terminate()
	first.Volume.On(w.AddNode()).Attach()
	calls(w, simdriver.Unpublish, 0)
}

func TestSharedVolumeGoesToSeveralNodesAtOnce(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, "--timeout=1h")
	release := block(w, simdriver.Publish)
	first := unused(w, shareable).Create()
	second := first.Volume.On(w.AddNode()).Create()
	awaitCalls(w, simdriver.Publish, 2)
	release()
	first.AwaitAttached().Delete().AwaitDetached()
	equal(t, "still on the second node", second.AwaitAttached().InBackend(), true)
}

func TestInheritedTies(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	older, olderUnattached := unused(w).Inherit(false), unused(w).Inherit(false)
	time.Sleep(time.Second) // the resolution of creationTimestamp
	newer := older.Volume.On(w.AddNode()).Inherit(false)
	olderUnattached.Volume.On(w.AddNode()).Inherit(true)

	sidecar := w.Start(noWindow)
	older.AwaitAttached()
	sidecar.AwaitMetric(waiting, 2)
	calls(w, simdriver.Publish, 1)
	older.Delete()
	newer.AwaitAttached()
}

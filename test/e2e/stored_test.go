package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

func TestStockSidecarsAttachmentsAreAdopted(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	deleted, live := unused(w).Inherit(true).Delete(), unused(w).Inherit(true)
	w.Start(noWindow)
	deleted.AwaitDetached()
	live.Await("given its details", func(va *va) bool { return va.Annotations[api.AnnotationSaved] != "" })
	forceRemove(w, live.Volume)
	live.Delete().AwaitDetached()
	calls(w, simdriver.Publish, 0)
}

func TestDetachNeedsNeitherPVNorCSINode(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow)
	a := unused(w).Attach()
	forceRemove(w, a.Volume)
	a.Node.UnregisterDriver()
	sidecar.Kill()
	w.Start(noWindow)
	a.Delete().AwaitDetached()
}

func TestRebuiltServerIsDetachedByItsOldIDOnceThatHasLetGo(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	a := unused(w).Attach()
	oldID := a.Node.ID
	a.Node.Rebuild()
	// This waits until the sidecar knows the new ID.
	w.AddVolume().On(a.Node).Attach()
	// The new machine's kubelet knows nothing of the old one's mounts.
	a.Delete().AwaitHeld(api.Unconfirmed)
	w.Backend.Put(oldID, cloud.Deleted)
	a.AwaitGone()
	equal(t, "unpublished from", w.Backend.Calls(simdriver.Unpublish)[0].NodeID, oldID)
}

func TestNodeIDIsNotReplacedBeforeUnpublishingFromIt(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	a := unused(w).Inherit(false)
	oldID := a.Node.ID
	w.Backend.Set(a.Volume.Handle, oldID, true)
	a.Node.Rebuild()
	w.Start(noWindow)
	a.AwaitAttached()
	equal(t, "unpublished from", w.Backend.Calls(simdriver.Unpublish)[0].NodeID, oldID)
	equal(t, "nodes that have the volume", fmt.Sprint(w.Backend.Nodes(a.Volume.Handle)), "["+a.Node.ID+"]")
}

// replacePV gives the PV's name to another volume.
func replacePV(w *world.World, v *world.Volume) {
	forceRemove(w, v)
	w.Backend.Create("vol-other")
	world.Create(w, w.Admin.CoreV1().PersistentVolumes().Create, world.NewPV(v.Name, w.Driver, "vol-other"))
}

func TestSavedHandleIsNotReplacedByAnotherVolumes(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow)
	w.Backend.Always(simdriver.Publish, failing)
	a := unused(w).Create().AwaitError("on fire")
	sidecar.Kill()
	replacePV(w, a.Volume)
	w.Start(noWindow)
	a.AwaitError("now names vol-other").Delete().AwaitGone()
	equal(t, "unpublished", w.Backend.Calls(simdriver.Unpublish)[0].Handle, a.Volume.Handle)
}

func TestLostFinalizersArePutBack(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	a := unused(w).Attach()
	a.Patch(`{"metadata":{"finalizers":null}}`)
	a.Await("guarded again", func(va *va) bool { return len(va.Finalizers) == 1 })
	a.Volume.Patch(`{"metadata":{"finalizers":null}}`)
	w.Await("the PV's finalizer", func() bool { return len(a.Volume.PV().Finalizers) == 1 })
	calls(w, simdriver.Publish, 1)
}

func TestAttachmentThatOthersKeepReadsDetached(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	a := unused(w).Create(func(va *va) { va.Finalizers = []string{"test/keep"} }).AwaitAttached()
	a.Delete().Await("left to the other finalizer", func(va *va) bool { return fmt.Sprint(va.Finalizers) == "[test/keep]" })
	equal(t, "attached", a.VA().Status.Attached, false)
	equal(t, "in the backend", a.InBackend(), false)
}

func TestDeletedAttachmentThatOnlyOthersKeepIsLeftAlone(t *testing.T) {
	t.Parallel()
	for name, attached := range map[string]bool{"it was never attached": false, "its status says attached": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			a := unused(w).Inherit(attached, func(va *va) { va.Finalizers = []string{"test/keep"} }).Delete()
			w.Start(noWindow, "--reconcile-sync=1h")
			drain(w)
			for _, method := range []simdriver.Method{simdriver.Publish, simdriver.Unpublish, simdriver.Probe} {
				equal(t, string(method)+" calls", callsFor(w, method, a.Volume), 0)
			}
			equal(t, "writes", len(w.Proxy.Requests(time.Time{}, writesAbout(a))), 0)
		})
	}
}

func TestPVOutlivesItsAttachments(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	a := unused(w).Attach()
	a.Volume.Delete()
	drain(w)
	equal(t, "the PV exists", a.Volume.PV() != nil, true)
	a.Delete().AwaitDetached()
	w.Await("the PV to go", func() bool { return a.Volume.PV() == nil })
}

func TestCoveredAttachmentIsReleasedWithNoCall(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	first := unused(w).Attach()
	second := first
	second.Name += "-2"
	second.Attach()
	first.Delete().AwaitGone()
	calls(w, simdriver.Unpublish, 0)
	second.Delete().AwaitDetached()
}

func TestRestartWithNothingToDoDoesNothing(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow)
	w.RunPods(5, w.AddNode())
	sidecar.Kill()
	since := time.Now()
	w.Start(noWindow, quickSync, "--resync=50ms")
	awaitMore(w, simdriver.List, 3)
	calls(w, simdriver.Publish, 5)
	equal(t, "writes", len(w.Proxy.Requests(since, world.Request.Changes)), 0)
}

func TestPodUnderTheInstancesOtherNameKeepsItsDisk(t *testing.T) {
	t.Parallel()
	for _, order := range []string{"old name first", "new name first"} {
		t.Run(order, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			w.Start(noWindow)
			old := unused(w).Attach()
			pod := w.AddPod(old.Volume, old.Node.Rename())
			pod.Attach()
			pod.AwaitRunning()
			both := []world.Attachment{old, pod.Attachment}
			if order == "new name first" {
				slices.Reverse(both)
			}
			for _, a := range both {
				a.Delete().AwaitGone()
			}
			stillHeld(w)
			pod.Stop()
			w.AwaitWhole()
		})
	}
}

func TestHoldOfAFormerNodeIDIsNotLeftOnTheAttachment(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	a := unused(w).Inherit(false, func(va *va) {
		va.Annotations[api.AnnotationHeld], va.Annotations[api.AnnotationSettlingSince] = "Settling", "2020-01-01T00:00:00Z"
	})
	w.Start("--settle-window=1h")
	a.AwaitAttached().Delete()
	w.AwaitEvent(a.Name, "DetachHeld", "Settling")
	calls(w, simdriver.Unpublish, 0)
}

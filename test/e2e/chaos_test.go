package e2e

import (
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/test/chaos"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

func TestChaos(t *testing.T) {
	t.Parallel()
	plane := controlplane.Start(t, controlplane.Options{})
	t.Run("the promises hold", func(t *testing.T) {
		w := world.New(t, plane, world.Options{Profile: simdriver.Cinder, Managed: true})
		chaos.Run(w, chaos.Config{Seed: 1, Duration: 45 * time.Second, Hurry: true})
	})
	t.Run("the checker catches the gate off", func(t *testing.T) {
		w := world.New(t, plane, world.Options{Profile: simdriver.Cinder, Managed: true})
		chaos.Run(w, chaos.Config{Seed: 1, Duration: 5 * time.Minute, Flags: []string{"--detach-gate=off"}, Until: world.NeverInUse})
		// With no gate and a blind backend, attachments leak too.
		defer func() {
			w.Checker.Take(world.NeverInUse)
			w.Checker.Take(world.NeverForgotten)
			w.Checker.Take(world.OneNode)
		}()
		equal(t, "detaches in use were caught", len(w.Checker.Take(world.NeverInUse)) > 0, true)
	})
}

func TestCheckerCatchesAForgottenAttachment(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	a := unused(w)
	w.Backend.Set(a.Volume.Handle, a.Node.ID, true)
	w.Checker.Sweep()
	equal(t, "violations", len(w.Checker.Take(world.NeverForgotten)), 1)
}

func TestCheckerCatchesAnUnpublishThatLandsUnderALaterMount(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow)
	a := unused(w).Attach()
	land := delayFirst(w, simdriver.Unpublish)
	a.Delete()
	awaitCalls(w, simdriver.Unpublish, 1)
	// The test plays an attacher that does not outwait the call.
	sidecar.Kill()
	a.Strip()
	a.AwaitGone().Inherit(true)
	w.AddPod(a.Volume, a.Node).AwaitRunning().ForceDelete()
	equal(t, "clean before it lands", w.Checker.Clean(), true)
	land()
	w.Await("the violation", func() bool { return len(w.Checker.Take(world.NeverInUse)) > 0 })
}

package e2e

import (
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// These are backends whose answers are wrong for a while.

func TestCredentialsOfAnotherProjectLeakNoAttachment(t *testing.T) {
	t.Parallel()
	for name, b := range map[string]backend{"Cinder": cinder, "EBS": ebsProbed} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, b.profile)
			b.start(w)
			pods := w.RunPods(5, w.AddNode())
			// The driver then answers OK to the Unpublish of a volume that it cannot find, as both real ones do.
			restore := w.Backend.Misdirect()
			eachPod(pods, func(pod *world.Pod) { pod.Stop(); pod.Delete(); placeElsewhere(w, pod.Volume) })
			for _, pod := range pods {
				pod.AwaitHeld(api.ProbeFailed)
			}
			time.Sleep(10 * time.Second) // which would prove the disks deleted
			allStillHeld(w, pods)

			restore()
			w.AwaitWhole()
		})
	}
}

// contradicted returns an attachment that Unpublish has failed to end three times, though it said that it had.
func contradicted(w *world.World) world.Attachment {
	w.T.Helper()
	a := unused(w).Attach()
	w.Backend.Always(simdriver.Unpublish, simdriver.Fault{NoEffect: true})
	a.Delete().AwaitGone()
	w.AwaitEvent(a.Name, "DetachUnverified")
	if records := len(a.Volume.Records()); records != 1 {
		w.T.Fatalf("%d records of a volume that the probes show attached", records)
	}
	return a
}

func TestDetachThatProbesContradictKeepsOtherNodesOffUntilItWorks(t *testing.T) {
	t.Parallel()
	for name, b := range map[string]backend{"Cinder": cinder, "EBS": ebsProbed} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, b.profile)
			flags := []string{quickRetry, "--retry-interval-max=1s"}
			sidecar := b.start(w, flags...)
			a := contradicted(w)
			next := placeElsewhere(w, a.Volume)
			// Three more successes prove no more, not even to a new leader.
			sidecar.Kill()
			b.start(w, flags...)
			awaitMore(w, simdriver.Unpublish, 5)
			equal(t, "Publish calls for the other node", len(asked(w, simdriver.Publish, next.Attachment)), 0)

			w.Backend.On(simdriver.Unpublish, nil)
			w.AwaitWhole()
		})
	}
}

func TestAllowEndsADetachThatProbesContradict(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, quickRetry, "--retry-interval-max=1s")
	a := contradicted(w)
	a.Volume.Annotate(allow, "allow")
	w.Await("the record to go", func() bool { return len(a.Volume.Records()) == 0 })
}

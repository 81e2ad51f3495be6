package e2e

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// These are machines that run on with a mount, whatever Kubernetes says of their nodes.

// nodesListed is in the log once the sidecar's watch of the Nodes has caught up.
const nodesListed = `type="*v1.Node"`

// podsOnNewNodes runs one pod on each of so many new nodes.
func podsOnNewNodes(w *world.World, count int) []*world.Pod {
	return w.RunPods(count, world.Each(count, func(int) *world.Node { return w.AddNode() })...)
}

func eachPod(pods []*world.Pod, do func(*world.Pod)) {
	world.Times(len(pods), func(i int) { do(pods[i]) })
}

// abandon does what Kubernetes does in the end to the pod of a node that is away. The pod runs on.
func abandon(pod *world.Pod) {
	pod.ForceDelete()
	pod.Delete()
}

// allStillHeld is stillHeld for each of some pods' volumes.
func allStillHeld(w *world.World, pods []*world.Pod) {
	w.T.Helper()
	expectHeldSince(w, pods, time.Time{})
}

// expectHeldSince is allStillHeld for volumes that may have had an Unpublish before start.
func expectHeldSince(w *world.World, pods []*world.Pod, start time.Time) {
	w.T.Helper()
	since := time.Now()
	pulled := func(pod *world.Pod) bool {
		return slices.ContainsFunc(w.Backend.Calls(simdriver.Unpublish), func(call simdriver.Call) bool {
			return call.Handle == pod.Volume.Handle && call.At.After(start)
		})
	}
	for _, pod := range pods {
		w.Await("two more rechecks of "+pod.Node.Name, func() bool {
			return pulled(pod) || len(w.Proxy.Requests(since, func(r world.Request) bool { return r.Is(http.MethodGet, "nodes/"+pod.Node.Name) })) >= 2
		})
	}
	if slices.ContainsFunc(pods, pulled) {
		w.T.Fatalf("a detach that should be held got an Unpublish")
	}
}

func TestTimeAloneTakesNoDiskFromAMissingNodeWhoseBackendOnlyLists(t *testing.T) {
	w := newWorld(t, listOnly.profile)
	listOnly.start(w, "--outage-hold=1s", "--unconfirmed-detach-interval=100ms")
	pods := podsOnNewNodes(w, 4)
	eachPod(pods, func(pod *world.Pod) { pod.Node.Vanish(); abandon(pod) })
	time.Sleep(2 * time.Second) // beyond both limits
	allStillHeld(w, pods)
}

func TestReadyNodesDeletedWithoutProbe_KeepVolumesAcrossRestart(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	sidecar := w.Start(noWindow).AwaitLog(nodesListed)
	pods := podsOnNewNodes(w, 3)
	eachPod(pods, func(pod *world.Pod) {
		pod.Node.Vanish()
		abandon(pod)
		w.AwaitEvent(pod.Name, "DetachHeld", "Unconfirmed", "deleted while it was Ready")
		pod.Await("annotated with its observations", func(va *va) bool { return va != nil && va.Annotations[api.AnnotationObservations] != "" })
	})
	allStillHeld(w, pods)

	sidecar.Kill()
	w.Start(noWindow).AwaitMetric(heldAs(api.Unconfirmed), 3)
	allStillHeld(w, pods)
	eachPod(pods, func(pod *world.Pod) { pod.Node.Register(); pod.Node.Resume(); pod.AwaitHeld(api.InUse) })
	moves(w, pods...)
}

func TestCleanupFinalizer_DetachesNothingWhileEC2ReportsRunning(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	w.Start(noWindow, ec2Probe)
	pod := w.RunPod()
	pod.Node.Silence()
	pod.Node.DeleteBehindFinalizer("test/cleanup")
	abandon(pod)
	awaitDeferred(w, pod)
	pod.Node.Vanish()
	awaitAskedAfter(w, simdriver.Describe, time.Now().Add(10*time.Second))
	calls(w, simdriver.Unpublish, 0)
	pod.Node.Die(cloud.Stopped)
	moves(w, pod)
}

func TestKubeletThatIsNotReadyKeepsItsDiskUntilTheUnmount(t *testing.T) {
	withAndWithoutProbe(t, func(w *world.World) {
		w.Start(noWindow)
		pod := w.RunPod()
		pod.Node.TurnUnready()
		pod.Evict()
		pod.Delete().AwaitHeld(api.InUse)
		pod.ForceDelete()
		stillHeld(w)
		pod.Stop()
		pod.AwaitDetached()
	})
}

func TestShutdownTaintThatOutlivesTheShutdownProvesNothing(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"auto": {noWindow}, "hold": {noWindow, untilEvidence}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			w.Start(flags...)
			pod := w.RunPod()
			pod.Node.PowerOff()
			pod.Node.Boot()
			abandon(pod.AwaitRunning())
			pod.AwaitHeld(api.InUse)
			stillHeld(w)
			pod.Stop()
			pod.AwaitDetached()
		})
	}
}

func TestOutOfServiceTaintWaitsForTheUnmountOfAKubeletThatIsAlive(t *testing.T) {
	withAndWithoutProbe(t, func(w *world.World) {
		w.Start(noWindow)
		pods := podsOnNewNodes(w, 2)
		unmounts, dies := pods[0], pods[1]
		eachPod(pods, func(pod *world.Pod) { pod.Node.TaintOutOfService(); pod.Evict(); pod.Delete() })
		allStillHeld(w, pods)
		unmounts.Stop()
		unmounts.AwaitDetached()
		// With kubelet silent, the taint is an operator's word again.
		dies.Node.Silence()
		dies.AwaitDetached()
		equal(w.T, "detaches under a pod", len(w.Checker.Take(world.NeverInUse)), 1)
	})
}

// registeredAgain returns a running pod whose Node is new, is not Ready and lists no volume.
func registeredAgain(w *world.World) *world.Pod {
	pod := w.RunPod()
	pod.Node.Vanish()
	time.Sleep(time.Second) // timestamps are in whole seconds
	pod.Node.RegisterUnready()
	return pod
}

func TestReasonClaimsNoCleanupByANodeThatHasRegisteredAgain(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*world.World, *world.Pod){
		"an operator allows it": func(_ *world.World, pod *world.Pod) { pod.Annotate(allow, "allow") },
		"the volume is gone":    func(w *world.World, pod *world.Pod) { drop(w, pod.Attachment) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			w.Start(noWindow)
			pod := registeredAgain(w)
			pod.Stop()
			open(w, pod)
			pod.Delete().AwaitDetached()
			equal(t, "the reason", w.Backend.Calls(simdriver.Unpublish)[0].Reason.String(), "NODE_CLEANUP_TIMEOUT")
		})
	}
}

func TestSuccessorOnATerminatingPVStartsWithNoUnpublish(t *testing.T) {
	withAndWithoutProbe(t, func(w *world.World) {
		w.Start(noWindow)
		pod := w.RunPod()
		pod.ForceDelete()
		successor := w.AddPod(pod.Volume, pod.Node, world.Stuck)
		pod.Volume.Delete()
		drain(w)
		pod.Delete().AwaitGone()
		equal(w.T, "in the backend", pod.InBackend(), true)
		pod.Attach()
		pod.Stop()
		successor.Stuck.Store(false)
		successor.AwaitRunning()
		equal(w.T, "Unpublish calls", callsFor(w, simdriver.Unpublish, pod.Volume), 0)

		successor.Stop()
		successor.Delete().AwaitDetached()
		w.Await("the PV to go", func() bool { return pod.Volume.PV() == nil })
	})
}

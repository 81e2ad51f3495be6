package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// These are the ends of a machine after which its volumes must move with no person.

// backend is a driver, with the flags that decide what it can be asked.
type backend struct {
	profile simdriver.Profile
	flags   []string
}

var (
	cinder      = backend{profile: simdriver.Cinder}
	ebsProbed   = backend{simdriver.EBS, []string{ec2Probe}}
	ebsUnprobed = backend{profile: simdriver.EBS}
	listOnly    = backend{simdriver.GCE, []string{"--reconcile-sync=1s"}}
)

func (b backend) start(w *world.World, flags ...string) *world.Sidecar {
	w.T.Helper()
	return w.Start(slices.Concat([]string{noWindow}, b.flags, flags)...)
}

func onEveryBackend(t *testing.T, test func(*world.World)) {
	t.Parallel()
	for name, b := range map[string]backend{"Cinder": cinder, "EBS": ebsProbed, "EBS with no probe": ebsUnprobed, "list only": listOnly} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, b.profile)
			b.start(w)
			test(w)
		})
	}
}

// placeElsewhere gives a volume a new pod on a new node, with its VA.
func placeElsewhere(w *world.World, v *world.Volume) *world.Pod {
	next := w.AddPod(v, w.AddNode())
	next.Create()
	return next
}

// moves waits until a pod that has ended runs elsewhere, and nothing is left on its old node.
func moves(w *world.World, pods ...*world.Pod) {
	w.T.Helper()
	eachPod(pods, func(pod *world.Pod) { pod.Stop(); pod.Delete(); placeElsewhere(w, pod.Volume) })
	w.AwaitWhole()
}

func TestVolumeLeavesATerminatedInstance(t *testing.T) {
	onEveryBackend(t, func(w *world.World) {
		pod := w.RunPod()
		pod.Node.Terminate()
		pod.Node.Vanish()
		moves(w, pod)
	})
}

// The interruption notice starts a drain, but the instance ends before the unmount, and its Node is removed while it still looks Ready.
func TestSpotTermination_MovesVolumeOfDrainingReadyNode(t *testing.T) {
	onEveryBackend(t, func(w *world.World) {
		pod := w.RunPod()
		pod.Node.Condemn()
		pod.Evict()
		pod.Node.Die(cloud.Deleted)
		pod.Node.Vanish()
		moves(w, pod)
	})
}

func TestVolumeLeavesAStoppedInstance(t *testing.T) {
	onEveryBackend(t, func(w *world.World) {
		pod := w.RunPod()
		pod.Node.PowerOff()
		moves(w, pod)
	})
}

// Cluster API gives up on the drain, deletes the instance, and then the Node.
func TestVolumeLeavesAHungMachineOnceItsManagerHasReplacedIt(t *testing.T) {
	onEveryBackend(t, func(w *world.World) {
		pod := w.RunPod()
		pod.Node.Silence()
		pod.Node.Cordon()
		pod.Evict()
		pod.Delete().AwaitHeld(api.Unconfirmed)
		w.AwaitEvent(pod.Name, "DetachHeld", "Unconfirmed", "stop instance "+pod.Node.ID)
		// Where EC2 reports the instance's state, no operator has to confirm the stop.
		advisesTaint := strings.Contains(w.Events(pod.Name, "DetachHeld")[0].Message, "kubectl taint")
		equal(w.T, "the event advises the taint", advisesTaint, w.Backend.Count(simdriver.DescribeInstances) == 0)
		stillHeld(w)
		pod.Node.Terminate()
		pod.Node.Vanish()
		moves(w, pod)
	})
}

// Karpenter ends a machine only once its VAs have gone, so no evidence comes before that.
func TestScaleDownThatWaitsForTheAttachmentsIsNoDeadlock(t *testing.T) {
	onEveryBackend(t, func(w *world.World) {
		pods := podsOnNewNodes(w, 3)
		alive, hung, hungAndTainted := pods[0], pods[1], pods[2]
		alive.Node.Condemn()
		alive.Evict()
		alive.Delete().AwaitHeld(api.InUse)
		stillHeld(w)
		alive.Stop()
		alive.AwaitDetached()

		hung.Node.Condemn()
		hungAndTainted.Node.Taint(world.ToBeDeleted)
		eachPod(pods[1:], func(pod *world.Pod) { pod.Node.Silence(); abandon(pod) })
		awaitDeferred(w, hung)
		hungAndTainted.AwaitHeld(api.Unconfirmed)
		allStillHeld(w, pods[1:])
		eachPod(pods, func(pod *world.Pod) { pod.Node.Terminate(); pod.Node.Vanish() })
		moves(w, pods...)
	})
}

// awaitDeferred waits until the pod's VA is released, and checks that a record replaces it and that there was no Unpublish.
func awaitDeferred(w *world.World, pod *world.Pod) {
	w.T.Helper()
	pod.AwaitGone()
	equal(w.T, "records", len(pod.Volume.Records()), 1)
	equal(w.T, "Unpublish calls", callsFor(w, simdriver.Unpublish, pod.Volume), 0)
	w.AwaitEvent(pod.Volume.Name, "DetachDeferred", pod.Name, pod.Node.Name)
}

func TestScaleDownOfHalfTheNodesIsNoOutage(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	sidecar := w.Start(noWindow, "--outage-hold=1h")
	ended := podsOnNewNodes(w, 8)[:4]
	sidecar.AwaitLog(nodesListed)
	eachPod(ended, func(pod *world.Pod) { pod.Node.Condemn(); pod.Node.Terminate(); pod.Node.Vanish() })
	moves(w, ended...)
	equal(t, "Outage holds", sidecar.Metric(`holdfast_holds_total{reason="Outage"}`), 0)
}

func TestScaleDownOfUnreachableNodes_IsOutageOnlyUntilKarpenterRemovesThem(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	sidecar := w.Start(noWindow, "--outage-hold=1h")
	unreachable := podsOnNewNodes(w, 8)[:4]
	sidecar.AwaitLog(nodesListed)
	eachPod(unreachable, func(pod *world.Pod) { pod.Node.Silence(); pod.Node.Condemn() })
	sidecar.AwaitMetric("holdfast_outage_nodes", 4)
	eachPod(unreachable, func(pod *world.Pod) { abandon(pod); awaitDeferred(w, pod) })
	sidecar.AwaitMetric(heldAs(api.Outage), 4)
	eachPod(unreachable, func(pod *world.Pod) { pod.Node.Terminate(); pod.Node.Vanish() })
	moves(w, unreachable...)
}

func TestRenamedInstance_ConfirmsUnmountUnderNewNodeName(t *testing.T) {
	withAndWithoutProbe(t, func(w *world.World) {
		w.Start(noWindow).AwaitLog(nodesListed)
		pod := w.RunPod()
		pod.Node.Vanish()
		abandon(pod)
		pod.AwaitHeld(api.Unconfirmed)
		stillHeld(w)
		pod.Stop()
		pod.Node.Rename()
		moves(w, pod)
	})
}

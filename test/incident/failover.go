package incident

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// Pods is how many pods run in Failover and DeletedByHand.
const Pods = 30

// Failover lets the real controller manager delete the VAs of running pods.
// None may be unpublished, and all must come back with nobody's help.
func Failover(w *world.World, flags ...string) time.Duration {
	sidecar := start(w, flags)
	took := awaitHealed(w, ConfuseTheNewLeader(w))
	awaitWindow(w, sidecar)
	expectNoUnpublish(w)

	pod := w.Pods()[0]
	w.Say("pod %s stops", pod.PodName)
	pod.Stop()
	pod.AwaitDetached()
	w.Say("its volume passed the gate and is detached; the other %d are untouched", len(w.Pods()))
	w.AwaitWhole()
	return took
}

// ConfuseTheNewLeader is the incident itself, whatever the attacher does about
// it. It returns the time of the deletions.
func ConfuseTheNewLeader(w *world.World) time.Time {
	node := w.AddNode()
	pods := w.RunPods(Pods, node)
	w.Say("%d pods run on %s, each with a volume", len(pods), node.Name)
	deleted := Confuse(w, attachmentsOf(pods), (*world.Node).RegisterUnready, node)
	time.Sleep(time.Second)
	node.TurnReady()
	time.Sleep(time.Second)
	node.Resume()
	w.Say("kubelet reports its volumes in use")
	return deleted
}

func attachmentsOf(pods []*world.Pod) []world.Attachment {
	return world.Each(len(pods), func(i int) world.Attachment { return pods[i].Attachment })
}

// Confuse makes a new controller manager delete the VAs of some nodes, and returns when it has. register brings a Node back.
func Confuse(w *world.World, attachments []world.Attachment, register func(*world.Node), nodes ...*world.Node) time.Time {
	before := world.Each(len(attachments), func(i int) types.UID { return attachments[i].VA().UID })
	for _, node := range nodes {
		node.Vanish()
		w.Say("the Node %s is deleted; the instance and its pods run on", node.Name)
	}
	w.Plane.FailOver()
	w.Say("the controller manager fails over; the new leader sees no such node")
	// The new leader must have passed over the pods before their node is back.
	time.Sleep(time.Second)
	for _, node := range nodes {
		register(node)
		w.Say("%s registers again", node.Name)
	}
	for i, a := range attachments {
		a.AwaitDeleted(before[i])
	}
	w.Say("the new leader has deleted all %d VolumeAttachments", len(attachments))
	return time.Now()
}

// FailoverUnprotected is the same with the gate off. It ends once the harm is done.
func FailoverUnprotected(w *world.World, flags ...string) {
	w.Start(append(slices.Clone(flags), "--detach-gate=off")...)
	ConfuseTheNewLeader(w)
	w.Await("the detaches", func() bool { return !slices.ContainsFunc(w.Pods(), (*world.Pod).InBackend) })
	w.Say("all %d volumes are detached under their running pods", Pods)
}

// DeletedByHand deletes the VAs of running pods, long after any failover.
func DeletedByHand(w *world.World, flags ...string) time.Duration {
	sidecar := start(w, flags)
	pods := w.RunPods(Pods, w.AddNode(), w.AddNode(), w.AddNode())
	w.Say("%d pods run, each with a volume", len(pods))
	awaitWindow(w, sidecar)

	deleted := time.Now()
	world.Times(len(pods), func(i int) { pods[i].DeleteAndAwait() })
	w.Say("somebody deletes all their VolumeAttachments")
	took := awaitHealed(w, deleted)
	expectNoUnpublish(w)

	world.Times(len(pods), func(i int) { pods[i].Stop() })
	w.AwaitWhole()
	w.Say("the pods stop, and nothing is left attached")
	return took
}

func awaitHealed(w *world.World, since time.Time) time.Duration {
	w.AwaitWhole()
	took := time.Since(since)
	w.Say("every VolumeAttachment is back and attached; the driver got %d Unpublish calls", w.Backend.Count(simdriver.Unpublish))
	return took
}

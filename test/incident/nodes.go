package incident

import (
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/world"
)

// Evictors are the controllers that remove the pods of a node that is out of service or gone.
// The first only makes an index that the second needs.
var Evictors = []string{"node-lifecycle-controller", "taint-eviction-controller", "pod-garbage-collector-controller"}

// StoppedMachine returns the time from the cloud's taint until the pods run on another node.
func StoppedMachine(w *world.World, flags ...string) time.Duration {
	sidecar := start(w, append(slices.Clone(flags), "--fail-over-stopped-nodes"))
	stopped, next := w.AddNode(), w.AddNode()
	pods := w.RunPods(5, stopped)
	w.Say("%d pods run on %s, each with a volume", len(pods), stopped.Name)
	awaitWindow(w, sidecar)

	stopped.PowerOff()
	tainted := time.Now()
	w.Say("the machine is stopped, and the cloud taints its node as shut down")
	stopped.AwaitTaint(world.FailedOver, true)
	w.Say("Holdfast has tainted it out-of-service")
	Replace(w, pods, next)
	w.Say("Kubernetes has removed the pods, and their successors are on %s", next.Name)
	w.AwaitWhole()
	took := time.Since(tainted)
	w.Say("all pods run on the new node")

	stopped.PowerOn()
	stopped.AwaitTaint(world.FailedOver, false)
	w.RunPods(1, stopped)
	w.Say("the machine is started again; Holdfast has removed its taint, and a new pod runs there")
	return took
}

// Replace does as a StatefulSet does: it makes each pod again once its object has gone.
func Replace(w *world.World, pods []*world.Pod, next *world.Node) {
	world.Times(len(pods), func(i int) {
		w.Await("pod "+pods[i].PodName+" to be removed", func() bool { return pods[i].Object() == nil })
		pods[i].Stop()
		w.AddPod(pods[i].Volume, next)
	})
}

// Outage takes most nodes off the network, and does at once what Kubernetes would do over six
// minutes. It returns the time from their return until all is cleaned up.
func Outage(w *world.World, flags ...string) time.Duration {
	sidecar := start(w, flags)
	nodes := world.Each(24, func(int) *world.Node { return w.AddNode() })
	pods := w.RunPods(2*len(nodes), nodes...)
	lost := nodes[:20]
	cutOff := slices.DeleteFunc(slices.Clone(pods), func(p *world.Pod) bool { return !slices.Contains(lost, p.Node) })
	w.Say("%d pods run on %d nodes, each with a volume", len(pods), len(nodes))
	awaitWindow(w, sidecar)

	world.Times(len(lost), func(i int) { lost[i].Vanish() })
	sidecar.AwaitMetric("holdfast_outage_nodes", float64(len(lost)))
	world.Times(len(cutOff), func(i int) { cutOff[i].ForceDelete(); cutOff[i].Delete() })
	w.Say("%d Nodes vanish, with their pods and VolumeAttachments; the machines run on", len(lost))
	awaitHeld(w, sidecar, api.Outage, cutOff)
	w.Say("Holdfast holds the detaches as Outage")
	sidecar.Kill()
	sidecar = w.Start(append(slices.Clone(flags), world.NoWindow)...)
	awaitHeld(w, sidecar, api.Outage, cutOff)
	w.Say("it is killed and starts again, with no settle window, and holds them still")

	healthy := pods[len(pods)-1]
	healthy.Stop()
	healthy.AwaitDetached()
	w.Say("a pod on a healthy node stops, and its volume is detached")
	watchOver(w, cutOff)

	returned := time.Now()
	world.Times(len(lost), func(i int) { lost[i].Register(); time.Sleep(3 * time.Second); lost[i].Resume() })
	w.Say("the Nodes register again, turn Ready, and report their mounts 3 s later")
	world.Times(len(cutOff), func(i int) { cutOff[i].Stop() })
	w.Say("their kubelets stop the deleted pods")
	w.AwaitWhole()
	w.Say("every volume is detached")
	return time.Since(returned)
}

// NodesStayAway is Failover with Nodes that are deleted again before they are Ready. It returns
// the time from the end of their machines until the pods run on another node.
func NodesStayAway(w *world.World, flags ...string) time.Duration {
	sidecar := start(w, flags)
	nodes := world.Each(6, func(int) *world.Node { return w.AddNode() })
	away, spare := nodes[:3], nodes[3:]
	pods := w.RunPods(Pods, away...)
	w.Say("%d pods run on %d nodes, each with a volume", len(pods), len(away))
	Confuse(w, attachmentsOf(pods), (*world.Node).RegisterUnready, away...)
	world.Times(len(away), func(i int) { away[i].Vanish() })
	world.Times(len(pods), func(i int) { pods[i].ForceDelete(); w.AddPod(pods[i].Volume, spare[i%len(spare)]) })
	w.Say("the Nodes are deleted again, and so are their pods, which run on; their successors are on other nodes")
	awaitWindow(w, sidecar)
	awaitHeld(w, sidecar, api.Unconfirmed, pods)
	watchOver(w, pods)

	ended := time.Now()
	world.Times(len(away), func(i int) { away[i].Terminate() })
	w.Say("the instances are deleted")
	if isDirectMode(w) {
		allowHeldDetaches(w, pods)
	}
	return awaitMoved(w, pods, ended)
}

// HungThenStopped does at once what the controller manager would do after six minutes. It returns
// the time from the machine's stop until the pods run on another node.
func HungThenStopped(w *world.World, flags ...string) time.Duration {
	sidecar := start(w, flags)
	hung, next := w.AddNode(), w.AddNode()
	pods := w.RunPods(5, hung)
	w.Say("%d pods run on %s, each with a volume", len(pods), hung.Name)
	awaitWindow(w, sidecar)

	hung.Silence()
	world.Times(len(pods), func(i int) { pods[i].ForceDelete(); pods[i].Delete(); w.AddPod(pods[i].Volume, next) })
	w.Say("its kubelet hangs; the pods, which run on, are force-deleted, and their VolumeAttachments deleted")
	awaitHeld(w, sidecar, api.Unconfirmed, pods)
	watchOver(w, pods)

	stopped := time.Now()
	hung.PowerOff()
	w.Say("the machine is stopped, and the cloud taints its node as shut down")
	return awaitMoved(w, pods, stopped)
}

func awaitHeld(w *world.World, sidecar *world.Sidecar, reason api.Reason, pods []*world.Pod) {
	w.Await("the detaches to be held as "+string(reason), func() bool {
		return !w.Checker.Clean() || sidecar.Metric(`holdfast_held_detaches{reason="`+string(reason)+`"}`) == float64(len(pods))
	})
}

// watchOver lets time pass, in which running pods must keep their disks.
func watchOver(w *world.World, pods []*world.Pod) {
	watch := 12 * time.Second // longer than a turn or a proof takes
	if w.Plane.DefaultTimers {
		watch = time.Minute
	}
	time.Sleep(watch)
	if pulled := len(slices.DeleteFunc(slices.Clone(pods), (*world.Pod).InBackend)); pulled > 0 {
		w.T.Fatalf("%d of %d volumes were pulled from running machines", pulled, len(pods))
	}
	w.Say("%.0f s later, all %d volumes are still on their machines", watch.Seconds(), len(pods))
}

// awaitMoved is for pods that have ended with their machine.
func awaitMoved(w *world.World, pods []*world.Pod, since time.Time) time.Duration {
	world.Times(len(pods), func(i int) { pods[i].Stop() })
	w.AwaitWhole()
	w.Say("all successors run")
	return time.Since(since)
}

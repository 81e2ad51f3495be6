package chaos

import (
	"math/rand/v2"

	"github.com/holdfast-csi/holdfast/test/world"
)

// stopMachine starts it again at any step of its failover. It plays the controllers that act on the taint.
func (r *run) stopMachine(dice *rand.Rand) {
	pod := r.sleeper
	pod.Node.PowerOff()
	if linger(dice, 0, 4); pod.Node.Has(world.FailedOver) {
		pod.Stop()
		moved := r.w.AddPod(pod.Volume, pick(dice, r.nodes))
		linger(dice, 0, 6)
		moved.Stop()
		r.sleeper = r.w.AddPod(pod.Volume, pod.Node)
	}
	pod.Node.PowerOn()
}

// abandon does what Kubernetes does in the end to the pod of a node that is away. The pod runs on.
func abandon(pod *world.Pod) {
	pod.ForceDelete()
	pod.Delete()
}

// again ends a pod, and returns its successor on a node.
func (r *run) again(pod *world.Pod, node *world.Node) *world.Pod {
	pod.Stop()
	return r.w.AddPod(pod.Volume, node)
}

// hangMachine lets a pod write on while another node wants its volume, until the machine is stopped, is replaced or comes back.
// Meanwhile an autoscaler may taint the node, or Karpenter delete it, neither of which stops the instance.
func (r *run) hangMachine(dice *rand.Rand) {
	pod, node := r.hung, r.hung.Node
	if !pod.Running() {
		return
	}
	node.Silence()
	outcome := dice.IntN(3)
	if hasManager := dice.IntN(3) > 0; hasManager && outcome == 1 {
		node.Condemn()
	} else if hasManager {
		node.Taint(world.ToBeDeleted)
		defer node.Untaint(world.ToBeDeleted)
	}
	abandon(pod)
	successor := r.w.AddPod(pod.Volume, pick(dice, r.nodes))
	linger(dice, 2, 14)
	switch outcome {
	case 0:
		node.PowerOff()
		pod.Stop()
		linger(dice, 0, 4)
		node.PowerOn()
	case 1:
		node = r.replace(node)
	default:
		node.Resume()
		linger(dice, 0, 3)
	}
	pod.Stop()
	r.hung = r.again(successor, node)
}

func (r *run) replace(node *world.Node) *world.Node {
	node.Terminate()
	node.Vanish()
	return r.w.AddNode()
}

// turnUnready evicts a pod that is slow to stop.
func (r *run) turnUnready(dice *rand.Rand) {
	pod := r.unready
	pod.Node.TurnUnready()
	pod.Evict()
	pod.Delete()
	linger(dice, 2, 8)
	r.unready = r.again(pod, pod.Node)
	linger(dice, 0, 2)
	pod.Node.Resume()
}

// bootSlowly lets a pod start again on a machine that the cloud still calls stopped.
func (r *run) bootSlowly(dice *rand.Rand) {
	pod := r.booting
	pod.Node.PowerOff()
	linger(dice, 0, 3)
	pod.Node.Boot()
	linger(dice, 1, 2)
	abandon(pod)
	linger(dice, 2, 6)
	r.booting = r.again(pod, pod.Node)
	pod.Node.PowerOn()
}

// condemn ends the machine after its kubelet has unmounted, or before.
func (r *run) condemn(dice *rand.Rand) {
	pod := r.condemned
	if !pod.Running() {
		return
	}
	pod.Node.Condemn()
	pod.Evict()
	pod.Delete()
	if linger(dice, 1, 6); dice.IntN(2) == 0 {
		pod.Stop()
		linger(dice, 0, 2)
	}
	r.condemned = r.again(pod, r.replace(pod.Node))
}

// outage takes nodes away from running pods, kills the leader meanwhile, and brings them back one by one.
func (r *run) outage(dice *rand.Rand) {
	pods := r.remote
	world.Times(len(pods), func(i int) { pods[i].Node.Vanish(); abandon(pods[i]) })
	linger(dice, 0, 3)
	r.leader().Kill()
	linger(dice, 1, 9)
	for i, pod := range pods {
		pod.Node.Register()
		linger(dice, 0, 2)
		pod.Node.Resume()
		pods[i] = r.again(pod, pod.Node)
	}
}

package diagnose

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
)

// sharedID finds another Ready node with this one's ID. A lost one may only be the machine's former name.
func (inv *Inventory) sharedID(driver, name string) *Cause {
	id, other := inv.NodeID(driver, name), ""
	for _, node := range inv.nodesWithID[[2]string{driver, id}] {
		if node != name && node > other && observe.ReadyOf(inv.Nodes[node]).Status == corev1.ConditionTrue {
			other = node
		}
	}
	if other == "" {
		return nil
	}
	return &Cause{
		Reason: NotRegistered, Who: TheDriver, Message: fmt.Sprintf("nodes %s and %s have both registered as the machine %s, so one's volumes go to the other", name, other, id),
		Next: "find out which of them is not that machine. Mend where its node plugin gets the ID, such as a file from a cloned image, restart that plugin, and drain the node",
	}
}

func notRegistered(driver, node string) *Cause {
	return &Cause{
		Reason: NotRegistered, Who: TheDriver, Message: fmt.Sprintf("the node plugin of %s has not registered on node %s: no CSINode gives its ID", driver, node),
		Next: "on a new node that takes some seconds. Otherwise look at the driver's DaemonSet pod on that node, and at its tolerations",
	}
}

// badNode returns nil unless the node is known to be missing or not Ready.
func (inv *Inventory) badNode(name string, node gate.Node) *Cause {
	c := &Cause{Reason: NodeLost, Who: Kubelet}
	switch {
	case !node.IsNotReadyOrDeleted():
		return nil
	case !node.Exists:
		c.Who, c.Message, c.Next = ControllerManager, "node "+name+" does not exist", "Kubernetes removes the pods of a missing Node within about a minute, and their controllers make new ones"
	case node.KubeletReporting:
		c.Message, c.Next = "node "+name+" is not Ready", "kubectl describe node "+name+" says why"
		if ready := observe.ReadyOf(inv.Nodes[name]); ready.Message != "" {
			c.Message += ": " + ready.Message
		}
	default:
		c.Message, c.Next = "the kubelet of node "+name+" is silent", "bring the node back, or stop its machine and taint it out-of-service, which removes its pods"
	}
	return c
}

// lostSince is zero for a missing Node, and for one that Holdfast has called off before Kubernetes has noticed.
func lostSince(node *corev1.Node) time.Time {
	if ready := observe.ReadyOf(node); ready.Status != corev1.ConditionTrue {
		return ready.LastTransitionTime.Time
	}
	return time.Time{}
}

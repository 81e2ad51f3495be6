package world

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The taints of a cloud, two autoscalers, an operator and Holdfast.
var (
	Disrupted    = corev1.Taint{Key: "karpenter.sh/disrupted", Effect: corev1.TaintEffectNoSchedule}
	ToBeDeleted  = corev1.Taint{Key: "ToBeDeletedByClusterAutoscaler", Effect: corev1.TaintEffectNoSchedule}
	Shutdown     = corev1.Taint{Key: "node.cloudprovider.kubernetes.io/shutdown", Effect: corev1.TaintEffectNoSchedule}
	OutOfService = corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute}
	FailedOver   = corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "holdfast", Effect: corev1.TaintEffectNoExecute}
	DeadMount    = corev1.Taint{Key: "holdfast.csi/dead-mount", Effect: corev1.TaintEffectNoSchedule}
)

// Taint adds a taint, in the place of any with its key and effect.
func (n *Node) Taint(taint corev1.Taint) { n.replaceTaint(taint, taint) }

// Untaint removes the taint with that key and effect.
func (n *Node) Untaint(taint corev1.Taint) { n.replaceTaint(taint) }

// TaintOutOfService is an operator's statement that the node is off.
func (n *Node) TaintOutOfService() { n.Taint(OutOfService) }

func (n *Node) replaceTaint(old corev1.Taint, with ...corev1.Taint) {
	nodes := n.w.Admin.CoreV1().Nodes()
	n.w.Do(func(ctx context.Context) error {
		node, err := nodes.Get(ctx, n.Name, metav1.GetOptions{})
		if err == nil {
			node.Spec.Taints = append(slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&old) }), with...)
			_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
		}
		return err
	})
}

// Has reports whether the node has a taint, value and all.
func (n *Node) Has(taint corev1.Taint) bool {
	node := Get(n.w, n.w.Admin.CoreV1().Nodes().Get, n.Name)
	return node != nil && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) && t.Value == taint.Value })
}

// AwaitTaint waits until the node has a taint, or has not.
func (n *Node) AwaitTaint(taint corev1.Taint, wanted bool) {
	n.w.T.Helper()
	n.w.Await("a change of the taint "+taint.ToString(), func() bool { return n.Has(taint) == wanted })
}

package store

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/nodes"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
)

// Taint reads a Node, and takes the step that decide returns for one of Holdfast's taints. The write
// is a conflict if the Node has changed since, so it neither rests on old evidence nor undoes another's taint.
func (s *Store) Taint(ctx context.Context, name string, taint corev1.Taint, decide func(gate.Node) nodes.TaintStep) (nodes.TaintStep, types.UID, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	node, err := s.client.Core.Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nodes.TaintStep{}, "", err
	}
	step := decide(observe.NodeState(name, node, ""))
	if !step.Add && !step.Remove {
		return step, node.UID, nil
	}
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations,omitempty"`
		} `json:"metadata"`
		Spec struct {
			Taints []corev1.Taint `json:"taints"`
		} `json:"spec"`
	}
	patch.Metadata.ResourceVersion = node.ResourceVersion
	patch.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
	if step.Add {
		taint.TimeAdded = new(metav1.NewTime(s.client.Clock.Now())) // any leader, of any driver, may judge its age
		patch.Spec.Taints = append(patch.Spec.Taints, taint)
	}
	if observe.IsOurs(taint) {
		patch.Metadata.Annotations = map[string]*string{api.AnnotationOffSince: nil}
	}
	if step.InstanceStopConfirmed {
		patch.Metadata.Annotations[api.AnnotationOffSince] = new(observe.LastReport(node))
	}
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = s.client.Core.Nodes().Patch(ctx, name, types.MergePatchType, body, metav1.PatchOptions{})
	}
	return step, node.UID, err
}

package observe

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

func TestTrimmedNodeSaysWhatTheWholeOneDoes(t *testing.T) {
	for _, status := range []corev1.ConditionStatus{corev1.ConditionTrue, corev1.ConditionFalse, corev1.ConditionUnknown} {
		for _, taints := range [][]corev1.Taint{nil, {OurTaint}} {
			node := &corev1.Node{Spec: corev1.NodeSpec{Taints: taints}, Status: corev1.NodeStatus{
				VolumesInUse: []corev1.UniqueVolumeName{"v"},
				Conditions:   []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastHeartbeatTime: metav1.Unix(200, 0), LastTransitionTime: metav1.Unix(100, 0)}},
			}}
			node.Annotations = map[string]string{annotationManaged: "true", api.AnnotationOffSince: LastReport(node)}
			want := NodeState("a", node, "v")
			if trimNode(node); NodeState("a", node, "v") != want {
				t.Errorf("got %+v, want %+v", NodeState("a", node, "v"), want)
			}
		}
	}
}

func TestHeartbeatIsNoNewsToTheNodeWatch(t *testing.T) {
	seen := func(heartbeat int64) model.Node {
		node := &corev1.Node{Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Unix(heartbeat, 0)}},
		}}
		trimNode(node)
		return ModelOf("a", node)
	}
	if before, after := seen(100), seen(400); !reflect.DeepEqual(before, after) {
		t.Errorf("%+v became %+v, which wakes every volume of the node", before, after)
	}
}

package plugin

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
)

// keptOn has a record of machine i-old on node a, which has the given ID now, and a pod there that wants the volume.
func keptOn(id string, state corev1.ContainerState) *diagnose.Inventory {
	const driver = "disk.test"
	record := api.Record{Node: "a", NodeID: "i-old", AttachmentUID: "va", VolumeUID: "pv", Time: metav1.Unix(1, 0)}
	node, claim := metav1.ObjectMeta{Name: "a"}, metav1.ObjectMeta{Namespace: "shop", Name: "data"}
	return diagnose.New(diagnose.Objects{
		Nodes:    []*corev1.Node{{ObjectMeta: node}},
		CSINodes: []*storagev1.CSINode{{ObjectMeta: node, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: driver, NodeID: id}}}}},
		PVs: []*corev1.PersistentVolume{{
			ObjectMeta: metav1.ObjectMeta{Name: "pv", UID: "pv", Annotations: map[string]string{api.RecordKey("a"): record.Encode()}},
			Spec:       corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: "vol"}}},
		}},
		Claims: []*corev1.PersistentVolumeClaim{{ObjectMeta: claim, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "pv"}}},
		Pods: []*corev1.Pod{{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db"},
			Spec: corev1.PodSpec{NodeName: "a", Volumes: []corev1.Volume{{
				VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}},
			}}},
			Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: state}}},
		}},
	})
}

func TestAllowWarnsOfWhatTheMachineWithTheDiskMayRun(t *testing.T) {
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	for name, c := range map[string]struct {
		inv           *diagnose.Inventory
		loses, former bool
	}{
		"a pod that may have mounted":       {keptOn("i-old", corev1.ContainerState{}), true, false},
		"a successor on a new machine":      {keptOn("i-new", corev1.ContainerState{}), false, true},
		"a pod that may run on the old one": {keptOn("i-new", running), true, true},
	} {
		var warning strings.Builder
		allowResult{Items: []allowance{allowanceOf(c.inv, c.inv.Items[0])}}.warn(&warning)
		text := warning.String()
		if strings.Contains(text, "shop/db would lose its disk") != c.loses || strings.Contains(text, "former machine i-old") != c.former {
			t.Errorf("%s:\n%s", name, text)
		}
	}
}

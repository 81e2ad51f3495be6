package diagnose

import (
	"fmt"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/report"
	"github.com/holdfast-csi/holdfast/pkg/internal/store"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// cluster has pods that wait, ten to a node. Each has a volume of its own, or all share one.
func cluster(pods int, shared bool, change func(*store.VA)) Objects {
	r := report.Report{Leader: "a", Elected: true, LeadsSince: now.Add(-time.Hour), Config: report.Config{Mode: "enforce", Attaches: true, ReadsPods: true, HandsBack: true, DeletesStale: true}}
	o := Objects{Now: now, Leases: []*coordinationv1.Lease{reported(r, 0), election("a", 0)}}
	meta := func(namespace, name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(now.Add(-time.Minute))}
	}
	for n := range pods {
		node, name, mode := fmt.Sprint("node-", n/10), fmt.Sprint("v", n), corev1.ReadWriteOnce
		if shared {
			name, mode = "v", corev1.ReadWriteMany
		}
		if n%10 == 0 {
			o.Nodes = append(o.Nodes, &corev1.Node{ObjectMeta: meta("", node), Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}})
			o.CSINodes = append(o.CSINodes, &storagev1.CSINode{ObjectMeta: meta("", node), Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: driver, NodeID: node}}}})
		}
		if !shared || n == 0 {
			o.PVs = append(o.PVs, &store.PV{ObjectMeta: meta("", name), Spec: corev1.PersistentVolumeSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{mode}, ClaimRef: &corev1.ObjectReference{Namespace: "shop", Name: name},
				PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: name}},
			}})
			o.Claims = append(o.Claims, &corev1.PersistentVolumeClaim{
				ObjectMeta: meta("shop", name), Spec: corev1.PersistentVolumeClaimSpec{VolumeName: name}, Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound},
			})
		}
		if !shared || n%10 == 0 {
			va := &store.VA{ObjectMeta: meta("", volume.VAName(driver, name, node)), Spec: storagev1.VolumeAttachmentSpec{
				Attacher: driver, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &name},
			}}
			change(va)
			o.VAs = append(o.VAs, va)
		}
		o.Pods = append(o.Pods, &corev1.Pod{ObjectMeta: meta("shop", fmt.Sprint("pod-", n)), Status: corev1.PodStatus{Phase: corev1.PodPending}, Spec: corev1.PodSpec{
			NodeName: node, Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}},
		}})
	}
	return o
}

// BenchmarkNew has two sizes of each case, so that work which grows faster than the cluster shows.
func BenchmarkNew(b *testing.B) {
	attached := func(va *store.VA) { va.Finalizers, va.Status.Attached = []string{api.Finalizer(driver)}, true }
	for _, c := range []struct {
		name   string
		change func(*store.VA)
	}{
		{"attached", attached},
		{"attaching", func(*store.VA) {}},
		{"deleted", func(va *store.VA) { attached(va); va.DeletionTimestamp = &metav1.Time{Time: now} }},
		{"dangling", func(va *store.VA) { va.Spec.Source.PersistentVolumeName = new("gone-" + va.Name) }},
	} {
		for _, shared := range []bool{false, true} {
			for _, pods := range []int{2500, 10000} {
				b.Run(fmt.Sprintf("%s/shared=%v/%d", c.name, shared, pods), func(b *testing.B) {
					o := cluster(pods, shared, c.change)
					for b.Loop() {
						if inv := New(o); len(inv.Waits) != pods || inv.Driver(driver).Report() == nil {
							b.Fatalf("%d pods wait, and the lead is %s", len(inv.Waits), inv.Driver(driver).Lead)
						}
					}
				})
			}
		}
	}
}

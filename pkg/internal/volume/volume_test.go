package volume

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

func TestMigratedHandleIsRepairedOnlyForTheBackend(t *testing.T) {
	pv := &corev1.PersistentVolume{}
	pv.Spec.GCEPersistentDisk = &corev1.GCEPersistentDiskVolumeSource{PDName: "disk"}
	source, err := FromPV(DriverOf(pv), pv)
	if err != nil {
		t.Fatal(err)
	}
	if want := "kubernetes.io/csi/pd.csi.storage.gke.io^projects/UNSPECIFIED/zones/UNSPECIFIED/disks/disk"; string(source.UniqueName()) != want {
		t.Errorf("got %s, want %s", source.UniqueName(), want)
	}
	handle, err := Target{Volume: source.Volume, NodeID: "projects/p/zones/us-east1-b/instances/i"}.BackendHandle()
	if want := "projects/p/zones/us-east1-b/disks/disk"; err != nil || handle != want {
		t.Errorf("got %s, %v, want %s", handle, err, want)
	}
}

func TestAnnotationNeverMakesAnAttachmentYounger(t *testing.T) {
	made := time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)
	for text, want := range map[string]time.Time{
		"2026-01-01T00:00:00Z": made.AddDate(0, 0, -1),
		"2027-01-01T00:00:00Z": made,
		"yesterday":            {},
	} {
		va := &storagev1.VolumeAttachment{}
		va.Annotations = map[string]string{api.AnnotationAttachedSince: " " + text + "\n"}
		if got := AttachedSince(va, made); !got.Equal(want) {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

func TestRecordWithNoDateTakesThatOfItsPV(t *testing.T) {
	day := func(n int) time.Time { return time.Date(2026, 1, n, 0, 0, 0, 0, time.UTC) }
	dated := map[string]string{api.AnnotationAttachedSince: "2026-01-01T00:00:00Z"}
	for _, c := range []struct {
		annotations map[string]string
		own, want   time.Time
	}{{dated, time.Time{}, day(1)}, {dated, day(2), day(2)}, {nil, day(2), day(2)}, {nil, time.Time{}, time.Time{}}} {
		record := api.Record{Time: metav1.NewTime(day(3)), AttachedSince: metav1.NewTime(c.own)}
		if got := KeptSince(&metav1.ObjectMeta{Annotations: c.annotations}, record); !got.Equal(c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

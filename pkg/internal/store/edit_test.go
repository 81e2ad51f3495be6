package store

import (
	"maps"
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

func TestEditPV_NewRecordIgnoresDateOfEarlierRelease(t *testing.T) {
	getDay := func(day int) time.Time { return time.Date(2026, 1, day, 0, 0, 0, 0, time.UTC) }
	for _, expected := range []time.Time{getDay(3), {}} {
		pv := &PV{}
		pv.UID, pv.Annotations = "pv", map[string]string{api.AnnotationAttachedSince: stamp(getDay(1))}
		attachment := &model.Attachment{Target: volume.Target{Node: "a", NodeID: "i-0", UID: "va"}, AttachedSince: expected}
		edit, err := NewCodec("driver", nil, nil).editPV(plan.Step{Action: plan.Keep, Of: attachment}, pv, getDay(9))
		if err != nil {
			t.Fatal(err)
		}
		for _, key := range edit.Unset {
			delete(pv.Annotations, key)
		}
		maps.Copy(pv.Annotations, edit.Set)
		record, err := api.ParseRecord(api.RecordKey("a"), pv.Annotations[api.RecordKey("a")])
		if attachedSince := volume.KeptSince(pv, record); err != nil || !attachedSince.Equal(expected) {
			t.Errorf("the record is dated %v, expected %v (error %v)", attachedSince, expected, err)
		}
	}
}

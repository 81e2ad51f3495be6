package plan

import (
	"slices"
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// The model world changes a cache and tells of it in one step. The real cache takes two.
func TestARecordCountsBeforeItsNewsArrives(t *testing.T) {
	id, now := model.VolumeID{Handle: "disk"}, time.Now()
	pv := model.PV{Name: "pv", Version: "1", HasFinalizer: true, Deleting: true, Retiring: true}
	leftover := model.Attachment{Key: model.Key{Name: pv.Name}, State: model.Leftover, PV: pv.Name}
	stored := []model.Attachment{leftover}
	p := New(Env{
		Config: func() Config { return Config{} }, Window: func() gate.SettleWindow { return gate.SettleWindow{} }, Enqueue: func(model.VolumeID) {},
		Snapshot: func(_ model.VolumeID, only string) model.Snapshot {
			if only != model.AllAttachments {
				return model.Snapshot{PVs: []model.PV{pv}}
			}
			return model.Snapshot{PVs: []model.PV{pv}, Attachments: slices.Clone(stored)}
		},
	}, []model.VolumeID{id}, now)
	if step := p.Next(id, leftover.Key, now); step.Action != ReleasePV {
		t.Fatalf("with no record the step is %v", step.Action)
	}

	pv.Version = "2"
	stored = append(stored, model.Attachment{Key: model.Key{Name: pv.Name, Annotation: "record"}, State: model.Kept, PV: pv.Name})
	p.VolumeChanged(id, "another-va")
	if step := p.Next(id, leftover.Key, now); step.Action != Wait {
		t.Errorf("with a record the step is %v", step.Action)
	}
}

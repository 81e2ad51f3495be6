package history

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/text"
)

// FieldManager tells the history's writes from the planner's, in a PV's managed fields and in an audit log.
const FieldManager = "holdfast-history"

// appendTimeout is short, because a write that hangs keeps every other PV waiting.
const appendTimeout = 15 * time.Second

// appendTo adds a batch to the history that a PV has now. It is no error that the PV has gone.
func (w *Writer) appendTo(ctx context.Context, pv PV, b *batch) error {
	ctx, cancel := context.WithTimeout(kube.WithLane(ctx, "history"), appendTimeout)
	defer cancel()
	live, err := w.env.PVs.Get(ctx, pv.Name, metav1.GetOptions{})
	if err != nil {
		return unlessGone(err)
	}
	if live.UID != pv.UID || b.sent != "" && live.Annotations[api.AnnotationHistory] == b.sent {
		return nil
	}
	if b.sent, err = extended(live.Annotations, b.History); err != nil {
		return err
	}
	body, err := kube.Edit{Set: map[string]string{api.AnnotationHistory: b.sent}, IfUnchanged: true}.Body(live)
	if err != nil {
		return err
	}
	patched, err := w.env.PVs.Patch(ctx, pv.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{FieldManager: FieldManager})
	if err == nil {
		w.env.Wrote(patched)
	}
	return unlessGone(err)
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// extended returns the annotation's value with more entries.
func extended(annotations map[string]string, more api.History) (string, error) {
	h, err := api.ParseHistory(annotations)
	if errors.Is(err, api.ErrLaterVersion) {
		return "", fmt.Errorf("annotation %s is left alone: %w", api.AnnotationHistory, err)
	} else if err != nil {
		h.Add(api.HistoryEntry{Time: more.Entries[0].Time, Event: api.HistoryRestarted, Message: text.Clean("The history before this was " + err.Error())})
	}
	h.Dropped += more.Dropped
	for _, entry := range more.Entries {
		h.Add(entry)
	}
	return h.Encode(), nil
}

package api

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Annotations on a CSIDriver.
const (
	// AnnotationFrozenUntil is the RFC 3339 time until which every detach of the driver is held.
	AnnotationFrozenUntil = "holdfast.csi/frozen-until"
	// AnnotationFreezeNote holds a FreezeNote.
	AnnotationFreezeNote = "holdfast.csi/freeze-note"
	// AnnotationThawedWindow is the ID of a settle window that an operator has ended.
	AnnotationThawedWindow = "holdfast.csi/thawed-window"
)

// LongestFreeze keeps a mistyped year from freezing for ever.
const LongestFreeze = 30 * 24 * time.Hour

// MistypedFreeze is how long a freeze holds whose value cannot be understood.
const MistypedFreeze = time.Hour

// FrozenUntil returns the end of the freeze that the annotations carry, which may be past, or zero.
// A value that it does not understand is an error. FreezeEnd says how long that one holds.
func FrozenUntil(annotations map[string]string, now time.Time) (time.Time, error) {
	value, ok := annotations[AnnotationFrozenUntil]
	if !ok {
		return time.Time{}, nil
	}
	until, err := time.Parse(time.RFC3339, strings.ToUpper(strings.TrimSpace(value)))
	switch {
	case err != nil:
		return time.Time{}, fmt.Errorf("annotation %s is %.40q, which is no time like 2026-01-02T15:04:05Z", AnnotationFrozenUntil, value)
	case until.Sub(now) > LongestFreeze+time.Hour: // the hour is for the writer's clock
		return time.Time{}, fmt.Errorf("annotation %s is %.40q, which is more than 30 days away", AnnotationFrozenUntil, value)
	}
	return until, nil
}

// FreezeEnd is FrozenUntil for annotations that were written at a known time. Whoever mistypes a freeze
// still wants one, so it comes with an end too. A date that was too far away does not become valid by waiting.
func FreezeEnd(annotations map[string]string, writtenAt time.Time) (end time.Time, mistake error) {
	if end, mistake = FrozenUntil(annotations, writtenAt); mistake != nil {
		end = writtenAt.Add(MistypedFreeze).UTC()
	}
	return end, mistake
}

// FreezeNote says who asked for a freeze, and why. It is only for people.
type FreezeNote struct {
	// Until is the value of AnnotationFrozenUntil that it belongs to.
	Until  string `json:"until"`
	By     string `json:"by,omitempty"`
	Reason string `json:"reason,omitempty"`
}

type storedFreezeNote struct {
	Version int `json:"version"`
	FreezeNote
}

// Encode returns the annotation's value, in the current format version.
func (n FreezeNote) Encode() string { return encode(storedFreezeNote{FormatVersion, n}) }

// String words the note, to follow a freeze's end. It is "" for none.
func (n FreezeNote) String() (words string) {
	if n.By != "" {
		words = ", by " + n.By
	}
	if n.Reason != "" {
		words += fmt.Sprintf(", for the reason %q", n.Reason)
	}
	return words
}

// FreezeNoteOf returns the zero note if there is none, it cannot be read, or the freeze has been set anew by hand.
func FreezeNoteOf(annotations map[string]string) FreezeNote {
	if stored, err := decode[storedFreezeNote](annotations[AnnotationFreezeNote]); err == nil && stored.Until == annotations[AnnotationFrozenUntil] {
		return stored.FreezeNote
	}
	return FreezeNote{}
}

// FreezeWrittenAt returns when the API server took the CSIDriver's freeze, or zero if it has no record. The record
// is of its field manager's last change to the object, so it can be too late, and never too early.
func FreezeWrittenAt(driver metav1.Object) (at time.Time) {
	for _, entry := range driver.GetManagedFields() {
		var owned struct {
			Metadata struct {
				Annotations map[string]struct{} `json:"f:annotations"`
			} `json:"f:metadata"`
		}
		if entry.Time == nil || entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) != nil {
			continue
		}
		if _, ok := owned.Metadata.Annotations["f:"+AnnotationFrozenUntil]; ok && (at.IsZero() || entry.Time.Time.Before(at)) {
			at = entry.Time.Time
		}
	}
	return at
}

package api

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var written = time.Date(2026, 1, 2, 15, 0, 0, 0, time.UTC)

func TestMistypedFreezeEndsAnHourAfterItWasWritten(t *testing.T) {
	for value, c := range map[string]struct {
		lasts    time.Duration
		mistyped bool
	}{
		" 2026-01-02t18:00:00+01:00 ": {2 * time.Hour, false},
		"2026-01-02T14:00:00Z":        {-time.Hour, false},
		"2026-02-01T15:00:00Z":        {LongestFreeze, false},
		"2026-02-02T15:00:00Z":        {time.Hour, true},
		"2026-01-02 18:00":            {time.Hour, true},
		"":                            {time.Hour, true},
	} {
		end, mistake := FreezeEnd(map[string]string{AnnotationFrozenUntil: value}, written)
		if end.Sub(written) != c.lasts || (mistake != nil) != c.mistyped {
			t.Errorf("%q lasts %v, with the mistake %v", value, end.Sub(written), mistake)
		}
	}
}

func TestFreezeIsDatedByItsEarliestOwner(t *testing.T) {
	owns := func(key string, after time.Duration) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{
			Time:     new(metav1.NewTime(written.Add(after))),
			FieldsV1: metav1.NewFieldsV1(`{"f:metadata":{"f:annotations":{".":{},"f:` + key + `":{}}}}`),
		}
	}
	driver := &metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{}, owns(AnnotationThawedWindow, -time.Hour)}}
	if at := FreezeWrittenAt(driver); !at.IsZero() {
		t.Errorf("a freeze that nobody owns is dated %v", at)
	}
	driver.ManagedFields = append(driver.ManagedFields, owns(AnnotationFrozenUntil, time.Hour), owns(AnnotationFrozenUntil, 0), owns(AnnotationFrozenUntil, time.Minute))
	if at := FreezeWrittenAt(driver); !at.Equal(written) {
		t.Errorf("got %v, want %v", at, written)
	}
}

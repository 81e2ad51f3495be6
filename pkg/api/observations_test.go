package api

import (
	"errors"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var allObservations = Observations{
	ReferenceStatus: ReferenceStatus{Observed: true, Heartbeat: metav1.Unix(1767323045, 0), InUse: true, OutOfServiceTaint: true, ShutdownTaint: true},
	RestoreCutoff:   metav1.Unix(1767323000, 0), NodeRemovedInUse: true, ShutdownTaintStale: true, ListedOnlyAfterStage: true, Staged: true, PodsMarked: true,
}

func TestObservations_KeepVersion1Format(t *testing.T) {
	const version1 = `{"version":1,"referenceStatus":{"observed":true,"heartbeat":"2026-01-02T03:04:05Z","inUse":true,"outOfServiceTaint":true,"shutdownTaint":true},` +
		`"restoreCutoff":"2026-01-02T03:03:20Z","nodeRemovedInUse":true,"shutdownTaintStale":true,"listedOnlyAfterStage":true,"staged":true,"podsMarked":true}`
	if encoded := allObservations.Encode(); encoded != version1 {
		t.Errorf("Encode() = %s", encoded)
	}
	if parsed, err := ParseObservations(version1); err != nil || !parsed.Equal(allObservations) {
		t.Errorf("ParseObservations() = %+v, %v", parsed, err)
	}
	if _, err := ParseObservations(`{"version":2}`); !errors.Is(err, ErrLaterVersion) {
		t.Errorf("expected ErrLaterVersion for version 2, got %v", err)
	}
}

func TestObservations_EqualIgnoresWhatIsNotStored(t *testing.T) {
	other := allObservations
	other.RestoreCutoff.Time = other.RestoreCutoff.Add(time.Millisecond).In(time.FixedZone("east", 3600))
	if !other.Equal(allObservations) {
		t.Error("a time zone or a fraction of a second makes them differ")
	}
	other.ReferenceStatus.Heartbeat.Time = other.ReferenceStatus.Heartbeat.Add(time.Second)
	if other.Equal(allObservations) {
		t.Error("a later heartbeat does not make them differ")
	}
}

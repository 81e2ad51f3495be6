package api

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Observations are facts about an attachment that a leader has observed, and that no later read can show.
// A VolumeAttachment stores them in AnnotationObservations, and a Record in a field.
type Observations struct {
	// ReferenceStatus is the Node status that a later one must supersede before it confirms an unmount.
	ReferenceStatus ReferenceStatus `json:"referenceStatus,omitzero"`
	// RestoreCutoff is set if the detach was requested before that time, and etcd may have been restored to a snapshot of that time.
	RestoreCutoff metav1.Time `json:"restoreCutoff,omitzero"`
	// NodeRemovedInUse is true if the Node was deleted while it was Ready, not draining, and listed the volume in status.volumesInUse.
	NodeRemovedInUse bool `json:"nodeRemovedInUse,omitempty"`
	// ShutdownTaintStale is true if kubelet has reported since the cloud controller added the Node's present shutdown taint.
	ShutdownTaintStale bool `json:"shutdownTaintStale,omitempty"`
	// ListedOnlyAfterStage is true if the driver lists an attachment only after NodeStageVolume. A Record has no publish context to show that.
	ListedOnlyAfterStage bool `json:"listedOnlyAfterStage,omitempty"`
	// Staged is true if, on such a driver, that has happened since the last Publish.
	Staged bool `json:"staged,omitempty"`
	// PodsMarked is true while a pod on the node may have ConditionAttachmentLost for the volume.
	PodsMarked bool `json:"podsMarked,omitempty"`
}

// ReferenceStatus is the part of a Node that is compared with later versions of it.
type ReferenceStatus struct {
	// Observed is false in the zero value, which stands for no reference.
	Observed bool `json:"observed"`
	// Heartbeat is lastHeartbeatTime of the Ready condition, by kubelet's clock. If it is zero, any status supersedes the reference.
	Heartbeat metav1.Time `json:"heartbeat,omitzero"`
	// InUse is true if status.volumesInUse listed the volume.
	InUse bool `json:"inUse,omitempty"`
	// OutOfServiceTaint and ShutdownTaint are true if the Node had that taint, and has been seen with it ever since.
	OutOfServiceTaint bool `json:"outOfServiceTaint,omitempty"`
	ShutdownTaint     bool `json:"shutdownTaint,omitempty"`
}

type storedObservations struct {
	Version int `json:"version"`
	Observations
}

// Encode returns the value of AnnotationObservations, in the current format version.
func (o Observations) Encode() string { return encode(storedObservations{FormatVersion, o}) }

// Equal reports whether both have the same stored form.
func (o Observations) Equal(other Observations) bool { return o.normalize() == other.normalize() }

func (o Observations) normalize() Observations {
	o.RestoreCutoff.Time = o.RestoreCutoff.UTC().Truncate(time.Second)
	o.ReferenceStatus.Heartbeat.Time = o.ReferenceStatus.Heartbeat.UTC().Truncate(time.Second)
	return o
}

// ParseObservations reads the value of AnnotationObservations.
func ParseObservations(value string) (Observations, error) {
	stored, err := decode[storedObservations](value)
	return stored.Observations, err
}

package model

import "github.com/holdfast-csi/holdfast/pkg/internal/gate"

// Event is the reason of a Kubernetes Event.
type Event string

const (
	DetachHeld              Event = "DetachHeld"
	DetachWouldBeHeld       Event = "DetachWouldBeHeld"
	DetachOverridden        Event = "DetachOverridden"
	DetachFailed            Event = "DetachFailed"
	DetachUnverified        Event = "DetachUnverified"
	DetachVerifying         Event = "DetachVerifying"
	DetachedByBackend       Event = "DetachedByBackend"
	InvalidAnnotation       Event = "InvalidAnnotation"
	HandedBack              Event = "HandedBack"
	FinalizerBypassed       Event = "FinalizerBypassed"
	RecordRestored          Event = "RecordRestored"
	UnreadableRecord        Event = "UnreadableRecord"
	ForeignRecordDropped    Event = "ForeignRecordDropped"
	AttachmentLost          Event = "AttachmentLost"
	AttachmentRepaired      Event = "AttachmentRepaired"
	AttachmentReturned      Event = "AttachmentReturned"
	UnaccountedAttachment   Event = "UnaccountedAttachment"
	LostNodeReleased        Event = "LostNodeReleased"
	StaleAttachmentDeleted  Event = "StaleAttachmentDeleted"
	SettleExempted          Event = "SettleExempted"
	AttachmentRemade        Event = "AttachmentRemade"
	RemadeAttachmentDeleted Event = "RemadeAttachmentDeleted"
	PodEvicted              Event = "PodEvicted"
	EvictionBlocked         Event = "EvictionBlocked"
	NodeFailedOver          Event = "NodeFailedOver"
	NodeReturned            Event = "NodeReturned"
	DetachesFrozen          Event = "DetachesFrozen"
	DetachesThawed          Event = "DetachesThawed"
	VolumeDelayed           Event = "VolumeDelayed"
	PodRemoved              Event = "PodRemoved"
	WriteRefused            Event = "WriteRefused"
	ReleasedWithoutDetach   Event = "ReleasedWithoutDetach"
	DetachDeferred          Event = "DetachDeferred"
	OverrideRemoved         Event = "OverrideRemoved"
	MountRecovered          Event = "MountRecovered"
)

// IsWarning reports whether the event may need a person.
func (e Event) IsWarning() bool {
	switch e {
	case DetachVerifying, DetachedByBackend, ForeignRecordDropped, AttachmentRepaired, LostNodeReleased, StaleAttachmentDeleted,
		SettleExempted, AttachmentRemade, RemadeAttachmentDeleted, NodeReturned, DetachesThawed, MountRecovered:
		return false
	}
	return true
}

// Notice is something to tell people, as an Event and in the log.
type Notice struct {
	Event   Event
	Message string
	// Label is the hold reason, or the kind of override or exemption, for the event's metric.
	Label string
	// Mounted says that the deletion behind it hit a volume in use, and not only one that a new pod waits for.
	Mounted bool
	// ByHoldfast is true for an AttachmentLost that Holdfast's own Unpublish caused, under an override or --detach-gate=observe.
	ByHoldfast bool
	// PV names the PV that gets the event, if the attachment's own object does not.
	PV string
	// Pods get the event too.
	Pods []gate.Pod
}

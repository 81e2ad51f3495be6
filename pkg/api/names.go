// Package api holds the names and formats that Holdfast stores in a cluster.
// Every later release reads what is defined here.
package api

import (
	"fmt"
	"regexp"
	"strings"
)

// Annotations on a VolumeAttachment. Those of a hold, and Unmarked, also
// appear on a PersistentVolume, where they apply to its kept attachments.
const (
	// AnnotationNodeID is the node ID used for Publish, shared with the stock sidecar.
	AnnotationNodeID = "csi.alpha.kubernetes.io/node-id"
	// AnnotationSaved holds a Saved.
	AnnotationSaved = "holdfast.csi/attachment"
	// AnnotationHeld holds the Reason of a held detach.
	AnnotationHeld = "holdfast.csi/held"
	// AnnotationDetach, set to DetachAllow by an operator, opens the gate.
	AnnotationDetach = "holdfast.csi/detach"
	// AnnotationSettlingSince is no longer written. It is removed from objects on which an earlier release left it.
	AnnotationSettlingSince = "holdfast.csi/settling-since"
	// AnnotationSettledFor and AnnotationBrakedFor are the least time that the request has spent in settle windows,
	// and in the outage brake. The second is present once the brake has caught the node.
	AnnotationSettledFor = "holdfast.csi/settled-for"
	AnnotationBrakedFor  = "holdfast.csi/braked-for"
	// AnnotationUnmarked lists, as namespace/name/uid, the pods that lost the volume and could not be marked before its repair.
	AnnotationUnmarked = "holdfast.csi/unmarked"
	// AnnotationRepairing is present from before a drift repair until it succeeds.
	AnnotationRepairing = "holdfast.csi/repairing"
	// AnnotationDetaching is present from before an Unpublish of a volume that a pod wants, or may.
	AnnotationDetaching = "holdfast.csi/detaching"
	// AnnotationRemade marks a VolumeAttachment that Holdfast made after a hand-back.
	AnnotationRemade = "holdfast.csi/remade"
	// AnnotationAttachedSince is the RFC 3339 time at which an attachment was first asked for, on a VolumeAttachment that has taken over from a Record.
	// On a PersistentVolume, where it is no longer written, it dates the Records that have no date of their own.
	AnnotationAttachedSince = "holdfast.csi/attached-since"
	// AnnotationObservations holds the Observations of a VolumeAttachment.
	AnnotationObservations = "holdfast.csi/observations"
)

// Conditions on a pod.
const (
	// ConditionAttachmentLost says that the pod started before its volume was dropped.
	ConditionAttachmentLost = "holdfast.csi/AttachmentLost"
	// ConditionLostMount identifies the mount that ConditionAttachmentLost is about. Its message is the
	// node's bootID and the time of the pod's sandbox, separated by a space.
	ConditionLostMount = "holdfast.csi/LostMount"
	// ConditionHandedBack says that the VolumeAttachment of the pod's volume was deleted and handed back.
	ConditionHandedBack = "holdfast.csi/HandedBack"
)

// LostPrefix starts the type of each condition by which a driver's attacher says which volume a pod has lost.
func LostPrefix(driver string) string { return "holdfast.csi/lost-" + hash(driver)[:8] + "-" }

// LostCondition is the type of that condition for one volume.
func LostCondition(driver, handle string) string { return LostPrefix(driver) + hash(handle) }

// TaintValue tells Holdfast's own out-of-service taint from an operator's.
const TaintValue = "holdfast"

// AnnotationOffSince is on a Node whose machine the cloud has called off. It has the time of kubelet's last
// report, and counts until the next, for as long as Holdfast's out-of-service taint is there.
const AnnotationOffSince = "holdfast.csi/off-since"

// TaintDeadMount is the key of the NoSchedule taint that keeps an evicted pod's successor off its node.
const TaintDeadMount = "holdfast.csi/dead-mount"

// DetachAllow is the one value that AnnotationDetach takes.
const DetachAllow = "allow"

// Reason says why a detach is held.
type Reason string

const (
	InUse            Reason = "InUse"
	Settling         Reason = "Settling"
	ProbeFailed      Reason = "ProbeFailed"
	Unconfirmed      Reason = "Unconfirmed"
	FactsUnavailable Reason = "FactsUnavailable"
	Outage           Reason = "Outage"
	Frozen           Reason = "Frozen"
)

// Reasons lists every hold reason.
func Reasons() []Reason {
	return []Reason{InUse, Settling, ProbeFailed, Unconfirmed, FactsUnavailable, Outage, Frozen}
}

// Allowed reports whether the annotations carry the operator's override.
// A value that it does not understand is an error, and no override.
func Allowed(annotations map[string]string) (bool, error) {
	value, ok := annotations[AnnotationDetach]
	if !ok {
		return false, nil
	}
	if !strings.EqualFold(strings.TrimSpace(value), DetachAllow) {
		return false, fmt.Errorf("annotation %s is %.40q, but its only value is %q", AnnotationDetach, value, DetachAllow)
	}
	return true, nil
}

// FinalizerPrefix starts the finalizer of every driver's attacher.
const FinalizerPrefix = "external-attacher/"

// Finalizer is the driver's finalizer on VolumeAttachments and PersistentVolumes.
func Finalizer(driver string) string { return FinalizerPrefix + sanitize(driver) }

// LeaseName is the driver's leader election Lease.
func LeaseName(driver string) string { return sanitize("external-attacher-leader-" + driver) }

// ReportName is the Lease on which the driver's leading sidecar reports to the plugin.
func ReportName(driver string) string { return strings.ToLower(sanitize("holdfast-report-" + driver)) }

var notInName = regexp.MustCompile(`[^a-zA-Z0-9-]`)

func sanitize(name string) string {
	name = notInName.ReplaceAllString(name, "-")
	if strings.HasSuffix(name, "-") {
		return name + "X"
	}
	return name
}

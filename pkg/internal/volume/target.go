package volume

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

// Target is a volume on a node.
type Target struct {
	Volume
	Node string
	// NodeID is the ID that was used for Publish, or "" if none is stored.
	NodeID string
	// UID is that of the VA, or of the one that a record stands for.
	UID types.UID
	// MarksDetach is api.Saved's.
	MarksDetach bool
}

// Attached returns what a VA attached: the saved details, or for a VA of the
// stock sidecar its source. pv is the PV that it names, or nil.
func Attached(va *storagev1.VolumeAttachment, pv *corev1.PersistentVolume) (Target, error) {
	// The shared annotation wins: after a rollback, the stock sidecar updates only that.
	att := Target{Node: va.Spec.NodeName, UID: va.UID, NodeID: strings.TrimSpace(va.Annotations[api.AnnotationNodeID])}
	value, ok := va.Annotations[api.AnnotationSaved]
	if !ok {
		source, err := FromVA(va, pv)
		att.Volume = source.Volume
		return att, err
	}
	saved, err := api.ParseSaved(value)
	if err != nil {
		return att, fmt.Errorf("annotation %s is %w; remove it to use the PersistentVolume instead", api.AnnotationSaved, err)
	}
	att.NodeID, att.MarksDetach = cmp.Or(att.NodeID, saved.NodeID), saved.MarksDetach
	att.Volume = Volume{
		Driver: va.Spec.Attacher, Handle: saved.VolumeHandle, Claim: saved.Claim, Secret: saved.Secret,
		MultiNode: saved.MultiNode, Migrated: saved.Migrated,
	}
	return att, nil
}

// Kept returns what a record on the PV stands for.
func Kept(driver string, pv *corev1.PersistentVolume, record api.Record) (Target, error) {
	source, err := FromPV(driver, pv)
	source.Claim = cmp.Or(record.Claim, source.Claim)
	return Target{Volume: source.Volume, Node: record.Node, NodeID: record.NodeID, UID: record.AttachmentUID}, err
}

// VAName is the controller manager's name for the VA of a volume on a node.
func VAName(driver, handle, node string) string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(handle+driver+node)))
}

// Annotations returns what a VA must store for Attached to return a.
func (a Target) Annotations() map[string]string {
	saved := api.Saved{
		VolumeHandle: a.Handle, NodeID: a.NodeID, Claim: a.Claim, Secret: a.Secret,
		MultiNode: a.MultiNode, Migrated: a.Migrated, MarksDetach: a.MarksDetach,
	}
	return map[string]string{api.AnnotationNodeID: a.NodeID, api.AnnotationSaved: saved.Encode()}
}

// BackendHandle is the handle as the backend reports it. Translation leaves
// some in-tree handles incomplete, and the node ID completes them.
func (a Target) BackendHandle() (string, error) {
	if !a.Migrated || !IsMigrated(a.Driver) {
		return a.Handle, nil
	}
	return translator.RepairVolumeHandle(a.Driver, a.Handle, a.NodeID)
}

// AttachedSince is when an attachment was first asked for, given its VA or its record's PV, and when that VA or record was made.
// It is zero if the annotation is damaged.
func AttachedSince(obj metav1.Object, made time.Time) time.Time {
	if text, ok := obj.GetAnnotations()[api.AnnotationAttachedSince]; ok {
		if since, _ := time.Parse(time.RFC3339, strings.TrimSpace(text)); since.Before(made) {
			return since
		}
	}
	return made
}

// KeptSince is when a record's attachment was first asked for, or zero. Release 060a05a stored that beside the record.
func KeptSince(pv metav1.Object, record api.Record) time.Time {
	if _, ok := pv.GetAnnotations()[api.AnnotationAttachedSince]; ok && record.AttachedSince.IsZero() {
		return AttachedSince(pv, record.Time.Time)
	}
	return record.AttachedSince.Time
}

// IsListedOnlyAfterStage reports whether a publish context comes from Cinder's --attach-mode=direct.
// That driver's probes and listings show an attachment only once NodeStageVolume has completed it.
func IsListedOnlyAfterStage(publishContext map[string]string) bool {
	return publishContext["AttachmentID"] != "" && publishContext["ConnectionInfo"] != ""
}

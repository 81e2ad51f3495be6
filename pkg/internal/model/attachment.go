package model

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// State is where an attachment stands. docs/architecture.md has the diagram.
type State uint8

// The states of a VolumeAttachment (VA), then those of what is kept on a PersistentVolume (PV).
const (
	// Asked is a new VA. Nothing has been published for it.
	Asked State = iota + 1
	// Attaching is a VA whose Publish may have been made, and has not succeeded.
	Attaching
	// Attached is a VA whose Publish has succeeded.
	Attached
	// Repairing is an attached VA for which a second Publish may have been made.
	Repairing
	// Deleted is a VA that only our finalizer keeps, or ours among others.
	Deleted

	// Kept is a record that stands in for a VA.
	Kept
	// Detaching is a record for which an Unpublish may have been made.
	Detaching
	// Presumed is the note of a detach that counts as done without proof.
	Presumed
	// Unreadable is a record that is damaged, or of a later release.
	Unreadable
	// Foreign is a record that was written for another PV: one that this has replaced, or one of another cluster.
	Foreign
	// Leftover is our finalizer on a PV that is leaving, or annotations that outlived its records.
	Leftover

	// Orphaned is an attachment whose VA or record another writer has removed. Only this process knows of it.
	Orphaned
)

func (s State) String() string {
	return [...]string{"", "Asked", "Attaching", "Attached", "Repairing", "Deleted", "Kept", "Detaching", "Presumed", "Unreadable", "Foreign", "Leftover", "Orphaned"}[s]
}

// Key names an attachment.
type Key struct {
	// Name is the VA's, or for what is kept on a PV the PV's.
	Name string
	// UID is the VA's, or that of the VA which a record stands for.
	UID types.UID
	// Annotation is a record's key.
	Annotation string
}

// Attachment is a VA or a record: a reason to believe that a node has the volume, or should.
type Attachment struct {
	Key   Key
	State State
	// Target is what may be attached. For an Asked VA it is what would be.
	volume.Target
	// CurrentID is the ID that the node has now, or "".
	CurrentID string
	// PV is the name of the attachment's PV, or "" for an inline volume.
	PV string
	// Version is the resourceVersion of the VA, or of the PV that the attachment is kept on.
	Version string
	// CreatedAt is when the VA was made, or the record written. Since is that, or the VA's deletion.
	CreatedAt, Since time.Time
	// AttachedSince is when the attachment was asked for, or zero if nothing tells. It passes from a VA to its record, and back.
	AttachedSince time.Time
	// StoredObservations is what the VA or record has. Observations adds what this process has yet to store.
	StoredObservations, Observations api.Observations
	// PublishContext is the VA's status.attachmentMetadata. It can hold storage credentials.
	PublishContext map[string]string

	// Err says why it cannot be told what the attachment attached. NodeID is "" then.
	Err string
	// PublishError says why no Publish can be made.
	PublishError string
	// PVMissing says that the VA names a PV that does not exist.
	PVMissing bool

	// WasAttached says that a Publish has succeeded, and Publishing that a later one may have been made.
	WasAttached, Publishing bool
	// HasFinalizer says that the VA has our finalizer, and Saved that it has the details of its attachment.
	HasFinalizer, Saved bool
	// HasDetachIntent is the mark of an Unpublish: on a Deleted VA one that a pod may have wanted undone, and on a Presumed note one that timed out.
	HasDetachIntent bool
	// Recreated says that Holdfast made the VA.
	Recreated bool
	// Shared says that the VA has other finalizers, or that the PV has other records.
	Shared bool

	// Allowed is the operator's override. OverrideError says what is wrong with its value.
	Allowed       bool
	OverrideError string
	// Held, Waited and the errors are what the object shows now.
	Held                     api.Reason
	Elapsed                  gate.ElapsedHolds
	AttachError, DetachError string
	// UnmarkedPods are pods that a leader had yet to mark when it published the volume again.
	UnmarkedPods []gate.Pod
}

// IsActiveVA reports whether the attachment is a VA that is not being deleted.
func (a *Attachment) IsActiveVA() bool { return a.State < Deleted }

// IsVA reports whether the attachment is a VA.
func (a *Attachment) IsVA() bool { return a.State <= Deleted }

// IsRecord reports whether the attachment is a record that can be read.
func (a *Attachment) IsRecord() bool { return a.State == Kept || a.State == Detaching }

// MayBeAttached reports whether the node may have the volume. Even a Publish that failed may have attached it.
func (a *Attachment) MayBeAttached() bool {
	return a.State != Asked && a.State != Presumed && a.State != Leftover
}

// IsPublishComplete reports whether a Publish has succeeded, and no other can be in flight.
func (a *Attachment) IsPublishComplete() bool { return a.Err == "" && a.WasAttached && !a.Publishing }

// HasNodeIDChanged reports whether the node has another ID than the one in the attachment.
func (a *Attachment) HasNodeIDChanged() bool {
	return a.Err == "" && a.CurrentID != "" && a.CurrentID != a.NodeID
}

// GetSubject is the attachment as the gate names it.
func (a *Attachment) GetSubject() gate.Subject {
	return gate.Subject{Handle: a.Handle, NodeID: a.NodeID, UID: a.UID}
}

// Describe names the attachment for a person.
func (a *Attachment) Describe() string {
	switch {
	case a.IsVA():
		return fmt.Sprintf("VolumeAttachment %s on node %s", a.Key.Name, a.Node)
	case a.State == Unreadable:
		return fmt.Sprintf("the unreadable record %s of PersistentVolume %s", a.Key.Annotation, a.PV)
	case a.State == Orphaned:
		return "the unrecorded attachment on node " + a.Node
	}
	return fmt.Sprintf("the attachment that PersistentVolume %s keeps on node %s", a.PV, a.Node)
}

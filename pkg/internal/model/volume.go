// Package model is what the API server and the backend say of attachments: data, and no rules.
package model

import (
	"slices"
	"strings"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// VolumeID names a volume by its handle. A VA whose handle cannot be told is a volume of its own.
type VolumeID struct{ Handle, VA string }

// AllAttachments stands for all of a volume, where the name of one of its VAs could stand.
const AllAttachments = ""

// Snapshot is what the caches hold of a volume.
type Snapshot struct {
	Attachments []Attachment
	PVs         []PV
	// Moved reports whether a VA that is not among them lives on as another volume's.
	Moved func(Key) bool
}

// PV is a PersistentVolume of the volume.
type PV struct {
	Name, Version string
	// Deleting says that it can take no new finalizer. Retiring says that it is deleted, or no longer our driver's.
	HasFinalizer, Deleting, Retiring bool
	// ReferencedByVA says that a VA names it, and HasStaleAnnotations that it has no record but annotations that speak of one.
	ReferencedByVA, HasStaleAnnotations bool
}

// Placement is where the backend says that a volume is published.
type Placement struct {
	// Detaching has those of NodeIDs from which a detach is still to land.
	NodeIDs, Detaching []string
	// Authoritative is false if the answer proves nothing. VolumeNotFound says that the backend knows no such volume, and NotQueried that it could not.
	Authoritative, VolumeNotFound, NotQueried bool
}

// Node is what a Node says of itself and of all its volumes.
type Node struct {
	gate.Node
	VolumesInUse, VolumesAttached []string
}

// ForVolume narrows the node to one volume.
func (n Node) ForVolume(v volume.Volume) gate.Node {
	name := string(v.UniqueName())
	n.InVolumesInUse, n.InVolumesAttached = slices.Contains(n.VolumesInUse, name), slices.Contains(n.VolumesAttached, name)
	return n.Node
}

// ParseHandle returns the handle in an entry of VolumesInUse, if that is one of the driver's.
func ParseHandle(driver, name string) (string, bool) {
	return strings.CutPrefix(name, string(volume.Volume{Driver: driver}.UniqueName()))
}

// VolumeError is an error as a VA's status shows it.
type VolumeError struct {
	Text string
	// Code is the gRPC code, or 0 if the driver was not the cause.
	Code int32
	// Detach says that it belongs in detachError, and Transient that it usually ends by itself within seconds.
	Detach, Transient bool
}

// Unaccounted is one of our volumes on a machine, with no VolumeAttachment or record. Node is "" unless the machine is one of the cluster's.
type Unaccounted struct{ Handle, PV, NodeID, Node string }

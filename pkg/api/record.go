package api

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// RecordPrefix starts the PersistentVolume annotations that hold a Record.
const RecordPrefix = "holdfast.csi/kept-"

// PresumedPrefix starts those that hold the Record of a presumed detach: one
// that counts as done, though the volume may show on its node again.
const PresumedPrefix = "holdfast.csi/presumed-"

// Record is a kept attachment. It stands in for a VolumeAttachment that was
// deleted wrongly and released without Unpublish.
type Record struct {
	Version       int         `json:"version"`
	Node          string      `json:"node"`
	NodeID        string      `json:"nodeID"`
	AttachmentUID types.UID   `json:"attachmentUID"`
	VolumeUID     types.UID   `json:"pvUID"`
	Time          metav1.Time `json:"time"`
	Claim         *Ref        `json:"claim,omitempty"`
	// AttachedSince is when the attachment was first asked for, if that is known.
	AttachedSince metav1.Time `json:"attachedSince,omitzero"`
	// Publishing means that a Publish may still be in flight, so a probe that
	// shows the volume gone proves nothing.
	Publishing bool `json:"publishing,omitempty"`
	// Detaching means that an Unpublish may be in flight, so no new
	// VolumeAttachment can take the attachment over.
	Detaching    bool         `json:"detaching,omitempty"`
	Observations Observations `json:"observations,omitzero"`
}

// RecordKey is the annotation for a node's Record. The name is hashed because
// a node's name can be longer than an annotation's.
func RecordKey(node string) string { return RecordPrefix + hash(node) }

// PresumedKey is the annotation for a detach that is presumed from a node ID.
func PresumedKey(nodeID string) string { return PresumedPrefix + hash(nodeID) }

func hash(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:12])
}

// Encode returns the annotation's value, in the current format version.
func (r Record) Encode() string {
	r.Version = FormatVersion
	return encode(r)
}

// ParseRecord reads the annotation with the given key and value.
func ParseRecord(key, value string) (Record, error) {
	r, err := decode[Record](value)
	switch {
	case err != nil:
		return Record{}, err
	case r.Node == "" || r.NodeID == "" || r.AttachmentUID == "" || r.VolumeUID == "" || r.Time.IsZero():
		return Record{}, errors.New("damaged: it needs node, nodeID, attachmentUID, pvUID and time")
	case r.Claim.incomplete():
		return Record{}, errors.New("damaged: claim needs a namespace and a name")
	case key != RecordKey(r.Node) && key != PresumedKey(r.NodeID):
		return Record{}, fmt.Errorf("damaged: the record of node %.253q belongs under %s", r.Node, RecordKey(r.Node))
	}
	return r, nil
}

// Entry is one record annotation. If Err is set, Record is empty.
type Entry struct {
	Key    string
	Record Record
	Err    error
}

// Records returns the record annotations of a PersistentVolume, ordered by key.
func Records(annotations map[string]string) []Entry {
	var entries []Entry
	for key, value := range annotations {
		if strings.HasPrefix(key, RecordPrefix) {
			record, err := ParseRecord(key, value)
			entries = append(entries, Entry{Key: key, Record: record, Err: err})
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries
}

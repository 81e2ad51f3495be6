package api

import "errors"

// Saved is what a detach needs, stored on the VolumeAttachment before Publish
// so that it outlives the PersistentVolume and the CSINode.
type Saved struct {
	Version      int    `json:"version"`
	VolumeHandle string `json:"volumeHandle"`
	NodeID       string `json:"nodeID"`
	Claim        *Ref   `json:"claim,omitempty"`
	// Secret names the publish Secret. Its content is never stored.
	Secret    *Ref `json:"secret,omitempty"`
	MultiNode bool `json:"multiNode,omitempty"`
	Migrated  bool `json:"migrated,omitempty"`
	// MarksDetach says that AnnotationDetaching precedes every Unpublish but that of a volume which was seen to be unwanted.
	MarksDetach bool `json:"marksDetach,omitempty"`
}

// Encode returns the value of AnnotationSaved, in the current format version.
func (s Saved) Encode() string {
	s.Version = FormatVersion
	return encode(s)
}

// ParseSaved reads the value of AnnotationSaved.
func ParseSaved(value string) (Saved, error) {
	s, err := decode[Saved](value)
	switch {
	case err != nil:
		return Saved{}, err
	case s.VolumeHandle == "":
		return Saved{}, errors.New("damaged: no volumeHandle")
	case s.NodeID == "":
		return Saved{}, errors.New("damaged: no nodeID")
	case s.Claim.incomplete() || s.Secret.incomplete():
		return Saved{}, errors.New("damaged: claim and secret need a namespace and a name")
	}
	return s, nil
}

package api

import (
	"encoding/json"
	"errors"
	"fmt"
)

// FormatVersion is the version of Saved, Record, Observations, History and FreezeNote that this release writes.
const FormatVersion = 1

// ErrLaterVersion marks a stored value that a later release wrote.
var ErrLaterVersion = errors.New("written by a later release")

// Ref names a namespaced object.
type Ref struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (r Ref) String() string { return r.Namespace + "/" + r.Name }

func (r *Ref) incomplete() bool { return r != nil && (r.Namespace == "" || r.Name == "") }

type stored interface {
	Saved | Record | storedObservations | storedHistory | storedFreezeNote
}

// decode reads the version first, because a later format may reuse a field
// name with another type.
func decode[T stored](value string) (T, error) {
	var out T
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal([]byte(value), &head); err != nil {
		return out, fmt.Errorf("damaged: %w", err)
	}
	if head.Version > FormatVersion {
		return out, fmt.Errorf("%w: format version %d, and this one reads up to %d", ErrLaterVersion, head.Version, FormatVersion)
	}
	if head.Version < 1 {
		return out, errors.New("damaged: no format version")
	}
	if err := json.Unmarshal([]byte(value), &out); err != nil {
		return out, fmt.Errorf("damaged: %w", err)
	}
	return out, nil
}

func encode[T stored](value T) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // only a time could fail, and none that was parsed or is the present does
	}
	return string(data)
}

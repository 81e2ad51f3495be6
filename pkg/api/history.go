package api

import (
	"errors"
	"slices"
	"strings"
	"time"
)

// AnnotationHistory holds the History of a PersistentVolume.
const AnnotationHistory = "holdfast.csi/history"

// The events that only a History has. All others are the reasons of Kubernetes Events.
const (
	// HistoryDetached ends a detach that was held, or had trouble. Its Reason is that of the last hold, if any.
	HistoryDetached = "Detached"
	// HistoryReattached ends a hand-back: a new VolumeAttachment has taken over from the record.
	HistoryReattached = "Reattached"
	// HistoryRestarted begins a History that replaces a damaged one.
	HistoryRestarted = "HistoryRestarted"
)

// The bounds of a History. Every watcher of PersistentVolumes pays for its size.
const (
	MaxHistoryEntries = 24
	MaxHistoryBytes   = 8 << 10

	maxHistoryMessage = 512
	maxHistoryName    = 253
	// foldWithin is the longest pause after which an entry still counts as a repeat. Some complaints come once an hour.
	foldWithin = 2 * time.Hour
)

// HistoryEntry is something out of the ordinary that happened to a volume. Its times are the API server's.
type HistoryEntry struct {
	Time time.Time `json:"time"`
	// Node is "" if it is not known.
	Node  string `json:"node,omitempty"`
	Event string `json:"event"`
	// Reason is the hold reason, or the kind of override or exemption, if the event has one.
	Reason string `json:"reason,omitempty"`
	// Message is the evidence. Of repeats, it is the last one's.
	Message string `json:"message,omitempty"`
	// Count and Last are zero unless repeats were folded in. Count includes the first, which was at Time.
	Count int       `json:"count,omitempty"`
	Last  time.Time `json:"last,omitzero"`
}

// Times is how often it happened.
func (e HistoryEntry) Times() int { return max(1, e.Count) }

// Latest is when it last happened.
func (e HistoryEntry) Latest() time.Time {
	if e.Last.IsZero() {
		return e.Time
	}
	return e.Last
}

func (e HistoryEntry) repeats(earlier HistoryEntry) bool {
	return e.Event == earlier.Event && e.Reason == earlier.Reason && e.Node == earlier.Node && e.Time.Sub(earlier.Latest()) <= foldWithin
}

// History is for people. No decision rests on it.
type History struct {
	// Entries are oldest first, by when each last happened. So the final one says how things were left.
	Entries []HistoryEntry `json:"entries"`
	// Dropped is how many older entries have made room.
	Dropped int `json:"dropped,omitempty"`
}

type storedHistory struct {
	Version int `json:"version"`
	History
}

// Add appends an entry, or folds it into a recent one like it, and drops the oldest that no longer fit.
func (h *History) Add(e HistoryEntry) {
	e.Time, e.Last = e.Time.UTC().Truncate(time.Second), e.Last.UTC().Truncate(time.Second)
	e.Node, e.Event, e.Reason = cut(e.Node, maxHistoryName), cut(e.Event, maxHistoryName), cut(e.Reason, maxHistoryName)
	e.Message = cut(e.Message, maxHistoryMessage)
	if i := slices.IndexFunc(h.Entries, e.repeats); i >= 0 {
		e.Time, e.Last, e.Count = h.Entries[i].Time, e.Latest(), h.Entries[i].Times()+e.Times()
		h.Entries = slices.Delete(h.Entries, i, i+1)
	}
	h.Entries = append(h.Entries, e)
	for len(h.Entries) > MaxHistoryEntries || len(h.Encode()) > MaxHistoryBytes {
		h.Entries, h.Dropped = slices.Delete(h.Entries, 0, 1), h.Dropped+1
	}
}

// cut returns s as valid UTF-8 of at most limit bytes.
func cut(s string, limit int) string {
	const mark = "..."
	if s = strings.ToValidUTF8(s, "?"); len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit-len(mark)], "") + mark
}

// Encode returns the annotation's value, in the current format version.
func (h *History) Encode() string { return encode(storedHistory{FormatVersion, *h}) }

// ParseHistory reads the history in a PersistentVolume's annotations. If there is none, it is empty.
func ParseHistory(annotations map[string]string) (History, error) {
	value, ok := annotations[AnnotationHistory]
	if !ok {
		return History{}, nil
	}
	stored, err := decode[storedHistory](value)
	switch {
	case err != nil:
		return History{}, err
	case slices.ContainsFunc(stored.Entries, func(e HistoryEntry) bool { return e.Event == "" || e.Time.IsZero() }):
		return History{}, errors.New("damaged: each entry needs time and event")
	case slices.ContainsFunc(stored.Entries, func(e HistoryEntry) bool { return !encodable(e.Time) || !encodable(e.Last) }):
		return History{}, errors.New("damaged: a time is not RFC 3339")
	case stored.Dropped < 0:
		return History{}, errors.New("damaged: dropped is negative")
	}
	return stored.History, nil
}

// encodable is needed because Go reads time zones that it refuses to write.
func encodable(t time.Time) bool {
	_, err := t.MarshalJSON()
	return err == nil
}

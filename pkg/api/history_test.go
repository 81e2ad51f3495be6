package api

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"
)

// historyV1 is what format version 1 stores. Every later release must read it.
const historyV1 = `{"version":1,"entries":[` +
	`{"time":"2026-01-02T03:04:05Z","node":"node-1","event":"DetachHeld","reason":"InUse","message":"a pod uses it","count":3,"last":"2026-01-02T03:14:05Z"},` +
	`{"time":"2026-01-02T03:24:05Z","event":"Detached"}],"dropped":2}`

var night = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

func parseHistory(value string) (History, error) {
	return ParseHistory(map[string]string{AnnotationHistory: value})
}

func TestHistoryVersion1IsReadWhole(t *testing.T) {
	want := History{Dropped: 2, Entries: []HistoryEntry{
		{Time: night, Node: "node-1", Event: "DetachHeld", Reason: "InUse", Message: "a pod uses it", Count: 3, Last: night.Add(10 * time.Minute)},
		{Time: night.Add(20 * time.Minute), Event: HistoryDetached},
	}}
	if got, err := parseHistory(historyV1); err != nil || !reflect.DeepEqual(got, want) || got.Encode() != historyV1 {
		t.Errorf("%s, %v", got.Encode(), err)
	}
	if got, err := ParseHistory(nil); err != nil || len(got.Entries) > 0 {
		t.Errorf("no annotation: %v, %v", got, err)
	}
}

func TestUnreadableHistoryNamesItsCause(t *testing.T) {
	for value, cause := range map[string]string{
		"": "damaged", "null": "no format version", `{"version":1,"entries":7}`: "damaged", `{"version":1,"dropped":-1}`: "negative",
		`{"version":1,"entries":[{"event":"A"}]}`:                                    "needs time and event",
		`{"version":1,"entries":[{"time":"2026-01-02T03:04:05Z"}]}`:                  "needs time and event",
		`{"version":1,"entries":[{"time":"2026-01-02T03:04:05+24:00","event":"A"}]}`: "damaged",
		`{"version":2,"entries":7}`:                                                  "format version 2",
	} {
		if _, err := parseHistory(value); err == nil || !strings.Contains(err.Error(), cause) || errors.Is(err, ErrLaterVersion) != (cause == "format version 2") {
			t.Errorf("%q: %v", value, err)
		}
	}
}

func TestFlappingFaultPushesNothingOut(t *testing.T) {
	var h History
	h.Add(HistoryEntry{Time: night, Event: "HandedBack"})
	for i := range 201 {
		h.Add(HistoryEntry{Time: night.Add(time.Duration(i) * time.Minute), Event: []string{"Lost", "Repaired"}[i%2], Message: fmt.Sprint(i)})
	}
	want := History{Entries: []HistoryEntry{
		{Time: night, Event: "HandedBack"},
		{Time: night.Add(time.Minute), Event: "Repaired", Message: "199", Count: 100, Last: night.Add(199 * time.Minute)},
		{Time: night, Event: "Lost", Message: "200", Count: 101, Last: night.Add(200 * time.Minute)},
	}}
	if h.Encode() != want.Encode() {
		t.Error(h.Encode())
	}
}

func TestOnlyRepeatsAreFolded(t *testing.T) {
	for name, second := range map[string]HistoryEntry{
		"event":  {Time: night, Node: "a", Event: "DetachWouldBeHeld", Reason: "InUse"},
		"reason": {Time: night, Node: "a", Event: "DetachHeld", Reason: "Frozen"},
		"node":   {Time: night, Node: "b", Event: "DetachHeld", Reason: "InUse"},
		"time":   {Time: night.Add(foldWithin + time.Second), Node: "a", Event: "DetachHeld", Reason: "InUse"},
	} {
		var h History
		h.Add(HistoryEntry{Time: night, Node: "a", Event: "DetachHeld", Reason: "InUse"})
		if h.Add(second); len(h.Entries) != 2 {
			t.Errorf("another %s: %s", name, h.Encode())
		}
	}
}

func TestHistoryStaysInBoundsAndKeepsTheNewest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// JSON takes six bytes for a "<".
		words := rapid.Custom(func(t *rapid.T) string {
			return strings.Repeat(rapid.SampledFrom([]string{"a", "<", "é", "世", "\xff", `"`}).Draw(t, "letter"), rapid.IntRange(0, 1000).Draw(t, "length"))
		})
		if rapid.Bool().Draw(t, "short") {
			words = rapid.Just("")
		}
		var h History
		for i := range rapid.IntRange(1, 2*MaxHistoryEntries).Draw(t, "entries") {
			event := fmt.Sprint(i)
			h.Add(HistoryEntry{Time: night, Event: event, Node: words.Draw(t, "node"), Reason: words.Draw(t, "reason"), Message: words.Draw(t, "message")})
			read, err := parseHistory(h.Encode())
			if err != nil || !reflect.DeepEqual(read, h) || len(h.Encode()) > MaxHistoryBytes || len(h.Entries) > MaxHistoryEntries || len(h.Entries)+h.Dropped != i+1 {
				t.Fatalf("%s, %v", h.Encode(), err)
			}
			if last := h.Entries[len(h.Entries)-1]; last.Event != event || len(last.Message) > maxHistoryMessage || !utf8.ValidString(last.Message) {
				t.Fatalf("the last is %+v", last)
			}
		}
	})
}

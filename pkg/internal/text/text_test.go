package text

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestCleanKeepsTextAndDropsControls(t *testing.T) {
	if got := Clean("größe\x1b[2J\n\u202e\xff."); got != "größe [2J  \ufffd." {
		t.Errorf("got %q", got)
	}
}

func TestCleanCutsBetweenCharacters(t *testing.T) {
	got := Clean(strings.Repeat("é", MessageLimit))
	if len(got) > MessageLimit || !utf8.ValidString(got) || !strings.HasSuffix(got, "é...") {
		t.Errorf("got %d bytes: %q", len(got), got)
	}
}

package gate

import (
	"strings"
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

func TestFreezeEndsByOurClockAndShowsTheOperators(t *testing.T) {
	written := time.Date(2001, 2, 3, 4, 5, 6, 0, time.FixedZone("", 3600))
	for says, mistake := range map[string]string{
		"until 2001-02-03T04:05:06+01:00":                     "",
		"+01:00, an hour after a mistyped freeze: it is junk": "it is junk",
	} {
		f := Input{Usage: VolumeUsage{Freeze: Freeze{Until: now.Add(time.Minute), End: written, ParseError: mistake}}}
		if v := checkNotFrozen(f, now); v.Reason != api.Frozen || v.EndsIn != time.Minute || !strings.HasSuffix(v.Message, says) {
			t.Errorf("got %+v, want a minute's hold that says %q", v, says)
		}
		if v := checkNotFrozen(f, now.Add(time.Minute)); v.Reason != "" {
			t.Errorf("it outlasts its end: %+v", v)
		}
	}
}

package podrestart

import (
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
)

func TestClosedNodeReopensNeitherTooSoonNorNever(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		age           time.Duration
		leaving, want bool
	}{
		{9 * time.Second, false, false},
		{10 * time.Second, false, true},
		{5*time.Minute - time.Second, true, false},
		{5 * time.Minute, true, true},
		{-time.Hour, true, true},
	} {
		if got := ShouldRemoveTaint(gate.Node{HasDeadMountTaint: true, DeadMountTaintAddedAt: now.Add(-c.age)}, c.leaving, now); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

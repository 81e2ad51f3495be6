// Package backoff counts failures in a row. It has no clock, so that the planner can use it.
package backoff

import (
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// Backoff is the pause after a failure. The zero value is none.
type Backoff struct {
	Failures        int
	FailedAt, Until time.Time
	Problem         model.VolumeError
}

// Limits are the first pause and the longest.
type Limits struct{ Start, Max time.Duration }

// AtMost lowers the longest.
func (l Limits) AtMost(longest time.Duration) Limits { return Limits{l.Start, min(l.Max, longest)} }

// Fail doubles the pause.
func (b *Backoff) Fail(problem model.VolumeError, limits Limits, now time.Time) {
	pause := limits.Start
	for range b.Failures {
		if pause *= 2; pause >= limits.Max {
			break
		}
	}
	*b = Backoff{Failures: b.Failures + 1, FailedAt: now, Until: now.Add(min(pause, limits.Max)), Problem: problem}
}

// Left is how much longer the next try waits.
func (b Backoff) Left(now time.Time) time.Duration { return max(0, b.Until.Sub(now)) }

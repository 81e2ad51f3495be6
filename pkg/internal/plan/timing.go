package plan

import "time"

// timing is how long this process has seen the attachment's present purpose, and how much of that the gate has held it.
type timing struct {
	since, heldSince time.Time
	held             time.Duration
	// wasHeld says that it was held already when it was first seen.
	wasHeld bool
}

// Took is the length of a whole attach or detach, as far as this process has seen it.
type Took struct {
	Seen, Held time.Duration
	wasHeld    bool
}

func (t *timing) endHold(now time.Time) {
	if !t.heldSince.IsZero() {
		t.held, t.heldSince = t.held+now.Sub(t.heldSince), time.Time{}
	}
}

func (s Step) withTiming(r reconciler, ends bool) Step {
	if t := r.a.timing; ends {
		s.Took = Took{r.timeSince(t.since), t.held, t.wasHeld}
	}
	return s
}

// Split returns the time worked and the time held, given the age of the VA or its deletion. What an earlier leader saw of it counts as it was found.
func (t Took) Split(age time.Duration) (worked, held time.Duration) {
	unseen := max(0, age-time.Second-t.Seen) // the API server's times are cut to a second
	if t.wasHeld {
		return t.Seen - t.Held, t.Held + unseen
	}
	return t.Seen - t.Held + unseen, t.Held
}

package observe

import (
	"errors"

	"github.com/holdfast-csi/holdfast/pkg/internal/text"
)

// Health is what probes and listings have shown of the backend.
type Health string

const (
	NoProbe Health = "none"
	// Untried says that none of our volumes has been asked about yet.
	Untried Health = "untried"
	Working Health = "working"
	Failing Health = "failing"
	Blind   Health = "blind"
)

// Health says how the last look at the backend went, and if it failed why.
func (p *Prober) Health() (Health, string) {
	p.witness.mu.Lock()
	defer p.witness.mu.Unlock()
	switch failure := p.failure.Load(); {
	case p.lacking():
		return NoProbe, ""
	case failure != nil:
		return Failing, *failure
	case !p.witness.blindAt.IsZero():
		return Blind, ""
	case p.absent.Load():
		return NoProbe, ""
	case p.witness.last == "":
		return Untried, ""
	}
	return Working, ""
}

// noteHealth keeps the first error of a run, so that the report does not change with each request ID.
func (p *Prober) noteHealth(err error) {
	if err == nil || errors.Is(err, errBlind) {
		p.failure.Store(nil)
	} else {
		p.failure.CompareAndSwap(nil, new(text.Clean(err.Error())))
	}
}

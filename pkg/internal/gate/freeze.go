package gate

import (
	"cmp"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

// Freeze is an operator's request to hold all of a driver's detaches until a given time.
type Freeze struct {
	// Until is that time by the sidecar's clock, and End by the API server's.
	Until, End time.Time
	// ParseError is set if the annotation's value is invalid. The freeze then lasts for api.MistypedFreeze.
	ParseError string
	// Err is set if the CSIDriver could not be read.
	Err error
}

// Describe returns the end of the freeze as text, with the ParseError if there is one.
func (f Freeze) Describe() string {
	description := "until " + cmp.Or(f.End, f.Until).Format(time.RFC3339)
	if f.ParseError != "" {
		description += ", an hour after a mistyped freeze: " + f.ParseError
	}
	return description
}

func checkNotFrozen(in Input, now time.Time) Decision {
	freeze := in.Usage.Freeze
	if freeze.Err != nil {
		return newHold(api.FactsUnavailable, freeze.Err.Error())
	}
	if !freeze.Until.After(now) {
		return Decision{}
	}
	decision := newHold(api.Frozen, "an operator has frozen this driver's detaches "+freeze.Describe())
	decision.EndsIn = freeze.Until.Sub(now)
	return decision
}

// Package seeded runs property tests the same way every time. Pass
// -rapid.seed or -rapid.checks to go test to look elsewhere.
package seeded

import (
	"errors"
	"flag"

	_ "pgregory.net/rapid" // it defines the flags
)

func init() {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "5000")); err != nil {
		panic(err)
	}
}

package plan_test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/test/sim"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first walk's")
	days      = flag.Int("days", 20, "how much simulated time the walks cover")
)

func TestWalksKeepThePromises(t *testing.T) {
	const day = 24 * time.Hour
	began, seed, covered := time.Now(), *firstSeed, time.Duration(0)
	for ; covered < time.Duration(*days)*day; seed++ {
		script, passed, err := sim.Walk(seed, sim.Tamper{})
		if covered += passed; err != nil {
			story, _ := sim.Play(sim.Shorten(script, err), sim.Tamper{}) // it ends with the broken promise
			t.Fatalf("seed %d: %v\n%s", seed, err, story)
		}
	}
	fmt.Printf("walked %d simulated days on seeds %d to %d in %.0f s\n", covered/day, *firstSeed, seed-1, time.Since(began).Seconds())
}

func TestSeedReplaysExactly(t *testing.T) {
	for seed := range uint64(5) {
		script, _, _ := sim.Walk(seed, sim.Tamper{})
		if again, _, _ := sim.Walk(seed, sim.Tamper{}); again != script {
			t.Fatalf("seed %d makes two scripts", seed)
		}
		story, err := sim.Play(script, sim.Tamper{})
		if again, _ := sim.Play(script, sim.Tamper{}); err != nil || again != story {
			t.Fatalf("the script of seed %d does not replay: %v", seed, err)
		}
	}
}

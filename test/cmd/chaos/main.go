// Command run is `make chaos`. Its arguments are extra flags for the sidecars.
package main

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/test/chaos"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

func main() {
	var config chaos.Config
	flag.Uint64Var(&config.Seed, "seed", 0, "the seed; 0 picks one")
	flag.DurationVar(&config.Duration, "duration", 5*time.Minute, "how long faults are injected")
	flag.Parse()
	if config.Flags = flag.Args(); config.Seed == 0 {
		config.Seed = 1 + rand.Uint64N(1e6)
	}
	fmt.Printf("SEED=%d DURATION=%s\n", config.Seed, config.Duration)

	ok := tools.Run(func(t tools.T) {
		w := world.New(t, controlplane.Start(t, controlplane.Options{}), world.Options{
			Profile: simdriver.Cinder, Managed: true, Narrate: func(line string) { fmt.Println(time.Now().Format(time.TimeOnly), line) },
		})
		injected := chaos.Run(w, config)
		for _, name := range slices.Sorted(maps.Keys(injected)) {
			fmt.Printf("%5d  %s\n", injected[name], name)
		}
		fmt.Printf("%5d  Publish calls\n%5d  Unpublish calls\n", w.Backend.Count(simdriver.Publish), w.Backend.Count(simdriver.Unpublish))
	})
	if !ok {
		os.Exit(1)
	}
	fmt.Println("Promises 1 to 4 held throughout, and everything converged.")
}

// Command drivers runs the driver contract and the incidents on real driver
// binaries. Its arguments are added to the sidecar's.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/test/contract"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/incident"
	"github.com/holdfast-csi/holdfast/test/realdriver"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

// A trial returns a few words on what it saw.
type trial struct {
	name string
	run  func(tools.T, *simdriver.Real) string
}

func main() {
	drivers := realdriver.Register()
	only := regexp.MustCompile("")
	flag.TextVar(only, "only", only, "a regular expression for the trials to run, as TRIAL or DRIVER/TRIAL")
	flag.Parse()
	drivers = slices.DeleteFunc(drivers, func(d *realdriver.Driver) bool { return d.Binary == "" })
	if len(drivers) == 0 {
		fmt.Fprintln(os.Stderr, "Name a driver's binary: make drivers EBS=path CINDER=path. Either may be left out.")
		os.Exit(2)
	}

	passed, failed := 0, 0
	for _, d := range drivers {
		chosen := slices.DeleteFunc(trials(d), func(t trial) bool { return !only.MatchString(t.name) && !only.MatchString(d.Name+"/"+t.name) })
		if len(chosen) == 0 {
			continue
		}
		fmt.Printf("%s: %s, on %s\n", d.Kind, d.Binary, d.Behind)
		if !tools.Run(func(t tools.T) {
			running := d.Start(t)
			for _, each := range chosen {
				if report(each, running) {
					passed++
				} else {
					failed++
				}
			}
		}) {
			failed++
		}
	}
	if fmt.Printf("%d passed, %d failed\n", passed, failed); failed > 0 || passed == 0 {
		os.Exit(1)
	}
}

func report(each trial, running *simdriver.Real) bool {
	began, saw, verdict := time.Now(), "", "FAILED"
	ok := tools.Run(func(t tools.T) { saw = each.run(t, running) })
	if ok {
		verdict = "ok"
	}
	fmt.Printf("  %-18s %-6s %4.0f s  %s\n", each.name, verdict, time.Since(began).Seconds(), saw)
	return ok
}

func trials(d *realdriver.Driver) []trial {
	all := []trial{{"contract", func(t tools.T, running *simdriver.Real) string {
		return fmt.Sprintf("%d situations", contract.Check(t, d.Kind, *running))
	}}}
	scripts := incident.OnRealDrivers()
	if d.Kind == contract.EBS {
		scripts = append(scripts, incident.Incident{Name: "drain", Play: drain}, incident.Incident{Name: "throttled-start", Play: throttledStart},
			incident.Incident{Name: "stuck-attaching", Play: stuckAttaching})
	}
	if d.Kind == contract.CinderDirect {
		scripts = append(scripts, incident.InDirectMode()...)
	}
	for _, script := range scripts {
		all = append(all, trial{script.Name, func(t tools.T, running *simdriver.Real) string {
			// The driver's name is fixed, so each needs a control plane of its own.
			plane := controlplane.Start(t, controlplane.Options{Controllers: script.Controllers})
			w := world.New(t, plane, world.Options{Real: running, Managed: !script.Unmanaged, Narrate: func(string) {}})
			w.StartNodePlugin()
			took := script.Play(w, slices.Concat(d.Flags, flag.Args())...)
			w.Checker.Sweep()
			return fmt.Sprintf("whole after %.1f s, with %d Unpublish calls", took.Seconds(), w.Backend.Count(simdriver.Unpublish))
		}})
	}
	return all
}

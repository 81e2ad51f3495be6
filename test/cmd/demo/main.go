// Command demo plays an incident on a real control plane, with a live timeline.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/incident"
	"github.com/holdfast-csi/holdfast/test/realdriver"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

func main() {
	name := flag.String("incident", "failover", "the incident to play")
	timers := flag.String("timers", "short", "short, or default for those of Kubernetes and Holdfast")
	driver := flag.String("driver", "", "ebs, cinder or cinder-direct for a real driver, whose binary must be named too")
	drivers := realdriver.Register()
	flag.Parse()
	all := incident.All()
	index := slices.IndexFunc(all, func(i incident.Incident) bool { return strings.EqualFold(i.Name, strings.TrimSpace(*name)) })
	if index < 0 || *timers != "short" && *timers != "default" {
		fmt.Fprintln(os.Stderr, "TIMERS is short or default, and INCIDENT is one of:")
		for _, i := range all {
			fmt.Fprintf(os.Stderr, "  %-18s %s\n", i.Name, i.Story)
		}
		os.Exit(2)
	}
	s := stage{plane: controlplane.Options{DefaultTimers: *timers == "default", Controllers: all[index].Controllers}}
	backend := "the storage backend and kubelet are simulated"
	if word := strings.TrimSpace(*driver); word != "" {
		i := slices.IndexFunc(drivers, func(d *realdriver.Driver) bool { return strings.EqualFold(d.Name, word) && d.Binary != "" })
		if i < 0 {
			fmt.Fprintln(os.Stderr, "For a real driver: make demo DRIVER=ebs EBS=path, or make demo DRIVER=cinder CINDER=path, or DRIVER=cinder-direct")
			os.Exit(2)
		}
		s.driver, s.flags = drivers[i], drivers[i].Flags
		backend = fmt.Sprintf("so is the driver (%s), on %s; kubelet is simulated", s.driver.Kind, s.driver.Behind)
	}
	fmt.Printf("%s: %s.\n", all[index].Name, all[index].Story)
	fmt.Printf("etcd, kube-apiserver and kube-controller-manager are real; %s. Timers: %s.\n", backend, *timers)
	if !tools.Run(func(t tools.T) { s.show(t, all[index]) }) {
		os.Exit(1)
	}
}

// stage is what the runs of a demo share.
type stage struct {
	plane controlplane.Options
	// driver and running are nil for the simulated driver.
	driver  *realdriver.Driver
	running *simdriver.Real
	flags   []string
}

func (s stage) show(t tools.T, chosen incident.Incident) {
	if s.driver != nil {
		s.running = s.driver.Start(t)
	}
	ok, compare := true, chosen.Name == "failover"
	var off int
	if compare {
		off, ok = s.play("With --detach-gate=off, like the stock sidecar", func(w *world.World) { incident.FailoverUnprotected(w, s.flags...) })
	}
	var took time.Duration
	on, passed := s.play("With the gate enforcing", func(w *world.World) { took = chosen.Play(w, s.flags...) })

	if compare {
		fmt.Printf("\n%-44s %12s %12s\n", "", "gate off", "gate on")
		fmt.Printf("%-44s %6d of %d %6d of %d\n", "In-use volumes detached, by the driver's log", off, incident.Pods, on, incident.Pods)
	}
	if !ok || !passed || on > 0 {
		t.Fatalf("the demo; %d volumes in use were detached with the gate on.", on)
	}
	fmt.Printf("\nThe cluster is whole. With the gate on, recovery took %.2f s.\n", took.Seconds())
}

// play runs a script on a control plane of its own, and returns how many
// Unpublish calls the driver got for a volume that a running pod had mounted.
func (s stage) play(title string, script func(*world.World)) (inUse int, ok bool) {
	fmt.Printf("\n%s\n", title)
	ok = tools.Run(func(t tools.T) {
		w := world.New(t, controlplane.Start(t, s.plane), world.Options{
			Profile: simdriver.Cinder, Real: s.running, Managed: true, Narrate: func(line string) { fmt.Println(line) },
		})
		defer func() { inUse = len(w.Checker.Take(world.NeverInUse)) }()
		w.StartNodePlugin()
		script(w)
	})
	return inUse, ok
}

// Command bench measures the built sidecar on a real control plane, and a stock
// sidecar in the same run if it is given one.
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/realdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// A figure is one row of the result.
type figure struct {
	what, unit   string
	value, floor float64
	// ratio is the most that ours may be of the peer's. With none, ours must equal the floor.
	ratio float64
}

// A workload measures one contender.
type workload struct {
	name string
	// prepare fills the control plane that the contenders share.
	prepare func(tools.T, *controlplane.Plane)
	measure func(*scene) []figure
}

func main() {
	peer := flag.String("peer", "", "the path of a stock csi-attacher")
	only := flag.String("only", "", "a regular expression for the workloads to run; scale and costs run only if they are named")
	ebs := realdriver.Register()[0]
	flag.Parse()
	chosen, err := regexp.Compile(*only)
	if err == nil && *peer != "" {
		if *peer, err = filepath.Abs(*peer); err == nil {
			_, err = os.Stat(*peer)
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "PEER or ONLY:", err)
		os.Exit(2)
	}

	ok, ran := true, strings.Contains(*only, "scale")
	var names []string
	for _, load := range workloads {
		if names = append(names, load.name); chosen.MatchString(load.name) {
			if !ran || len(names) == 1 {
				fmt.Printf("%-58s %10s %10s %10s %6s  %s\n", "", "ours", "floor", "peer", "ratio", "target")
			}
			ok, ran = tools.Run(func(t tools.T) { compare(t, load, *peer) }) && ok, true
		}
	}
	if names = append(names, "moves"); chosen.MatchString("moves") {
		ok, ran = tools.Run(func(t tools.T) { compareMoves(t, *peer, ebs) }) && ok, true
	}
	if strings.Contains(*only, "scale") {
		ok = scale() && ok
	}
	for _, c := range costs {
		if strings.Contains(*only, "costs") && chosen.MatchString("costs/"+c.name) {
			ok, ran = tools.Run(c.check) && ok, true
		}
	}
	if !ran {
		fmt.Fprintf(os.Stderr, "ONLY matches none of %s, scale and costs\n", strings.Join(names, ", "))
	}
	if !ok || !ran {
		os.Exit(1)
	}
}

func startPlane(t tools.T) *controlplane.Plane {
	return controlplane.Start(t, controlplane.Options{NoControllerManager: true, Audit: true})
}

func compare(t tools.T, load workload, peer string) {
	plane := startPlane(t)
	if load.prepare != nil {
		load.prepare(t, plane)
	}
	measure := func(binary string) (figures []figure) {
		if !tools.Run(func(t tools.T) { figures = load.measure(newScene(t, plane, binary)) }) {
			t.Fatalf("workload %s", load.name)
		}
		return figures
	}
	ours := measure("")
	var theirs []figure
	if peer != "" {
		theirs = measure(peer)
	}
	for i, f := range ours {
		show := func(value float64) string { return strings.TrimSpace(fmt.Sprintf("%.4g %s", value, f.unit)) }
		floor, other, ratio, target, met := "-", "-", "-", "the floor", f.value == f.floor
		if f.floor > 0 {
			floor = show(f.floor)
		}
		if f.ratio > 0 {
			target, met = fmt.Sprintf("%.2f", f.ratio), theirs == nil || f.value <= f.ratio*theirs[i].value
		}
		if theirs != nil {
			other, ratio = show(theirs[i].value), fmt.Sprintf("%.3f", f.value/theirs[i].value)
		}
		fmt.Printf("%-58s %10s %10s %10s %6s  %s\n", f.what, show(f.value), floor, other, ratio, target)
		if !met {
			t.Errorf("the target was missed")
		}
	}
}

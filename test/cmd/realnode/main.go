// Command realnode plays incidents against two real kubelets in virtual machines,
// with a pod that writes to ext4. Its arguments are added to the sidecar's.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"

	"github.com/holdfast-csi/holdfast/test/realdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

func main() {
	drivers := realdriver.Register()
	only := regexp.MustCompile("")
	flag.TextVar(only, "only", only, "a regular expression for the trials to run")
	flag.Parse()
	ebs, cinder := drivers[0], drivers[1]
	if cinder.Binary != "" {
		fmt.Fprintln(os.Stderr, "The guests cannot run Cinder's node plugin. Name the EBS driver with EBS=path, or leave both out for the test driver.")
		os.Exit(2)
	}
	chosen := slices.DeleteFunc(trials, func(t trial) bool { return !only.MatchString(t.name) })
	if len(chosen) == 0 {
		fmt.Fprintf(os.Stderr, "No trial's name matches %q.\n", only)
		os.Exit(2)
	}

	table := fmt.Sprintf("%-25s %12s %5s %14s %24s\n", "Trial", "Acknowledged", "Lost", "Failed writes", "Unpublish under a mount")
	ok := tools.Run(func(t tools.T) {
		s := newStage(t, ebs, func(line string) { fmt.Println(line) })
		for _, each := range chosen {
			fmt.Printf("\n%s\n", each.name)
			row := run(s, each)
			fmt.Print(row)
			table += row
		}
	})
	if fmt.Print("\n", table); !ok {
		os.Exit(1)
	}
	fmt.Println("\nEvery trial went as it should.")
}

// run plays a trial, judges it by the ledger and the disk, and returns its row.
func run(s *stage, each trial) string {
	c := s.newScene(each.replicaSet, slices.Concat(shipped, each.flags, flag.Args()))
	saw := each.play(c)
	tally, underMount := c.end(each.harm), s.Checker.Take(world.NeverInUse)
	if tally.lost > 0 {
		s.T.Errorf("%s: %d acknowledged records are lost", each.name, tally.lost)
	}
	if (tally.failures > 0) != (each.harm != none) {
		s.T.Errorf("%s: %d writes failed %s", each.name, tally.failures, tally.failure)
	}
	if (len(underMount) > 0) != (each.harm == pulled) {
		s.T.Errorf("%s: the Unpublish calls that came under a mount are %q", each.name, underMount)
	}
	return fmt.Sprintf("%-25s %12d %5d %14d %24d  %s\n", each.name, tally.acknowledged, tally.lost, tally.failures, len(underMount), saw)
}

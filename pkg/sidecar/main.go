// Package sidecar is the csi-attacher program: flags, wiring, leadership and HTTP.
package sidecar

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"k8s.io/component-base/featuregate"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // for --logging-format=json
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/internal/version"
)

// The stock sidecar's feature gates. The first only made it report errorCode,
// which Holdfast always does.
const (
	gateAllocatableCount featuregate.Feature = "MutableCSINodeAllocatableCount"
	gateReleaseOnExit    featuregate.Feature = "ReleaseLeaderElectionOnExit"
)

// gcPercent trades CPU, of which the sidecar needs little, for memory, which the charts limit.
const gcPercent = 25

// Main runs the sidecar with the process's arguments, and returns its exit code.
func Main() int {
	o := registerFlags()
	// The flag package would bury its one-line error under every flag's usage.
	flag.CommandLine.Init("csi-attacher", flag.ContinueOnError)
	flag.CommandLine.SetOutput(io.Discard)
	// A chart's template can leave an empty argument, at which the flag package would stop.
	err := flag.CommandLine.Parse(withoutEmpty(os.Args[1:]))
	switch {
	case errors.Is(err, flag.ErrHelp):
		flag.CommandLine.SetOutput(os.Stdout)
		flag.PrintDefaults()
		return 0
	case err == nil && o.ShowVersion:
		fmt.Println("csi-attacher (Holdfast)", version.Version)
		return 0
	case err == nil:
		err = errors.Join(o.validate(), o.startLogging())
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%v\nRun with --help for the flags.\n", err)
		return 2
	}
	defer logs.FlushLogs()
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}

	stop, unwatch := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer unwatch()
	if err := run(stop, o); err != nil && stop.Err() == nil {
		klog.ErrorS(err, "Exiting")
		return 1
	}
	return 0
}

// withoutEmpty keeps an empty argument that is the value of the flag before it.
func withoutEmpty(args []string) (kept []string) {
	isValue := false
	for _, arg := range args {
		if isValue || strings.TrimSpace(arg) != "" {
			kept = append(kept, arg)
		}
		f := flag.Lookup(strings.TrimLeft(arg, "-"))
		if isValue = !isValue && f != nil && strings.HasPrefix(arg, "-"); isValue {
			_, isSwitch := f.Value.(interface{ IsBoolFlag() bool })
			isValue = !isSwitch
		}
	}
	return kept
}

func (o *options) startLogging() error {
	gates := featuregate.NewFeatureGate()
	if err := logsapi.AddFeatureGates(gates); err != nil {
		return err
	}
	logging := map[string]bool{}
	var unknown []string
	for name, on := range o.featureGates {
		feature := featuregate.Feature(name)
		if _, ok := gates.GetAll()[feature]; ok {
			logging[name] = on
		} else if feature != gateAllocatableCount && feature != gateReleaseOnExit {
			unknown = append(unknown, name)
		}
	}
	// Secrets are kept out of the log by a logger in the context.
	logging[string(logsapi.ContextualLogging)] = true
	if err := gates.SetFromMap(logging); err != nil {
		return fmt.Errorf("invalid value for flag --feature-gates: %w", err)
	}
	logs.InitLogs()
	if err := logsapi.ValidateAndApply(o.logging, gates); err != nil {
		return fmt.Errorf("invalid value for flag --logging-format, --v, --vmodule or --log-*: %w", err)
	}
	if len(unknown) > 0 {
		klog.Warningf("Ignoring unknown feature gates %q", unknown)
	}
	return nil
}

func (o *options) releaseOnExit() bool {
	on, set := o.featureGates[string(gateReleaseOnExit)]
	return on || !set
}

package sim

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/backoff"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

// Backend is what the driver can tell.
type Backend uint8

const (
	// Probes is like Cinder, and EC2 also tells of machines and of detaches under way.
	Probes Backend = iota
	EC2
	// ProbesOnly cannot list, Lists can only do that, and Omits leaves a detached volume out of its listing.
	ProbesOnly
	Lists
	Omits
	// Mute can do neither.
	Mute
)

// Options is what a world is made of, and the sidecar's flags and rights.
type Options struct {
	plan.Config
	Backend                          Backend
	NodeCount, VolumeCount, PodCount int
	// Shared has the volumes that many nodes may have.
	Shared            Volumes
	Window, TurnEvery time.Duration
	// Compares is false if attachments are never compared with the backend, and WatchesNodes if the node watch has not started.
	Compares, WatchesNodes bool
	// Revokes is a driver whose Publish deletes a single-node volume's existing attachment, as Cinder's --attach-mode=direct can.
	Revokes bool
	// ListsAfterStage is a driver that shows an attachment only once a pod has mounted it, as that mode does.
	ListsAfterStage bool
	// FrequentStatus has kubelet post a status as soon as the sidecar waits for one, and the hold rechecked at once. It is for transcripts about other rules.
	FrequentStatus bool
	// NoPublishContext is a driver whose Publish returns none.
	NoPublishContext bool
	// Unsafe says that a story is expected to break a promise.
	Unsafe bool
	// Explored makes the world as small as the explorer's, in which the other nodes of an outage are only a number.
	Explored bool
	// Timeless is for the explorer: no object has a time or a serial number, so that equal worlds are equal.
	Timeless bool
	Tamper   Tamper
}

const outageHold = 10 * time.Minute

// Tamper takes a guard away from the planner, to show that a test would notice. Each function may be nil.
type Tamper struct {
	Env     func(*plan.Env)
	Step    func(*plan.Step)
	Outcome func(plan.Step, *plan.Outcome)
	Within  func(time.Duration) time.Duration
}

// words are what a script may ask for. The default is the shipped role, with the default flags but no settle window, on a driver like Cinder.
var words = map[string]func(*Options){
	"ec2":        func(o *Options) { o.Backend = EC2 },
	"probe-only": func(o *Options) { o.Backend = ProbesOnly },
	"list":       func(o *Options) { o.Backend = Lists },
	"omit":       func(o *Options) { o.Backend = Omits },
	"mute":       func(o *Options) { o.Backend = Mute },
	"no-attach":  func(o *Options) { o.SupportsPublish = false },
	"revoke":     func(o *Options) { o.Revokes = true },
	"no-context": func(o *Options) { o.NoPublishContext = true },
	"direct":     func(o *Options) { o.Revokes, o.ListsAfterStage = true, true },
	"shared":     func(o *Options) { o.Shared = 1 },

	"window":         func(o *Options) { o.Window = 90 * time.Second },
	"observe":        func(o *Options) { o.notEnforced(gate.Observe) },
	"gate-off":       func(o *Options) { o.notEnforced(gate.Off) },
	"paced":          func(o *Options) { o.Policy.Unconfirmed = gate.Paced },
	"hold":           func(o *Options) { o.Policy.Unconfirmed = gate.RequireConfirmation },
	"unpaced":        func(o *Options) { o.TurnEvery = 0 },
	"exempt-drained": func(o *Options) { o.Policy.ExemptDrained = true },
	"exempt-gone":    func(o *Options) { o.Policy.ExemptGone = true },
	"only-reports":   func(o *Options) { o.DriftRepairDisabled = true },
	"restart-pods":   func(o *Options) { o.PodRestartEnabled = true },
	"sudden-death":   func(o *Options) { o.Backend, o.FailoverEnabled, o.ShutdownDetectionEnabled = EC2, true, true },
	"fail-over":      func(o *Options) { o.FailoverEnabled = true },

	"no-remake":     func(o *Options) { o.RecreateVAEnabled = false },
	"no-conditions": func(o *Options) { o.PodConditionsEnabled = false },
	"no-hand-back":  func(o *Options) { o.HandBackEnabled = false },
	"no-deletions":  func(o *Options) { o.StaleVADeletionEnabled, o.LostNodeReleaseEnabled = false, false },
	"no-compare":    func(o *Options) { o.Compares = false },
	"no-brake":      func(o *Options) { o.OutageHoldEnabled = false },
	"no-node-watch": func(o *Options) { o.WatchesNodes, o.OutageHoldEnabled, o.LostNodeReleaseEnabled = false, false, false }, // its first list never completes
	"stock-role": func(o *Options) {
		o.notEnforced(gate.Off) // no other mode starts under that role
		o.HasCorePermissions, o.StaleVADeletionEnabled, o.PodConditionsEnabled, o.WatchesNodes, o.Compares = false, false, false, false, false
	},
	"frequent-status": func(o *Options) { o.FrequentStatus = true },
	"explored":        func(o *Options) { o.Explored, o.TurnEvery = true, 0 },
	"unsafe":          func(o *Options) { o.Unsafe = true },
}

func (o *Options) notEnforced(mode gate.Mode) {
	o.Mode, o.HandBackEnabled, o.LostNodeReleaseEnabled, o.RecreateVAEnabled, o.OutageHoldEnabled = mode, false, false, false, false
}

// ParseOptions reads words, and the sizes nodes=N and volumes=N.
func ParseOptions(text string) (Options, error) {
	o := Options{NodeCount: 2, VolumeCount: 1, PodCount: 16, TurnEvery: 10 * time.Second, Compares: true, WatchesNodes: true, Config: plan.Config{
		Mode: gate.Enforce, Policy: gate.Policy{Unconfirmed: gate.Auto, OutageHold: outageHold}, Retry: backoff.Limits{Start: time.Second, Max: 5 * time.Minute},
		SupportsPublish: true, HasCorePermissions: true, HandBackEnabled: true, LostNodeReleaseEnabled: true, StaleVADeletionEnabled: true, OutageHoldEnabled: true, RecreateVAEnabled: true, PodConditionsEnabled: true,
	}}
	for word := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(word, "=")
		switch count, _ := strconv.Atoi(value); {
		case words[word] != nil:
			words[word](&o)
		case name == "nodes" && count > 0 && count <= len(nodeNames):
			o.NodeCount = count
		case name == "volumes" && count > 0 && count <= len(handles):
			o.VolumeCount = count
		default:
			return o, fmt.Errorf("no option %q: pkg/test/sim/options.go has them all", word)
		}
	}
	o.ProbeReportsNodes, o.ProbeReportsDetaching, o.BackendReportsNodes = o.Backend <= ProbesOnly, o.Backend == EC2, o.Backend != Mute && o.Compares
	o.LostNodeReleaseEnabled, o.Policy.ExemptGone = o.LostNodeReleaseEnabled && o.ProbeReportsNodes, o.Policy.ExemptGone && o.ProbeReportsNodes
	return o, nil
}

// Package metrics defines Holdfast's own metrics. None has a label for each volume.
package metrics

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

// Registry gathers the metrics below.
var Registry = prometheus.NewRegistry()

var factory = promauto.With(prometheus.WrapRegistererWithPrefix("holdfast_", Registry))

// Counters and gauges.
var (
	Holds         = counters("holds_total", "Holds begun, and changes of their reason.", "reason", api.Reasons()...)
	ObservedHolds = counters("observed_holds_total", "Detaches that observe mode let through and enforce would hold.", "reason", api.Reasons()...)
	Overrides     = counters("overrides_total", "Detaches that an operator let through.", "kind", "annotation", "taint")
	Probes        = counters("probes_total", "Probes of one volume on one node.", "result", "published", "gone", "untrusted", "failed")
	Listings      = counters("listings_total", "Listings of the backend's volumes.", "result", "ok", "failed")
	EC2Calls      = counters("ec2_calls_total", "DescribeVolumes and DescribeInstances calls of the EC2 probe.", "result", "ok", "throttled", "denied", "failed")
	Drift         = counters("drift_total", "Attached volumes that the backend had dropped.", "step", "found", "repaired")
	DeletedInUse  = counters("deletions_in_use_total", "Deletions that hit a volume in use, and not only one that a new pod waits for.", "outcome", "handed_back", "detached")
	Exemptions    = counters("settle_exemptions_total", "Detaches that did not wait for the settle window.", "kind", "drained", "gone")
	Remade        = counters("remade_attachments_total", "VolumeAttachments that Holdfast made after a hand-back.", "step", "made", "deleted")
	Taints        = counters("node_taints_total", "Changes of Holdfast's own out-of-service taint.", "step", "added", "removed")

	Failovers        = counter("failovers_total", "Settle windows opened.")
	HandBacks        = counter("hand_backs_total", "Wrong deletions undone without Unpublish.")
	LostNodeReleases = counter("lost_node_releases_total", "VolumeAttachments deleted because their node is lost.")
	StaleDeletions   = counter("stale_attachment_deletions_total", "VolumeAttachments deleted because they were in the way, and had never attached or were forgotten.")
	Displaced        = counter("displaced_calls_total", "Hung calls, probes and writes that were given up to make room for another node's.")
	Evictions        = counter("pod_evictions_total", "Pods that were evicted for a dead mount.")
	Removals         = counter("pod_removals_total", "Terminating pods that were removed from a machine that is off.")
	Refusals         = counter("refused_writes_total", "Attachments that began to wait because the API server refuses a write.")
	Unverified       = counter("unverified_detaches_total", "Detaches completed although no probe showed the volume gone.")

	Blind       = factory.NewGauge(prometheus.GaugeOpts{Name: "probe_blind", Help: "1 while the backend seems to know none of our volumes."})
	FeatureOff  = gauges("feature_off", "1 for each feature that is off, with the cause.", "feature", "cause")
	BuildInfo   = gauges("build_info", "1, with the version, the driver and the gate's mode.", "version", "driver", "mode")
	Leading     = factory.NewGauge(prometheus.GaugeOpts{Name: "leading", Help: "1 on the replica that acts."})
	Unaccounted = factory.NewGauge(prometheus.GaugeOpts{Name: "unaccounted_attachments", Help: "Attachments of our volumes that no VolumeAttachment or record accounts for."})

	attachSeconds = lengths("attach_duration_seconds", "Time from the creation of a VolumeAttachment until it is attached.")
	detachSeconds = lengths("detach_duration_seconds", "Time from the deletion of a VolumeAttachment until it is detached, less the time held.")
	heldSeconds   = lengths("detach_held_seconds", "Time that the gate held such a detach.")

	ProbeSeconds = factory.NewHistogram(prometheus.HistogramOpts{
		Name: "probe_duration_seconds", Help: "Time that a probe took.",
		Buckets: []float64{.01, .025, .05, .1, .25, .5, 1, 2.5, 5, 15},
	})
)

// Gauges that are computed at each scrape.
var (
	OldestHold        = computed("oldest_hold_seconds", "Age of the oldest held detach.")
	WindowLeft        = computed("settle_window_remaining_seconds", "Time until the settle window closes.")
	KeptAttachments   = computed("kept_attachments", "Kept attachment records.")
	UnreadableRecords = computed("unreadable_records", "Records that are damaged or of a later format version.")
	WaitingAttaches   = computed("waiting_attaches", "Attaches that wait for another node to let go.")
	Repairing         = computed("repairs_pending", "Dropped volumes that are not attached again yet.")
	BlockedEvictions  = computed("blocked_evictions", "Volumes with a pod whose eviction is refused, as by a disruption budget.")
	Outage            = computed("outage_nodes", "Nodes that are down, while they are enough for an outage. Otherwise 0.")
	FreezeLeft        = computed("freeze_remaining_seconds", "Time until the operator's freeze ends.")
	FreezeDamaged     = computed("freeze_damaged", "1 while the freeze annotation cannot be understood, and is ignored.")
	OldestCall        = computed("oldest_call_seconds", "Age of the oldest Publish or Unpublish under way.")
	FailingAttach     = labelled("oldest_failing_seconds", failingHelp, prometheus.Labels{"work": "attach"})
	FailingDetach     = labelled("oldest_failing_seconds", failingHelp, prometheus.Labels{"work": "detach"})
)

const failingHelp = "Age of the oldest attach or detach that keeps failing."

// Computed is a gauge that reads 0 until it has a source, as on a standby.
type Computed struct {
	source atomic.Pointer[func() float64]
}

// From sets the gauge's source.
func (c *Computed) From(source func() float64) { c.source.Store(&source) }

// Held has a gauge for each hold reason.
var Held = map[api.Reason]*Computed{}

func computed(name, help string) *Computed { return labelled(name, help, nil) }

func labelled(name, help string, labels prometheus.Labels) *Computed {
	c := &Computed{}
	c.From(func() float64 { return 0 })
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, func() float64 { return (*c.source.Load())() })
	return c
}

func lengths(name, help string) prometheus.Histogram {
	return factory.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: []float64{.1, .25, .5, 1, 2.5, 5, 10, 15, 20, 30, 45, 60, 120, 300, 600, 1800}})
}

// Time takes in a whole attach, or a whole detach.
func Time(attach bool, worked, held time.Duration) {
	if attach {
		attachSeconds.Observe(worked.Seconds())
		return
	}
	detachSeconds.Observe(worked.Seconds())
	heldSeconds.Observe(held.Seconds())
}

func counter(name, help string) prometheus.Counter {
	return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
}

// counters starts each series at 0, so that increase() sees its first step.
func counters[V ~string](name, help, label string, values ...V) *prometheus.CounterVec {
	vec := factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	for _, value := range values {
		vec.WithLabelValues(string(value))
	}
	return vec
}

func gauges(name, help string, labels ...string) *prometheus.GaugeVec {
	return factory.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
}

func init() {
	for _, reason := range api.Reasons() {
		Held[reason] = labelled("held_detaches", "Detaches held now, kept attachments included.", prometheus.Labels{"reason": string(reason)})
	}
}

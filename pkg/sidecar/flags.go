package sidecar

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kubernetes-csi/csi-lib-utils/standardflags"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/tools/leaderelection"
	cliflag "k8s.io/component-base/cli/flag"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/access"
	"github.com/holdfast-csi/holdfast/pkg/internal/controller"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
)

// probeMode is the value of --detach-probe.
type probeMode string

const (
	probeAuto     probeMode = "auto"
	probeRequired probeMode = "required"
	probeEC2      probeMode = "ec2"
	probeOff      probeMode = "off"
)

type options struct {
	*standardflags.SidecarConfiguration
	logging      *logsapi.LoggingConfiguration
	featureGates map[string]bool

	controller.Config
	timeout, resync    time.Duration
	maxEntries, maxLog int
	defaultFSType      string

	secretCacheTTL        time.Duration
	secretCacheMaxEntries int

	probe                                     probeMode
	settleWindow, probeDeadline               time.Duration
	settleLeases                              []api.Ref
	handBack, releaseLostNodes                bool
	failOverStopped, restartPods, repairDrift bool
}

// registerFlags uses the process's flag set, because csi-lib-utils does.
func registerFlags() *options {
	o := &options{SidecarConfiguration: &standardflags.Configuration, logging: logsapi.NewLoggingConfiguration()}
	standardflags.RegisterCommonFlags(flag.CommandLine)
	standardflags.AddAutomaxprocs(klog.Infof)
	logsapi.AddGoFlags(o.logging, flag.CommandLine)
	o.KubeAPIQPS, o.KubeAPIBurst = 50, 100
	redescribe("kube-api-qps", "Requests a second to the API server, leader election's aside. A negative number is no limit, and 0 is 5.")
	redescribe("kube-api-burst", "Requests to the API server that may exceed --kube-api-qps at once.")

	flag.DurationVar(&o.timeout, "timeout", 15*time.Second, "Deadline of one Publish or Unpublish call.")
	flag.IntVar(&o.Workers, "worker-threads", 10, "Publish calls in flight at most, and separately Unpublish calls.")
	flag.DurationVar(&o.RetryStart, "retry-interval-start", time.Second, "Wait after an object's first failure. It doubles with each further one.")
	flag.DurationVar(&o.RetryMax, "retry-interval-max", 5*time.Minute, "Longest wait after a failure. It also caps the first.")
	flag.DurationVar(&o.resync, "resync", 10*time.Minute, "How often every cached object is looked at again. 0 is never.")
	flag.DurationVar(&o.CompareEvery, "reconcile-sync", time.Minute, "How often attachments are compared with the backend, and missing permissions asked for again.")
	flag.IntVar(&o.maxEntries, "max-entries", 0, "Page size for ListVolumes. 0 leaves it to the driver.")
	flag.IntVar(&o.maxLog, "max-grpc-log-length", -1, "Characters of a gRPC reply that are logged. -1 is all.")
	flag.StringVar(&o.defaultFSType, "default-fstype", "", "File system type for volumes that name none.")
	flag.DurationVar(&o.secretCacheTTL, "secret-cache-ttl", 0, "How long a publish Secret is cached after it was read. 0 disables the cache.")
	flag.IntVar(&o.secretCacheMaxEntries, "secret-cache-max-entries", 128, "Capacity of the Secret cache, which evicts the least recently used entry.")
	flag.Var(cliflag.NewMapStringBool(&o.featureGates), "feature-gates", "Comma-separated `name=true|false` pairs. An unknown name is a warning.")

	choice(&o.Mode, "detach-gate", "Whether detaches are held, only reported, or not checked", gate.Enforce, gate.Observe, gate.Off)
	choice(&o.probe, "detach-probe", "How the backend is asked about a volume", probeAuto, probeRequired, probeEC2, probeOff)
	flag.DurationVar(&o.settleWindow, "settle-window", 90*time.Second, "How long detaches wait after a failover. 0 disables the window.")
	flag.DurationVar(&o.probeDeadline, "probe-deadline", 15*time.Second, "Deadline of one probe.")
	flag.DurationVar(&o.UnconfirmedInterval, "unconfirmed-detach-interval", 10*time.Second, "Pace at which lost nodes that still have volumes attached are detached. 0 disables pacing.")
	choice(&o.Policy.Unconfirmed, "unconfirmed-detach", "What a volume that a silent node may have mounted waits for: evidence wherever any can come, the node's turn, or evidence only", gate.Auto, gate.Paced, gate.RequireConfirmation)
	flag.DurationVar(&o.Policy.OutageHold, "outage-hold", 10*time.Minute, "How long a detach from a lost node waits while many are lost. 0 disables the brake.")
	flag.Func("settle-exempt", "Comma-separated `kinds` of detach that need not wait for the settle window: drained, gone.", o.setExemptions)
	flag.BoolVar(&o.failOverStopped, "fail-over-stopped-nodes", false, "Taint a node out-of-service once the cloud calls its machine stopped, so that its pods move.")
	flag.BoolVar(&o.restartPods, "restart-pods", false, "Evict the pods that a controller owns once a volume that they had lost is back.")
	flag.BoolVar(&o.repairDrift, "repair-drift", true, "Attach a volume again that the backend has dropped. With false that is only reported.")
	flag.BoolVar(&o.handBack, "hand-back", true, "Undo the deletion of a VolumeAttachment whose volume is in use.")
	flag.BoolVar(&o.releaseLostNodes, "release-lost-nodes", true, "Delete the VolumeAttachments of a lost node once the backend has freed their volumes.")
	o.settleLeases, _ = access.ParseLeases(access.DefaultLeases) // it is well formed
	flag.Func("settle-leases", "Comma-separated `namespace/name` of the Leases whose change of holder is a failover. (default "+access.DefaultLeases+")", func(value string) (err error) {
		o.settleLeases, err = access.ParseLeases(value)
		return err
	})
	return o
}

func (o *options) setExemptions(value string) error {
	o.Policy.ExemptDrained, o.Policy.ExemptGone = false, false
	for word := range strings.SplitSeq(value, ",") {
		switch gate.Exemption(strings.ToLower(strings.TrimSpace(word))) {
		case "":
		case gate.IfDrained:
			o.Policy.ExemptDrained = true
		case gate.IfGone:
			o.Policy.ExemptGone = true
		default:
			return fmt.Errorf("%q is neither %s nor %s", word, gate.IfDrained, gate.IfGone)
		}
	}
	return nil
}

func redescribe(name, usage string) {
	f := flag.Lookup(name)
	f.Usage, f.DefValue = usage, f.Value.String()
}

// choice registers a flag that takes one of a few words. The first is its default.
func choice[T ~string](target *T, name, usage string, words ...T) {
	*target = words[0]
	flag.Func(name, fmt.Sprintf("%s: one of %q. (default %s)", usage, words, words[0]), func(value string) error {
		word := T(strings.ToLower(strings.TrimSpace(value)))
		if !slices.Contains(words, word) {
			return fmt.Errorf("must be one of %q", words)
		}
		*target = word
		return nil
	})
}

// maxDuration bounds every duration flag. Durations are multiplied and added, and time.Duration overflows at 292 years.
const maxDuration = 10 * 365 * 24 * time.Hour

// validate names every flag whose value is wrong.
func (o *options) validate() error {
	var problems []error
	must := func(ok bool, name, rule string) {
		if !ok {
			problems = append(problems, fmt.Errorf("invalid value %q for flag --%s: %s", flag.Lookup(name).Value, name, rule))
		}
	}
	const positive, notNegative = "must be greater than 0", "must not be negative"
	durationRule := fmt.Sprintf("must be at most %.0fh", maxDuration.Hours())
	flag.VisitAll(func(f *flag.Flag) {
		if getter, ok := f.Value.(flag.Getter); ok {
			duration, _ := getter.Get().(time.Duration)
			must(duration <= maxDuration, f.Name, durationRule)
		}
	})
	must(o.logging.FlushFrequency.Duration.Duration <= maxDuration, "log-flush-frequency", durationRule) // its flag.Value is no Getter
	must(o.timeout > 0, "timeout", positive)
	must(o.Workers > 0, "worker-threads", positive)
	must(o.RetryStart > 0, "retry-interval-start", positive)
	must(o.RetryMax > 0, "retry-interval-max", positive)
	must(o.resync >= 0, "resync", notNegative)
	must(o.CompareEvery > 0, "reconcile-sync", positive)
	must(o.maxEntries >= 0 && o.maxEntries <= math.MaxInt32, "max-entries", "must be from 0 to 2147483647")
	must(o.secretCacheTTL >= 0, "secret-cache-ttl", notNegative)
	must(o.secretCacheTTL <= 0 || o.secretCacheMaxEntries > 0, "secret-cache-max-entries", positive+" when --secret-cache-ttl is set")
	must(!math.IsNaN(o.KubeAPIQPS), "kube-api-qps", "must be a number")
	// The stock sidecar can work with just these pairs.
	must(o.KubeAPIBurst > 0 || o.KubeAPIQPS < 0 || o.KubeAPIQPS == 0 && o.KubeAPIBurst == 0, "kube-api-burst", positive)
	must(o.settleWindow >= 0, "settle-window", notNegative)
	must(o.probeDeadline > 0, "probe-deadline", positive)
	must(o.UnconfirmedInterval >= 0, "unconfirmed-detach-interval", notNegative)
	must(o.Policy.OutageHold >= 0, "outage-hold", notNegative)
	must(o.socketPath() != "" && !scheme.MatchString(o.socketPath()), "csi-address", "must be a path, unix:path or unix://path")

	must(o.HttpEndpoint == "" || o.MetricsAddress == "", "metrics-address", "cannot be combined with --http-endpoint")
	must(listenable(o.HttpEndpoint), "http-endpoint", "must be host:port or :port")
	must(listenable(o.MetricsAddress), "metrics-address", "must be host:port or :port")
	must(strings.HasPrefix(o.MetricsPath, "/") && filepath.Clean(o.MetricsPath) == o.MetricsPath && !strings.ContainsAny(o.MetricsPath, "{} \t") && o.MetricsPath != healthPath,
		"metrics-path", "must be a plain URL path, such as /metrics")

	if o.LeaderElection {
		must(o.LeaderElectionRetryPeriod > 0, "leader-election-retry-period", positive)
		must(float64(o.LeaderElectionRenewDeadline) > leaderelection.JitterFactor*float64(o.LeaderElectionRetryPeriod),
			"leader-election-renew-deadline", "must be more than 1.2 times --leader-election-retry-period")
		must(o.LeaderElectionLeaseDuration.Truncate(time.Second) > o.LeaderElectionRenewDeadline,
			"leader-election-lease-duration", "must be, in whole seconds, more than --leader-election-renew-deadline")
		must(o.LeaderElectionNamespace == "" || len(validation.IsDNS1123Label(o.LeaderElectionNamespace)) == 0,
			"leader-election-namespace", "must be the name of a namespace")
		must(len(metav1validation.ValidateLabels(o.leaseLabels(), field.NewPath(""))) == 0, "leader-election-labels", "must be valid labels, as key:value")
	}
	if flag.NArg() > 0 {
		problems = append(problems, fmt.Errorf("unexpected argument %q: write a flag's value after =, as in --hand-back=false", flag.Arg(0)))
	}
	return errors.Join(problems...)
}

func (o *options) socketPath() string {
	if path, ok := strings.CutPrefix(strings.TrimSpace(o.CSIAddress), "unix:"); ok {
		return strings.TrimPrefix(path, "//")
	}
	return strings.TrimSpace(o.CSIAddress)
}

// scheme finds gRPC's other addresses, which would be taken for a socket that never comes.
var scheme = regexp.MustCompile(`^[\w.+-]+:`)

func (o *options) leaseLabels() map[string]string {
	labels := map[string]string{}
	for key, value := range o.LeaderElectionLabels {
		labels[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return labels
}

func listenable(address string) bool {
	_, _, err := net.SplitHostPort(address)
	return address == "" || err == nil
}

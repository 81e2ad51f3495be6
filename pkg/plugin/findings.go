package plugin

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/access"
	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
)

// finding is one result of checking the installation. One with a fix needs attention.
type finding struct {
	Check   string `json:"check"`
	Driver  string `json:"driver,omitempty"`
	OK      bool   `json:"ok"`
	Finding string `json:"finding"`
	Fix     string `json:"fix,omitempty"`
}

// checkup gathers findings.
type checkup struct {
	*session
	driver   string
	findings []finding
	// podsSkippingAttacher names the pods whose skipContainersAnnotation lists the attacher.
	podsSkippingAttacher []string
}

func (c *checkup) add(check, fix, format string, args ...any) {
	c.findings = append(c.findings, finding{check, c.driver, fix == "", fmt.Sprintf(format, args...), fix})
}

func (c *checkup) unknown(check string, err error) {
	c.add(check, "Run doctor as a user who may read this.", "unknown: %v", err)
}

// checkInstallation looks at the account's pods, and at each driver that reports or is named. Problems come first.
func (s *session) checkInstallation(ctx context.Context, account api.Ref, features []featureRights, f *diagnose.Fleet, only string) []finding {
	c := &checkup{session: s, findings: []finding{}}
	down := c.checkPods(ctx, account)
	c.checkRequiredPermissions(account, features)
	for _, warning := range f.Warnings {
		c.add("report", "Run doctor as a user who may list that, with the plugin of the sidecar's release.", "%s", warning)
	}
	if only != "" {
		f.Driver(only)
	}
	drivers := f.Drivers(func(d *diagnose.Driver) bool { return d.Name == only || only == "" && len(d.Reports) > 0 })
	if len(drivers) == 0 { // before a swap, or after a rollback
		drivers = f.Drivers(func(d *diagnose.Driver) bool { return d.Lead == diagnose.LeadOther })
	}
	if len(drivers) == 0 && f.Unread[diagnose.Leases] == nil {
		c.add("leader", noReportFix, "no Holdfast sidecar reports, for any driver")
	}
	for _, d := range drivers {
		// A report outlives its sidecar for a while.
		if c.driver = d.Name; down && len(drivers) == 1 && d.Lead == diagnose.LeadHoldfast {
			c.add("leader", "Get a pod running.", "%s has led, but no pod of %s runs the sidecar now", d.Reports[0].Leader, account)
		} else if c.checkLeader(d, f.Now); d.Report() != nil {
			c.checkReport(ctx, d)
		}
	}
	slices.SortStableFunc(c.findings, func(a, b finding) int { return cmp.Compare(min(1, len(b.Fix)), min(1, len(a.Fix))) })
	return c.findings
}

func (c *checkup) checkRequiredPermissions(account api.Ref, features []featureRights) {
	for _, feature := range features {
		switch missing := access.Join(feature.Missing); {
		case feature.Permitted:
		case feature.Name == access.AttachAndDetach:
			c.add("rights", "Add the rules below.", "%s cannot attach or detach without the rights to %s", account, missing)
		case feature.Name == access.InUse:
			c.add("rights", "Add the rules below. Without them the sidecar starts only with --detach-gate=off, or for a driver that needs no attach.",
				"%s lacks core permissions, which --detach-gate=enforce and observe require: %s", account, missing)
		}
	}
}

const noReportFix = "Read the log of the csi-attacher container. If it runs the stock image, swap it. If Holdfast runs, grant the missing rules."

func (c *checkup) checkLeader(d *diagnose.Driver, now time.Time) {
	switch r := d.Report(); {
	case d.Lead == diagnose.LeadUnknown: // a warning has said so
	case d.Lead == diagnose.LeadOther && len(d.Reports) == 0:
		c.add("other-attacher", "Swap its image. If that is Holdfast's, wait until the stock sidecar's Lease has run out, or grant the missing rules.",
			"%s holds the Lease %s, and no Holdfast sidecar reports", d.OtherLeader, d.OtherLease)
	case d.Lead == diagnose.LeadOther:
		c.add("other-attacher", "Unless it has only just taken over, it is a stock sidecar or leads beside this one. Swap its image, and give both one --leader-election-namespace.",
			"%s holds the Lease %s, and is not the Holdfast that reports", d.OtherLeader, d.OtherLease)
	case r != nil && !r.Elected:
		c.add("leader", "Add --leader-election, unless only one replica can ever run.", "%s acts with no election, in version %s", r.Leader, r.Release)
	case r != nil:
		c.add("leader", "", "%s has led for %s, in version %s", r.Leader, diagnose.Span(r.LeadsSince, now), r.Release)
	case d.LeaderSilent:
		c.add("leader", "Read the log of the csi-attacher container.", "%s has led, but nobody holds the Lease now, so nothing is attached or detached", d.Leader)
	case len(d.Reports) > 0:
		lease := d.Reports[0].Lease
		c.add("leader", fmt.Sprintf("%s After a rollback: kubectl delete lease -n %s %s", noReportFix, lease.Namespace, lease.Name), "no Holdfast sidecar has reported for %s", diagnose.Span(d.ReportedAt, now))
	default:
		c.add("leader", noReportFix, "no Holdfast sidecar reports")
	}
}

func (c *checkup) checkReport(ctx context.Context, d *diagnose.Driver) {
	r := d.Report()
	if d.Mode == gate.Enforce {
		c.add("mode", "", "--detach-gate=enforce")
	} else {
		c.add("mode", "Set --detach-gate=enforce.", "--detach-gate=%s holds no detach", d.Mode)
	}
	c.checkProbe(d)
	if r.AdvertisesGetNodeInfo {
		c.add("capabilities", "Keep the driver's node plugin reporting topology and volume limits in NodeGetInfo, or nodes may register without them.",
			"the driver advertises GET_NODE_INFO, but Holdfast does not call ControllerGetNodeInfo")
	}
	needless := c.checkSettleLeases(ctx, r.SettleLeases)
	for _, feature := range slices.Sorted(maps.Keys(r.Off)) {
		switch off := r.Off[feature]; {
		case access.Cause(off.Cause) != access.ByPermission:
		case access.Feature(feature) == needless:
			c.add("features", "", "%s is off, and has nothing to watch here: %s", feature, off.Why)
		default:
			c.add("features", "Grant it. The feature comes on within --reconcile-sync.", "%s is off: %s", feature, off.Why)
		}
	}
	if d.WriteError != "" {
		c.add("writes", "Grant the missing rules, or look for an admission webhook that refuses them.", "they keep failing: %s", d.WriteError)
	}
	if d.FreezeError != "" {
		c.add("freeze", "Run kubectl holdfast freeze again, or thaw.", "%s", d.DescribeFreeze())
	}
}

// checkSettleLeases returns the feature of a Lease that this cluster does without, or "".
func (c *checkup) checkSettleLeases(ctx context.Context, leases []api.Ref) (needless access.Feature) {
	for _, ref := range leases {
		_, err := c.client.Coordination.Leases(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err) && ref == access.CloudLease:
			needless = access.WatchOf(ref)
			c.add("settle-leases", "", "%s does not exist, as in any cluster without a cloud controller manager", ref)
		case apierrors.IsNotFound(err):
			c.add("settle-leases", "Name the controller manager's Lease in --settle-leases. If it has none, as on k3s with one server, set the flag to empty.",
				"%s does not exist, so its failovers open no window", ref)
		case err != nil:
			c.unknown("settle-leases", err)
		default:
			c.add("settle-leases", "", "%s exists", ref)
		}
	}
	return needless
}

func printFindings(w io.Writer, findings []finding) {
	for _, f := range findings {
		if f.Driver != "" {
			f.Finding += " (" + f.Driver + ")"
		}
		if f.OK {
			printRow(w, "ok", f.Check, f.Finding)
		} else {
			printRow(w, "PROBLEM", f.Check, f.Finding)
			printRow(w, " ", " ", "Fix: "+f.Fix)
		}
	}
}

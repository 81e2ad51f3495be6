package diagnose

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/access"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
)

// WhyFreezeIsIgnored returns "" unless it shows that a freeze would hold nothing.
func (d *Driver) WhyFreezeIsIgnored() string {
	if d.Lead == LeadOther {
		return d.describeOther()
	}
	if d.Lead != LeadHoldfast {
		return ""
	}
	r := d.Reports[0] // its flags do not grow old
	if gate.Mode(r.Config.Mode) != gate.Enforce {
		return "its sidecar runs with --detach-gate=" + r.Config.Mode
	}
	if off, ok := r.Off[string(access.Freeze)]; ok {
		return "its sidecar cannot read the freeze (" + off.Why + ")"
	}
	return ""
}

func (d *Driver) describeOther() string {
	return fmt.Sprintf("%s holds the Lease %s, and is not a Holdfast that reports", d.OtherLeader, d.OtherLease)
}

// DescribeFreeze is for a freeze that holds, or is mistyped.
func (d *Driver) DescribeFreeze() string {
	switch {
	case d.WhyFreezeIsIgnored() != "":
		return "the freeze is mistyped: " + d.FreezeError
	case d.FrozenUntil.IsZero():
		return "detaches are NOT frozen any more. They were " + d.freeze.Describe()
	}
	return fmt.Sprintf("detaches are frozen for %s more, %s%s", Span(d.now, d.FrozenUntil), d.freeze.Describe(), d.frozenBy())
}

func (d *Driver) frozenBy() string {
	return api.FreezeNote{By: d.FrozenBy, Reason: d.FreezeReason}.String()
}

// Alert is something that is not at rest about a driver as a whole. Reason is that of the causes which say the same.
type Alert struct {
	Reason Reason
	Text   string
}

// Alerts has the gravest first.
func (d *Driver) Alerts() (alerts []Alert) {
	say := func(holds bool, reason Reason, format string, args ...any) {
		if holds {
			alerts = append(alerts, Alert{reason, d.Name + ": " + fmt.Sprintf(format, args...)})
		}
	}
	frozen, ignored, leads := !d.FrozenUntil.IsZero(), d.WhyFreezeIsIgnored(), d.Report() != nil
	say(d.absent, NoAttacher, "%s", d.describeNobody())
	say(d.Expected && d.Lead == LeadNobody && !d.absent, NoAttacher, "%s; see kubectl holdfast doctor", d.describeNobody())
	say(d.Expected && d.Lead == LeadOther, OtherAttacher, "%s. Unless it has only just taken over, no detach is checked; see kubectl holdfast doctor", d.describeOther())
	say(d.Lead == LeadHoldfast && !d.Reporting, Unchecked, "the sidecar leads, but has not reported for %s; see kubectl holdfast doctor", Span(d.ReportedAt, d.now))
	say(d.attachIsSkipped(), NotAsked, skippedAttach)
	say(leads && d.WriteError != "", WriteRefused, "the sidecar's writes keep failing; see kubectl holdfast doctor: %s", d.WriteError)
	say(frozen && ignored == "" || d.FreezeError != "", Reason(api.Frozen), "%s", d.DescribeFreeze())
	say(frozen && ignored != "", "", "the freeze holds nothing, because %s", ignored)
	say(leads && d.OutageNodes > 0, Reason(api.Outage), "there is an outage: %d nodes with volumes are down, and their detaches are held", d.OutageNodes)
	say(leads && !d.WindowUntil.IsZero(), Reason(api.Settling), "the settle window is open for %s more, because %s", Span(d.now, d.WindowUntil), d.WindowCause)
	say(leads && d.Probe == observe.Failing, Reason(api.ProbeFailed), "the storage backend gives no answer: %s", d.ProbeError)
	say(leads && d.Probe == observe.Blind, Reason(api.ProbeFailed), "%s, so detaches are held", blindProbe)
	return alerts
}

const blindProbe = "the probe sees none of our volumes; its credentials, project or region may be wrong"

func (d *Driver) probeError() string {
	if d.Probe == observe.Blind {
		return blindProbe
	}
	return cmp.Or(d.ProbeError, "the error is in the sidecar's log and events")
}

func (d *Driver) describeNobody() string {
	const nobody = "no attacher is seen to lead, so nothing is attached or detached: "
	switch {
	case d.absent:
		return "no such driver is installed: it has no CSIDriver and no attacher, and no node has registered it"
	case len(d.Reports) == 0:
		return nobody + "nobody holds the leader's Lease, and no Holdfast sidecar has ever reported"
	case d.Reporting:
		return nobody + "nobody holds the leader's Lease"
	}
	return nobody + "no sidecar has reported for " + Span(d.ReportedAt, d.now)
}

// Span words the time between two moments, or is "-" if the first is unknown.
func Span(from, to time.Time) string {
	if from.IsZero() {
		return "-"
	}
	return duration.HumanDuration(max(0, to.Sub(from)))
}

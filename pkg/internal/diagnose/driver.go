package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
	"github.com/holdfast-csi/holdfast/pkg/internal/report"
)

// Lead says who attaches and detaches a driver's volumes.
type Lead string

const (
	LeadHoldfast Lead = "Holdfast"
	// LeadOther is a holder of the election's Lease that does not report: the stock sidecar, or a Holdfast that has only just taken over.
	LeadOther Lead = "Other"
	// LeadNobody cannot be told from a stock sidecar that runs without an election.
	LeadNobody  Lead = "Nobody"
	LeadUnknown Lead = "Unknown"
)

// Driver is what its CSIDriver, its Leases and its sidecar's report say of a driver, as the JSON output shows it.
type Driver struct {
	Name string `json:"name"`
	Lead Lead   `json:"lead"`
	// OtherLeader is the holder behind LeadOther.
	OtherLeader string `json:"otherLeader,omitempty"`
	// Reporting is false if the fields from Leader to OutageNodes are unknown.
	Reporting  bool           `json:"reporting"`
	ReportedAt time.Time      `json:"reportedAt,omitzero"`
	Leader     string         `json:"leader,omitempty"`
	Version    string         `json:"version,omitempty"`
	Mode       gate.Mode      `json:"mode,omitempty"`
	Probe      observe.Health `json:"probe,omitempty"`
	ProbeError string         `json:"probeError,omitempty"`
	WriteError string         `json:"writeError,omitempty"`
	// LeaderSilent says that nobody has renewed the election's Lease in time.
	LeaderSilent bool      `json:"leaderSilent,omitempty"`
	WindowUntil  time.Time `json:"windowUntil,omitzero"`
	WindowCause  string    `json:"windowCause,omitempty"`
	OutageNodes  int       `json:"outageNodes,omitempty"`
	FrozenUntil  time.Time `json:"frozenUntil,omitzero"`
	FrozenBy     string    `json:"frozenBy,omitempty"`
	FreezeReason string    `json:"freezeReason,omitempty"`
	FreezeError  string    `json:"freezeError,omitempty"`

	// Object and Reports may be empty. The newest report comes first.
	Object  *storagev1.CSIDriver `json:"-"`
	Reports []*report.Report     `json:"-"`
	// OtherLease is the one that OtherLeader holds.
	OtherLease api.Ref `json:"-"`
	// Expected says that somebody looks to Holdfast for this driver, so that its absence is news.
	Expected bool `json:"-"`
	// absent says that only volumes name it.
	absent bool
	// freeze may be over.
	freeze gate.Freeze
	now    time.Time
}

// Fleet is every driver.
type Fleet struct {
	Now    time.Time
	Unread map[Kind]error
	// Warnings say what is unknown, and why.
	Warnings []string

	drivers map[string]*Driver
	leases  map[string][]*coordinationv1.Lease
}

// NewFleet needs only the CSIDrivers and the Leases.
func NewFleet(o Objects) *Fleet {
	f := &Fleet{Now: o.Now, Unread: o.Unread, drivers: map[string]*Driver{}, leases: map[string][]*coordinationv1.Lease{}}
	for _, kind := range slices.Sorted(maps.Keys(o.Unread)) {
		f.Warnings = append(f.Warnings, fmt.Sprintf("%s are unknown: %v", unknownWithout[kind], o.Unread[kind]))
	}
	var reports []*report.Report
	for _, lease := range o.Leases {
		if _, ok := lease.Labels[report.Key]; !ok {
			f.leases[lease.Name] = append(f.leases[lease.Name], lease)
		} else if r, err := report.Parse(lease); err != nil {
			f.Warnings = append(f.Warnings, err.Error())
		} else {
			reports = append(reports, r)
		}
	}
	slices.SortFunc(reports, func(a, b *report.Report) int { return b.RenewedAt.Compare(a.RenewedAt) })
	for _, r := range reports {
		f.Driver(r.Driver).Reports = append(f.Driver(r.Driver).Reports, r)
	}
	for _, object := range o.CSIDrivers {
		f.Driver(object.Name).Object = object
	}
	for _, d := range f.drivers {
		f.findLead(d)
		d.readReport()
		d.readFreeze()
		// Whoever runs the plugin looks to Holdfast for some driver.
		d.Expected = d.Expected || len(reports) == 0 && d.Attaches()
	}
	return f
}

// Driver returns one even for a name that nothing knows.
func (f *Fleet) Driver(name string) *Driver {
	if f.drivers[name] == nil {
		f.drivers[name] = &Driver{Name: name, now: f.Now}
		f.findLead(f.drivers[name])
	}
	return f.drivers[name]
}

// Has reports whether a driver has a CSIDriver or a report.
func (f *Fleet) Has(name string) bool {
	d := f.drivers[name]
	return d != nil && (d.Object != nil || len(d.Reports) > 0)
}

// Drivers returns those that match, by name.
func (f *Fleet) Drivers(match func(*Driver) bool) []*Driver {
	drivers := []*Driver{}
	for _, name := range slices.Sorted(maps.Keys(f.drivers)) {
		if match(f.drivers[name]) {
			drivers = append(drivers, f.drivers[name])
		}
	}
	return drivers
}

// findLead goes by the election's Lease, which shows a new or a dead leader long before a report grows old.
func (f *Fleet) findLead(d *Driver) {
	newest, leases := cmp.Or(d.Reports...), f.leases[api.LeaseName(d.Name)]
	d.Lead, d.OtherLeader, d.Expected = LeadNobody, "", newest != nil
	if newest != nil && !newest.Elected && newest.Fresh(f.Now) {
		d.Lead = LeadHoldfast
	}
	for _, lease := range leases {
		switch holder := holderOf(lease, f.Now, d.Reports...); {
		case holder == "":
		case newest != nil && holder == newest.Leader:
			d.Lead = LeadHoldfast
		default:
			d.OtherLeader, d.OtherLease = holder, api.Ref{Namespace: lease.Namespace, Name: lease.Name}
		}
	}
	switch {
	case f.Unread[Leases] != nil:
		d.Lead = LeadUnknown
	case d.OtherLeader != "":
		d.Lead = LeadOther
	case d.Lead == LeadNobody && len(leases) > 0 && d.Object != nil:
		d.Expected = true
	}
}

// holderOf returns "" for a Lease that is released, or has expired.
func holderOf(lease *coordinationv1.Lease, now time.Time, reports ...*report.Report) string {
	// A holder renews by its own clock. Holdfast reports its error, and for others the API server's time of the write stands in.
	holder, renewed := ptr.Deref(lease.Spec.HolderIdentity, ""), ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Time
	if i := slices.IndexFunc(reports, func(r *report.Report) bool { return r.Leader == holder }); i >= 0 {
		renewed = reports[i].ServerTime(renewed)
	} else {
		renewed = cmp.Or(lastWrite(lease), renewed)
	}
	if now.Sub(renewed) > time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second {
		return ""
	}
	return holder
}

func lastWrite(obj metav1.Object) (at time.Time) {
	for _, entry := range obj.GetManagedFields() {
		if entry.Time != nil && entry.Time.After(at) {
			at = entry.Time.Time
		}
	}
	return at
}

// controllerManagerIsDown is false where it has no Lease, or none can be read.
func (f *Fleet) controllerManagerIsDown() bool {
	return slices.ContainsFunc(f.leases["kube-controller-manager"], func(l *coordinationv1.Lease) bool {
		return l.Namespace == "kube-system" && holderOf(l, f.Now) == ""
	})
}

func (d *Driver) readReport() {
	if len(d.Reports) == 0 {
		return
	}
	r := d.Reports[0]
	if d.Reporting, d.ReportedAt = r.Fresh(d.now), r.RenewedAt; !d.Reporting {
		return
	}
	d.Leader, d.Version, d.Mode, d.Probe, d.ProbeError = r.Leader, r.Release, gate.Mode(r.Config.Mode), observe.Health(r.Probe), r.ProbeError
	d.WriteError, d.OutageNodes, d.LeaderSilent = r.WriteError, r.Census.Down, d.Lead == LeadNobody
	if r.Window.Gate().GetRemaining(d.now) > 0 {
		d.WindowUntil, d.WindowCause = r.Window.Failover.Add(r.Window.Length), r.Window.Cause
	}
}

func (d *Driver) readFreeze() {
	if d.Object == nil {
		return
	}
	writtenAt := api.FreezeWrittenAt(d.Object)
	if d.Reporting {
		writtenAt = cmp.Or(writtenAt, d.Reports[0].FreezeSeenAt)
	}
	end, mistake := api.FreezeEnd(d.Object.Annotations, cmp.Or(writtenAt, d.now))
	if end.After(d.now) {
		note := api.FreezeNoteOf(d.Object.Annotations)
		d.FrozenUntil, d.FrozenBy, d.FreezeReason = end, note.By, note.Reason
	}
	if mistake != nil {
		d.FreezeError = mistake.Error()
	}
	d.freeze = gate.Freeze{Until: end, End: end, ParseError: d.FreezeError}
}

// Report returns that of the Holdfast that leads, or nil if none does or it is not fresh.
func (d *Driver) Report() *report.Report {
	if !d.Reporting || d.Lead != LeadHoldfast {
		return nil
	}
	return d.Reports[0]
}

// Attaches is false for a driver whose volumes need no VolumeAttachment.
func (d *Driver) Attaches() bool {
	return d.Object == nil || ptr.Deref(d.Object.Spec.AttachRequired, true)
}

// attachIsSkipped reports whether the CSIDriver denies what the driver has told its sidecar.
func (d *Driver) attachIsSkipped() bool {
	return !d.Attaches() && d.Report() != nil && d.Report().Config.Attaches
}

const skippedAttach = "the driver attaches its volumes, but its CSIDriver has attachRequired: false, so Kubernetes asks for no attach"

// ServerTime gives a time that the driver's sidecar has written by the API server's clock.
func (d *Driver) ServerTime(t time.Time) time.Time {
	if len(d.Reports) == 0 {
		return t
	}
	return d.Reports[0].ServerTime(t)
}

package diagnose

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/report"
)

const driver = "disk.example.com"

var now = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// election is the leader's Lease, which lasts for 15 s. Its age is by the holder's clock.
func election(holder string, age time.Duration) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: api.LeaseName(driver)},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder, LeaseDurationSeconds: new(int32(15)), RenewTime: &metav1.MicroTime{Time: now.Add(-age)}},
	}
}

// writtenAgo adds the API server's time of the last renewal.
func writtenAgo(age time.Duration, lease *coordinationv1.Lease) *coordinationv1.Lease {
	lease.ManagedFields = []metav1.ManagedFieldsEntry{{Time: &metav1.Time{Time: now.Add(-age)}}, {Time: &metav1.Time{Time: now.Add(-24 * time.Hour)}}}
	return lease
}

func reported(r report.Report, age time.Duration) *coordinationv1.Lease {
	r.Version, r.Driver = report.Version, driver
	text, _ := json.Marshal(r) // it has only plain fields
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{report.Key: ""}, Annotations: map[string]string{report.Key: string(text)}},
		Spec:       coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: now.Add(-age)}},
	}
}

func TestWhoLeads(t *testing.T) {
	type leases = []*coordinationv1.Lease
	elected := func(ahead, age time.Duration) *coordinationv1.Lease {
		return reported(report.Report{Leader: "a", Elected: true, ClockAhead: ahead}, age)
	}
	fresh, alone := elected(0, 0), report.Report{Leader: "a"}
	for _, c := range []struct {
		name    string
		leases  leases
		unread  error
		lead    Lead
		other   string
		reports bool
	}{
		{name: "the holder reports", leases: leases{fresh, election("a", 15*time.Second)}, lead: LeadHoldfast, reports: true},
		{name: "its report is old", leases: leases{elected(0, time.Hour), election("a", 0)}, lead: LeadHoldfast},
		{name: "the newest report counts", leases: leases{reported(report.Report{Leader: "b", Elected: true}, time.Minute), fresh, election("a", 0)}, lead: LeadHoldfast, reports: true},
		{name: "its Lease has expired", leases: leases{fresh, election("a", 16*time.Second)}, lead: LeadNobody},
		{name: "its Lease is released", leases: leases{fresh, election("", 0)}, lead: LeadNobody},
		{name: "its Lease has gone", leases: leases{fresh}, lead: LeadNobody},

		{name: "a slow clock does not expire the Lease", leases: leases{elected(-time.Hour, 0), writtenAgo(0, election("a", time.Hour))}, lead: LeadHoldfast, reports: true},
		{name: "a fast one does not prolong it", leases: leases{elected(time.Hour, 0), writtenAgo(time.Minute, election("a", time.Minute-time.Hour))}, lead: LeadNobody},
		{name: "another holder's clock does not count either", leases: leases{fresh, writtenAgo(0, election("b", time.Hour))}, lead: LeadOther, other: "b"},

		{name: "no election", leases: leases{reported(alone, 0)}, lead: LeadHoldfast, reports: true},
		{name: "no election, and an old report", leases: leases{reported(alone, time.Hour)}, lead: LeadNobody},
		{name: "no election, and it has stopped", leases: leases{reported(report.Report{Leader: "a", Stopped: true}, 0)}, lead: LeadNobody},

		{name: "a stock sidecar", leases: leases{election("b", 0)}, lead: LeadOther, other: "b"},
		{name: "one that has taken over", leases: leases{fresh, election("b", 0)}, lead: LeadOther, other: "b"},
		{name: "one that leads beside Holdfast", leases: leases{fresh, election("b", 0), election("a", 0)}, lead: LeadOther, other: "b"},
		{name: "one whose Lease has expired", leases: leases{election("b", time.Minute)}, lead: LeadNobody},

		{name: "no Lease at all", lead: LeadNobody},
		{name: "Leases cannot be listed", unread: errors.New("forbidden"), lead: LeadUnknown},
		{name: "or only some", leases: leases{fresh, election("a", 0)}, unread: errors.New("timeout"), lead: LeadUnknown},
	} {
		t.Run(c.name, func(t *testing.T) {
			o := Objects{Now: now, Leases: c.leases}
			if c.unread != nil {
				o.Unread = map[Kind]error{Leases: c.unread}
			}
			d := NewFleet(o).Driver(driver)
			if d.Lead != c.lead || d.OtherLeader != c.other || (d.Report() != nil) != c.reports {
				t.Errorf("got %s %q, report %v; want %s %q, report %v", d.Lead, d.OtherLeader, d.Report() != nil, c.lead, c.other, c.reports)
			}
			d.Alerts() // it must do without a report
		})
	}
}

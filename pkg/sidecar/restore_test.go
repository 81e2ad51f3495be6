package sidecar

import (
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/report"
)

func TestGetRestoreCutoff(t *testing.T) {
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	ago := func(seconds int) time.Time { return now.Add(-time.Duration(seconds) * time.Second) }
	for name, c := range map[string]struct {
		electionRenewal time.Time
		lastReport      report.Report
		expected        time.Time
	}{
		"first installation":                    {},
		"ordinary failover":                     {electionRenewal: ago(120), lastReport: report.Report{RenewedAt: ago(120)}},
		"overdue election Lease":                {ago(121), report.Report{RenewedAt: ago(130)}, ago(115)},
		"overdue report with no election":       {time.Time{}, report.Report{RenewedAt: ago(600)}, ago(568)},
		"last leader exited before it reported": {ago(20), report.Report{RenewedAt: ago(600)}, ago(568)},
		"last leader exited before it stored":   {ago(20), report.Report{RenewedAt: ago(20), UnstoredRestoreCutoff: ago(900)}, ago(900)},
	} {
		if cutoff := getRestoreCutoff(c.electionRenewal, 5*time.Second, c.lastReport, now); !cutoff.Equal(c.expected) {
			t.Errorf("%s: cutoff is %v, expected %v", name, cutoff, c.expected)
		}
	}
}

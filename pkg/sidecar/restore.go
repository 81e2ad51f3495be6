package sidecar

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/report"
)

// maxLeaderGap is the longest time since the last leader's renewal that does not suggest a restore of etcd.
const maxLeaderGap = 2 * time.Minute

// findRestoreCutoff returns the latest time at which a restored snapshot of etcd can have been taken, or zero if no restore is suspected.
func (s *sidecar) findRestoreCutoff(ctx context.Context) (time.Time, error) {
	lastReport, err := s.readLastReport(ctx)
	if err != nil {
		return time.Time{}, err
	}
	var electionRenewal time.Time
	if s.election != nil {
		electionRenewal = s.election.GetPreviousRenewal()
	}
	return getRestoreCutoff(electionRenewal, s.LeaderElectionRetryPeriod, lastReport, s.client.Clock.Now()), nil
}

// getRestoreCutoff takes times by the API server's clock. A zero electionRenewal or lastReport.RenewedAt means that there is no such Lease.
func getRestoreCutoff(electionRenewal time.Time, electionPeriod time.Duration, lastReport report.Report, now time.Time) time.Time {
	isOverdue := func(renewal time.Time) bool { return !renewal.IsZero() && now.Sub(renewal) > maxLeaderGap }
	switch {
	case isOverdue(electionRenewal):
		return electionRenewal.Add(electionPeriod + time.Second) // the renewal's time is truncated to seconds
	case isOverdue(lastReport.RenewedAt):
		// With an election, a leader has renewed its Lease since, but may have exited before it stored or reported anything.
		return lastReport.RenewedAt.Add(report.MaxRenewalInterval)
	}
	return lastReport.UnstoredRestoreCutoff
}

// readLastReport retries until the API server answers. It returns the zero Report if there is none that it may read.
func (s *sidecar) readLastReport(ctx context.Context) (lastReport report.Report, _ error) {
	err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
		defer cancel()
		lease, err := s.client.Coordination.Leases(s.namespace).Get(ctx, api.ReportName(s.conn.Name), metav1.GetOptions{})
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			return true, nil
		}
		if err != nil {
			klog.ErrorS(err, "Cannot read the last leader's report Lease; retrying")
			return false, nil
		}
		if parsed, err := report.Parse(lease); err == nil {
			lastReport = *parsed
		} else if lease.Spec.RenewTime != nil {
			lastReport.RenewedAt = lease.Spec.RenewTime.Time
		}
		return true, nil
	})
	return lastReport, err
}

package report

import (
	"context"
	"encoding/json"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
)

// A report is written when it changes, at most every lookEvery, and renewed every renewEvery.
const (
	lookEvery  = 2 * time.Second
	renewEvery = 30 * time.Second
	lasts      = 3 * renewEvery
	// MaxRenewalInterval is the longest time between two renewals while the API server answers.
	MaxRenewalInterval = renewEvery + lookEvery
)

// Post keeps the driver's report current until ctx ends.
func Post(ctx context.Context, client kube.Client, ref api.Ref, current func() Report) {
	leases := client.Coordination.Leases(ref.Namespace)
	var last *coordinationv1.Lease
	write := func(ctx context.Context, value string) (*coordinationv1.Lease, error) {
		ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
		defer cancel()
		lease := last
		if lease == nil {
			var err error
			if lease, err = leases.Get(ctx, ref.Name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
				lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: ref.Name}} // an update makes a Lease too
			} else if err != nil {
				return nil, err
			}
		}
		metav1.SetMetaDataLabel(&lease.ObjectMeta, Key, "true")
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, Key, value)
		lease.Spec.RenewTime = new(metav1.NewMicroTime(client.Clock.Now()))
		return leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	var r Report
	post := func(ctx context.Context) {
		r.Version, r.ClockAhead = Version, client.Clock.Ahead()
		value, err := json.Marshal(r)
		if err == nil && (last == nil || last.Annotations[Key] != string(value) || client.Clock.Now().Sub(last.Spec.RenewTime.Time).Abs() >= renewEvery) {
			last, err = write(ctx, string(value))
		}
		if err != nil {
			last = nil
			klog.FromContext(ctx).V(1).Info("Cannot write the report for kubectl holdfast; will try again", "cause", err)
		}
	}
	ctx = kube.WithLane(ctx, "report")
	wait.UntilWithContext(ctx, func(ctx context.Context) { r = current(); post(ctx) }, lookEvery)
	if r.Stopped = true; r.Driver != "" && !r.Elected {
		// Or the plugin would take this process for the leader while another attacher acts.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		post(ctx)
	}
}

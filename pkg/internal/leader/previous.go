package leader

import (
	"bytes"
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"
)

// observedLeases is a client that passes each Lease it gets to onGet.
type observedLeases struct {
	coordinationclient.LeaseInterface
	onGet func(*coordinationv1.Lease)
}

func (c observedLeases) Leases(string) coordinationclient.LeaseInterface { return c }

func (c observedLeases) Get(ctx context.Context, name string, options metav1.GetOptions) (*coordinationv1.Lease, error) {
	lease, err := c.LeaseInterface.Get(ctx, name, options)
	if err == nil {
		c.onGet(lease)
	}
	return lease, err
}

func (e *Election) recordPreviousLease(lease *coordinationv1.Lease) {
	if ptr.Deref(lease.Spec.HolderIdentity, "") != e.Identity() {
		e.previousRenewal.Store(new(getRenewalTime(lease)))
	}
}

// GetPreviousRenewal returns when the last leader renewed the Lease before this process acquired it, or zero if there was no Lease.
func (e *Election) GetPreviousRenewal() time.Time {
	return ptr.Deref(e.previousRenewal.Load(), time.Time{})
}

// getRenewalTime prefers the API server's time of the write, because spec.renewTime is by the holder's clock.
func getRenewalTime(lease *coordinationv1.Lease) time.Time {
	for _, entry := range lease.ManagedFields {
		if entry.Time != nil && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:renewTime"`)) {
			return entry.Time.Time
		}
	}
	return ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Time
}

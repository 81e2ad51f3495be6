package kube

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

// MirrorLease returns a mirror of one Lease.
func MirrorLease(client Client, ref api.Ref) *Mirror[*coordinationv1.Lease] {
	return NewMirror(client.Coordination.Leases(ref.Namespace), Options[*coordinationv1.Lease]{
		Keep:          func(*coordinationv1.Lease) bool { return true },
		FieldSelector: fields.OneTermEqualSelector("metadata.name", ref.Name).String(),
	})
}

// MirrorDriver returns a mirror of one CSIDriver. It keeps the managed fields, which say when a freeze was written.
func MirrorDriver(client Client, name string) *Mirror[*storagev1.CSIDriver] {
	m := NewMirror(client.Storage.CSIDrivers(), Options[*storagev1.CSIDriver]{
		Keep:          func(*storagev1.CSIDriver) bool { return true },
		FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String(),
	})
	m.withManagers = true
	return m
}

package access

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

var (
	controllerManagerLease = api.Ref{Namespace: "kube-system", Name: "kube-controller-manager"}
	// CloudLease is the cloud controller manager's, which deletes Nodes. Many clusters have none.
	CloudLease = api.Ref{Namespace: "kube-system", Name: "cloud-controller-manager"}
	// DefaultLeases is the default of --settle-leases.
	DefaultLeases = controllerManagerLease.String() + "," + CloudLease.String()
)

// WatchOf returns the feature that follows a settle Lease. Each has its own, so that one that may not be read switches off no other.
func WatchOf(lease api.Ref) Feature {
	if lease == controllerManagerLease {
		return LeaseWatch
	}
	return LeaseWatch + Feature(":"+lease.String())
}

// leaseNeeds has LeaseWatch even for no Lease, so that it can be named as off.
func leaseNeeds(leases []api.Ref) (needs []Need) {
	if len(leases) == 0 {
		return []Need{{LeaseWatch, nil}}
	}
	for _, lease := range leases {
		rule := Rule{Group: "coordination.k8s.io", Resource: "leases", Namespace: lease.Namespace, Name: lease.Name}
		needs = append(needs, Need{WatchOf(lease), rule.For("get", "list", "watch")})
	}
	return needs
}

// ParseLeases reads the value of --settle-leases.
func ParseLeases(value string) ([]api.Ref, error) {
	var leases []api.Ref
	for item := range strings.SplitSeq(value, ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		namespace, name, _ := strings.Cut(item, "/")
		lease := api.Ref{Namespace: strings.TrimSpace(namespace), Name: strings.TrimSpace(name)}
		if len(validation.IsDNS1123Label(lease.Namespace))+len(validation.IsDNS1123Subdomain(lease.Name)) > 0 {
			return nil, fmt.Errorf("%q is not the namespace/name of a Lease", item)
		}
		if !slices.Contains(leases, lease) {
			leases = append(leases, lease)
		}
	}
	return leases, nil
}

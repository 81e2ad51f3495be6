package observe

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// Query asks who uses an attachment.
type Query struct {
	volume.Target
	// PVs names the PersistentVolumes of the volume, and Claims their claims.
	PVs    []string
	Claims []api.Ref
	// ByName says that no pod's claim needs a read to confirm it, and Trusted that this pod's does not.
	// Trusting too much finds too many pods, never too few.
	ByName  bool
	Trusted types.UID
}

// NewQuery returns the query for an attachment, given the PV that it was made
// from (or "") and every PV with its handle.
func NewQuery(att volume.Target, pvName string, pvs []*corev1.PersistentVolume) Query {
	q := Query{Target: att}
	if pvName != "" {
		q.PVs = append(q.PVs, pvName)
	}
	if att.Claim != nil {
		q.Claims = append(q.Claims, *att.Claim)
	}
	for _, pv := range pvs {
		q.PVs = append(q.PVs, pv.Name)
		if ref := pv.Spec.ClaimRef; ref != nil && ref.Name != "" {
			q.Claims = append(q.Claims, api.Ref{Namespace: ref.Namespace, Name: ref.Name})
		}
	}
	return q
}

// BoundFunc returns a claim's spec.volumeName, or nil if there is no such claim.
type BoundFunc func(claim api.Ref) (*string, error)

// Wanting returns those of a node's pods that want the volume.
func (q Query) Wanting(users []User, bound BoundFunc) (pods []gate.Pod, _ error) {
	for _, u := range users {
		u.HasLostCondition = u.lost != "" && u.hasLost(q.Volume)
		wants, err := q.wantedBy(u, bound)
		if err != nil {
			return nil, err
		}
		if wants {
			pods = append(pods, u.Pod)
		}
	}
	return pods, nil
}

func (q Query) wantedBy(u User, bound BoundFunc) (bool, error) {
	if slices.Contains(u.handles, q.Handle) {
		return true, nil
	}
	for _, claim := range u.Claims {
		named := slices.Contains(q.Claims, claim)
		if !named && (len(q.Claims) > 0 || len(q.PVs) == 0) {
			continue
		}
		if (q.ByName || q.Trusted != "" && u.UID == q.Trusted) && !u.HasLostCondition { // nothing is evicted on trust
			return true, nil
		}
		switch pv, err := bound(claim); {
		case err != nil:
			return false, err
		case pv == nil, *pv == "" && u.Started:
			// The claim is gone, or was made anew under a pod that already
			// has its mount. Only the name is left to go by.
			if named {
				return true, nil
			}
		case slices.Contains(q.PVs, *pv):
			return true, nil
		}
	}
	return false, nil
}

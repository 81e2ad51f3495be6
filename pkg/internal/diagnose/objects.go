// Package diagnose says what is not at rest in a cluster, why, and what comes next. It is the plugin's one model:
// it works on listed objects, has no client and no clock, and asks the sidecar's own planner about each attachment.
//
//	inventory.go  every attachment, as an Item
//	driver.go     who leads a driver, and what concerns all of its volumes
//	alerts.go     the same in words
//	dryrun.go     the planner's word on an Item
//	cause.go      reasons, and who has to act
//	work.go       why an attach, detach or repair is not done
//	unasked.go    what is amiss with an attachment that nobody has asked to end
//	pod.go        why a pod waits, and claim.go and node.go their parts in that
//	deadmount.go  whether a marked pod's volume is back
package diagnose

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/holdfast-csi/holdfast/pkg/internal/store"
)

// Objects is one look at a cluster.
type Objects struct {
	// Now is the API server's time.
	Now        time.Time
	VAs        []*store.VA
	PVs        []*store.PV
	Nodes      []*corev1.Node
	CSINodes   []*storagev1.CSINode
	CSIDrivers []*storagev1.CSIDriver
	Pods       []*corev1.Pod
	Claims     []*corev1.PersistentVolumeClaim
	// Namespace, if set, is the only one whose Pods and Claims are here.
	Namespace string
	// Leases need not have those of nodes.
	Leases []*coordinationv1.Lease
	// Unread has the kinds that could not be listed. Nothing is concluded from their absence.
	Unread map[Kind]error
}

// Kind is one that a diagnosis can do without.
type Kind string

const (
	Nodes      Kind = "nodes"
	CSINodes   Kind = "CSINodes"
	CSIDrivers Kind = "CSIDrivers"
	Pods       Kind = "pods"
	Claims     Kind = "claims"
	Leases     Kind = "Leases"
)

// unknownWithout says what each kind would have told.
var unknownWithout = map[Kind]string{
	Nodes:      "lost nodes and unmounts",
	CSINodes:   "the nodes' IDs",
	CSIDrivers: "freezes",
	Pods:       "pods that wait or have a dead mount",
	Claims:     "claims that are missing or unbound",
	Leases:     "leaders, windows, outages, probes and calls under way",
}

// oneDriver gives the store's codec the listed objects of a driver.
type oneDriver struct {
	inv    *Inventory
	driver string
}

func (o oneDriver) VA(name string) *store.VA {
	if va := o.inv.vas[name]; va != nil && va.Spec.Attacher == o.driver {
		return va
	}
	return nil
}

func (o oneDriver) PV(name string) *store.PV {
	if o.inv.idOfPV[name].Driver == o.driver {
		return o.inv.PVs[name]
	}
	return nil
}

func (o oneDriver) CSINode(name string) *storagev1.CSINode { return o.inv.csiNodes[name] }

func (o oneDriver) VAsWith(handle string) (vas []*store.VA) {
	for _, i := range o.inv.byVolume[VolumeID{o.driver, handle}] {
		if va, ok := i.Object.(*store.VA); ok {
			vas = append(vas, va)
		}
	}
	return vas
}

func (o oneDriver) VAsNaming(pv string) (vas []*store.VA) {
	for _, va := range o.inv.vasByPV[pv] {
		if va.Spec.Attacher == o.driver {
			vas = append(vas, va)
		}
	}
	return vas
}

func (o oneDriver) PVsWith(handle string) []*store.PV { return o.inv.twins[VolumeID{o.driver, handle}] }

func (o oneDriver) Handles() (handles []string) {
	for id := range o.inv.twins {
		if id.Driver == o.driver {
			handles = append(handles, id.Handle)
		}
	}
	return handles
}

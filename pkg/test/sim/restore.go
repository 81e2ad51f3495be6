package sim

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/store"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

var restoreFaults = []Rule{
	{"etcd is restored to before the attach", Fault, perLink, Restore, Place.restoreToBeforeAttach},
	{"etcd is restored, and the operator allows the stray", Fault, perLink, Restore, func(p Place) bool {
		return p.pv() != noPV && when(p.restoreToBeforeAttach(), p.adopt)
	}},
	{"etcd is restored to a pending detach", Fault, perLink, Restore, Place.restoreToPendingDetach},
	{"etcd is restored to a pending detach with an override", Fault, perLink, Restore, func(p Place) bool {
		return when(p.restoreToPendingDetach(), func() {
			p.editVA("allow", func(va *store.VA) { annotate(&va.ObjectMeta, api.AnnotationDetach, api.DetachAllow) })
			p.link.StaleOverride = true
		})
	}},
	{"etcd is restored to a pending detach from a node that is out of service", Fault, perLink, Restore, func(p Place) bool {
		return snapshotHasEveryPendingDetach(p) && when(p.restoreToPendingDetach(), func() { p.node.Silent, p.node.OutOfService, p.node.StaleTaints = true, true, true })
	}},
	{"etcd is restored to a pending detach from a node that is shut down", Fault, perLink, Restore, func(p Place) bool {
		return snapshotHasEveryPendingDetach(p) && p.pod(Pod.writes) != nil && when(p.restoreToPendingDetach(), func() { p.node.Silent, p.node.Shutdown, p.node.StaleTaints = true, true, true })
	}},
}

// restoreNodeAndPods removes the volume's pods, and kubelet's report of them, from the API server. The pods keep running.
func (p Place) restoreNodeAndPods() bool {
	if !p.va().usable() || p.va().remade || p.kept() || !p.node.ready() || p.node.CreatedAt != 0 || operatorLetsGo(p) {
		return false
	}
	for p.turn(absent, pending) || p.turn(ghost, mounted, running, evicted) {
		continue
	}
	if !p.Timeless {
		p.Now = p.Now.Add(time.Second) // the API server's times have a resolution of one second
	}
	p.node.InUse &^= 1 << p.V
	p.node.Rewound = true
	p.node.Heartbeat--
	return true
}

func (p Place) restoreToBeforeAttach() bool { return when(p.restoreNodeAndPods(), p.stripVA) }

// restoreToPendingDetach brings back a deleted VA, although the volume has been attached and mounted again since the snapshot.
func (p Place) restoreToPendingDetach() bool {
	return when(p.restoreNodeAndPods(), func() {
		p.deleteVA()
		p.RestoredAt = p.stamp(p.RestoredAt)
		p.Stalled = false // the API server restarts, which ends every watch
		p.plug.ContextKnown = false
	})
}

// adopt writes the record that the plugin does for a stray.
func (p Place) adopt() {
	p.editPV("adopt"+nodeNames[p.N], func(pv *store.PV) {
		stray := must(volume.Kept(driver, pv, api.Record{Node: nodeNames[p.N], NodeID: p.id().String()}))
		applyEdit(&pv.ObjectMeta, must(p.codec.Adoption(stray, types.UID("stray-"+p.next()), pv, p.objectTime())))
	})
}

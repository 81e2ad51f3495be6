package sim

import (
	"slices"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/store"
)

// holds reports whether the API server has an attachment on the node. A fault of any other node makes no story.
func (p Place) holds() bool {
	return !p.Timeless || p.anyVolume(func(q Place) bool { return q.va().finalized || q.kept() })
}

func (p Place) heals() bool { return p.RecreateVAEnabled || p.PodConditionsEnabled }

var faults = []Rule{
	{"somebody deletes the VA", Fault, perLink, Always, func(p Place) bool {
		return when(p.hasVA() && !p.va().deleted, func() {
			p.link.Unnoticed = p.heals() && p.va().attached && !p.link.Restored
			p.deleteVA()
		})
	}},
	{"a new controller manager misses the pod", Fault, perLink, Heal, func(p Place) bool {
		return when(p.hasVA() && !p.va().deleted && p.wanted(), func() { p.link.Forgotten = true; p.deleteVA() })
	}},
	{"the pod is force-deleted", Fault, perLink, Always, func(p Place) bool { return p.turn(ghost, running) }},
	{"the watches stall", Fault, global, Always, func(p Place) bool { return staleTaintIsSeen(p.World) && set(&p.Stalled, true) }},

	{"the node goes silent", Fault, perNode, Always, func(p Place) bool { return when(!p.node.Silent && (p.holds() || p.hasVA()), p.silence) }},
	{"the machine stops", Fault, perNode, Lost, func(p Place) bool {
		return when(!p.machine.Stopped && p.holds(), func() { p.silence(); p.machine.Stopped = true })
	}},
	{"the machine dies without notice", Fault, perNode, Wide, func(p Place) bool {
		return when(p.ShutdownDetectionEnabled && p.node.ready(), func() { p.silence(); p.machine.Stopped, p.node.LooksReady = true, true })
	}},
	{"the machine is terminated", Fault, perNode, Lost, func(p Place) bool {
		return when(!p.machine.Terminated && p.holds() && (!p.Timeless || !holdAsksForAPerson(p)), p.terminate)
	}},
	{"the Node is deleted", Fault, perNode, Lost, func(p Place) bool { return when(!p.node.Missing && p.holds(), p.vanish) }},
	{"kubelet is not Ready", Fault, perNode, Lost, func(p Place) bool { return p.node.ready() && p.holds() && set(&p.node.Unready, true) }},
	{"an autoscaler taints the node", Fault, perNode, Lost, func(p Place) bool {
		return (!p.node.ready() || !p.Timeless) && !p.node.Missing && !p.node.Deleting && set(&p.node.Disrupted, true)
	}},
	{"Karpenter deletes the Node behind its finalizer", Fault, perNode, Lost, func(p Place) bool {
		return when(p.node.Silent && !p.node.LooksReady && !p.node.Missing && !p.node.Deleting, func() { p.node.Disrupted, p.node.Deleting = true, true })
	}},
	{"the Node is deleted behind a finalizer", Fault, perNode, Wide, func(p Place) bool {
		return !p.node.Missing && !p.node.Disrupted && set(&p.node.Deleting, true)
	}},
	{"many other nodes vanish", Fault, perNode, Lost, func(p Place) bool { return p.Explored && p.node.Silent && set(&p.Outage, true) }},
	{"the CSINode goes", Fault, perNode, Wide, func(p Place) bool { return set(&p.node.Unregistered, true) }},
	{"another machine takes the node's name", Fault, perNode, Wide, Place.replace},

	{"the backend lies for a moment", Fault, perLink, Always, func(p Place) bool {
		return when(p.BackendReportsNodes && mayLie(p.World) && p.plug.Plugged, func() { p.Lying, p.Lied = true, true })
	}},
	{"the driver gets another project's credentials", Fault, perLink, Always, func(p Place) bool {
		return when(p.ProbeReportsNodes && mayLie(p.World) && p.plug.Plugged, func() { p.Blind, p.Lied = true, true })
	}},
	{"the backend drops the volume", Fault, perPlug, Always, func(p Place) bool {
		return when(dropCanBeSeen(p) && p.plug.Plugged && !omissionIsRepairedOnce(p), func() { p.unplug(!omissionMarksNoPod(p)) })
	}},

	{"the operator freezes detaches", Fault, global, Lost, func(p Place) bool {
		return when(freezeSparesWhatHasBeenRead(p.World) && !p.Frozen, func() {
			if p.Frozen = true; !p.Timeless {
				p.Freezes++
			}
		})
	}},
	{"the operator allows the detach", Fault, perLink, Always, func(p Place) bool {
		return when(p.va().deleted && !p.va().allowed, func() {
			p.editVA("allow", func(va *store.VA) { annotate(&va.ObjectMeta, api.AnnotationDetach, api.DetachAllow) })
		}) ||
			when(p.kept() && !p.pv().allowed, func() {
				p.editPV("allow", func(pv *store.PV) { annotate(&pv.ObjectMeta, api.AnnotationDetach, api.DetachAllow) })
			})
	}},
	{"another writer removes the VA", Fault, perLink, Always, func(p Place) bool { return when(p.va().finalized && !operatorLetsGo(p), p.stripVA) }},
	{"another writer removes the record", Fault, perLink, Always, func(p Place) bool { return when(p.kept() && !operatorLetsGo(p), p.stripRecord) }},
	{"somebody attaches and mounts the volume outside Kubernetes", Fault, perLink, Revoke, Place.attachUnaccounted},
	{"a backup brings back a VA", Fault, perLink, Always, func(p Place) bool {
		return when(!p.hasVA() && !restoreMakesATie(p) && !p.node.StaleTaints, p.restoreVA)
	}},
}

func (p Place) silence() { p.node.Silent, p.node.Unready = true, false }

func (p Place) vanish() {
	n := p.node
	if n.Missing {
		return
	}
	if n.ready() && !n.Cordoned && !n.Disrupted && !p.Stalled {
		p.everyVolume(func(q Place) {
			q.plug.NodeRemovedInUse = q.plug.NodeRemovedInUse || q.plug.Plugged && n.InUse.has(q.V) && q.recorded()
		})
	}
	n.Overdue = n.Overdue || n.Closed // the taint goes with the Node
	n.NodeObject = NodeObject{
		Missing: true, Silent: true, WasUnreachable: n.Silent, Disrupted: n.Disrupted && n.Deleting, Deleting: n.Disrupted && n.Deleting,
		CreatedAt: n.CreatedAt, ReadyAt: n.ReadyAt, Heartbeat: n.Heartbeat, BootCount: n.BootCount,
	}
	p.machine.Woken, n.StaleTaints = false, false
}

// terminate also stands for the cloud controller, which deletes the Node once that is unreachable.
func (p Place) terminate() {
	p.silence()
	p.vanish()
	p.endMachine()
}

func (p Place) endMachine() {
	p.machine.Terminated, p.machine.Stopped = true, true
	p.everyVolume(func(q Place) {
		q.plug.detach()
		q.plug.Unpublish.Pending, q.plug.Busy = false, false
	})
}

// attachUnaccounted mounts the volume by a process that kubelet reports, such as a pod whose objects were lost.
func (p Place) attachUnaccounted() bool {
	isUnused := func(q Place) bool { return *q.plug == Plug{} && !q.hasVA() && !q.kept() && !q.wanted() }
	freeIndex := slices.Index(p.Pods, Pod{})
	if !p.Revokes || !outsideAttachPrecedesProbes(p) || freeIndex < 0 || !p.node.ready() || !isUnused(p) || p.anyOther(func(q Place) bool { return !isUnused(q) }) {
		return false
	}
	p.Pods[freeIndex] = Pod{PodObject: PodObject{Phase: ghost, Volumes: 1 << p.V}, Node: uint8(p.N), Machine: uint8(p.M)}
	p.plug.Plugged, p.plug.Unaccounted = true, true
	p.node.InUse |= 1 << p.V
	return true
}

// replace gives a missing Node's name to a new machine, once its pods have gone from the API server. The old one may run on.
func (p Place) replace() bool {
	spare := p.on(0, p.N, (p.M+len(p.Nodes))%len(p.Machines))
	unused := spare.machine.Terminated && !spare.anyVolume(func(q Place) bool { return *q.plug != Plug{} || q.recorded() || q.pod(q.writesHere) != nil })
	return when(p.node.Missing && unused && !p.anyVolume(func(q Place) bool { return q.pod(func(pod Pod) bool { return pod.inAPI() && pod.writes() }) != nil }), func() {
		*spare.machine = Machine{Generation: spare.machine.Generation + 1}
		p.node.ID = spare.id()
		spare.revive()
	})
}

func (p Place) writesHere(pod Pod) bool { return pod.writes() && int(pod.Machine) == p.M }

func (p Place) stripVA() {
	p.holder(p.va().nodeID).plug.Stripped = true
	p.link.VA, p.link.Restored = noVA, false
}

func (p Place) stripRecord() {
	for _, record := range p.pv().records {
		if record.Node == nodeNames[p.N] {
			p.holder(record.NodeID).plug.Stripped = true
		}
	}
	p.editPV(recordKeys[p.N], func(pv *store.PV) { delete(pv.Annotations, recordKeys[p.N]) })
}

func (p Place) restoreVA() {
	p.createVA("restored"+p.id().String(), func(va *store.VA) {
		va.Finalizers = []string{finalizer}
		annotate(&va.ObjectMeta, api.AnnotationNodeID, p.id().String())
	})
	if p.link.Restored = true; !p.Timeless {
		p.link.FromBackup = p.va().object.UID
	}
}

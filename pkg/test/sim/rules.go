package sim

import (
	"iter"
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
	"github.com/holdfast-csi/holdfast/pkg/internal/podrestart"
	"github.com/holdfast-csi/holdfast/pkg/internal/store"
)

// Kind says when a rule applies.
type Kind uint8

const (
	// Due happens by itself, Recovery once the faults stop, and a Choice need never.
	Due Kind = iota
	Recovery
	Choice
	Fault
	// Scripted is only for transcripts.
	Scripted
)

// Scope is what a rule is about.
type Scope uint8

const (
	perLink Scope = iota
	perNode
	perPlug
	global
)

// Topic picks the rules for one search of the explorer.
type Topic uint8

const (
	Always Topic = iota
	// Lost has what can befall a node, Heal a controller manager that forgets pods, Restore a snapshot of etcd, and Revoke a driver whose Publish deletes attachments.
	Lost
	Heal
	Restore
	Revoke
	// Wide has what only walks and transcripts can afford.
	Wide
)

// Rule is a move of the world. Its sentence is a script's command. Do reports whether it is possible, and changes nothing if not.
type Rule struct {
	Sentence string
	Kind     Kind
	Scope    Scope
	Topic    Topic
	Do       func(Place) bool
}

// Rules is in the order in which a calm world takes them.
var Rules = slices.Concat(recoveries, routine, choices, faults, restoreFaults, scripted, writers)

// Places returns each to which a rule could apply.
func (w *World) Places(r Rule) iter.Seq[Place] {
	return func(yield func(Place) bool) {
		volumes, columns := len(w.PVs), len(w.Nodes)
		switch r.Scope {
		case global:
			volumes, columns = 1, 1
		case perNode:
			volumes = 1
		case perPlug:
			columns = len(w.Machines)
		}
		for v := range volumes {
			for c := range columns {
				n := c % len(w.Nodes)
				if r.Scope != perPlug {
					c = int(w.Nodes[n].ID.Index)
				}
				if !yield(w.on(v, n, c)) {
					return
				}
			}
		}
	}
}

// Command is how a script asks for the rule.
func (r Rule) Command(p Place) string {
	if r.Scope == global {
		return r.Sentence
	}
	return p.String() + ": " + r.Sentence
}

func when(possible bool, change func()) bool {
	if possible {
		change()
	}
	return possible
}

// set reports whether it has changed the flag.
func set(flag *bool, to bool) bool { return when(*flag != to, func() { *flag = to }) }

// doomed reports whether Karpenter will terminate the instance once the node has no VAs. Its kubelet never returns.
func (p Place) doomed() bool {
	return p.node.Silent && p.node.Disrupted && p.node.Deleting && !holdAsksForAPerson(p)
}

func (p Place) removedByKarpenter() bool { return p.node.Missing && p.node.Disrupted }

func (p Place) hasVA() bool { return p.va().exists }

var recoveries = []Rule{
	{"the watches catch up", Recovery, global, Always, func(p Place) bool { return set(&p.Stalled, false) }},
	{"the operator withdraws the override", Recovery, perLink, Always, func(p Place) bool {
		return when(p.va().allowed, func() {
			p.editVA("withdraw", func(va *store.VA) { annotate(&va.ObjectMeta, api.AnnotationDetach, "") })
		}) ||
			when(p.pv().allowed, func() {
				p.editPV("withdraw", func(pv *store.PV) { annotate(&pv.ObjectMeta, api.AnnotationDetach, "") })
			})
	}},
	{"the backend tells the truth again", Recovery, global, Always, func(p Place) bool { return set(&p.Lying, false) || set(&p.Blind, false) }},
	{"kubelet is back", Recovery, perNode, Always, func(p Place) bool { return when(p.node.Silent && !p.machine.Terminated && !p.doomed(), p.revive) }},
	{"Kubernetes notices that the node is silent", Recovery, perNode, Wide, func(p Place) bool { return set(&p.node.LooksReady, false) }},
	{"kubelet notices the restore", Recovery, perNode, Restore, func(p Place) bool {
		return when(!p.node.Silent && set(&p.node.Rewound, false), p.postStatus)
	}},
	{"kubelet posts its periodic status", Recovery, perNode, Always, func(p Place) bool {
		return when(p.isStatusAwaited(), p.postStatus)
	}},
	{"the autoscaler removes its taint", Recovery, perNode, Lost, func(p Place) bool { return !p.node.Deleting && set(&p.node.Disrupted, false) }},
	{"the Node's finalizer is removed", Recovery, perNode, Lost, func(p Place) bool { return when(p.node.Deleting && !p.node.Missing && !p.doomed(), p.vanish) }},
	{"the operator removes the snapshot's taints", Recovery, perNode, Restore, func(p Place) bool {
		return when(set(&p.node.StaleTaints, false), func() { p.node.OutOfService, p.node.Shutdown = false, false })
	}},
	{"the operator detaches the unaccounted volume", Recovery, perPlug, Revoke, func(p Place) bool {
		return when(p.plug.Unaccounted && p.pod(p.writesHere) == nil && !p.hasVA() && !p.kept(), p.plug.detach)
	}},
	{"the driver registers", Recovery, perNode, Wide, func(p Place) bool { return !p.node.Silent && set(&p.node.Unregistered, false) }},
	{"the node is Ready", Recovery, perNode, Always, func(p Place) bool {
		return when(p.node.Unready, func() {
			if p.node.Unready, p.node.Shutdown, p.machine.Woken = false, false, false; p.node.CreatedAt > 0 {
				p.node.ReadyAt = p.stamp(p.node.ReadyAt)
			}
		})
	}},
	{"Kubernetes removes the pod of a node that will not return", Recovery, perLink, Lost, func(p Place) bool {
		return (p.machine.Terminated || p.doomed()) && (p.turn(absent, pending) || p.turn(ghost, mounted, running, evicted))
	}},
	{"the manager has waited for the VAs, and ends the machine", Recovery, perNode, Lost, func(p Place) bool {
		// Nobody deletes a VA from a backup, under any attacher. Only the node pool's terminationGracePeriod ends that wait.
		isAwaited := func(q Place) bool { return q.hasVA() && (!q.link.Restored || q.va().remade || q.va().deleted) }
		return when(p.doomed() && !p.machine.Terminated && (p.node.Missing || !p.anyVolume(isAwaited)), p.terminate)
	}},
	{"the former machine is terminated", Recovery, perPlug, Wide, func(p Place) bool { return when(p.id() != p.node.ID && !p.machine.Terminated, p.endMachine) }},
	{"the operator thaws", Recovery, global, Lost, func(p Place) bool { return set(&p.Frozen, false) }},
	{"the other nodes return", Recovery, global, Lost, func(p Place) bool { return set(&p.Outage, false) }},
	{"the node is uncordoned", Recovery, perNode, Wide, func(p Place) bool { return set(&p.node.Cordoned, false) }},
	{"the evicted pod stops", Recovery, perLink, Always, func(p Place) bool { return !p.node.Silent && p.turn(absent, evicted) }},
	{"the force-deleted pod stops", Recovery, perLink, Always, func(p Place) bool { return p.turn(absent, ghost) }},
	{"the controller manager misses the VA", Recovery, perLink, Heal, func(p Place) bool { return !p.hasVA() && set(&p.link.Unnoticed, false) }},
	// While there is a record it never does, so that the sidecar must get the VA back by itself.
	{"the controller manager finds the pod again", Recovery, perLink, Heal, func(p Place) bool { return !p.va().deleted && !p.kept() && set(&p.link.Forgotten, false) }},
	{"the late Publish lands", Recovery, perPlug, Always, func(p Place) bool {
		return when(set(&p.plug.Publish.Pending, false), func() { dropLeavesNoTrace(p); p.landPublish() })
	}},
	{"the late Unpublish lands", Recovery, perPlug, Always, func(p Place) bool {
		return when(set(&p.plug.Unpublish.Pending, false), func() { p.plug.Busy = false; p.landUnpublish() })
	}},
	{"the overtaken Publish lands", Recovery, perPlug, Always, func(p Place) bool { return when(set(&p.plug.Publish.Overtaken, false), p.landPublish) }},
	{"the overtaken Unpublish lands", Recovery, perPlug, Always, func(p Place) bool {
		return when(set(&p.plug.Unpublish.Overtaken, false), func() { p.unplug(false) })
	}},
}

// A sentence here starts with who does it, and a script can pause each of them.
var routine = []Rule{
	{"the sidecar changes its taint", Due, perNode, Lost, func(p Place) bool {
		if p.Stalled || p.node.Missing || !p.node.Shutdown && !p.node.FailedOver && !p.ShutdownDetectionEnabled {
			return false
		}
		var freeze gate.Freeze
		if p.Frozen {
			freeze.Until = p.Now.Add(gate.MaxObservationAge)
		}
		step := p.Sidecar.Planner.PlanFailoverTaint(p.nodeState(p.N), freeze, p.Now)
		return when(step.Add || step.Remove, func() {
			if p.node.FailedOver, p.node.CalledOff = step.Add, step.InstanceStopConfirmed; step.Add && !p.Timeless {
				p.Sidecar.Planner.RecordFailoverTaint(p.Now)
			}
			p.Tell("node "+nodeNames[p.N], describeNotice(step.Notice))
		})
	}},
	{"the sidecar opens the node to new pods", Due, perNode, Heal, func(p Place) bool {
		if !p.node.Closed {
			return false
		}
		node := p.nodeState(p.N)
		if p.Timeless {
			node.DeadMountTaintAddedAt = p.Now.Add(-podrestart.MinTaintDuration)
		}
		leaving := slices.ContainsFunc(p.realPods(p.sightOf(p.N)), observe.Leaving)
		return when(podrestart.ShouldRemoveTaint(node, leaving, p.Now), func() { p.node.Closed, p.node.ClosedAt, p.node.Overdue = false, 0, leaving })
	}},
	{"Kubernetes evicts the pod of a node that is out of service", Due, perLink, Wide, func(p Place) bool {
		pod := p.pod(func(pod Pod) bool { return pod.Phase == running && !pod.Tolerant })
		return when(p.ShutdownDetectionEnabled && p.node.FailedOver && pod != nil, func() { pod.Phase = evicted })
	}},
	{"kubelet reports volumesInUse", Due, perNode, Always, func(p Place) bool {
		inUse := p.used()
		return when(!p.node.Silent && p.node.InUse != inUse && !p.node.Unreported && !p.node.Rewound || p.node.ready() && p.node.Unreported, func() {
			p.node.InUse, p.node.Unreported, p.node.CalledOff = inUse, false, false
			p.node.Heartbeat = max(p.node.Heartbeat, p.getKubeletTime())
		})
	}},
	{"kubelet posts a status soon", Due, perNode, Wide, func(p Place) bool {
		return when(p.FrequentStatus && p.isStatusAwaited(), func() {
			p.postStatus()
			p.Sidecar.Planner.InvalidateHolds(p.Now)
		})
	}},
	{"kubelet mounts, and starts the pod", Due, perLink, Always, func(p Place) bool {
		pod := p.pod(func(pod Pod) bool {
			return pod.Phase == pending && !p.anyVolume(func(q Place) bool {
				return pod.Volumes.has(q.V) && (!p.node.InUse.has(q.V) || !q.plug.Plugged || !q.va().usable())
			})
		})
		return when(!p.node.Silent && pod != nil, func() {
			pod.Phase, pod.Machine = mounted, uint8(p.M)
			p.everyVolume(func(q Place) { q.plug.Unstaged = q.plug.Unstaged && !pod.Volumes.has(q.V) })
		})
	}},
	{"kubelet reports the start", Due, perLink, Always, func(p Place) bool { return !p.node.Silent && p.turn(running, mounted) }},
	{"the controller manager makes a VA", Due, perLink, Always, func(p Place) bool {
		return when(!p.hasVA() && p.wanted() && !p.link.Forgotten && !p.link.Unnoticed && p.pv() != noPV, func() { p.createVA("new", func(*store.VA) {}) })
	}},
	// It is less patient than the real one, which waits six minutes for a node that is not Ready.
	{"the controller manager deletes the VA", Due, perLink, Always, func(p Place) bool {
		return when(p.hasVA() && !p.va().deleted && !p.link.Restored && !p.wanted() && (!p.node.InUse.has(p.V) || !p.node.ready()), p.deleteVA)
	}},
	{"the controller manager takes the VA for its own", Due, perLink, Always, func(p Place) bool {
		return p.link.Restored && p.wanted() && !p.link.Forgotten && set(&p.link.Restored, false)
	}},
}

var choices = []Rule{
	{"a pod arrives", Choice, perLink, Always, func(p Place) bool { return p.arrive(replicaSet, 0) }},
	{"a StatefulSet's pod arrives", Choice, perLink, Wide, func(p Place) bool { return p.arrive(statefulSet, 0) }},
	{"a pod with two volumes arrives", Choice, perLink, Wide, func(p Place) bool { return p.V+1 < len(p.PVs) && p.arrive(replicaSet, 1<<(p.V+1)) }},
	{"the evicted pod's successor comes to the same node", Choice, perLink, Heal, func(p Place) bool {
		early := p.pod(func(pod Pod) bool { return pod.leaving() && pod.Owner == replicaSet })
		return p.PodRestartEnabled && early != nil && !p.node.Closed && !p.node.Overdue && !p.node.Silent && set(&p.node.Inherited, true)
	}},
	{"the pod stops", Choice, perLink, Always, func(p Place) bool {
		return when(!p.node.Silent && p.turn(absent, running), func() { p.plug.Unmounting = p.plug.Older })
	}},
	{"the waiting pod is deleted", Choice, perLink, Always, func(p Place) bool { return p.turn(absent, pending) }},
	{"the pod is evicted from its lost node", Choice, perLink, Always, func(p Place) bool { return !p.node.ready() && p.turn(evicted, running) }},
	{"the evicted pod's object is removed", Choice, perLink, Always, func(p Place) bool {
		return (p.node.Silent || p.pod(Pod.leaving) == nil) && p.turn(ghost, evicted)
	}},
	{"the cloud calls the machine stopped", Choice, perNode, Lost, func(p Place) bool { return p.machine.Stopped && !p.node.Missing && set(&p.node.Shutdown, true) }},
	{"the node is cordoned", Choice, perNode, Wide, func(p Place) bool { return !p.node.Missing && set(&p.node.Cordoned, true) }},
}

// getKubeletTime returns the node's clock in seconds since Epoch.
func (p Place) getKubeletTime() int32 {
	return int32(p.Now.Sub(Epoch)/time.Second) + p.node.ClockOffset
}

// isStatusAwaited reports whether the sidecar has a reference status that is as new as the Node. No other periodic status changes anything.
func (p Place) isStatusAwaited() bool {
	return !p.node.Silent && !p.node.Rewound && !p.node.Unreported && p.Sidecar.knows(func(a *model.Attachment) bool {
		reference := a.Observations.ReferenceStatus
		return a.Node == nodeNames[p.N] && reference.Observed && !p.timeOf(p.node.Heartbeat).After(reference.Heartbeat.Time)
	})
}

// postStatus is a Node status update in a later second than the last one.
func (p Place) postStatus() {
	p.node.InUse |= p.used()
	p.node.Heartbeat = max(p.node.Heartbeat+1, p.getKubeletTime())
}

// used has the volumes that the node's kubelet would list.
func (p Place) used() (volumes Volumes) {
	for _, pod := range p.Pods {
		if int(pod.Node) == p.N && (pod.Phase == pending || int(pod.Machine) == p.M) {
			volumes |= pod.Volumes
		}
	}
	return volumes
}

func (p Place) arrive(owner Owner, more Volumes) bool {
	free, onNode := slices.Index(p.Pods, Pod{}), 0
	for _, pod := range p.Pods {
		if int(pod.Node) == p.N && pod.Phase != absent {
			onNode++
		}
	}
	return when(free >= 0 && onNode < podsPerNode && !p.machine.Terminated && !p.node.StaleTaints, func() {
		p.Arrivals++
		p.Pods[free] = Pod{PodObject: PodObject{Phase: pending, Owner: owner, Volumes: 1<<p.V | more}, Node: uint8(p.N)}
		if p.PodConditionsEnabled || !p.Timeless { // or nothing tells pods apart
			p.Pods[free].UID = p.Arrivals
		}
		p.link.Forgotten = false
	})
}

// revive starts the machine, which has lost its mounts then, and registers its Node, as far as either is needed.
func (p Place) revive() {
	if p.machine.Stopped {
		p.restartPods(!p.Timeless)
		if p.machine.Woken = p.node.Shutdown; !p.Timeless {
			p.machine.StartedAt = p.stamp(0)
		}
		p.everyVolume(func(q Place) { q.plug.Unmounting = false })
	}
	if p.node.Missing {
		if !p.Timeless {
			p.Now = p.Now.Add(time.Second) // the API server's times tell no less apart
		}
		p.node.Unreported, p.node.Cordoned, p.node.CreatedAt = true, false, p.stamp(p.node.CreatedAt)
		p.node.Disrupted, p.node.Deleting, p.node.WasUnreachable = false, false, false
		p.everyVolume(func(q Place) { q.plug.Older = q.plug.Plugged })
	}
	p.node.Silent, p.node.Missing, p.machine.Stopped, p.node.Unready = false, false, false, true
	p.node.LooksReady, p.node.CalledOff = false, false
}

// restartPods reboots the machine, which loses its mounts. With keepsHistory, the pods' statuses still show that they have run.
func (p Place) restartPods(keepsHistory bool) {
	if p.PodConditionsEnabled || p.ListsAfterStage {
		p.node.BootCount++
	}
	for i := range p.Pods {
		switch pod := &p.Pods[i]; {
		case int(pod.Machine) != p.M || !pod.writes():
		case pod.Phase >= evicted:
			*pod = Pod{}
		default:
			markMayComeLate(p.World, pod)
			pod.HasRun = keepsHistory && pod.Phase == running
			pod.Phase, pod.Machine, pod.Dead, pod.Owed = pending, 0, 0, 0
		}
	}
}

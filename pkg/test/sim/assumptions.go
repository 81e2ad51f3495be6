package sim

import (
	"slices"
	"strings"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

// Each function here is an exception or an assumption that docs/rules.md states beside its promise.

// operatorSaidSo is the allow annotation, unless a snapshot of etcd has brought it back.
func operatorSaidSo(p Place, step plan.Step) bool {
	return step.Permit.Override == gate.ByAnnotation && !p.link.StaleOverride
}

// operatorTaintedNode is the out-of-service taint on an unreachable node, with the same restriction.
func operatorTaintedNode(p Place) bool {
	return p.node.OutOfService && p.node.Silent && !p.node.StaleTaints
}

// deletionIsAllTheEvidence is the one exception to promise 2: a missing Node, or a replaced machine, on a backend that cannot be queried.
func deletionIsAllTheEvidence(p Place) bool {
	return p.Policy.Unconfirmed == gate.Auto && (p.node.Missing || p.id() != p.node.ID) && p.Backend == Mute && !p.plug.NodeRemovedInUse
}

// operatorChosePacing excuses it for every silent node under --unconfirmed-detach=paced.
func operatorChosePacing(p Place) bool {
	return p.Policy.Unconfirmed == gate.Paced && (p.node.Silent || p.id() != p.node.ID)
}

// KubeletReportsWithin20s is what promise 2 assumes of a Ready Node that has registered again. It reports whether minutes can pass.
func (w *World) KubeletReportsWithin20s() bool {
	return !slices.ContainsFunc(w.Nodes, func(n Node) bool { return n.Unreported && n.ready() })
}

// KubeletUnmountsWithin20s is what it assumes of an unmount on such a node.
func (p *Plug) KubeletUnmountsWithin20s() { p.Unmounting = false }

// staleTaintIsSeen is what it assumes of a shutdown taint that has outlived the shutdown: this process saw the machine start.
func staleTaintIsSeen(w *World) bool {
	return !slices.ContainsFunc(w.Machines, func(m Machine) bool { return m.Woken })
}

// bootOutlastsAnAnswer excuses the removal of a pod whose machine has started since EC2's last word. Only the model's boots in no time.
func bootOutlastsAnAnswer(w *World, m Machine) bool {
	return m.StartedAt > 0 && w.objectTime().Sub(w.timeOf(m.StartedAt).Time) <= gate.MaxObservationAge
}

// CallsLandWithinTwoMinutes is what promises 2 to 4 assume of a call that has failed, unless EC2 shows it under way.
func (p *Plug) CallsLandWithinTwoMinutes(call plan.Action) {
	if call == plan.Publish {
		p.Publish = LateCall{}
	} else {
		p.Unpublish = LateCall{Pending: p.Busy}
	}
}

// successEndsEarlierCalls is what they assume of one that has succeeded. Only a Publish says nothing of an earlier Unpublish.
// One that timed out may land all the same. That breaks no promise, but must be mended wherever it can be seen or undone.
func successEndsEarlierCalls(p Place, call plan.Action) {
	plug := p.plug
	if call == plan.Unpublish {
		plug.Publish.Overtaken = plug.Publish.Overtaken || plug.Publish.TimedOut && p.ProbeReportsNodes
		plug.Unpublish = LateCall{Overtaken: plug.Unpublish.Overtaken || plug.Unpublish.TimedOut && !plug.Busy}
		plug.Busy = false
	}
	plug.Publish.Pending = false
}

// crashForgetsATimeout takes a call as an ordinary late one if no stored error or note tells of its timeout.
func crashForgetsATimeout(p Place) {
	told := p.hasVA() && p.va().object.Status.DetachError != nil || slices.ContainsFunc(p.pv().records, func(r api.Record) bool { return p.isFor(r) && r.Detaching })
	p.plug.Publish.TimedOut, p.plug.Unpublish.TimedOut = false, p.plug.Unpublish.TimedOut && told
	p.plug.Publish.Overtaken = p.plug.Publish.Overtaken && slices.ContainsFunc(p.pv().presumed, p.isFor)
}

// snapshotHasEveryPendingDetach is what promise 2 assumes of a node that a snapshot of etcd has as tainted: no other VA is deleted after the restore.
// Such a deletion looks exactly like one after the sidecar's own node has failed and been tainted.
func snapshotHasEveryPendingDetach(p Place) bool {
	return !p.anyVolume(func(q Place) bool { return q.V != p.V && (q.hasVA() || q.kept() || q.wanted() || q.plug.Plugged) })
}

// outsideAttachPrecedesProbes is what promise 4 assumes of an attachment that is made outside Kubernetes: the probe before a Publish, which may be 10 s old, shows it.
func outsideAttachPrecedesProbes(p Place) bool { return p.Arrivals == 0 }

// crashForgetsARemoval extends the exception to a Node whose deletion the sidecar saw, but could not store before it died.
func crashForgetsARemoval(p Place) {
	p.plug.NodeRemovedInUse = p.plug.NodeRemovedInUse && p.hasStoredObservation(func(o api.Observations) bool { return o.NodeRemovedInUse })
}

// crashForgetsMarks excuses a mark that is never cleared, if no VA or record told the next leader to read the node's pods.
func crashForgetsMarks(p Place) {
	for i := range p.Pods {
		if pod := &p.Pods[i]; int(pod.Node) == p.N && p.id() == p.node.ID && pod.Marks.has(p.V) {
			pod.MarksUntracked = pod.MarksUntracked || !p.hasStoredObservation(func(o api.Observations) bool { return o.PodsMarked })
		}
	}
}

// mayLie is what promises 2 to 4 assume of the backend: of two answers 10 s apart at least one is true,
// and so is one of an Unpublish's success and the probe after it.
func mayLie(w *World) bool { return !w.Lied }

// overrideEndsTheCheck excuses promises 3 and 4 if an Unpublish that an operator has demanded answers OK and does nothing.
func overrideEndsTheCheck(step plan.Step) bool { return step.Permit.Override != "" }

// dropLeavesNoTrace excuses the lack of a mark if a late Publish mends a drop before it is proven, or a new VA's does that has not waited for the proof.
func dropLeavesNoTrace(p Place) {
	for i := range p.Pods {
		if int(p.Pods[i].Node) == p.N {
			p.Pods[i].Owed &^= 1 << p.V
		}
	}
}

// operatorLetsGo excuses promise 3 if an attachment is both allowed to detach and removed by force.
func operatorLetsGo(p Place) bool {
	seen := p.Sidecar.Cache
	return p.va().allowed || p.pv().allowed || seen.VAs[p.V*len(p.Nodes)+p.N].allowed || seen.PVs[p.V].allowed
}

// driverNoLongerAttaches excuses promise 3 for what an earlier driver has attached. No call could end that.
func driverNoLongerAttaches(w *World) bool { return !w.SupportsPublish }

// MayCrash excuses promise 3 if the sidecar dies before it has replaced a record that another writer removed.
func (w *World) MayCrash() bool {
	return !slices.ContainsFunc(w.Plugs, func(p Plug) bool { return p.Stripped }) && staleTaintIsSeen(w)
}

// freezeSparesWhatHasBeenRead reports whether a freeze can begin: a request that has had its read may pass for 10 s more.
func freezeSparesWhatHasBeenRead(w *World) bool {
	return !w.Sidecar.knows(func(a *model.Attachment) bool { return !a.IsActiveVA() && a.MayBeAttached() || a.HasNodeIDChanged() }) || w.Sidecar.idle()
}

func (s *Sidecar) idle() bool {
	return len(s.Running) == 0 && !slices.ContainsFunc(s.Volumes, func(p Planned) bool {
		return slices.ContainsFunc(p.Steps, func(step plan.Step) bool {
			return step.Action != plan.Wait || strings.HasPrefix(step.Reason, "the API server")
		})
	})
}

// restoreMakesATie excuses promise 4 for two VAs that both have our finalizer and are both not attached. They take turns.
func restoreMakesATie(p Place) bool {
	for n := range p.Nodes {
		if other := p.At(p.V, n).va(); other.finalized && !other.attached || p.At(p.V, n).called(plan.AddFinalizer) {
			return true
		}
	}
	return p.Stalled
}

// tieTakesTurns is the same for a tie that has come about since the restore.
func tieTakesTurns(p, other Place) bool {
	undecided := func(q Place) bool { return q.va().finalized && !q.va().attached }
	return undecided(p) && undecided(other) && (p.va().object.UID == p.link.FromBackup || other.va().object.UID == other.link.FromBackup)
}

// removedTieWaitsForAPod excuses promise 5 if another writer has made a record of a VA that may or may not have attached, and
// no probe can tell. While pods want the volume there and on another holder's node, promise 4 has each wait for the other.
func removedTieWaitsForAPod(p Place) bool {
	unsure := slices.ContainsFunc(p.pv().records, func(r api.Record) bool { return p.isFor(r) && r.Publishing })
	return !p.ProbeReportsNodes && unsure && p.wanted() && p.anyOther(func(q Place) bool { return q.recorded() && q.wanted() })
}

// dropCanBeSeen is what a repair needs. Some drivers that can only list name one node of a shared volume.
func dropCanBeSeen(p Place) bool {
	return p.ProbeReportsNodes || p.Backend != Mute && !p.Shared.has(p.V)
}

// vaKeepsItsFormerID excuses promise 7 if a node gets a new ID under an attached VA, and nothing can show the volume gone from the old one.
func vaKeepsItsFormerID(p Place) bool {
	return !dropCanBeSeen(p) && p.va().usable() && p.va().nodeID != p.id().String()
}

// omissionMarksNoPod excuses the lack of a mark if a listing shows a drop only by leaving the volume out. That need not be evidence.
func omissionMarksNoPod(p Place) bool { return p.Backend == Omits }

// omissionIsRepairedOnce excuses a second drop before a listing has shown the first repair. It looks like a listing that is cut off.
func omissionIsRepairedOnce(p Place) bool { return p.plug.Unlisted }

// holdAsksForAPerson excuses promise 5 for a machine that has gone under --unconfirmed-detach=hold, where nothing may ever tell.
func holdAsksForAPerson(p Place) bool {
	return p.Policy.Unconfirmed == gate.RequireConfirmation && (!dropCanBeSeen(p) || p.Backend == Omits)
}

// removedNodeNeedsAnOperator excuses promise 5 if a Node was deleted while it was Ready and in use, and its machine ends unseen by any source.
func removedNodeNeedsAnOperator(p Place) bool {
	return (!dropCanBeSeen(p) || p.Backend == Omits) && p.Sidecar.knows(func(a *model.Attachment) bool {
		return a.Observations.NodeRemovedInUse && a.Handle == handleOf(p.V) && a.Node == nodeNames[p.N] && p.holder(a.NodeID).machine.Terminated
	})
}

// startedPodHoldsAFormerID excuses promise 5 for a record of a node's former machine. A pod's status does not say on which it started, and no probe or listing can tell.
func startedPodHoldsAFormerID(p Place) bool {
	return (!dropCanBeSeen(p) || p.Backend == Omits) && p.pod(Pod.writes) != nil && slices.ContainsFunc(p.pv().records, func(r api.Record) bool { return r.Node == nodeNames[p.N] && !p.isFor(r) })
}

// markMayComeLate excuses the mark on a pod that starts anew between the read that has shown it running and the write.
func markMayComeLate(w *World, pod *Pod) {
	if !w.Timeless {
		pod.Doubted |= pod.Dead
		for _, step := range w.Sidecar.Running {
			if step.Action == plan.Unpublish {
				pod.Doubted |= 1 << w.PlaceOf(step.Of).V
			}
		}
	}
}

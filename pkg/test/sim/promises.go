package sim

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

// Promise 1 is checked in BeginCall.

// checkUnpublish is promise 2, for a call that is made or that lands.
func (p Place) checkUnpublish() {
	switch {
	case !p.plug.Plugged || p.plug.Excused || p.machine.Stopped:
	case slices.ContainsFunc(p.Pods, func(pod Pod) bool {
		return pod.Volumes.has(p.V) && p.writesHere(pod) && (pod.inAPI() || !pod.Dead.has(p.V))
	}):
		p.breaks("promise 2: the volume is unpublished under a started pod")
	case p.plug.Unmounting:
		p.breaks("promise 2: the volume is unpublished while kubelet unmounts it")
	}
}

func (p Place) is(a *model.Attachment) bool {
	return a.Handle == handleOf(p.V) && a.NodeID == p.id().String()
}

func (p Place) isFor(r api.Record) bool { return r.NodeID == p.id().String() }

func (p Place) called(call plan.Action) bool {
	return slices.ContainsFunc(p.Sidecar.Running, func(step plan.Step) bool { return step.Action == call && p.is(step.Of) })
}

// mayHave reports whether a machine has the volume, or a call may still give it to it.
func (p Place) mayHave() bool {
	// A note watches for what successEndsEarlierCalls leaves.
	return p.plug.Plugged && !slices.ContainsFunc(p.pv().presumed, p.isFor) || p.plug.Publish.Pending && !p.machine.Terminated || p.called(plan.Publish)
}

func (p Place) recorded() bool {
	for n := range p.Nodes {
		if q := p.At(p.V, n); q.va().finalized && (q.holder(q.va().nodeID).M == p.M || q.va().nodeID == p.machine.FormerID) {
			return true
		}
	}
	return slices.ContainsFunc(p.pv().records, p.isFor)
}

func (p Place) hasStoredObservation(isSet func(api.Observations) bool) bool {
	if p.hasVA() {
		if observations, _ := api.ParseObservations(p.va().object.Annotations[api.AnnotationObservations]); isSet(observations) {
			return true
		}
	}
	return slices.ContainsFunc(p.pv().records, func(r api.Record) bool { return p.isFor(r) && isSet(r.Observations) })
}

func (p Place) remembered() bool {
	return p.Sidecar.knows(func(a *model.Attachment) bool { return p.is(a) && a.MayBeAttached() })
}

// Check is what must hold in every state. It also drops what no longer matters, so that equal worlds are equal.
func (w *World) Check() {
	for i := range w.Plugs {
		p := w.on(i/len(w.Machines), i%len(w.Nodes), i%len(w.Machines))
		plug := p.plug
		if *plug == (Plug{}) && len(w.Sidecar.Running) == 0 {
			continue
		}
		// After another writer's removal the sidecar must only remember, until it has made up for it.
		unrecorded := p.mayHave() && !p.recorded() && !driverNoLongerAttaches(w) && !plug.Unaccounted
		if unrecorded && (!plug.Stripped || !p.remembered()) {
			w.breaks("promise 3: nothing records that %s may have volume %s", p.id(), handleOf(p.V))
		}
		plug.Stripped = plug.Stripped && (w.Stalled || unrecorded || w.Sidecar.knows(func(a *model.Attachment) bool { return a.State == model.Orphaned }))
		plug.Publish.TimedOut, plug.Unpublish.TimedOut = plug.Publish.TimedOut && plug.Publish.Pending, plug.Unpublish.TimedOut && plug.Unpublish.Pending
		plug.NodeRemovedInUse = plug.NodeRemovedInUse && (!p.node.ready() || p.id() != p.node.ID)
		plug.ContextKnown = plug.ContextKnown && !plug.Stripped && !w.Lied
		plug.Excused = plug.Excused && (plug.Unpublish.Pending || p.called(plan.Unpublish))
	}
	for i := range w.Links {
		link := &w.Links[i]
		link.StaleOverride = link.StaleOverride && link.VA.allowed
		if link.Forgotten {
			link.Forgotten = w.At(i/len(w.Nodes), i%len(w.Nodes)).wanted()
		}
	}
	if slices.ContainsFunc(w.Nodes, func(n Node) bool { return n.Inherited }) {
		w.breaks("an evicted pod's successor inherits the dead mount")
	}
}

// checkPublish is promise 4.
func (p Place) checkPublish(step plan.Step) {
	if !p.Shared.has(p.V) && p.anyOther(func(q Place) bool { return q.mayHave() && !tieTakesTurns(p, q) }) {
		p.breaks("promise 4: Publish while another machine may hold the volume")
	}
	if p.plug.ContextKnown && step.Of.State == model.Attaching && p.pod(p.writesHere) != nil {
		p.breaks("promise 2: a Publish that was not needed revokes the attachment of a started pod")
	}
	p.plug.ContextKnown = false
}

// checkWait is the first half of promise 5.
func (w *World) checkWait(step plan.Step) {
	atRest := step.Of.State == model.Attached || step.Of.State == model.Presumed || !w.SupportsPublish
	if step.Action == plan.Wait && step.Reason == "" && !atRest {
		w.breaks("promise 5: the %s attachment waits for no reason", step.Of.State)
	}
}

// Unsettled is its second half, and promise 7: at rest each volume is where a pod
// wants it, and nowhere else. Of two nodes that want one, the other says why it waits.
func (w *World) Unsettled() (broken string) {
	for v := range w.PVs {
		if broken = w.unsettled(v); broken != "" {
			return broken + ": volume " + handleOf(v)
		}
	}
	return ""
}

func (w *World) unsettled(v int) (broken string) {
	served, wanted := false, false
	for n := range w.Nodes {
		if p := w.At(v, n); startedPodHoldsAFormerID(p) || vaKeepsItsFormerID(p) || removedTieWaitsForAPod(p) || removedNodeNeedsAnOperator(p) ||
			holdAsksForAPerson(p) && (p.machine.Terminated || p.node.ID.Generation > 0) {
			return ""
		}
	}
	for n, name := range nodeNames[:len(w.Nodes)] {
		p := w.At(v, n)
		va, has := p.va(), p.plug.Plugged
		// The stock sidecar, too, attaches a restored VA that nobody deletes.
		restored := p.link.Restored && !va.remade
		switch {
		case p.node.FailedOver && !p.node.Silent, p.node.Closed, has && p.pod(p.awaitsEviction) != nil:
			return "promise 5: the sidecar's taint, or a pod that it has marked, stays for ever"
		case p.pod(func(pod Pod) bool { return pod.Owed.has(v) && pod.Phase == running }) != nil && !p.DriftRepairDisabled:
			return "promise 5: a pod with a dead mount is never marked"
		case has && p.pod(func(pod Pod) bool {
			return pod.Marks.has(v) && pod.MarkedBoot != p.node.BootCount && !pod.MarksUntracked
		}) != nil:
			return "promise 5: a pod stays marked for a mount from before a reboot"
		case p.kept() && !restored && (!p.wanted() || !p.refusesPublish()), va.deleted:
			return fmt.Sprintf("promise 5: a record or a deleted VA of node %s stays for ever", name)
		case has && !p.wanted() && !restored:
			return fmt.Sprintf("promise 7: node %s keeps a volume that no pod wants", name)
		case has && (!va.usable() || metav1.HasAnnotation(va.object.ObjectMeta, api.AnnotationRepairing)):
			return fmt.Sprintf("promise 7: node %s has the volume, and no VA says so", name)
		case !has && p.wanted() && !p.kept() && (w.Shared.has(v) || !va.exists || va.object.Status.AttachError == nil):
			return fmt.Sprintf("promise 5: node %s waits for the volume, and its VA does not say why", name)
		}
		// Promise 7 yields to another holder.
		served, wanted = served || has && p.wanted() || restored && (has || va.attached), wanted || p.wanted()
	}
	if wanted && !served {
		return "promise 7: a pod never gets the volume"
	}
	return ""
}

func (p Place) awaitsEviction(pod Pod) bool {
	return p.PodRestartEnabled && p.BackendReportsNodes && pod.Marks.has(p.V) && pod.Owner != noOwner && !p.anyVolume(func(q Place) bool { return pod.Volumes.has(q.V) && !q.plug.Plugged })
}

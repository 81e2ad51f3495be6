package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/nodes"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

// The gRPC codes of the backend's failures.
const (
	deadlineExceeded   = 4
	notFound           = 5
	resourceExhausted  = 8
	failedPrecondition = 9
	internal           = 13
)

// holder returns the place on the machine with an ID. With none that is the node's. One that has long gone is nowhere in the world.
func (p Place) holder(nodeID string) Place {
	if nodeID == "" || nodeID == p.id().String() {
		return p
	}
	for m := range p.Machines {
		if q := p.on(p.V, p.N, m); q.id().String() == nodeID {
			return q
		}
	}
	p.M, p.machine, p.plug = len(p.Machines), &Machine{Stopped: true, Terminated: true}, &Plug{}
	return p
}

// PlaceOf returns an attachment's.
func (w *World) PlaceOf(a *model.Attachment) Place {
	v := slices.Index(handles, a.Handle)
	for other := 0; v < 0 && other < len(w.PVs); other++ {
		if strings.TrimSuffix(a.PV, "-new") == "pv-"+handleOf(other) {
			v = other
		}
	}
	return w.At(v, max(0, slices.Index(nodeNames, a.Node))).holder(a.NodeID)
}

// anyOther asks about the volume on every other machine.
func (p Place) anyOther(is func(Place) bool) bool {
	for m := range p.Machines {
		if m != p.M && is(p.on(p.V, m%len(p.Nodes), m)) {
			return true
		}
	}
	return false
}

func (p Place) plugged() bool { return p.plug.Plugged }

func (p Place) refusesPublish() bool {
	return !p.Revokes && !p.Shared.has(p.V) && p.anyOther(Place.plugged)
}

func (p Place) landPublish() {
	if !p.plug.Plugged && !p.refusesPublish() && !p.machine.Terminated {
		if p.Revokes && !p.Shared.has(p.V) {
			p.revokeOtherAttachments()
		}
		p.plug.Plugged, p.plug.Unstaged = true, p.ListsAfterStage
	}
}

func (p Place) revokeOtherAttachments() {
	for m := range p.Machines {
		if other := p.on(p.V, m%len(p.Nodes), m); m != p.M {
			other.landUnpublish()
		}
	}
}

func (p Place) landUnpublish() {
	p.checkUnpublish()
	p.unplug(false)
}

// unplug takes the volume from under the machine's pods. owed says that those which run must be marked.
func (p Place) unplug(owed bool) {
	for i := range p.Pods {
		if pod := &p.Pods[i]; p.PodConditionsEnabled && p.plug.Plugged && pod.Volumes.has(p.V) && p.writesHere(*pod) {
			if pod.Dead |= 1 << p.V; owed && pod.Phase == running && !pod.Marks.has(p.V) {
				pod.Owed |= 1 << p.V
			}
		}
	}
	p.plug.detach()
}

// detach clears the fields that only describe an attached volume.
func (p *Plug) detach() {
	*p = Plug{Publish: p.Publish, Unpublish: p.Unpublish, Busy: p.Busy, Excused: p.Excused, Stripped: p.Stripped}
}

// BeginCall checks the promises that a call could break by being made.
func (w *World) BeginCall(step plan.Step) {
	p := w.PlaceOf(step.Of)
	if step.Action == plan.Publish {
		p.checkPublish(step)
		return
	}
	p.plug.ContextKnown = false
	if !step.Permit.AllowsUnpublish(step.Of.GetSubject(), w.Now.Add(-tick)) {
		w.breaks("promise 1: Unpublish without a permit for this attachment")
	}
	if w.Frozen && !operatorSaidSo(p, step) && w.Mode == gate.Enforce {
		w.breaks("Unpublish during a freeze")
	}
	// A missing Node's deletion is no consent while the outage brake holds.
	if w.Explored && (w.Sidecar.Cache.Outage || step.Of.Elapsed.UnreachableDuringOutage) && !p.removedByKarpenter() && !w.Outwaited && w.Now.Sub(Epoch) < outageHold {
		p.link.Consent = false
	}
	p.plug.Excused = operatorSaidSo(p, step) || p.link.Consent
	p.checkUnpublish()
}

func (p Place) late(call plan.Action) *LateCall {
	if call == plan.Publish {
		return &p.plug.Publish
	}
	return &p.plug.Unpublish
}

func (p Place) endCall(step plan.Step, ending Ending) Answer {
	publishes, late := step.Action == plan.Publish, p.late(step.Action)
	switch ending {
	// The planner takes no failure at its word, so one ending stands for a call that does nothing, one whose reply is lost, and one that lands late.
	case Fails, StaysBusy:
		late.Pending, p.plug.Busy = true, p.plug.Busy || ending == StaysBusy
		return Answer{Result: plan.Failed, Code: internal}
	case TimesOut, IsDisplaced:
		late.Pending, late.TimedOut = true, true
		return Answer{Result: map[Ending]plan.Result{TimesOut: plan.Unanswered, IsDisplaced: plan.Preempted}[ending], Code: deadlineExceeded}
	case DoesNothing:
		p.Lied = true
		return Answer{}
	case FindsNoSlot:
		return Answer{Result: plan.Failed, Code: resourceExhausted}
	case FindsNothing:
		return Answer{Result: plan.Failed, Code: notFound}
	}
	switch {
	case publishes && (p.Blind || p.machine.Terminated):
		return Answer{Result: plan.Failed, Code: notFound}
	case publishes && (p.refusesPublish() || p.plug.Unstaged):
		return Answer{Result: plan.Failed, Code: failedPrecondition}
	case p.Blind && !overrideEndsTheCheck(step):
		return Answer{} // both real drivers answer OK for a volume that they cannot find
	case publishes && step.Of.State != model.Repairing && !step.Of.IsRecord():
		dropLeavesNoTrace(p)
	}
	if successEndsEarlierCalls(p, step.Action); publishes {
		p.landPublish()
		p.plug.Unlisted = p.plug.Plugged && p.Backend == Omits && step.Of.Publishing
	} else {
		p.landUnpublish()
	}
	return Answer{}
}

func (p Place) isShown() bool { return p.plug.Plugged && !p.plug.Unstaged && !p.Lying }

// shown returns the machines on which probes and listings show a volume.
func (w *World) shown(v int) (ids []string) {
	for m := range w.Machines {
		if p := w.on(v, 0, m); p.isShown() {
			ids = append(ids, p.id().String())
		}
	}
	return ids
}

// ProbeAnswer is a gate.Probe with no time.
type ProbeAnswer struct {
	Result             gate.ProbeResult
	Machine            gate.InstanceState
	Elsewhere          string
	Missing, Detaching bool
}

func (p Place) probe(step plan.Step, ending Ending) (answer ProbeAnswer) {
	switch {
	case !p.ProbeReportsNodes:
		return ProbeAnswer{Result: gate.NoProbe}
	case ending == Fails || p.Blind:
		answer.Result = gate.ProbeFailed
	case ending == FindsNothing:
		answer.Result, answer.Missing = gate.NotPublished, true
	case ending == CannotTell:
		answer.Result = gate.Untrusted
	case p.isShown():
		answer.Result, answer.Detaching = gate.Published, p.plug.Busy
	default:
		answer.Result, answer.Elsewhere = gate.NotPublished, strings.Join(p.shown(p.V), ", ")
	}
	if p.Backend == EC2 && step.QueryInstance {
		if answer.Machine = gate.InstanceMayRun; answer.Result != gate.ProbeFailed && (p.machine.Stopped || p.Lying) {
			answer.Machine = gate.InstanceOff
		}
	}
	return answer
}

// answer is EC2's word on a machine, and what the Lease of its kubelet shows.
func (w *World) answer(question nodes.InstanceStatus) nodes.InstanceStatus {
	p := w.At(0, slices.Index(nodeNames, question.Node)).holder(question.NodeID)
	question.State, question.Known, question.RequestedAt = gate.InstanceMayRun, !w.Blind, w.Now
	switch {
	case p.machine.Unasked:
		question.State, question.Known = "", false
	case !w.Blind && (p.machine.Stopped || w.Lying || p.machine.Slandered):
		question.State = gate.InstanceOff
	}
	if !p.node.Silent {
		question.LeaseVersion = w.Now.Truncate(10 * time.Second).String()
	}
	return question
}

// Listed takes in that a listing has been made.
func (w *World) Listed() {
	for i := range w.Plugs {
		w.Plugs[i].Unlisted = w.Plugs[i].Unlisted && w.Lying
	}
}

// Listing is what the backend lists now.
func (w *World) Listing() map[string]model.Placement {
	listed := map[string]model.Placement{}
	if w.Backend == ProbesOnly || w.Blind {
		return listed
	}
	for v := range w.PVs {
		if ids := w.shown(v); w.Backend != Omits {
			listed[handleOf(v)] = model.Placement{NodeIDs: ids, Authoritative: true}
		} else if len(ids) > 0 {
			// This driver is also careless: it lists an empty ID, and each node twice.
			listed[handleOf(v)] = model.Placement{NodeIDs: slices.Concat([]string{""}, ids, ids), Authoritative: true}
		}
	}
	if w.Backend == Omits {
		listed["another cluster's"] = model.Placement{NodeIDs: []string{"i-other"}, Authoritative: true}
	}
	return listed
}

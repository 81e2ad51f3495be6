package sim

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
	"github.com/holdfast-csi/holdfast/pkg/internal/store"
)

// Ending is how a step ends, in a script's words.
type Ending string

const (
	Works Ending = "works"
	// A call that Fails or TimesOut may land yet. A write that TimesOut lands unseen, as the API server goes away.
	Fails    Ending = "fails"
	TimesOut Ending = "times out"
	// An Unpublish StaysBusy in EC2 after its failure, or answers OK and DoesNothing.
	StaysBusy   Ending = "stays busy"
	DoesNothing Ending = "does nothing"
	// FindsNothing is NOT_FOUND from a call or probe, and FindsNoSlot is RESOURCE_EXHAUSTED. A probe that CannotTell is not trusted.
	FindsNothing Ending = "finds nothing"
	FindsNoSlot  Ending = "finds no slot"
	CannotTell   Ending = "cannot tell"
	// LacksItsSecret and IsStale come before anything is sent. What IsDisplaced was given up for another node's sake.
	LacksItsSecret Ending = "lacks its Secret"
	IsStale        Ending = "is stale"
	IsDisplaced    Ending = "is displaced"
	// A write IsRefused by an admission webhook.
	IsRefused Ending = "is refused"
	// A gate's Read can fail for the settle Leases or the freeze alone.
	MissesTheLeases Ending = "misses the Leases"
	MissesTheFreeze Ending = "misses the freeze"
	// An AddFinalizer MissesTheProbe that is made at the same time.
	MissesTheProbe Ending = "misses the probe"
	// A Read that IsShared gets the answer of its node's last, if the step allows that.
	IsShared Ending = "is shared"
)

var endings = []Ending{Works, Fails, TimesOut, StaysBusy, DoesNothing, FindsNothing, FindsNoSlot, CannotTell, LacksItsSecret, IsStale, IsDisplaced, IsRefused, MissesTheLeases, MissesTheFreeze, MissesTheProbe, IsShared}

// Answer is all that a step's Outcome depends on. It is comparable.
type Answer struct {
	Result plan.Result
	Code   int32
	// Sight and RenamedSight are a Read's, and Misses what failed of it.
	Sight, RenamedSight Sight
	Misses              Ending
	Probe               ProbeAnswer
}

// Faults returns the bad endings that a step may have under the assumptions.
func (w *World) Faults(step plan.Step, timeouts bool) []Ending {
	faults := []Ending{Fails}
	switch {
	case step.Action == plan.Probe && !w.ProbeReportsNodes:
		return nil
	case step.Action.Calls() && timeouts, step.Action.Changes() && !step.Action.Calls() && staleTaintIsSeen(w):
		faults = append(faults, TimesOut)
	}
	if step.WithProbe && w.Revokes {
		faults = append(faults, MissesTheProbe)
	}
	if step.Action == plan.Unpublish && w.PlaceOf(step.Of).plug.Plugged {
		if w.Backend == EC2 {
			faults = append(faults, StaysBusy)
		}
		if w.ProbeReportsNodes && mayLie(w) && !overrideEndsTheCheck(step) {
			faults = append(faults, DoesNothing)
		}
	}
	return faults
}

// Do carries out a step, or ends a call that has begun. The reply to a write goes into the cache.
func (w *World) Do(step plan.Step, ending Ending, cache *Cache) Answer {
	p := w.PlaceOf(step.Of)
	switch {
	case ending == LacksItsSecret:
		return Answer{Result: plan.Unsent}
	case ending == IsStale:
		return Answer{Result: plan.Stale}
	case step.Action.Calls():
		return p.endCall(step, ending)
	case ending == IsRefused:
		return Answer{Result: plan.Denied}
	case ending == IsDisplaced:
		return Answer{Result: plan.Preempted}
	case step.Action == plan.Probe:
		return Answer{Probe: p.probe(step, ending)}
	case step.Action == plan.Read:
		return p.read(step, ending)
	case ending == MissesTheProbe:
		return Answer{Result: p.write(step, cache), Probe: ProbeAnswer{Result: gate.ProbeFailed}}
	case ending == TimesOut:
		p.write(step, new(cache.Clone()))
		w.Stalled = true
		return Answer{Result: plan.Unanswered}
	case ending != Works:
		return Answer{Result: plan.Failed}
	}
	answer := Answer{Result: p.write(step, cache)}
	if step.WithProbe {
		answer.Probe = p.probe(step, Works)
	}
	return answer
}

func (p Place) read(step plan.Step, ending Ending) Answer {
	if ending == Fails {
		return Answer{Misses: ending}
	}
	if step.ForGate {
		p.link.Consent = operatorTaintedNode(p) || deletionIsAllTheEvidence(p.holder(step.Of.NodeID)) || operatorChosePacing(p)
	}
	answer := Answer{Sight: p.sightOf(p.N), Misses: ending}
	if step.RenamedNode != "" {
		answer.RenamedSight = p.sightOf(slices.Index(nodeNames, step.RenamedNode))
	}
	return answer
}

// Outcome is what the controller would make of an answer to a step that was sent at the given time.
func (w *World) Outcome(step plan.Step, a Answer, sent time.Time) plan.Outcome {
	o := plan.Outcome{Result: a.Result, RequestedAt: sent}
	switch {
	case a.Result != plan.Done:
		o.Problem = model.VolumeError{Text: errInjected.Error(), Code: a.Code}
	case step.Action == plan.Publish && (!w.Timeless || w.Revokes) && !w.NoPublishContext:
		o.PublishContext = map[string]string{"device": "/dev/vdb"}
		if w.ListsAfterStage {
			o.PublishContext = map[string]string{"AttachmentID": "1", "ConnectionInfo": "{}"}
		}
	case step.Action == plan.Probe, step.WithProbe:
		o.Probe = gate.Probe{At: w.Now, Result: a.Probe.Result, Instance: a.Probe.Machine, OtherNodeIDs: a.Probe.Elsewhere, VolumeNotFound: a.Probe.Missing, Detaching: a.Probe.Detaching}
		if a.Probe.Result == gate.ProbeFailed {
			o.Probe.Err = errInjected
		}
	case a.Misses == Fails:
		o.Usage = gate.VolumeUsage{ReadAt: sent, Err: errInjected, Node: gate.Node{Name: step.Of.Node}}
	case step.Action == plan.Read:
		if step.RenamedNode != "" {
			o.RenamedUsage = w.use(step, step.RenamedNode, a.RenamedSight, sent)
		}
		if o.Usage = w.use(step, step.Of.Node, a.Sight, sent); a.Misses == MissesTheLeases {
			o.LeasesErr = errInjected
		} else if a.Misses == MissesTheFreeze {
			o.Usage.Freeze.Err = errInjected
		}
	}
	if w.Tamper.Outcome != nil {
		w.Tamper.Outcome(step, &o)
	}
	return o
}

func (p Place) write(step plan.Step, cache *Cache) plan.Result {
	cachedVA, cachedPV := &cache.VAs[p.V*len(p.Nodes)+p.N], &cache.PVs[p.V]
	switch a := step.Of; step.Action {
	case plan.Reread:
		if a.IsVA() {
			*cachedVA = p.va()
		}
		if step.WriteInDoubt || !a.IsVA() || *cachedPV == noPV {
			*cachedPV = p.pv()
		}
		if seen := &cache.Nodes[p.N]; a.IsActiveVA() && seen.Unregistered {
			seen.ID, seen.Unregistered = p.node.ID, p.node.Unregistered
		}
		return plan.Done
	case plan.Remind, plan.MarkPods, plan.UnmarkPods, plan.Evict, plan.RemovePod:
		p.writePods(step)
		return plan.Done
	case plan.Remake:
		if p.hasVA() {
			return plan.Stale
		}
		p.createVA("remade", func(va *store.VA) { *va = *store.Remade(a, p.objectTime()) })
		p.link.Restored, p.link.Unnoticed = !p.link.Unnoticed, false
		return plan.Done
	case plan.Delete:
		defer func() { *cachedVA = p.va() }()
		if !p.hasVA() || p.va().object.UID != a.UID {
			return plan.Stale
		}
		if !p.va().deleted {
			p.deleteVA()
		}
		return plan.Done
	}

	change := p.Sidecar.change(p.World, step)
	switch {
	case change.err != nil:
		return plan.Stale
	case change.PV != nil && !change.Edit.Changes(change.PV), change.VA != nil && change.Status == nil && !change.Edit.Changes(change.VA):
		return plan.Done // no request is made
	case change.PV != nil:
		defer func() { *cachedPV = p.pv() }()
		if p.pv() == noPV || !accepts(change.Edit, &change.PV.ObjectMeta, &p.pv().object.ObjectMeta) {
			return plan.Stale
		}
		p.editPV(change.key, func(pv *store.PV) { applyEdit(&pv.ObjectMeta, change.Edit) })
		return plan.Done
	}
	defer func() { *cachedVA = p.va() }()
	if !p.hasVA() || !accepts(change.Edit, &change.VA.ObjectMeta, &p.va().object.ObjectMeta) {
		return plan.Stale
	}
	p.editVA(change.key, func(va *store.VA) {
		if applyEdit(&va.ObjectMeta, change.Edit); change.Status != nil {
			must(0, json.Unmarshal(change.Status, &va.Status))
		}
	})
	if step.Action == plan.MarkAttached {
		p.plug.ContextKnown = p.Revokes && p.plug.Plugged && p.va().usable() && p.plug.Unpublish == LateCall{} && !p.Lied
	}
	return plan.Done
}

// change is what the production store makes of a step.
type change struct {
	store.Change
	err error
	// key tells it from any other.
	key string
}

func (w *World) changeOf(step plan.Step) *change {
	c := &change{}
	if c.Change, c.err = w.codec.Change(step, w.objectTime()); w.Timeless {
		c.key = fmt.Sprint(c.Edit, string(c.Status))
	}
	return c
}

// marksEarlierBoot reports whether the step marks a mount from before a reboot. Unsettled checks that such a mark is cleared.
func (p Place) marksEarlierBoot(step plan.Step, pod gate.Pod) bool {
	return step.Action == plan.MarkPods && pod.Mount.BootID != "" && pod.Mount.BootID != bootIDOf(p.node.BootCount)
}

func (p Place) writePods(step plan.Step) {
	for i := range p.Pods {
		pod := &p.Pods[i]
		named := slices.IndexFunc(step.Pods, func(o gate.Pod) bool { return o.UID == pod.uid() })
		switch {
		case named < 0 || !pod.inAPI():
		case step.Action == plan.UnmarkPods:
			if pod.Dead&pod.Marks != 0 {
				p.breaks("the mark of a pod with a dead mount is cleared")
			}
			pod.Marks, pod.MarkedBoot = 0, 0
		case step.Action == plan.Remind:
			p.link.Forgotten = false
		case step.Action == plan.RemovePod:
			if pod.Phase != evicted || !p.Machines[pod.Machine].Stopped && !bootOutlastsAnAnswer(p.World, p.Machines[pod.Machine]) {
				p.breaks("a pod is removed that is not terminating, or whose machine runs")
			}
			pod.Phase = ghost
		case !(pod.Dead | pod.Doubted).has(p.V) && !p.machine.Terminated && !p.marksEarlierBoot(step, step.Pods[named]):
			p.breaks("a pod with a sound mount is marked or evicted")
		case step.Action == plan.Evict:
			if pod.Phase != pending {
				pod.Phase, pod.Ousted = evicted, true
			} else {
				*pod = Pod{}
			}
			if p.node.Closed = p.node.Closed || step.AddDeadMountTaint; step.AddDeadMountTaint && !p.Timeless {
				p.node.ClosedAt = p.stamp(0)
			}
		case slices.ContainsFunc(store.Conditions(step, step.Pods[named], p.Now), func(c corev1.PodCondition) bool { return string(c.Type) == api.LostCondition(driver, handleOf(p.V)) }):
			pod.Marks, pod.Owed = pod.Marks|1<<p.V, pod.Owed&^(1<<p.V)
			if _, err := fmt.Sscanf(step.Pods[named].Mount.BootID, "boot-%d", &pod.MarkedBoot); err != nil {
				pod.MarkedBoot = p.node.BootCount // the last leader's list of unmarked pods has no bootID
			}
		}
	}
}

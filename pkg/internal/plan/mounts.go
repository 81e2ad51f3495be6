package plan

import (
	"slices"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/podrestart"
)

// reportLostMounts tells pods that the volume was taken from under them, and has them marked.
func (r reconciler) reportLostMounts(pods []gate.Pod) Step {
	// The node's pods are on the machine of its attached VA, even while no CSINode says so.
	if slices.ContainsFunc(r.v.attachments, func(o *attachment) bool {
		return o.Node == r.a.Node && o.State == model.Attached && o.NodeID != r.a.NodeID
	}) {
		pods = nil
	}
	if r.PodConditionsEnabled {
		r.n.Pods.AddUnmarked(r.a.Handle, pods)
	}
	if r.PodConditionsEnabled && len(pods) > 0 {
		r.a.Observations.PodsMarked = true
		r.rememberMarkedNode()
	}
	notice := model.Notice{Event: model.AttachmentLost, Pods: pods, Message: r.formatLostMessage(), ByHoldfast: r.a.unpublish.phase >= detached}
	if len(pods) == 0 && !notice.ByHoldfast {
		notice = r.newNotice(model.AttachmentLost, "Volume %[1]s was detached from node %s outside Kubernetes. No started pod had it mounted, so none needs a restart.")
	}
	return r.emitAndReplan(notice)
}

func (r reconciler) rememberMarkedNode() {
	if !slices.Contains(r.v.markedNodes, r.a.Node) {
		r.v.markedNodes = append(r.v.markedNodes, r.a.Node)
	}
}

func (r reconciler) inheritMarks() {
	if r.a.State != model.Foreign {
		r.n.Pods.AddUnmarked(r.a.Handle, r.a.UnmarkedPods)
	}
}

func (r reconciler) formatLostMessage() string {
	how := "outside Kubernetes"
	if r.a.unpublish.phase >= detached {
		how = "while the pod ran"
	}
	return r.newNotice("", "Volume %[1]s was detached from node %s %s, so a mount of it has probably gone bad. Once it is attached again, restart the pod.", how).Message
}

// markPods comes before the repair, which wipes out the evidence. If it fails, the repair stores who is left, and does not wait.
func (r reconciler) markPods() Step {
	switch pods, retry := r.n.Pods.ListUnmarked(r.a.Handle); {
	case len(pods) == 0 || !r.PodConditionsEnabled:
		return Step{}
	case retry.Left(r.now) > 0:
		return newWait("", retry.Left(r.now))
	case !r.storeStaging().isEmpty():
		return r.storeStaging()
	default:
		return newStep(MarkPods, Upkeep).withEdit(Edit{Pods: pods, Message: r.formatLostMessage()}).withOnComplete(reconciler.handlePodWrite)
	}
}

// markPodsOfForcedDetach is for a detach under running pods, which only an override or observe mode lets through.
// Once the attachment has gone nothing marks them, so its release waits for a few tries.
func (r reconciler) markPodsOfForcedDetach() Step {
	if pulled := r.a.unpublish.runningPods; len(pulled) > 0 {
		r.a.unpublish.runningPods = nil
		return r.reportLostMounts(pulled)
	}
	if _, retry := r.n.Pods.ListUnmarked(r.a.Handle); retry.Failures < maxRecordWriteAttempts && !r.markPods().isEmpty() {
		return newWait("its pods cannot be marked: "+retry.Problem.Text, 0).orIfWaiting(r.markPods())
	}
	return Step{}
}

// clearStaleMarks clears the conditions of pods whose dead mount no longer exists, as after a reboot of the node.
func (r reconciler) clearStaleMarks() Step {
	a := r.a
	unmarked, _ := r.n.Pods.ListUnmarked(a.Handle)
	if !r.PodConditionsEnabled || !a.Observations.PodsMarked || a.needsRepair() || len(unmarked) > 0 {
		return Step{}
	}
	stale, marked := filter(a.usage.Pods, gate.Pod.HasOutdatedLostCondition), r.n.Pods.SummarizeMarked(a.Handle, r.now)
	maxReadAge := slowPollInterval
	if len(stale) > 0 {
		maxReadAge = gate.MaxObservationAge
	}
	if !r.hasReadWithin(maxReadAge) || a.usage.ReadAt.Before(marked.WrittenAt) {
		step := r.newReadStep(Upkeep, true)
		step.After = maxTime(step.After, marked.WrittenAt)
		return step
	}
	if len(stale) > 0 && marked.RetryIn == 0 {
		notice := r.newNotice(model.MountRecovered, "The pod no longer has the mount of volume %[1]s that went bad on node %s. No action is needed.")
		notice.Pods = stale
		return newStep(UnmarkPods, Upkeep).withEdit(Edit{Pods: stale, Message: notice.Message}).withEvent(notice).withOnComplete(reconciler.handlePodWrite)
	}
	if a.usage.PodsKnown() && !slices.ContainsFunc(a.usage.Pods, func(pod gate.Pod) bool { return pod.HasLostCondition }) {
		for _, other := range r.v.listByNodeID(a.NodeID) {
			other.Observations.PodsMarked = other.Observations.PodsMarked && other.Node != a.Node
		}
		r.v.markedNodes = remove(r.v.markedNodes, a.Node)
		return Step{}
	}
	return newWait("", maxReadAge-r.timeSince(a.usage.ReadAt))
}

// restartPods evicts marked pods once a successor can mount the volume. A new leader looks for them once.
func (r reconciler) restartPods() Step {
	a, marked := r.a, r.n.Pods.SummarizeMarked(r.a.Handle, r.now)
	unmarked, _ := r.n.Pods.ListUnmarked(a.Handle)
	switch since, left := maxTime(marked.WrittenAt, r.evictedAt), max(marked.RetryIn, r.timeUntil(r.evictUntil)); {
	case !r.PodRestartEnabled, a.searchedForMarks && marked.Count == 0, len(unmarked) > 0, a.needsRepair():
		return Step{}
	case left > 0:
		return newWait("", left)
	case !r.hasReadWithin(gate.MaxObservationAge) || a.usage.ReadAt.Before(since):
		step := r.newReadStep(Upkeep, true)
		step.After, step.Background = maxTime(step.After, since), marked.WrittenAt.IsZero()
		return step
	}
	if a.usage.PodsKnown() {
		a.searchedForMarks = true
		a.Observations.PodsMarked = a.Observations.PodsMarked || slices.ContainsFunc(a.usage.Pods, gate.Pod.HasOutdatedLostCondition)
		return r.evictOneOf(r.n.Pods.ListEvictable(a.Handle, a.usage.Pods))
	}
	return newWait("", gate.MaxObservationAge-r.timeSince(a.usage.ReadAt))
}

func (r reconciler) evictOneOf(dead []gate.Pod) Step {
	a, later := r.a, newWait("", gate.MaxObservationAge-r.timeSince(r.a.usage.ReadAt))
	switch answer := a.probes.probe; {
	case len(dead) == 0:
		a.usage = gate.VolumeUsage{}
		return replanStep
	case !a.usage.Node.Ready:
		return later
	case a.isRepairedAndUnlisted():
	case r.ProbeReportsNodes && (answer.Result != gate.Published || r.timeSince(answer.At) > repairReadMaxAge):
		return r.probeAtInterval(gate.ConfirmationInterval) // a new leader may not know yet that the repair is still to come
	case !a.drift.listed, a.drift.misses > 0:
		return Step{} // a listing that shows the volume plans it again
	}
	pod, ok := r.n.Pods.SelectNextEviction(dead, r.getNodeVolumes(), r.now)
	if !ok {
		return later
	}
	edit := Edit{Pods: []gate.Pod{pod}, AddDeadMountTaint: podrestart.NeedsTaint(pod, a.usage.Pods)}
	n := r.newNotice(model.PodEvicted, "Evicted pod %[3]s: it started before the backend dropped volume %[1]s, which is attached to node %s again.", pod.Ref)
	if n.Pods = edit.Pods; edit.AddDeadMountTaint {
		n.Message += " Until the pod has gone, the taint " + api.TaintDeadMount + " keeps its successor off that node."
	}
	return newStep(Evict, Upkeep).withEdit(edit).withEvent(n).withOnStart(func(r reconciler, _ Step) { r.evictUntil = r.now.Add(podrestart.EvictionInterval) }).withOnComplete(reconciler.handlePodWrite)
}

func (r reconciler) getNodeVolumes() (volumes podrestart.NodeVolumes) {
	for id := range r.n.Volumes {
		for _, o := range filter(r.volumes[id].attachments, func(o *attachment) bool { return o.Node == r.a.Node }) {
			if d := o.drift; id == r.v.id || o.isRepairedAndUnlisted() || o.hasState(model.Attached, model.Kept) && o.repair.phase == noDrift && d.listed && d.misses == 0 && (!d.suspect || d.omitted) {
				volumes.AttachedConditions = append(volumes.AttachedConditions, api.LostCondition(o.Driver, o.Handle))
			} else if o.MayBeAttached() && o.Claim != nil {
				volumes.UnattachedClaims = append(volumes.UnattachedClaims, *o.Claim)
			}
		}
	}
	return volumes
}

func (r reconciler) handlePodWrite(step Step, o Outcome) {
	if step.Action == Evict {
		r.evictedAt = r.now
	}
	if o.Result == Done || o.Result == Stale {
		r.n.Pods.RecordWrite(r.a.Handle, step.Pods, r.now)
	} else if r.n.Pods.RecordFailure(step.Pods, o.Problem, r.Retry, r.now) && step.Action == Evict {
		n := r.newNotice(model.EvictionBlocked, "Pod %[3]s has a dead mount of volume %[1]s, and cannot be evicted yet: %.500[4]s "+
			"(A disruption budget protects even unready pods, unless its unhealthyPodEvictionPolicy is AlwaysAllow.)", step.Pods[0].Ref, o.Problem.Text)
		n.Pods = step.Pods
		r.emitAndReplan(n)
	}
}

package plan

import (
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// podResyncTimeout is how long the controller manager gets to act on a reminder. If it deleted the VA itself, it polls
// for that to be gone, every 7 s at the slowest. A VA that came back sooner would keep it waiting for two minutes.
const podResyncTimeout = 8 * time.Second

// recreateState is what has been done to get a record's VA back.
type recreateState struct {
	pauseUntil      time.Time
	resyncTriggered bool
}

// shareReadWithRecreate spares rejoin a read of its own: each recheck of the record's hold brings one.
func (r reconciler) shareReadWithRecreate(use gate.VolumeUsage) {
	if r.a.IsRecord() && use.Node.Name == r.a.Node {
		r.a.usage = use
	}
}

// recreateVA gets the VA of a record back, without which no new mount works, if that would simply take the attachment over.
func (r reconciler) recreateVA() Step {
	a, node, pod := r.a, r.a.usage.Node, find(r.a.usage.Pods, gate.Pod.IsNotTerminating)
	hasVA := slices.ContainsFunc(r.v.listByNodeID(a.NodeID), func(o *attachment) bool { return o.IsVA() && o.Node == a.Node })
	remake := func(why string) Step {
		return newStep(Remake, Holds).withOnComplete(reconciler.handleRecreate).withEvent(r.newNotice(model.AttachmentRemade, "Made the VolumeAttachment of volume %[1]s on node %s again: a pod wants it, and %s.", why))
	}
	switch {
	case a.State != model.Kept, !a.detach.isHeldAs(api.InUse), a.Allowed, hasVA, a.HasNodeIDChanged(), a.PublishError != "", a.needsRepair():
	case !r.hasReadWithin(gate.MaxObservationAge), !node.Ready, pod.UID == "":
	case r.timeUntil(a.recreate.pauseUntil) > 0:
		return newWait("", r.timeUntil(a.recreate.pauseUntil))
	case r.RecreateVAEnabled && node.InVolumesAttached:
		return remake("the controller manager still counts it as attached")
	case r.PodConditionsEnabled && !a.recreate.resyncTriggered && !node.InVolumesAttached: // it has forgotten the pod, and any update reminds it
		message := "The VolumeAttachment of volume " + a.Handle + " was deleted while this pod wanted it. The volume stayed attached."
		return newStep(Remind, Holds).withEdit(Edit{Pods: []gate.Pod{pod}, Message: message}).withOnComplete(reconciler.handleRecreate)
	case r.RecreateVAEnabled && node.ControllerManaged:
		return remake("the controller manager has not")
	}
	return Step{}
}

func (r reconciler) handleRecreate(step Step, o Outcome) {
	// Without the right to make a VA, only another reminder can make up for one that failed.
	reminded := r.a.recreate.resyncTriggered || step.Action == Remind && (o.Result == Done || r.RecreateVAEnabled)
	r.a.recreate, r.a.usage = recreateState{r.now.Add(podResyncTimeout), reminded}, gate.VolumeUsage{}
}

package plan

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	volumes "github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// mayBeUnlisted reports whether the backend can have the attachment without showing it, because it lists one only after NodeStageVolume.
func (a *attachment) mayBeUnlisted() bool {
	return a.isListedOnlyAfterStage() && !a.Observations.Staged
}

func (a *attachment) isListedOnlyAfterStage() bool {
	return a.Observations.ListedOnlyAfterStage || volumes.IsListedOnlyAfterStage(a.PublishContext) || volumes.IsListedOnlyAfterStage(a.takeover.publishContext)
}

// recordStaging is for evidence of NodeStageVolume. Other drivers' attachments store nothing.
func (a *attachment) recordStaging() {
	if a.mayBeUnlisted() {
		a.Observations.Staged = true
	}
}

// isStillListed reports whether a recent probe has shown the attachment, which a Publish then leaves as it is.
func (r reconciler) isStillListed() bool {
	probe := r.a.probes.probe
	return probe.Result == gate.Published && r.timeSince(probe.At) <= repairReadMaxAge
}

// forgetStaging is for a Publish, which may replace the attachment.
func (r reconciler) forgetStaging() {
	for _, a := range r.v.listByNodeID(r.a.NodeID) {
		a.Observations.Staged = a.Observations.Staged && r.isStillListed()
	}
}

// storeStaging precedes the marking of pods, because the next leader takes no marked pod for evidence of staging.
func (r reconciler) storeStaging() Step {
	if a := r.a; !a.Observations.Staged || a.StoredObservations.Staged || a.work.writes.Failures >= maxRecordWriteAttempts {
		return Step{}
	}
	if step := r.delayIfDenied(r.storeObservations()); !step.isWait() {
		return step
	}
	return Step{}
}

// podMount identifies a pod's mount. Only a reboot gives the same pod a new one.
type podMount struct {
	uid    types.UID
	bootID string
}

func (r reconciler) recordMountsBeforeRepair() {
	r.a.mountsBeforeRepair = nil
	if r.a.mayBeUnlisted() {
		for _, pod := range filter(r.a.usage.Pods, gate.Pod.HasMount) {
			r.a.mountsBeforeRepair = append(r.a.mountsBeforeRepair, podMount{pod.UID, pod.Mount.BootID})
		}
	}
}

// showsStaging reports whether the pod has a mount of the present attachment.
func (a *attachment) showsStaging(pod gate.Pod) bool {
	return pod.HasMount() && !pod.HasLostCondition && !slices.Contains(a.mountsBeforeRepair, podMount{pod.UID, pod.Mount.BootID})
}

// isRepairedAndUnlisted reports whether a repair has ended that no probe can show until a new pod has the volume staged.
func (a *attachment) isRepairedAndUnlisted() bool {
	return a.mayBeUnlisted() && a.State == model.Attached && a.StoredObservations.PodsMarked && a.AttachError == ""
}

// dismissUnstagedDrift ends a suspicion of drift if the backend may simply not list the attachment yet.
// A Publish during NodeStageVolume can replace the attachment under the new mount.
func (r reconciler) dismissUnstagedDrift() Step {
	a := r.a
	if !a.mayBeUnlisted() || a.repair.phase == noDrift || a.repair.reported || a.Publishing || a.AttachError != "" {
		return Step{}
	}
	if !r.hasReadWithin(gate.MaxObservationAge) {
		return r.newReadStep(Upkeep, true)
	}
	if a.usage.Err != nil {
		return newWait("a read of the node's pods: "+a.usage.Err.Error(), gate.MaxObservationAge-r.timeSince(a.usage.ReadAt))
	}
	if slices.ContainsFunc(a.usage.Pods, a.showsStaging) {
		a.recordStaging()
		return replanStep
	}
	if a.repair.causedByOwnCall {
		r.ensureInDoubtCalls().unpublishTimedOut = time.Time{} // its extra Publish would be just as harmful
	}
	a.repair, a.probes = repairState{}, probeHistory{}
	return replanStep
}

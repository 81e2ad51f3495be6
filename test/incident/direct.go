package incident

import (
	"maps"
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// InDirectMode lists the incidents that need the Cinder driver's direct mode.
func InDirectMode() []Incident {
	return []Incident{
		{Name: "hand-back-busy", Play: HandBackDuringOperation, Unmanaged: true},
		{Name: "mounted-with-no-va", Play: MountedWithNoVA, Unmanaged: true},
		{Name: "late-stage", Play: LateStage, Unmanaged: true},
		{Name: "never-staged", Play: NeverStaged, Unmanaged: true},
	}
}

// HandBackDuringOperation deletes the VolumeAttachments of volumes that are being extended or backed up,
// for which a Publish would replace the mounted attachment. It returns the time until the new ones are attached.
func HandBackDuringOperation(w *world.World, flags ...string) time.Duration {
	w.Start(slices.Concat([]string{world.NoWindow}, flags)...)
	statuses := []cloud.VolumeStatus{cloud.Extending, cloud.BackingUp}
	pods := w.RunPods(len(statuses), w.AddNode())
	startTime := time.Now()
	for i, pod := range pods {
		publishContext := pod.VA().Status.AttachmentMetadata
		w.Backend.Cloud.(cloud.Direct).StartOperation(pod.Volume.Handle, statuses[i])
		pod.Delete().AwaitGone()
		w.Say("the VolumeAttachment of a volume with status %s is handed back", statuses[i])
		actual := pod.Attach().VA().Status.AttachmentMetadata
		if len(actual) == 0 || !maps.Equal(actual, publishContext) {
			w.T.Errorf("status %s: the new VolumeAttachment has attachmentMetadata %v, expected %v", statuses[i], actual, publishContext)
		}
	}
	w.AwaitWhole()
	for _, pod := range pods {
		expectPublishCount(w, pod.Volume, 1)
		if !pod.InBackend() {
			w.T.Errorf("the attachment that pod %s has mounted was deleted", pod.PodName)
		}
	}
	expectNoUnpublish(w)
	return time.Since(startTime)
}

// MountedWithNoVA requests a volume on a second node, where a Publish would delete the attachment
// that the first node has mounted. It returns the time from the volume's release until the second pod runs.
func MountedWithNoVA(w *world.World, flags ...string) time.Duration {
	flags = slices.Concat([]string{world.NoWindow}, flags)
	sidecar := w.Start(flags...)
	first, secondNode := w.RunPod(), w.AddNode()
	sidecar.Kill()
	first.Strip()
	first.AwaitGone()
	w.Start(flags...)
	w.Say("pod %s has its volume mounted, with no VolumeAttachment or record", first.PodName)

	second := w.AddPod(first.Volume, secondNode)
	second.Create()
	w.Await("the attach to wait for "+first.Node.Name, func() bool {
		va := second.Cached()
		return !w.Checker.Clean() || va != nil && va.Status.AttachError != nil
	})
	expectPublishCount(w, first.Volume, 1)
	if !first.InBackend() {
		w.T.Fatalf("the attachment that pod %s has mounted was deleted", first.PodName)
	}
	second.AwaitError(first.Node.Name)
	w.Say("the attach to %s waits", secondNode.Name)

	first.Stop()
	w.Backend.Set(first.Volume.Handle, first.Node.ID, false)
	releaseTime := time.Now()
	w.Say("the pod stops, and an operator deletes its attachment in Cinder")
	w.AwaitWhole()
	expectPublishCount(w, first.Volume, 2)
	return time.Since(releaseTime)
}

// LateStage delays NodeStageVolume, until which no probe shows the attachment. That must not be repaired as drift.
// It returns the time from the end of the delay until the pod runs.
func LateStage(w *world.World, flags ...string) time.Duration {
	sidecar := w.Start(slices.Concat([]string{world.NoWindow, "--reconcile-sync=2s"}, flags)...)
	control := w.RunPod()
	delayed := w.AddPod(w.AddVolume(), control.Node, world.Stuck)
	publishContext := delayed.Attach().VA().Status.AttachmentMetadata
	w.Say("the volume of pod %s is published, and kubelet does not stage it", delayed.PodName)

	// The control volume disappears from the probes later, so its repair would be the later one.
	listCount := w.Backend.Count(simdriver.List)
	w.Await("two listings", func() bool { return w.Backend.Count(simdriver.List) >= listCount+2 })
	w.Backend.Set(control.Volume.Handle, control.Node.ID, false)
	w.AwaitEvent(control.PodName, "AttachmentLost")
	w.Await("the repair of the control volume", func() bool { return sidecar.Metric(`holdfast_drift_total{step="repaired"}`) >= 1 })
	w.Say("another volume, which the backend has dropped since, is repaired")
	expectPublishCount(w, delayed.Volume, 1)
	if va := delayed.VA(); !world.Usable(va) || va.Status.AttachError != nil || !maps.Equal(va.Status.AttachmentMetadata, publishContext) {
		w.T.Fatalf("the status of the unstaged VolumeAttachment has changed to %+v", va.Status)
	}

	delayed.Stuck.Store(false)
	stageTime := time.Now()
	w.AwaitWhole()
	if delayed.Has(api.ConditionAttachmentLost) {
		w.T.Errorf("pod %s has the condition %s", delayed.PodName, api.ConditionAttachmentLost)
	}
	return time.Since(stageTime)
}

// NeverStaged deletes a pod before NodeStageVolume. The driver's Unpublish then leaves the attachment in Cinder,
// and every later Publish fails. It returns the time from an operator's deletion of that attachment until the next pod runs.
func NeverStaged(w *world.World, flags ...string) time.Duration {
	w.Start(slices.Concat([]string{world.NoWindow}, flags)...)
	first := w.AddPod(w.AddVolume(), w.AddNode(), world.Stuck)
	first.Attach()
	first.Stop()
	first.Delete().AwaitGone()
	w.Say("pod %s is deleted before its volume is staged, and Unpublish succeeds", first.PodName)
	second := w.AddPod(first.Volume, w.AddNode())
	second.Create().AwaitError("FailedPrecondition")
	w.Say("the attachment to %s has leaked, and the driver refuses the Publish to %s", first.Node.Name, second.Node.Name)

	w.Backend.Set(first.Volume.Handle, first.Node.ID, false)
	releaseTime := time.Now()
	w.Say("an operator deletes the attachment in Cinder")
	w.AwaitWhole()
	// No CSI call shows the leaked attachment, so the sidecar cannot avoid the refused calls.
	w.Checker.Take(world.OneNode)
	return time.Since(releaseTime)
}

func expectPublishCount(w *world.World, volume *world.Volume, expected int) {
	w.T.Helper()
	calls := slices.DeleteFunc(w.Backend.Calls(simdriver.Publish), func(call simdriver.Call) bool { return call.Handle != volume.Handle })
	if len(calls) != expected {
		w.T.Errorf("volume %s got %d Publish calls, expected %d", volume.Handle, len(calls), expected)
	}
}

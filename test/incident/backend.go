package incident

import (
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// BehindOurBack drops volumes in the backend after a failover. All must be
// attached again, and each pod must be warned.
func BehindOurBack(w *world.World, flags ...string) time.Duration {
	w.Start(flags...)
	pods := w.RunPods(31, world.Each(7, func(int) *world.Node { return w.AddNode() })...)
	w.Say("%d pods run on 7 nodes, each with a volume", len(pods))
	w.Plane.FailOver()
	w.Say("the controller manager fails over")
	if w.Plane.DefaultTimers {
		time.Sleep(18 * time.Second) // as in the original
	}

	dropped := time.Now()
	world.Times(len(pods), func(i int) { w.Backend.Set(pods[i].Volume.Handle, pods[i].Node.ID, false) })
	w.Say("the backend drops all %d volumes; no VolumeAttachment changes", len(pods))
	w.Await("every volume to be attached again", func() bool {
		return !slices.ContainsFunc(pods, func(p *world.Pod) bool { return !isPublished(w, p.Attachment) })
	})
	took := time.Since(dropped)
	w.Say("all are attached again")
	for _, pod := range pods {
		w.AwaitEvent(pod.PodName, "AttachmentLost", pod.Volume.Handle, "restart the pod")
		w.Await("the pod's condition", func() bool { return pod.Has(api.ConditionAttachmentLost) })
	}
	w.Say("each pod has a warning that it needs a restart, and the condition %s", api.ConditionAttachmentLost)
	w.AwaitWhole()
	expectNoUnpublish(w)
	return took
}

// DeletedInstance moves the pods of an instance that is gone. The new node must
// get their volumes long before the controller manager's six minutes are up.
func DeletedInstance(w *world.World, flags ...string) time.Duration {
	sidecar := start(w, flags)
	lost, next := w.AddNode(), w.AddNode()
	pods := w.RunPods(10, lost)
	w.Say("%d pods run on %s, each with a volume", len(pods), lost.Name)
	awaitWindow(w, sidecar)

	if w.Backend.Simulated() {
		// The real Cinder and EBS drivers report success here. Others do not.
		w.Backend.Always(simdriver.Unpublish, simdriver.Fault{Err: status.Error(codes.Internal, "the volume is not attached")})
		w.Say("this driver fails Unpublish for a volume that is free")
	}
	lost.Terminate()
	lost.Vanish()
	w.Say("the instance is deleted")
	if isDirectMode(w) {
		deleteAttachmentsInCinder(w, pods)
	}
	deleted := time.Now()
	for i, pod := range pods {
		pod.Stop()
		pods[i] = w.AddPod(pod.Volume, next)
	}
	w.Say("its pods move to %s", next.Name)
	sidecar.AwaitMetric("holdfast_lost_node_releases_total", float64(len(pods)))
	w.Say("two probes show the volumes gone, so Holdfast has deleted their VolumeAttachments")
	w.AwaitWhole()
	w.Say("all pods run on the new node, and no VolumeAttachment of the old one is left")
	return time.Since(deleted)
}

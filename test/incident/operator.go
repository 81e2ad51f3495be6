package incident

import (
	"slices"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/world"
)

// In direct mode a deleted server keeps its attachments. This file has the two remedies that docs/drivers.md gives.

func isDirectMode(w *world.World) bool {
	_, isDirect := w.Backend.Cloud.(cloud.Direct)
	return isDirect
}

// isPublished is InBackend, and also true for an attachment that the node has not staged.
func isPublished(w *world.World, a world.Attachment) bool {
	return slices.Contains(w.Backend.Nodes(a.Volume.Handle), a.Node.ID)
}

func deleteAttachmentsInCinder(w *world.World, pods []*world.Pod) {
	watchOver(w, pods)
	world.Times(len(pods), func(i int) { w.Backend.Set(pods[i].Volume.Handle, pods[i].Node.ID, false) })
	w.Say("an operator deletes the attachments in Cinder")
}

// allowHeldDetaches annotates each pod's VolumeAttachment, or the PV if only a record is left.
func allowHeldDetaches(w *world.World, pods []*world.Pod) {
	watchOver(w, pods)
	world.Times(len(pods), func(i int) {
		if pods[i].VA() != nil {
			pods[i].Annotate(api.AnnotationDetach, api.DetachAllow)
		} else {
			pods[i].Volume.Annotate(api.AnnotationDetach, api.DetachAllow)
		}
	})
	w.Say("an operator allows the detaches")
}

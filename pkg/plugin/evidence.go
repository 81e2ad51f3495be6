package plugin

import (
	"fmt"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
)

// evidence has the facts that an item's cause rests on, as far as the API server holds them.
func evidence(inv *diagnose.Inventory, i *diagnose.Item) []string {
	lines, annotations := []string{}, i.Object.GetAnnotations()
	if i.State != diagnose.Unreadable {
		lines = describeUse(inv.Use(i), i.AttachedSince)
	}
	if _, ok := annotations[api.AnnotationRemade]; ok {
		lines = append(lines, "Holdfast made this VolumeAttachment after a hand-back, and deletes it if the controller manager has forgotten it")
	}
	if others := len(inv.OfVolume(i.ID())) - 1; others > 0 {
		lines = append(lines, fmt.Sprintf("other attachments of the same volume: %d", others))
	}
	if _, err := api.Allowed(annotations); err != nil {
		lines = append(lines, err.Error())
	}
	return lines
}

func describeUse(use gate.VolumeUsage, attachedSince time.Time) []string {
	var lines []string
	if node := use.Node; node.Known {
		line := "node " + node.Name + " is Ready"
		switch {
		case !node.Exists:
			line = "node " + node.Name + " does not exist"
		case node.IsUnreachable():
			line = "node " + node.Name + " is not Ready, and its kubelet is silent"
		case !node.Ready:
			line = "node " + node.Name + " is not Ready, but its kubelet is alive"
		}
		for _, fact := range []struct {
			holds bool
			text  string
		}{
			{node.InVolumesInUse, "lists the volume as in use"},
			{node.Cordoned, "is cordoned"},
			{node.HasAutoscalerTaint, "has an autoscaler's taint"},
			{node.Deleting, "is being deleted"},
			{!attachedSince.IsZero() && node.WasRecreatedAfter(attachedSince), "has registered again since the attach"},
			{node.IsTaintedAsShutDown(), "the cloud calls it stopped"},
			{node.HasOutOfServiceTaint, "is tainted out-of-service"},
			{node.HasDeadMountTaint, "is closed to new pods until an evicted one has gone"},
			{node.HasFailoverTaint, "Holdfast has tainted it out-of-service, which is no override"},
		} {
			if fact.holds {
				line += ", and " + fact.text
			}
		}
		lines = append(lines, line)
	}
	for _, pod := range use.Pods {
		lines = append(lines, "pod "+describePod(pod)+" wants the volume")
	}
	if use.Err != nil {
		return append(lines, "unknown: "+use.Err.Error())
	}
	if len(use.Pods) == 0 {
		lines = append(lines, "no pod on the node wants the volume")
	}
	return lines
}

func describePod(pod gate.Pod) string {
	switch {
	case pod.Terminating:
		return pod.String() + " (terminating)"
	case pod.HasLostCondition:
		return pod.String() + " (started, with a dead mount)"
	case pod.Started:
		return pod.String() + " (started)"
	}
	return pod.String() + " (not started)"
}

package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/report"
)

// unasked is for an attached VA, for which the sidecar has nothing to do until somebody deletes it.
func (d diagnosis) unasked() (c *Cause) {
	node, unwanted := d.use.Node, d.use.PodsKnown() && len(d.use.Pods) == 0
	switch {
	case d.Allowed:
		c = &Cause{
			Reason: OverrideSet, Who: Operator, Message: "this attachment has an override and no pending detach, so a wrong deletion would pass the checks",
			Next: fmt.Sprintf("the sidecar removes it within a minute. To remove it now: kubectl annotate volumeattachment %s %s-", d.VolumeAttachment, api.AnnotationDetach),
		}
	case node.IsNotReadyOrDeleted():
		c = d.inv.badNode(d.Node, node)
		c.Message, c.Next = "the volume is attached to a lost node, and nobody has asked for a detach: "+c.Message, d.lostNodeAdvice()
		d.Since = lostSince(d.inv.Nodes[d.Node])
		return c
	case !unwanted && d.leftDropped():
		c = &Cause{
			Reason: Repairing, Who: Operator, Message: "the backend has dropped the volume from node " + d.Node + ", and with --repair-drift=false nothing attaches it again",
			Next: "scale its workload to zero and back, or remove that flag and restart the pod",
		}
	case unwanted && node.InVolumesInUse:
		c = &Cause{
			Reason: NotUnmounted, Who: Kubelet, Next: unmountAdvice(d.Node),
			Message: "no pod on node " + d.Node + " wants the volume, but its kubelet has not unmounted it: the Node still lists it in status.volumesInUse",
		}
	case unwanted && node.ControllerManaged:
		c = d.inv.upToControllerManager(NotReleased, "no pod on node "+d.Node+" wants the volume, and the controller manager has not asked for its detach", "it does so within seconds. If not, read its log")
		if !node.InVolumesAttached {
			c.Next = "it does not know this VolumeAttachment, or the API server refuses its deletion. Holdfast deletes one that keeps another waiting, or else you can; the gate checks that deletion like any other: kubectl delete volumeattachment " + d.VolumeAttachment
		}
	default:
		return nil
	}
	d.Since = time.Time{} // no object says since when
	return c
}

// leftDropped goes by the history, because a sidecar that only reports leaves no mark on the VA.
func (d diagnosis) leftDropped() bool {
	r := d.driver.Report()
	if r == nil || !r.Config.OnlyReports || d.inv.PVs[d.Volume] == nil {
		return false
	}
	for _, e := range slices.Backward(historyOn(d.inv.PVs[d.Volume], d.Node)) {
		if event := model.Event(e.Event); event == model.AttachmentLost || event == model.AttachmentRepaired {
			return event == model.AttachmentLost && e.Latest().After(d.CreatedAt)
		}
	}
	return false
}

func unmountAdvice(node string) string {
	return "kubelet reports an unmount within seconds. If it does not, read its log and that of the driver's node plugin on " + node + ", and look for a process that keeps the mount busy"
}

func (d diagnosis) stray() *Cause {
	return &Cause{
		Reason: Reason(Stray), Who: Operator, Next: strayAdvice(d.Item),
		Message: fmt.Sprintf("the backend has the volume attached to node %s (%s), and no VolumeAttachment or record accounts for that", d.Node, d.Target.NodeID),
	}
}

func strayAdvice(i *Item) string {
	return fmt.Sprintf("have Holdfast detach it from node %s once it is out of use there: kubectl holdfast allow pv/%s", i.Node, i.Volume)
}

// lostNodeAdvice says what frees a volume from a lost node, as far as that is still to come.
func (d diagnosis) lostNodeAdvice() string {
	node, machine := d.use.Node, cmp.Or(d.Target.NodeID, "of that node")
	var config report.Config
	if r := d.driver.Report(); r != nil {
		config = r.Config
	}
	frees := "the controller manager asks for the detach after its own wait for an unmount, and that needs evidence that the machine has let go"
	// Nova deletes an unreachable instance only in its database, so deleting one is never advised.
	stopFirst := fmt.Sprintf("If instance %s still exists, stop it and check that it has stopped. If the detach is then still held: kubectl holdfast allow --node %s", machine, node.Name)
	if config.FreesLostNodes {
		frees = fmt.Sprintf("Holdfast frees the volume once two probes %s apart show it gone from the machine", gate.ConfirmationInterval)
	}
	switch {
	case node.KubeletReporting:
		return "kubectl describe node " + node.Name + " says why it is not Ready. Drain it to move the volume"
	case node.HasOutOfServiceTaint, node.HasFailoverTaint:
		return "the node is tainted out-of-service, so the controller manager removes the pods that do not tolerate that, and then asks for the detach"
	case !node.Exists && len(d.use.Pods) > 0:
		return fmt.Sprintf("Kubernetes removes the pods of a missing Node within about a minute. Then %s. %s", frees, stopFirst)
	case !node.Exists:
		return frees + ". " + stopFirst
	}
	advice := fmt.Sprintf("bring the node back, or stop instance %s and check that it has stopped. Then: kubectl taint node %s %s=nodeshutdown:NoExecute", machine, node.Name, corev1.TaintNodeOutOfService)
	if config.FailsOver {
		advice += ". Holdfast does that itself once the cloud calls the machine stopped"
	}
	return advice
}

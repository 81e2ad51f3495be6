package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// The reasons that only a pod has.
const (
	NoClaim       Reason = "NoClaim"
	Unbound       Reason = "Unbound"
	NoVolume      Reason = "NoVolume"
	Unscheduled   Reason = "Unscheduled"
	UsedElsewhere Reason = "UsedElsewhere"
	// NotAsked is a VA that the controller manager has not made, and NotReported an attach that it has not told the node of.
	NotAsked    Reason = "NotAsked"
	NotReported Reason = "NotReported"
	NotMounted  Reason = "NotMounted"
)

// Wait is a pod's wait for its volumes, as the JSON output shows it.
type Wait struct {
	Pod   string    `json:"pod"`
	Node  string    `json:"node,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// Causes has the most useful first. It is empty if the pod does not wait for a volume that needs an attach.
	Causes []ClaimCause `json:"causes"`
	// Volumes are the pod's, as far as they are known. One that is not bound has only a driver, if that.
	Volumes []VolumeID `json:"-"`
}

// ClaimCause is a Cause, and the claim that it keeps from the pod, if it concerns only one.
type ClaimCause struct {
	Claim string `json:"claim,omitempty"`
	Cause
}

const annotationProvisioner, annotationSelectedNode = "volume.kubernetes.io/storage-provisioner", "volume.kubernetes.io/selected-node"

// WaitOf says why a pod waits.
func (inv *Inventory) WaitOf(pod *corev1.Pod) *Wait {
	w := &Wait{Pod: pod.Namespace + "/" + pod.Name, Node: pod.Spec.NodeName, Since: waitsSince(pod), Causes: []ClaimCause{}}
	add := func(claim string, c *Cause) {
		if c != nil && !slices.ContainsFunc(w.Causes, func(o ClaimCause) bool { return o.Cause == *c }) {
			w.Causes = append(w.Causes, ClaimCause{claim, *c})
		}
	}
	waits, attached := observe.AwaitsMounts(pod), []volume.Volume{}
	wants := func(claim string, v volume.Volume) {
		switch w.Volumes = append(w.Volumes, VolumeID{v.Driver, v.Handle}); {
		case !waits || v.Handle == "":
		case inv.Driver(v.Driver).attachIsSkipped():
			add(claim, &Cause{Reason: NotAsked, Who: Operator, Message: v.Driver + ": " + skippedAttach, Next: "the field is immutable: delete the CSIDriver, and make it again with attachRequired: true. Then delete the pod, which the controller manager has passed over"})
		case inv.Driver(v.Driver).Attaches():
			c := inv.notAttached(pod, v)
			if add(claim, c); c == nil {
				attached = append(attached, v)
			}
		}
	}
	for _, ref := range observe.ClaimsOf(pod) {
		v, c := inv.volumeOf(ref)
		if c = cmp.Or(inv.ephemeralTrouble(pod, ref), inv.bypassedScheduler(pod, ref), c); c != nil && waits {
			w.Volumes = append(w.Volumes, VolumeID{v.Driver, v.Handle})
			add(ref.String(), c)
		} else {
			wants(ref.String(), v)
		}
	}
	for _, source := range pod.Spec.Volumes {
		if v, ok := volume.Inline(pod.Namespace, &source); ok {
			wants("", v)
		} else if waits && volume.IsInline(source) {
			w.Volumes = append(w.Volumes, VolumeID{})
			add("", &Cause{
				Reason: NoVolume, Who: Operator, About: pod.UID, Message: "the pod's inline volume " + source.Name + " cannot be translated for its CSI driver, so nobody attaches it",
				Next: "correct the disk's ID there, and make the pod again",
			})
		}
	}
	switch {
	case w.Node == "" && len(w.Causes)+len(attached) > 0:
		add("", unscheduled(pod))
	case len(w.Causes) == 0 && len(attached) > 0: // kubelet starts no pod with only some of its volumes
		add("", inv.notMounted(pod, attached))
	}
	// What only takes its time comes last.
	slices.SortStableFunc(w.Causes, func(a, b ClaimCause) int { return cmp.Compare(rank(a.Reason), rank(b.Reason)) })
	return w
}

func rank(reason Reason) int { return slices.Index([]Reason{NotAsked, NotReported, UnderWay}, reason) }

func waitsSince(pod *corev1.Pod) time.Time {
	since := pod.CreationTimestamp.Time
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && c.LastTransitionTime.After(since) {
			since = c.LastTransitionTime.Time
		}
	}
	return since
}

func unscheduled(pod *corev1.Pod) *Cause {
	c := &Cause{Reason: Unscheduled, Who: Scheduler, Message: "the pod has no node yet", Next: "see that the scheduler " + pod.Spec.SchedulerName + " runs: it has said nothing of this pod"}
	for _, condition := range pod.Status.Conditions {
		if condition.Type != corev1.PodScheduled {
			continue
		}
		c.Message, c.Next = c.Message+": "+cmp.Or(condition.Message, condition.Reason), "mend what that names, or give it a node that fits, in the zone of its volumes. The scheduler keeps trying"
		if condition.Reason == corev1.PodReasonSchedulingGated {
			c.Who, c.Next = Operator, "see to the controller that owns the pod's spec.schedulingGates, or remove them"
		}
	}
	return c
}

// notAttached says why the pod's node cannot mount a volume yet, or returns nil if it has been told that it can.
func (inv *Inventory) notAttached(pod *corev1.Pod, v volume.Volume) *Cause {
	name, node := pod.Spec.NodeName, inv.node(pod.Spec.NodeName, v)
	if name == "" {
		return nil
	}
	if c := inv.badNode(name, node); c != nil && node.IsUnreachable() {
		return c
	}
	var own, holder *Item
	for _, i := range inv.OfVolume(VolumeID{v.Driver, v.Handle}) {
		switch {
		case i.Node == name && i.State != Stray && (own == nil || i.Record == ""): // a VA stands before its record
			own = i
		case i.Node != name && !v.MultiNode && (holder == nil || holder.State == Attaching):
			holder = i
		}
	}
	switch usable := own != nil && own.usable(); {
	case own != nil && !usable && (holder == nil || own.Cause.Reason != Waiting && holder.State != Stray):
		return own.Cause
	case !usable && holder != nil && (own == nil || own.State != Attached || holder.State != Stray):
		return inv.inTheWay(holder)
	case own != nil && !usable:
		return own.Cause
	case node.Known && !node.ControllerManaged && own == nil:
		return &Cause{
			Reason: NotAsked, Who: Kubelet, Message: "there is no VolumeAttachment on node " + name + ", which does not let the controller manager attach its volumes",
			Next: "run its kubelet with enableControllerAttachDetach, as CSI volumes need",
		}
	case own == nil:
		return inv.upToControllerManager(NotAsked, "the controller manager has not made a VolumeAttachment for node "+name, afterItsPause).about(pod.UID)
	case node.ControllerManaged && !node.InVolumesAttached:
		return inv.upToControllerManager(NotReported, "the volume is attached to node "+name+", but the controller manager has not listed it in the Node's status.volumesAttached", afterItsPause)
	}
	return nil
}

const afterItsPause = "it does so within seconds, or after an attach or detach that failed within about two minutes. If not, read its log: an admission policy or its rights may stop it"

func (inv *Inventory) upToControllerManager(reason Reason, message, next string) *Cause {
	if inv.controllerManagerIsDown() {
		message, next = message+". None leads: nobody renews the Lease kube-system/kube-controller-manager", "get kube-controller-manager running"
	}
	return &Cause{Reason: reason, Who: ControllerManager, Message: message, Next: next}
}

// inTheWay says why another node still has a volume that only one may have.
func (inv *Inventory) inTheWay(holder *Item) *Cause {
	use := inv.Use(holder)
	pods := use.Pods
	stays := slices.ContainsFunc(pods, gate.Pod.IsNotTerminating)
	switch c := holder.Cause; {
	case c != nil && c.Reason != OverrideSet && (!stays || holder.Trouble == NodeLost || c.Reason == NoAttacher || holder.State == Stray):
		return c
	case len(pods) == 0 && use.Err == nil:
		return &Cause{
			Reason: NotReleased, Who: Operator, Message: "node " + holder.Node + " has the volume, and no pod there wants it",
			Next: "ask for its detach, which the gate checks: kubectl delete volumeattachment " + holder.VolumeAttachment,
		}
	case len(pods) == 0:
		return &Cause{Reason: Unchecked, Who: Operator, Message: "node " + holder.Node + " has the volume, and who uses it there cannot be read", Next: "look at the pods of that node"}
	}
	var names []string
	for _, pod := range pods {
		names = append(names, pod.String())
	}
	c := &Cause{
		Reason: UsedElsewhere, Who: Operator, Message: fmt.Sprintf("only one node can have the volume, and pod %s has it on node %s", strings.Join(names, ", "), holder.Node),
		Next: "stop that pod, or run both on one node. A Deployment with such a volume needs the strategy Recreate",
	}
	if twins := inv.twins[holder.ID()]; len(twins) > 1 {
		c.Message += fmt.Sprintf(". The PersistentVolumes %s and %s name the same disk", twins[0].Name, twins[1].Name)
		c.Next = "if that is a mistake, make one of them again with its own volumeHandle. Otherwise stop that pod"
	}
	if !stays {
		c.Who, c.Message, c.Next = Kubelet, c.Message+", where it is terminating", "the volume moves once that pod has stopped. If that outlasts its grace period, read the log of that node's kubelet"
	}
	return c
}

func (inv *Inventory) notMounted(pod *corev1.Pod, volumes []volume.Volume) *Cause {
	name := pod.Spec.NodeName
	if c := inv.badNode(name, inv.node(name, volumes[0])); c != nil {
		return c
	}
	c := &Cause{
		Reason: NotMounted, Who: Kubelet, About: pod.UID, Message: "its volumes are attached to node " + name + ", and kubelet has not started it: it is mounting them, or has other work left, such as an image to pull",
		Next: "kubectl describe pod has kubelet's events. For a mount that fails or hangs, read the log of the driver's node plugin on that node",
	}
	for _, v := range volumes {
		if shared := inv.sharedID(v.Driver, name); shared != nil {
			return shared
		}
		if times := inv.dropsUnder(pod, v); times > 1 {
			return &Cause{
				Reason: Repairing, Who: TheDriver, Message: fmt.Sprintf("each attach of %s to node %s succeeds, and then the backend does not show it there: %d times so far", v.Handle, name, times),
				Next: "the cloud's audit log says whether the attach arrives, and who undoes it. Holdfast keeps attaching it",
			}
		}
		switch node := inv.node(name, v); {
		case !node.Known:
			c.Reason, c.Message = Unchecked, "its volumes are attached, and what node "+name+" knows of that cannot be read"
		case inv.Unread[CSINodes] == nil && inv.NodeID(v.Driver, name) == "":
			return notRegistered(v.Driver, name)
		case !node.InVolumesInUse:
			c.Message = "its volumes are attached to node " + name + ", but kubelet has yet to list " + v.Handle + " as in use, which it does before it mounts"
			c.Next = "kubelet does so with its next report. If not, it has not taken the pod on: read its log"
		}
	}
	return c
}

// dropsUnder counts the volume's drops from the pod's node that have gone on into the pod's wait. Between two, its VA looks healthy.
func (inv *Inventory) dropsUnder(pod *corev1.Pod, v volume.Volume) (times int) {
	for _, pv := range inv.twins[VolumeID{v.Driver, v.Handle}] {
		for _, e := range historyOn(pv, pod.Spec.NodeName) {
			if e.Event == string(model.AttachmentLost) && e.Latest().After(waitsSince(pod)) && inv.Now.Sub(e.Latest()) < dropsRecur {
				times += e.Times()
			}
		}
	}
	return times
}

// dropsRecur is several comparison periods.
const dropsRecur = 5 * time.Minute

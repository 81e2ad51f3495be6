package plan

import (
	"cmp"
	"iter"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

const (
	// slowCallThreshold is how long a call may run before people are told of it.
	slowCallThreshold = 30 * time.Second
	// usualRecreateDuration is how long a record may stand for a pod's volume before that counts as a delay.
	usualRecreateDuration = 15 * time.Second
)

// HoldDescriptions has each reason in plain words, for people who can read neither the VA nor its events. The gate's own message has the times.
var HoldDescriptions = map[api.Reason]struct{ Because, EndsWhen string }{
	api.InUse:            {"a pod there still uses it", "the pods stop, and kubelet no longer lists the volume as in use"},
	api.Settling:         {"the control plane or the attacher has just failed over, and detaches wait for a short while", "the settle window closes, which kubectl holdfast thaw --window brings forward"},
	api.ProbeFailed:      {"the storage backend does not answer", "the storage backend answers a probe, and can see our volumes"},
	api.Unconfirmed:      {"nothing says that its machine has stopped writing", "kubelet reports the volume out of use, the backend shows the volume gone from that machine, the cloud calls the machine off, or a node that takes turns has had its own"},
	api.Outage:           {"many nodes are unreachable, and may still be writing", "the nodes return, the backend shows the volume gone from that machine, or the cloud calls the machine off. For a node that takes turns, --outage-hold ends it too"},
	api.Frozen:           {"an operator has frozen all detaches", "the freeze expires, or you run kubectl holdfast thaw"},
	api.FactsUnavailable: {"the attacher cannot read what it needs from the API server", "the sidecar can read the API server again. kubectl holdfast doctor checks its rights"},
}

// Awaited is what keeps an attachment from its next call, a hold aside. The values are part of the report's format.
type Awaited string

const (
	// AwaitsHolder is another node or an earlier call, and AwaitsBackend a machine to which the backend has attached the volume instead.
	AwaitsHolder  Awaited = "holder"
	AwaitsBackend Awaited = "backend"
	// AwaitsRegistration is a node without an ID, AwaitsObject a PV, Secret or annotation that is missing or wrong, and AwaitsPolicy a refused write.
	AwaitsRegistration Awaited = "registration"
	AwaitsObject       Awaited = "object"
	AwaitsPolicy       Awaited = "policy"
	// AwaitsNode is a repair's node that is not Ready, and AwaitsProbe a repair that has no answer from the backend.
	AwaitsProbe Awaited = "probe"
	AwaitsNode  Awaited = "node"
	// AwaitsDriver is a call that has failed, and AwaitsSlot one to a node that is full.
	AwaitsSlot   Awaited = "slot"
	AwaitsDriver Awaited = "driver"
	// AwaitsTry is a VA whose error is out of date, and stays only until the next Publish has ended.
	AwaitsTry Awaited = "try"
)

// Status is what people may learn of an attachment.
type Status struct {
	*model.Attachment
	// Call is the Publish or Unpublish under way, and CalledAt when it began.
	Call     Action
	CalledAt time.Time
	// Hold is the reason of the gate's objection, and HoldMessage its words.
	Hold        api.Reason
	HoldMessage string
	Awaits      Awaited
	// Waiting says that an attach waits for another node or an earlier call, and Failing that it, or a detach, has failed more than in passing.
	Waiting, Failing, Repairing, EvictionBlocked bool
	// CallError is that of the last call, WriteError that of a write which keeps failing, and QuietError one that the VA does not show yet.
	CallError, WriteError, QuietError string
}

// Statuses returns that of every attachment.
func (p *Planner) Statuses() iter.Seq[Status] {
	return func(yield func(Status) bool) {
		for _, v := range p.volumes {
			for _, a := range v.attachments {
				if !yield(p.newStatus(a)) {
					return
				}
			}
		}
	}
}

// Status returns that of one attachment, as it was last planned. It has no Attachment if there is none.
func (p *Planner) Status(id model.VolumeID, key model.Key) Status {
	if v := p.volumes[id]; v != nil {
		if a := find(v.listByName(key), func(a *attachment) bool { return a.Key == key }); a != nil {
			return p.newStatus(a)
		}
	}
	return Status{}
}

func (a *attachment) getAwaited() Awaited {
	publishes, failure := a.IsActiveVA() && (!a.WasAttached || a.needsRepair()), a.work.calls.Problem
	switch {
	case a.denied.Failures > 0:
		return AwaitsPolicy
	case a.needsRepair() && a.usage.Node.IsNotReadyOrDeleted():
		return AwaitsNode
	case publishes && a.CurrentID == "" && !a.PVMissing:
		return AwaitsRegistration
	case a.Err != "", publishes && a.PublishError != "":
		return AwaitsObject
	case a.needsRepair() && (a.HasNodeIDChanged() || a.repair.otherNodeIDs != "" && a.repair.otherNodeIDs != a.CurrentID && !a.MultiNode):
		return AwaitsBackend
	case a.attach.placement == placementElsewhere:
		return AwaitsBackend
	case publishes && !a.attach.waitingSince.IsZero():
		return AwaitsHolder
	case a.attach.placement == placementUnknown:
		return AwaitsProbe
	case failure.Code == codeResourceExhausted && publishes:
		return AwaitsSlot
	case failure.Code != 0:
		return AwaitsDriver
	case (a.needsRepair() || a.State == model.Attached) && a.probes.probe.Err != nil:
		return AwaitsProbe
	case failure.Text != "":
		return AwaitsObject // the call could not be made
	case a.IsActiveVA() && !a.WasAttached && a.AttachError != "":
		return AwaitsTry
	}
	return ""
}

func (p *Planner) newStatus(a *attachment) Status {
	w, attaching := a.work, a.IsActiveVA() && !a.WasAttached
	s := Status{
		Attachment: &a.Attachment, Hold: a.detach.hold.reason, HoldMessage: a.detach.hold.message, Awaits: a.getAwaited(), CallError: w.calls.Problem.Text, Repairing: a.needsRepair(),
		Waiting: attaching && !a.attach.waitingSince.IsZero(), EvictionBlocked: a.State == model.Attached && p.Node(a.Node).Pods.SummarizeMarked(a.Handle, time.Time{}).Blocked,
		Failing: w.calls.Failures >= persistentFailureCount || a.denied.Failures > 0 || a.State == model.Deleted && a.Err != "" || attaching && a.PublishError != "",
	}
	if w.running.Calls() {
		s.Call, s.CalledAt = w.running, w.calls.at
	}
	if w.writes.Failures > 1 {
		s.WriteError = w.writes.Problem.Text
	}
	if s.WriteError = cmp.Or(s.WriteError, a.denied.Problem.Text); attaching && a.AttachError == "" {
		s.QuietError = a.suppressed.text
	}
	return s
}

// InSlowCall reports whether the Publish or Unpublish has run for long.
func (s Status) InSlowCall(now time.Time) bool {
	return s.Call.Calls() && now.Sub(s.CalledAt) > slowCallThreshold
}

// Delay says what may keep the volume from a pod, or "".
func (s Status) Delay(now time.Time) string {
	switch {
	case s.InSlowCall(now) && s.Call == Publish:
		return "The storage backend has taken more than 30 s so far to attach the volume to node " + s.Node + "."
	case s.InSlowCall(now):
		return "The storage backend has taken more than 30 s so far to detach the volume from node " + s.Node + "."
	case s.Hold == api.InUse && s.IsRecord():
		if now.Sub(s.Since) > usualRecreateDuration {
			return "The volume stays attached to node " + s.Node + ", where a pod wants it (InUse), but its VolumeAttachment was deleted. It cannot be mounted anew until that is back."
		}
	case s.Hold != "":
		return "The volume cannot leave node " + s.Node + " yet, because " + HoldDescriptions[s.Hold].Because + " (" + string(s.Hold) + ")."
	case s.IsActiveVA() && cmp.Or(s.AttachError, s.QuietError) != "":
		return "The volume cannot be attached to node " + s.Node + " yet: " + cmp.Or(s.AttachError, s.QuietError)
	case s.DetachError != "":
		return "The volume cannot be detached from node " + s.Node + " yet: " + s.DetachError
	case s.IsRecord() && s.CallError != "":
		return "A call for the volume on node " + s.Node + " has failed: " + s.CallError
	}
	return ""
}

// Demand is a volume that only one node can have, and that another's kubelet asks for in vain, while nobody has asked for its detach.
type Demand struct {
	PV, Node string
	// Delay says why the holder keeps it.
	Delay string
}

// Demands returns each. The controller manager makes no VA for them, so only status.volumesInUse shows that a pod may be waiting.
func (p *Planner) Demands(driver string) (demands []Demand) {
	for n := range p.All() {
		for _, name := range n.VolumesInUse {
			handle, ours := model.ParseHandle(driver, name)
			id := model.VolumeID{Handle: handle}
			if v := p.volumes[id]; ours && n.KubeletReporting && n.Volumes[id] == nil && v != nil && v.singleNode {
				if holder := find(v.attachments, func(a *attachment) bool { return a.State == model.Attached }); holder != nil {
					demands = append(demands, Demand{holder.PV, n.Name, "The volume cannot leave node " + holder.Node + " yet, because " + explainMissingDetach(p.GetCachedNode(&holder.Attachment)) + "."})
				}
			}
		}
	}
	return demands
}

func explainMissingDetach(node gate.Node) string {
	switch {
	case node.IsUnreachable():
		return "that node is lost, and nobody has asked for a detach"
	case node.InVolumesInUse:
		return "its kubelet still has it in use: a pod there has not stopped, or the volume has not been unmounted"
	}
	return "the controller manager has not asked for its detach"
}

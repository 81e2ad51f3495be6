package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
	"github.com/holdfast-csi/holdfast/pkg/internal/store"
)

var holdParties = map[api.Reason]Party{
	api.InUse: Kubelet, api.Settling: Holdfast, api.ProbeFailed: Cloud, api.Unconfirmed: Cloud, api.Outage: Cloud, api.Frozen: Operator, api.FactsUnavailable: Holdfast,
}

// overdue is longer than a call takes to be reported as slow.
const overdue = time.Minute

// diagnosis is the work on one item.
type diagnosis struct {
	*Item
	inv    *Inventory
	driver *Driver
	use    gate.VolumeUsage
	dry    planned
}

func (inv *Inventory) diagnose(i *Item, runs map[VolumeID]*dryRun) {
	d := diagnosis{Item: i, inv: inv, driver: inv.Driver(i.Driver), use: inv.Use(i)}
	switch _, repairing := i.Object.GetAnnotations()[api.AnnotationRepairing]; {
	case i.State == Stray:
		i.Step, i.Cause = "nothing: Holdfast pulls no such disk unasked", d.stray()
	case i.State == Unreadable:
		i.Step, i.Cause = "nothing: the record cannot be read", &Cause{
			Reason: Reason(Unreadable), Who: Operator, Message: fmt.Sprintf("the record %s of %s is %s, and holds the volume", i.Record, i.Volume, i.Error),
			Next: fmt.Sprintf("run a release that reads it, or check the backend and remove it: kubectl annotate pv %s %s-", i.Volume, i.Record),
		}
		i.Trouble = Failing
	case i.State == Attached && !repairing && i.Error == "" && i.Call == "":
		if i.Step, i.Cause = "nothing", d.unasked(); i.Cause != nil {
			i.Trouble = i.Cause.Reason
		}
	default:
		d.ask(runs)
		i.Cause = d.firstOf(diagnosis.noAttacher, diagnosis.otherFinalizer, diagnosis.slowCall, diagnosis.awaited, diagnosis.held, diagnosis.failing, diagnosis.underWay)
		i.Trouble, d.driver.Expected = d.trouble(), true
		if i.State == Attached {
			i.Since = d.repairSince()
		}
		// The controller manager can forget an attach that never succeeded.
		if i.State == Attaching && i.Trouble == Failing && i.Cause.Reason == Failing && d.use.PodsKnown() && len(d.use.Pods) == 0 && d.use.Node.ControllerManaged {
			i.Cause.Who, i.Cause.Next = Operator, "no pod on that node wants the volume any more. If this stays: kubectl delete volumeattachment "+i.VolumeAttachment
		}
	}
}

func (d diagnosis) firstOf(checks ...func(diagnosis) *Cause) (cause *Cause) {
	for _, check := range checks {
		if cause == nil {
			cause = check(d)
		}
	}
	return cause
}

// ask runs the planner, if all that it needs is known. What only the sidecar remembers comes from its report.
func (d *diagnosis) ask(runs map[VolumeID]*dryRun) {
	r := d.driver.Report()
	if r == nil {
		d.Step = "unknown, because no Holdfast sidecar of " + d.Driver + " leads and reports"
		return
	}
	if err := cmp.Or(d.inv.Unread[CSINodes], d.use.Err); err != nil {
		d.Step = "unknown: " + err.Error()
	} else {
		if runs[d.ID()] == nil || d.VolumeHandle == "" {
			runs[d.ID()] = d.inv.newDryRun(d.Item)
		}
		d.dry = runs[d.ID()].plan(d.Item)
		d.Step = d.dry.describe()
	}
	if awaits, ok := r.Awaits[string(d.Target.UID)]; ok && (d.Error != "" || d.State == Attached) {
		d.dry.Awaits = plan.Awaited(awaits)
	} else if d.State == Attached && d.use.Node.IsNotReadyOrDeleted() {
		d.dry.Awaits = plan.AwaitsNode // an earlier leader's error stays until the node is back
	} else if d.dry.Awaits == plan.AwaitsTry {
		d.dry.Awaits = "" // a dry run knows of no failed call
	}
}

func (d diagnosis) trouble() Reason {
	switch {
	case d.Call != "":
		return SlowCall
	case d.State == Attached:
		return Repairing
	case d.Error != "" && (d.dry.Awaits == plan.AwaitsHolder || d.dry.Awaits == plan.AwaitsTry):
		return Waiting
	case d.Error != "":
		return Failing
	case d.Allowed && d.State == Attaching:
		return OverrideSet
	}
	return ""
}

func (d diagnosis) repairSince() time.Time {
	if began, err := time.Parse(time.RFC3339, d.Object.GetAnnotations()[api.AnnotationRepairing]); err == nil {
		return d.driver.ServerTime(began)
	}
	if failure := d.Object.(*store.VA).Status.AttachError; failure != nil {
		return d.driver.ServerTime(failure.Time.Time)
	}
	return d.CallSince
}

// work names what the item is in the middle of.
func (d diagnosis) work() string {
	switch {
	case d.State == Attached:
		return "the repair of the attachment to node " + d.Node + ", which the backend dropped,"
	case d.Object.GetDeletionTimestamp() == nil && d.Record == "":
		return "the attach to node " + d.Node
	}
	return "the detach from node " + d.Node
}

func (d diagnosis) noAttacher() *Cause {
	if d.driver.Lead != LeadNobody {
		return nil
	}
	c := &Cause{Reason: NoAttacher, Who: Operator, Next: "get the csi-attacher container running: kubectl holdfast doctor says why it does not"}
	if d.driver.absent = d.inv.neverInstalled(d.Driver); d.driver.absent {
		c.Next = "install that driver. If its name is mistyped, make the PersistentVolume again with the right one: kubectl get csidrivers"
	}
	c.Message = d.Driver + ": " + d.driver.describeNobody()
	return c
}

// neverInstalled reports whether a driver is known to have left no trace in the cluster.
func (inv *Inventory) neverInstalled(driver string) bool {
	for node := range inv.csiNodes {
		if inv.NodeID(driver, node) != "" {
			return false
		}
	}
	return !inv.Has(driver) && len(inv.leases[api.LeaseName(driver)]) == 0 && cmp.Or(inv.Unread[CSIDrivers], inv.Unread[CSINodes]) == nil
}

func (d diagnosis) otherFinalizer() *Cause {
	finalizers := d.Object.GetFinalizers()
	if d.Record != "" || d.Object.GetDeletionTimestamp() == nil || slices.Contains(finalizers, api.Finalizer(d.Driver)) {
		return nil
	}
	return &Cause{
		Reason: Finalizer, Who: Operator, Message: fmt.Sprintf("the deleted VolumeAttachment %s on node %s stays for the finalizer %s, which is not the attacher's", d.VolumeAttachment, d.Node, strings.Join(finalizers, ", ")),
		Next: "see to the controller that owns that finalizer, or remove it: kubectl edit volumeattachment " + d.VolumeAttachment,
	}
}

func (d diagnosis) slowCall() *Cause {
	if d.Call == "" {
		return nil
	}
	return &Cause{
		Reason: SlowCall, Who: TheDriver, Message: fmt.Sprintf("%s has been under way for %s, on node %s", d.Call, Span(d.CallSince, d.inv.Now), d.Node),
		Next: "the driver answers, or the sidecar's --timeout passes and it calls again. The driver's log and the cloud may say what it waits for",
	}
}

func (d diagnosis) held() *Cause {
	// The object has the sidecar's own verdict, which may rest on answers that only it has heard.
	reason, message := d.Reason, d.dry.HoldMessage
	if reason == "" && d.Error == "" {
		reason = d.dry.Hold
	}
	if reason == "" {
		return nil
	}
	c := &Cause{Reason: Reason(reason), Who: cmp.Or(holdParties[reason], Holdfast), Next: "it ends when " + cmp.Or(plan.HoldDescriptions[reason].EndsWhen, "the sidecar, which is newer than this plugin, finds so")}
	if reason != d.dry.Hold {
		message = plan.HoldDescriptions[reason].Because
	}
	if reason != d.dry.Hold || reason == api.ProbeFailed && d.driver.ProbeError == "" {
		c.About = d.Object.GetUID()
	}
	c.Message = fmt.Sprintf("the detach is held as %s: %s", reason, message)
	switch stays := slices.ContainsFunc(d.use.Pods, gate.Pod.IsNotTerminating); {
	case d.driver.Lead == LeadOther && d.Record != "":
		c.Reason, c.Who, c.Next = OtherAttacher, Operator, "let Holdfast lead again: "+d.driver.describeOther()+", and no other attacher ends a kept attachment"
	case d.Allowed:
		c.Who, c.Next = Holdfast, "it ends when the leading sidecar sees the override, which is set"
	case reason == api.Frozen:
		c.Message += d.driver.frozenBy()
	case reason == api.InUse && d.use.Node.IsUnreachable():
		c.Next = "it ends when the pods are evicted or deleted. " + d.lostNodeAdvice()
	case reason == api.InUse && d.Record != "" && stays:
		c.Who, c.Next = ControllerManager, "the volume stays attached, and Holdfast or the controller manager makes the VolumeAttachment again. Only then can it be mounted anew"
	case reason == api.Unconfirmed && d.replaced():
		c.Who, c.Next = Operator, "stop the former instance "+d.Target.NodeID+", for which the node's kubelet cannot speak, and check that it has stopped. If that does not end it: kubectl holdfast allow pv/"+d.Volume
	case reason == api.Unconfirmed && d.use.Node.KubeletReporting:
		c.Who = Kubelet
	case reason == api.InUse && stays:
		c.Who = Operator
	case reason == api.InUse && d.use.PodsKnown() && len(d.use.Pods) == 0:
		c.Next = unmountAdvice(d.Node)
	}
	return c
}

// replaced reports whether another machine has registered under the name of the item's node.
func (d diagnosis) replaced() bool {
	id := d.inv.NodeID(d.Driver, d.Node)
	return id != "" && d.Target.NodeID != "" && id != d.Target.NodeID
}

// awaited has the waits that the planner names, short of the driver's errors.
func (d diagnosis) awaited() *Cause {
	c := &Cause{Reason: Waiting, Message: d.work() + " cannot go on: " + cmp.Or(d.Error, d.dry.step.Problem.Text, d.dry.step.Reason, d.driver.WriteError, "the sidecar's log says why")}
	switch d.dry.Awaits {
	case plan.AwaitsHolder:
		if d.Reason != "" {
			return nil // its own former machine is the holder
		}
		c.Who, c.Next = Holdfast, "it goes on by itself once that has ended"
	case plan.AwaitsTry:
		c.Who, c.Message, c.Next = Holdfast, d.work()+" is being tried anew, after: "+d.Error, driverAnswers
	case plan.AwaitsBackend:
		c.Who, c.Next = Operator, "make sure that nothing on that machine uses the volume, and detach it there in the backend. It then goes on by itself"
		if n := slices.IndexFunc(d.inv.OfVolume(d.ID()), func(o *Item) bool { return o.State == Stray }); n >= 0 {
			c.Next = strayAdvice(d.inv.OfVolume(d.ID())[n]) + ". It then goes on by itself"
		}
	case plan.AwaitsNode:
		c.Reason, c.Who, c.Next = NodeLost, Kubelet, d.lostNodeAdvice()
		if bad := d.inv.badNode(d.Node, d.use.Node); bad != nil {
			c.Who, c.Message = bad.Who, bad.Message+", so "+c.Message
		}
	case plan.AwaitsProbe:
		c.Reason, c.Who, c.Next = Reason(api.ProbeFailed), Cloud, "it goes on when "+plan.HoldDescriptions[api.ProbeFailed].EndsWhen
		c.Message = d.work() + " waits for the storage backend, which gives no answer about the volume: " + d.driver.probeError()
	case plan.AwaitsRegistration:
		if c = d.inv.badNode(d.Node, d.use.Node); c == nil {
			c = notRegistered(d.Driver, d.Node)
		}
	case plan.AwaitsSlot:
		c.Reason, c.Who, c.Next = Failing, Operator, "the node can take no more volumes. Cordon it and delete the pod, or move another pod with a volume off it"
	case plan.AwaitsPolicy:
		c.Reason, c.Who, c.Next = WriteRefused, Operator, "grant the missing right, or mend the admission policy or webhook that refuses the sidecar's write. It keeps trying"
	case plan.AwaitsObject:
		c.Reason, c.Who, c.Next = Failing, Operator, "mend the object that this names, or let the sidecar read it. The sidecar keeps trying"
	default:
		return nil
	}
	return c
}

const (
	driverAnswers = "the driver answers. If it takes long, this says SlowCall"
	callsAgain    = "the attacher calls again, with growing pauses. If the error stays, the driver's log and the cloud have its cause"
)

// recordFailure goes by the history, because a record has no status to hold an error.
func (d diagnosis) recordFailure() (message string) {
	if d.Record == "" {
		return ""
	}
	for _, e := range historyOn(d.Object, d.Node) {
		if event := model.Event(e.Event); (event == model.DetachFailed || event == model.DetachUnverified) && !e.Latest().Before(d.CreatedAt) {
			message = e.Message
		}
	}
	return message
}

func (d diagnosis) failing() *Cause {
	if d.Error == "" {
		return nil
	}
	return &Cause{Reason: Failing, Who: TheDriver, Message: d.work() + " fails: " + d.Error, Next: callsAgain}
}

func (d diagnosis) underWay() *Cause {
	c := &Cause{Reason: UnderWay, Who: TheDriver, Message: d.work() + " is under way", Next: driverAnswers}
	switch {
	case d.driver.Lead == LeadOther:
		c.Reason, c.Who, c.Next = OtherAttacher, Operator, "read the log of that attacher"
		c.Message = d.work() + " is up to another attacher: " + d.driver.describeOther()
	case d.dry.Attachment == nil:
		c.Reason, c.Who, c.Message, c.Next = Unchecked, Operator, d.work()+" is not done, and why is "+d.Step, "kubectl holdfast doctor checks the sidecar. The warnings name the rights that you lack"
	case d.driver.WriteError != "" && d.dry.step.Action != plan.Wait && !d.dry.step.Action.Calls():
		c.Reason, c.Who, c.Message = WriteRefused, Operator, d.work()+" is not done, and the sidecar's writes keep failing: "+d.driver.WriteError
		c.Next = "grant the missing right, or mend the API server or the admission webhook. The sidecar keeps trying"
	case d.dry.step.Action == plan.Wait && d.dry.step.Reason != "":
		c.Reason, c.Who, c.Message, c.Next = Waiting, Holdfast, d.work()+" waits: "+d.dry.step.Reason, "it goes on by itself once that has ended"
	case d.State == Attached:
		c.Reason = Repairing
	case d.recordFailure() != "":
		c.Reason, c.Message, c.Next = Failing, d.work()+" fails: "+d.recordFailure(), callsAgain
	case d.inv.Now.Sub(d.Since) >= overdue:
		c.Reason, c.Who, c.Message = NotBegun, Holdfast, fmt.Sprintf("%s was asked for %s ago, and the sidecar reports no hold, no error and no slow call", d.work(), Span(d.Since, d.inv.Now))
		c.Next = "unless a wait has only just ended, all of its workers are busy (see --worker-threads), or its watch of the API server has stalled, which a restart mends"
	}
	return c
}

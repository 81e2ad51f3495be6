package diagnose

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/access"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

// A dryRun is the sidecar's planner for one volume. It answers the reads from the inventory, and stops at the first step that would change anything.
type dryRun struct {
	inv     *Inventory
	driver  *Driver
	id      model.VolumeID
	planner *plan.Planner
	// keys is by the name of the object and of the record.
	keys map[[2]string]model.Key
}

// planned is the planner's word on an item. Status has no Attachment if the planner has no part in it.
type planned struct {
	plan.Status
	step plan.Step
}

// mostSteps is more reads and probes than any verdict needs.
const mostSteps = 32

// newDryRun needs a driver that has a Report.
func (inv *Inventory) newDryRun(i *Item) *dryRun {
	d := &dryRun{inv: inv, driver: inv.Driver(i.Driver), id: model.VolumeID{Handle: i.VolumeHandle}, keys: map[[2]string]model.Key{}}
	if i.VolumeHandle == "" {
		d.id.VA = i.VolumeAttachment
	}
	r, snapshot := d.driver.Report(), inv.Codec(i.Driver).Snapshot(d.id, model.AllAttachments)
	for n, a := range snapshot.Attachments {
		if snapshot.Attachments[n].UnmarkedPods = nil; a.State != model.Leftover {
			d.keys[[2]string{a.Key.Name, a.Key.Annotation}] = a.Key
		}
	}
	// The leader has assumed the worst of what it found when it started.
	var inherited []model.VolumeID
	if i.Since.Before(r.LeadsSince.Add(-time.Second)) {
		inherited = append(inherited, d.id)
	}
	config := r.Config.Plan()
	config.PodRestartEnabled = false // pods are not the subject
	d.planner = plan.New(plan.Env{
		Config: func() plan.Config { return config }, Window: r.Window.Gate, Snapshot: func(model.VolumeID, string) model.Snapshot { return snapshot },
		Enqueue: func(model.VolumeID) {}, Relist: func() {}, Notify: func(*model.Attachment, model.Notice) {}, NodesWithID: func(id string) []string { return inv.listNodesWithID(i.Driver, id) },
		ForceDetachLimiter: rate.NewLimiter(1, 0), // only the sidecar knows whose turn it is
		GetNodeCounts:      func() gate.NodeCounts { return gate.NodeCounts{Unreachable: r.Census.Down, Total: r.Census.All} },
	}, inherited, r.LeadsSince)
	if inv.Unread[Nodes] == nil {
		for _, a := range snapshot.Attachments {
			d.planner.NodeChanged(observe.ModelOf(a.Node, inv.Nodes[a.Node]), r.LeadsSince)
		}
		d.planner.NodesSynced(r.LeadsSince)
	}
	return d
}

func (d *dryRun) plan(i *Item) (p planned) {
	key, now := d.keys[[2]string{i.Object.GetName(), i.Record}], d.inv.Now
	for range mostSteps {
		p.step = d.planner.Next(d.id, key, now)
		p.Status = d.planner.Status(d.id, key)
		if action := p.step.Action; p.Hold != "" || action != plan.Read && action != plan.Reread && action != plan.Probe {
			break
		}
		d.planner.Begin(p.step, now)
		d.planner.Finish(p.step, d.pretend(i, p.step), now)
	}
	return p
}

// pretend returns the outcome of a step that changes nothing. A probe is taken to end as the item's hold suggests.
func (d *dryRun) pretend(i *Item, step plan.Step) (o plan.Outcome) {
	r := d.driver.Report()
	switch step.Action {
	case plan.Read:
		o.Usage = d.inv.use(d.inv.Codec(i.Driver).Query(step.Of))
		if step.RenamedNode != "" {
			query := d.inv.Codec(i.Driver).Query(step.Of)
			query.Node = step.RenamedNode
			o.RenamedUsage = d.inv.use(query)
		}
		if _, off := r.Off[string(access.Freeze)]; !off {
			o.Usage.Freeze = d.driver.freeze
		}
	case plan.Probe:
		if o.Probe = (gate.Probe{Result: gate.Published, At: d.inv.Now}); step.QueryInstance && r.Config.SeesDetaching {
			o.Probe.Instance = gate.InstanceMayRun
		}
		if i.Reason == api.ProbeFailed {
			o.Probe.Result, o.Probe.Err = gate.ProbeFailed, errors.New(d.driver.probeError())
		}
	}
	return o
}

func (p planned) describe() string {
	switch step := p.step; {
	case p.Attachment == nil:
		return "nothing: the sidecar has no more part in this object"
	case p.Hold != "":
		return "the detach is held as " + string(p.Hold) + ": " + p.HoldMessage
	case step.Action == plan.Wait:
		return cmp.Or(step.Reason, "nothing")
	case step.Action == plan.ShowError:
		return step.Problem.Text
	case step.Action == plan.Publish, step.Action == plan.AddFinalizer, step.Action == plan.AddPVFinalizer:
		return "call Publish, or wait for its answer"
	case step.Action == plan.Unpublish, step.Action == plan.BeginDetach:
		return "call Unpublish, or wait for its answer"
	case step.Action == plan.Keep && step.Held != api.InUse, step.Notice.Event == model.DetachDeferred:
		return "leave the attachment to a record, with no Unpublish"
	case step.Action == plan.Keep, step.Action == plan.HandBack:
		return "hand the attachment back, with no Unpublish"
	case step.Notice.Event != "":
		return step.Action.String() + ", and report " + string(step.Notice.Event)
	}
	return "the step " + p.step.Action.String()
}

func (inv *Inventory) listNodesWithID(driver, nodeID string) (names []string) {
	for name := range inv.csiNodes {
		if inv.NodeID(driver, name) == nodeID {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

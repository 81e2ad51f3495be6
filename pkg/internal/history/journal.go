package history

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
	"github.com/holdfast-csi/holdfast/pkg/internal/text"
)

// maxDetaches bounds those that are followed, because an attachment can go without a last step.
const maxDetaches = 4096

// Sink is a Writer.
type Sink interface {
	Add(PV, api.HistoryEntry)
	Postpone(PV)
}

// Journal makes entries of the planner's notices, and of the steps that end what those began.
type Journal struct {
	sink Sink
	// uidOf returns "" for a PV that does not exist, and now is the API server's time.
	uidOf func(pv string) types.UID
	now   func() time.Time
	// detaches has a detach by the key of its attachment, unless it is ordinary.
	detaches *lru.Cache
}

// detach is what the entry for the end of one will say.
type detach struct {
	heldAs  api.Reason
	heldFor time.Duration
	// evidence is that of the last Unpublish, and "" before the first.
	evidence string
	told     bool
}

// NewJournal returns a Journal. It is safe for concurrent use, as long as each attachment takes one step at a time.
func NewJournal(sink Sink, uidOf func(pv string) types.UID, now func() time.Time) *Journal {
	return &Journal{sink, uidOf, now, lru.New(maxDetaches)}
}

// Notice keeps a notice about an attachment.
func (j *Journal) Notice(a *model.Attachment, notice model.Notice) {
	switch notice.Event {
	case model.SettleExempted, model.DetachVerifying:
		return // ordinary detaches meet these: in a drain just after a restart, and on a backend whose answers lag
	case model.LostNodeReleased, model.StaleAttachmentDeleted:
		if _, followed := j.detachOf(a); !followed {
			j.detaches.Add(a.Key, detach{})
		}
	}
	j.add(cmp.Or(notice.PV, a.PV), a.Node, string(notice.Event), notice.Label, notice.Message)
}

// Begin takes in that a step is under way.
func (j *Journal) Begin(step plan.Step) {
	if step.Action == plan.Read || step.Action == plan.Probe {
		return // a hold is rechecked for as long as it lasts
	}
	if pv := j.pv(cmp.Or(step.PV.Name, step.Of.PV)); pv.UID != "" {
		j.sink.Postpone(pv)
	}
}

// Finish takes in how a step has ended. nodeExists is asked only about a detach with no sign of an unmount.
func (j *Journal) Finish(step plan.Step, o plan.Outcome, nodeExists func() bool) {
	switch j.Begin(step); {
	case step.Action == plan.Unpublish:
		j.unpublished(step, o, nodeExists)
	case step.Action == plan.Release && step.Key == step.Of.Key:
		j.released(step, o)
	}
}

func (j *Journal) unpublished(step plan.Step, o plan.Outcome, nodeExists func() bool) {
	a, permit := step.Of, step.Permit
	d, followed := j.detachOf(a)
	failed := o.Result == plan.Failed || o.Result == plan.Unsent || o.Result == plan.Unanswered
	troubled := failed || a.DetachError != "" || step.Held != "" || !a.IsVA() || permit.Override != "" || permit.Reason != ""
	// An orderly scale-down leaves no sign of an unmount either, but no Node.
	if !followed && !troubled && permit.Cleanup != gate.NodeIsOff && (permit.Cleanup != gate.MayBeMounted || !nodeExists()) {
		return
	}
	if step.Held != "" {
		d.heldAs, d.heldFor = step.Held, max(0, j.now().Sub(a.Since)).Round(time.Second)
	}
	d.evidence, d.told = permit.Evidence, false
	switch {
	case failed && a.IsVA(): // the planner has no notice for what a VA's status shows
		j.add(a.PV, a.Node, string(model.DetachFailed), "", fmt.Sprintf("Cannot detach volume %s from node %s: %s", a.Handle, a.Node, o.Problem.Text))
	case o.Result == plan.Done && a.State == model.Orphaned: // it has no object to release
		j.detached(a, d)
	}
	j.detaches.Add(a.Key, d)
}

// released waits with the end of a detach until here, because a probe may yet contradict an Unpublish that has succeeded.
func (j *Journal) released(step plan.Step, o plan.Outcome) {
	a := step.Of
	d, _ := j.detachOf(a)
	// The planner times the release of a deleted VA only if it is detached, and releases a record that a new VA confirms in another lane.
	detached := d.evidence != "" && step.Lane == plan.Detaches && (a.State != model.Deleted || step.Took.Seen > 0)
	switch {
	case detached && !d.told: // even if the write has failed: it may have landed, and then there is no other
		j.detached(a, d)
		j.detaches.Add(a.Key, detach{evidence: d.evidence, told: true})
	case !detached && o.Result == plan.Done && (a.IsRecord() || a.IsVA() && a.Held != "" && d.evidence == ""):
		j.add(a.PV, a.Node, api.HistoryReattached, "", fmt.Sprintf("Volume %s stays on node %s, and a VolumeAttachment has taken it over.", a.Handle, a.Node))
	}
	if o.Result == plan.Done {
		j.detaches.Remove(a.Key)
	}
}

func (j *Journal) detached(a *model.Attachment, d detach) {
	var held string
	if d.heldAs != "" {
		held = fmt.Sprintf(", after a hold of %s (%s)", d.heldFor, d.heldAs)
	}
	j.add(a.PV, a.Node, api.HistoryDetached, string(d.heldAs), fmt.Sprintf("Detached volume %s from node %s%s. Evidence: %s.", a.Handle, a.Node, held, d.evidence))
}

func (j *Journal) detachOf(a *model.Attachment) (detach, bool) {
	value, ok := j.detaches.Get(a.Key)
	d, _ := value.(detach)
	return d, ok
}

func (j *Journal) pv(name string) PV { return PV{name, j.uidOf(name)} }

// add cleans the message as for an Event. The backend has taken secrets out of a driver's words already.
func (j *Journal) add(name, node, event, reason, message string) {
	if pv := j.pv(name); pv.UID != "" {
		j.sink.Add(pv, api.HistoryEntry{Time: j.now(), Node: node, Event: event, Reason: reason, Message: text.Clean(message)})
	}
}

package history

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

// story is one attachment, of volume v on node n, whose request is 90 s old.
type story struct {
	*Journal
	a                  model.Attachment
	nodeGone           bool
	events, lastSaying string
	postponed          int
}

func newStory(state model.State) *story {
	now := time.Now()
	s := &story{a: model.Attachment{Key: model.Key{Name: "a"}, State: state, PV: "pv", Since: now.Add(-90 * time.Second)}}
	s.a.Handle, s.a.Node = "v", "n"
	s.Journal = NewJournal(s, func(pv string) types.UID { return map[string]types.UID{"pv": "uid"}[pv] }, func() time.Time { return now })
	return s
}

func (s *story) Add(_ PV, e api.HistoryEntry) {
	s.events, s.lastSaying = strings.TrimSpace(s.events+" "+strings.TrimSuffix(e.Event+"/"+e.Reason, "/")), e.Message
}

func (s *story) Postpone(PV) { s.postponed++ }

func (s *story) take(step plan.Step, result plan.Result) *story {
	step.Key, step.Of = s.a.Key, &s.a
	s.Finish(step, plan.Outcome{Result: result, Problem: model.VolumeError{Text: "on\nfire"}}, func() bool { return !s.nodeGone })
	return s
}

func (s *story) unpublish(held api.Reason, permit gate.Decision, result plan.Result) *story {
	permit.Evidence = "node Ready"
	return s.take(plan.Step{Action: plan.Unpublish, Permit: permit, Edit: plan.Edit{Held: held}}, result)
}

// release is that of an attachment which the planner takes as detached.
func (s *story) release(result plan.Result) *story {
	step := plan.Step{Action: plan.Release, Lane: plan.Detaches}
	if s.a.State == model.Deleted {
		step.Took.Seen = time.Second
	}
	return s.take(step, result)
}

func (s *story) tell(event model.Event) *story {
	s.Notice(&s.a, model.Notice{Event: event})
	return s
}

func TestWhatMakesAnEntry(t *testing.T) {
	var passed gate.Decision
	detach := func(permit gate.Decision) func(*story) {
		return func(s *story) { s.unpublish("", permit, plan.Done).release(plan.Done) }
	}
	for name, c := range map[string]struct {
		state        model.State
		happens      func(*story)
		events, says string
	}{
		"an ordinary detach": {model.Deleted, detach(passed), "", ""},
		"a drain in a settle window, with a stale answer": {model.Deleted, func(s *story) {
			s.tell(model.SettleExempted).unpublish("", gate.Decision{Exemption: gate.IfDrained}, plan.Done).tell(model.DetachVerifying).release(plan.Done)
		}, "", ""},
		"an orderly scale-down":                  {model.Deleted, func(s *story) { s.nodeGone = true; detach(gate.Decision{Cleanup: gate.MayBeMounted})(s) }, "", ""},
		"a silent node":                          {model.Deleted, detach(gate.Decision{Cleanup: gate.MayBeMounted}), "Detached", "Detached volume v from node n. Evidence: node Ready."},
		"a node that is off":                     {model.Deleted, detach(gate.Decision{Cleanup: gate.NodeIsOff}), "Detached", ""},
		"an override":                            {model.Deleted, detach(gate.Decision{Override: gate.ByAnnotation}), "Detached", ""},
		"observe mode":                           {model.Deleted, detach(gate.Decision{Reason: api.InUse}), "Detached", ""},
		"a record":                               {model.Detaching, detach(passed), "Detached", ""},
		"an orphan":                              {model.Orphaned, func(s *story) { s.unpublish("", passed, plan.Done) }, "Detached", ""},
		"a lost node":                            {model.Deleted, func(s *story) { detach(passed)(s.tell(model.LostNodeReleased)) }, "LostNodeReleased Detached", ""},
		"a repair, long before":                  {model.Deleted, func(s *story) { detach(passed)(s.tell(model.AttachmentRepaired)) }, "AttachmentRepaired", ""},
		"an earlier leader's failure":            {model.Deleted, func(s *story) { s.a.DetachError = "on fire"; detach(passed)(s) }, "Detached", ""},
		"a failure":                              {model.Deleted, func(s *story) { s.unpublish("", passed, plan.Failed) }, "DetachFailed", "from node n: on fire"},
		"a record's failure, which has a notice": {model.Detaching, func(s *story) { s.unpublish("", passed, plan.Failed) }, "", ""},
		"a hold, and a second call": {model.Deleted, func(s *story) {
			detach(passed)(s.unpublish(api.Frozen, passed, plan.Failed))
		}, "DetachFailed Detached/Frozen", "after a hold of 1m30s (Frozen)"},
		"a release that is tried again": {model.Detaching, func(s *story) {
			s.unpublish(api.InUse, passed, plan.Done).release(plan.Stale).release(plan.Done)
		}, "Detached/InUse", ""},
		"a detach that probes contradict": {model.Deleted, func(s *story) {
			s.a.Held = api.Frozen
			s.unpublish(api.Frozen, passed, plan.Done).take(plan.Step{Action: plan.Release, Lane: plan.Detaches}, plan.Done)
		}, "", ""},
		"a new VA confirms a record after a failed call": {model.Kept, func(s *story) {
			confirm := plan.Step{Action: plan.Release, Lane: plan.Volumes}
			s.unpublish("", passed, plan.Failed).take(confirm, plan.Stale).take(confirm, plan.Done)
		}, "Reattached", ""},
		"another VA covers a held one": {model.Deleted, func(s *story) { s.a.Held = api.InUse; s.release(plan.Done) }, "Reattached", ""},
		"an inline volume":             {model.Deleted, func(s *story) { s.a.PV = ""; s.tell(model.DetachHeld) }, "", ""},
		"a stray": {0, func(s *story) {
			s.Notice(&model.Attachment{}, model.Notice{Event: model.UnaccountedAttachment, PV: "pv"})
		}, "UnaccountedAttachment", ""},
	} {
		s := newStory(c.state)
		if c.happens(s); s.events != c.events || !strings.Contains(s.lastSaying, c.says) {
			t.Errorf("%s: got %q, ending in %q", name, s.events, s.lastSaying)
		}
	}
}

func TestWritesAndCallsPostponeTheHistoryAndRechecksDoNot(t *testing.T) {
	for action, postpones := range map[plan.Action]bool{plan.Read: false, plan.Probe: false, plan.Keep: true, plan.Publish: true} {
		if s := newStory(model.Kept).take(plan.Step{Action: action}, plan.Done); s.postponed > 0 != postpones {
			t.Errorf("%v postponed it %d times", action, s.postponed)
		}
	}
}

package controller

import (
	"cmp"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/internal/events"
	"github.com/holdfast-csi/holdfast/pkg/internal/metrics"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
	"github.com/holdfast-csi/holdfast/pkg/internal/report"
	"github.com/holdfast-csi/holdfast/pkg/internal/text"
)

// notify turns a notice into an Event, a log line, a count and an entry in the volume's history.
func (c *Controller) notify(a *model.Attachment, notice model.Notice) {
	c.Events.Record(c.objectOf(a, notice.PV), notice)
	metrics.Count(notice)
	c.History.Notice(a, notice)
}

// objectOf refers to the named PV, or else to the object that the attachment is, or was, kept on.
func (c *Controller) objectOf(a *model.Attachment, pv string) *corev1.ObjectReference {
	if pv == "" && a.Key.Annotation == "" && a.State != model.Leftover {
		return events.VA(a.Key.Name, a.Key.UID)
	}
	pv = cmp.Or(pv, a.PV)
	return events.PV(pv, c.Store.UIDOfPV(pv))
}

func (c *Controller) logOutcome(step plan.Step, o plan.Outcome, retryIn time.Duration) {
	if o.Result == plan.Stale || o.Result == plan.Done && !step.Action.Calls() && step.Action != plan.ShowError {
		return
	}
	on := c.objectOf(step.Of, "")
	log := klog.Background().WithValues(on.Kind, on.Name, "volume", step.Of.Handle, "node", step.Of.Node)
	switch {
	case o.Result == plan.Preempted:
		log.Info("Gave up a hung call to make room for another node; it will be made again", "step", step.Action)
	case o.Result != plan.Done:
		log.Error(errors.New(text.Clean(o.Problem.Text)), "Failed", "step", step.Action, "retryIn", retryIn.Round(time.Millisecond))
	case step.Action == plan.Publish:
		log.V(2).Info("Attached")
	case step.Action == plan.Unpublish:
		log.V(2).Info("Detached")
	case step.Problem.Code == 0:
		log.Info("Not done yet", "cause", step.Problem.Text)
	}
}

// Report returns what the plugin cannot see for itself.
func (c *Controller) Report() report.Report {
	r := report.Report{Config: report.ConfigOf(c.planConfig()), Off: map[string]report.Off{}}
	for feature, off := range c.Features.Off() {
		r.Off[string(feature)] = report.Off{Cause: string(off.Cause), Why: off.Why}
	}
	window, id := c.Window.Current()
	r.Window, r.WindowID = report.Window{Length: window.Length, Failover: window.Failover, Cause: window.Cause}, id
	health, failure := c.Prober.Health()
	r.Probe, r.ProbeError = string(health), failure
	c.locked(func() { r.AddPlanner(c.planner, time.Now()) })
	return r
}

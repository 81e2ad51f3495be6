package controller

import (
	"context"
	"time"
	"unique"

	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

// stepsInARow is far more than any errand takes. It keeps an attachment that goes
// round in circles, as against another writer, from keeping a worker.
const stepsInARow = 32

// plannedPerMillisecond is how many attachments of one volume are planned in that time, at most.
const plannedPerMillisecond = 5

// probing is a probe under way.
type probing struct {
	step      plan.Step
	interrupt context.CancelFunc
}

// dispatch queues each attachment of a volume in the lane of its next step, and returns how many it has.
func (c *Controller) dispatch(id model.VolumeID) (planned int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	within := c.planner.Plan(id, time.Now(), func(step plan.Step) {
		planned++
		if probe, ok := c.probes[step.Key]; ok && probe.step.IsSuperseded() {
			probe.interrupt()
		}
		if step.Action != plan.Wait {
			c.lanes[step.Lane].queue.Add(unique.Make(item{id, step.Key, step.Of.Node, step.Background}))
		}
	})
	if within > 0 {
		c.replan.AddAfter(id, within)
	}
	return planned
}

// work runs an attachment's steps for as long as they belong in this lane. Each is
// planned at the moment that it begins, so none rests on the time in the queue.
func (c *Controller) work(ctx context.Context, kind plan.Lane, t *task) {
	defer c.replan.Add(t.volume)
	c.mu.Lock()
	defer c.mu.Unlock()
	for range stepsInARow {
		step := c.planner.Next(t.volume, t.key, time.Now())
		if step.Action == plan.Wait || step.Lane != kind || ctx.Err() != nil {
			return
		}
		c.planner.Begin(step, time.Now())
		outcome := c.runUnlocked(ctx, t, step)
		if ctx.Err() != nil {
			return
		}
		c.logOutcome(step, outcome, c.planner.Finish(step, outcome, time.Now()))
		if outcome.Result == plan.Preempted {
			return
		}
	}
}

func (c *Controller) runUnlocked(ctx context.Context, t *task, step plan.Step) plan.Outcome {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if step.Action == plan.Probe {
		c.probes[step.Key] = probing{step, cancel}
		defer delete(c.probes, step.Key)
	}
	c.mu.Unlock()
	defer c.mu.Lock()
	return c.run(ctx, t, step)
}

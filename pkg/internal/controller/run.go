package controller

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/internal/backend"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/metrics"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

// briefProbe is how long a probe may take if an override or an attach can go on without its answer.
const briefProbe = 2 * time.Second

// run carries out one step, and tells the volume's history.
func (c *Controller) run(ctx context.Context, t *task, step plan.Step) plan.Outcome {
	if step.Action != plan.Probe && !step.Action.Calls() {
		c.requests.Add(1)
		defer c.requests.Add(-1)
	}
	c.History.Begin(step)
	o := c.carryOut(ctx, t, step)
	if ctx.Err() == nil {
		c.History.Finish(step, o, func() (exists bool) {
			c.locked(func() { exists = c.planner.Node(step.Of.Node).Exists })
			return exists
		})
	}
	return o
}

// Busy reports whether a step waits for the API server, or for its rate limit.
func (c *Controller) Busy() bool { return c.requests.Load() > 0 }

func (c *Controller) carryOut(ctx context.Context, t *task, step plan.Step) plan.Outcome {
	if step.Background {
		ctx = kube.WithLane(kube.WithClass(ctx, kube.Upkeep), "background")
	}
	switch step.Action {
	case plan.Read:
		return c.read(ctx, step)
	case plan.Probe:
		return c.probe(ctx, t, step)
	case plan.Publish, plan.Unpublish:
		return c.call(ctx, t, step)
	case plan.Reread:
		pvError, err := c.Store.Reread(ctx, step.Of, step.WriteInDoubt)
		o := outcomeOf(err, plan.Failed)
		o.PVError = pvError
		return o
	case plan.AddFinalizer:
		// Without its Secret the VA could not be unpublished either, and the finalizer would keep it for good.
		if step.Of.State == model.Asked {
			if _, err := c.Secrets.GetData(ctx, step.Of.Secret); err != nil {
				return outcomeOf(err, plan.Unsent)
			}
		}
		if step.WithProbe {
			return c.writeAndProbe(ctx, t, step)
		}
	}
	return c.write(ctx, t, step)
}

func (c *Controller) writeAndProbe(ctx context.Context, t *task, step plan.Step) plan.Outcome {
	probeCtx, cancel := withBriefCancel(ctx)
	defer cancel()
	answer := make(chan gate.Probe, 1)
	go func() { answer <- c.Prober.Probe(probeCtx, step.Of.Target, false) }()
	o := c.write(ctx, t, step)
	o.Probe = <-answer
	return o
}

// withBriefCancel cancels after briefProbe. A deadline would make the prober count a backend that is only slow as failing.
func withBriefCancel(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	time.AfterFunc(briefProbe, cancel)
	return ctx, cancel
}

func (c *Controller) write(ctx context.Context, t *task, step plan.Step) plan.Outcome {
	var err error
	displaced := t.send(ctx, func(ctx context.Context) { err = c.Store.Write(ctx, step) })
	o := outcomeOf(err, plan.Failed)
	switch {
	case err == nil && step.Took.Seen > 0:
		worked, held := step.Took.Split(c.Reader.ServerTime().Sub(step.Of.Since))
		metrics.Time(step.Of.IsActiveVA(), worked, held)
	case err != nil && displaced:
		o.Result = plan.Preempted
	case o.Result == plan.Failed && kube.Refused(err):
		o.Result = plan.Denied
	}
	return o
}

func outcomeOf(err error, failure plan.Result) plan.Outcome {
	switch {
	case err == nil:
		return plan.Outcome{}
	case errors.Is(err, kube.ErrStale), errors.Is(err, backend.ErrNoPass):
		failure = plan.Stale
	case errors.Is(err, kube.ErrUnsure):
		failure = plan.Unanswered
	}
	return plan.Outcome{Result: failure, Problem: model.VolumeError{Text: err.Error()}}
}

func (c *Controller) read(ctx context.Context, step plan.Step) (o plan.Outcome) {
	var (
		reads              sync.WaitGroup
		leasesAt, freezeAt time.Time
		freeze             gate.Freeze
	)
	if step.ForGate {
		reads.Go(func() { leasesAt, o.LeasesErr = c.Window.Read(ctx, step.After) })
		reads.Go(func() { freeze, freezeAt = c.Reader.Freeze(ctx, c.Driver.Name, step.After) })
	}
	query := c.Store.Query(step.Of)
	query.ByName, query.Trusted = step.ByName, step.VerifiedPodUID
	if step.RenamedNode != "" {
		renamed := query
		renamed.Node = step.RenamedNode
		reads.Go(func() { o.RenamedUsage = c.Reader.Use(ctx, renamed, step.After) })
	}
	use := c.Reader.Use(ctx, query, step.After)
	reads.Wait()
	use.ReadAt, use.Freeze = observe.Oldest(use.ReadAt, leasesAt, freezeAt), freeze
	o.Usage = use
	return o
}

func (c *Controller) probe(ctx context.Context, t *task, step plan.Step) (o plan.Outcome) {
	if step.Lane == plan.Probes && c.pace.Wait(ctx) != nil {
		return plan.Outcome{Result: plan.Stale}
	}
	if step.Brief {
		var cancel context.CancelFunc
		ctx, cancel = withBriefCancel(ctx)
		defer cancel()
	}
	o.RequestedAt = time.Now()
	displaced := t.ask(ctx, func(ctx context.Context) bool {
		o.Probe = c.Prober.Probe(ctx, step.Of.Target, step.QueryInstance)
		return o.Probe.Result != gate.ProbeFailed
	})
	if displaced {
		o.Result = plan.Preempted
	} else if !errors.Is(ctx.Err(), context.Canceled) {
		c.pace.Note(o.Probe.Result != gate.ProbeFailed)
	}
	return o
}

func (c *Controller) call(ctx context.Context, t *task, step plan.Step) plan.Outcome {
	secrets, err := c.Secrets.GetData(ctx, step.Of.Secret)
	if err != nil {
		return outcomeOf(err, plan.Unsent)
	}
	var publishContext map[string]string
	call := func(ctx context.Context) error {
		return c.Driver.Unpublish(withAudit(ctx, step), step.Permit, step.Of.Target, secrets)
	}
	if step.Action == plan.Publish {
		spec, err := c.Store.Spec(step.Of)
		if err != nil {
			return outcomeOf(err, plan.Unsent)
		}
		call = func(ctx context.Context) (err error) {
			publishContext, err = c.Driver.Publish(ctx, step.Of.Target, spec, secrets)
			return err
		}
	}
	displaced := t.ask(ctx, func(ctx context.Context) bool {
		err = call(ctx)
		return !unanswered(err)
	})
	if code := status.Code(err); code == codes.Unauthenticated || code == codes.PermissionDenied {
		c.Secrets.InvalidateEntry(step.Of.Secret, secrets)
	}

	o := outcomeOf(err, plan.Failed)
	if reply, ok := status.FromError(err); ok {
		o.Problem.Code = int32(reply.Code()) //nolint:gosec // gRPC codes are small
	}
	switch {
	case displaced:
		o.Result = plan.Preempted
	case unanswered(err):
		o.Result = plan.Unanswered
	}
	o.PublishContext = publishContext
	return o
}

// withAudit gives the line that the driver logs for an Unpublish what only the model knows.
func withAudit(ctx context.Context, step plan.Step) context.Context {
	var pvc string
	if step.Of.Claim != nil {
		pvc = step.Of.Claim.String()
	}
	var held time.Duration
	if step.Held != "" {
		held = time.Since(step.Of.Since).Round(time.Second)
	}
	return klog.NewContext(ctx, klog.FromContext(ctx).WithValues("pv", step.Of.PV, "claim", pvc, "heldAs", step.Held, "heldFor", held))
}

func unanswered(err error) bool {
	return status.Code(err) == codes.DeadlineExceeded || status.Code(err) == codes.Canceled
}

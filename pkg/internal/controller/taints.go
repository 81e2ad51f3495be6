package controller

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/internal/access"
	"github.com/holdfast-csi/holdfast/pkg/internal/events"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/metrics"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/nodes"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
	"github.com/holdfast-csi/holdfast/pkg/internal/podrestart"
)

// failOverForever runs the planner's steps for nodes. The watches only say which are worth fresh reads.
func (c *Controller) failOverForever(ctx context.Context) {
	denied := cache.NewExpiring()
	wait.UntilWithContext(kube.WithLane(ctx, "taints"), func(ctx context.Context) {
		for _, node := range c.tainted() {
			_, skip := denied.Get(node.Name)
			if due := c.failOver(node, c.freeze()); !skip && (due.Add || due.Remove) && apierrors.IsForbidden(c.changeTaint(ctx, node.Name)) {
				denied.Set(node.Name, struct{}{}, time.Minute)
			}
		}
	}, time.Second)
}

func (c *Controller) tainted() []gate.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.planner.ListTaintCandidates(time.Now())
}

func (c *Controller) failOver(node gate.Node, freeze gate.Freeze) nodes.TaintStep {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.planner.PlanFailoverTaint(node, freeze, time.Now())
}

func (c *Controller) changeTaint(ctx context.Context, name string) error {
	freeze, _ := c.Reader.Freeze(ctx, c.Driver.Name, time.Now())
	step, uid, err := c.Store.Taint(ctx, name, observe.OurTaint, func(node gate.Node) nodes.TaintStep { return c.failOver(node, freeze) })
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) || ctx.Err() != nil {
		return err
	}
	if step.Add {
		c.locked(func() { c.planner.RecordFailoverTaint(time.Now()) })
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot change Holdfast's out-of-service taint; will try again", "node", name)
	} else if step.Add || step.Remove {
		c.Events.Record(events.Node(name, uid), step.Notice)
		metrics.Count(step.Notice)
		c.tellVolumesOf(name, step.Notice)
	}
	return err
}

// tellVolumesOf puts a notice about a node into the history of each volume that it may have.
func (c *Controller) tellVolumesOf(node string, notice model.Notice) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, attachments := range c.planner.Node(node).Volumes {
		if i := slices.IndexFunc(attachments, (*model.Attachment).MayBeAttached); i >= 0 {
			c.History.Notice(attachments[i], notice)
		}
	}
}

// askAboutMachinesForever finds a sudden death long before Kubernetes does.
func (c *Controller) askAboutMachinesForever(ctx context.Context) {
	wait.NonSlidingUntilWithContext(kube.WithLane(ctx, "deaths"), func(ctx context.Context) {
		var machines []nodes.InstanceStatus
		c.locked(func() { machines = c.planner.ListInstances() })
		ids, askedAt := make([]string, len(machines)), time.Now()
		for i, machine := range machines {
			ids[i] = machine.NodeID
		}
		states := c.Prober.Machines(ctx, ids)
		workqueue.ParallelizeUntil(ctx, readers, len(machines), func(i int) {
			answer, err := machines[i], error(nil)
			if answer.State, answer.Known = states[answer.NodeID]; answer.State == gate.InstanceOff {
				answer.LeaseVersion, err = c.Reader.Heartbeat(ctx, answer.Node)
			}
			if answer.RequestedAt = askedAt; err != nil || !answer.Known {
				answer.State, answer.Known = gate.InstanceMayRun, false
			}
			c.locked(func() { c.planner.RecordInstanceStatus(answer, time.Now()) })
		})
	}, nodes.InstancePollInterval)
}

// reopenEvery is how often the pods of a closed node are read.
const reopenEvery = 3 * time.Second

// reopenForever removes the taints that evictions have added. Without the flag it leaves that to a sidecar
// that has it, until the taint is overdue.
func (c *Controller) reopenForever(ctx context.Context) {
	denied := cache.NewExpiring()
	wait.UntilWithContext(kube.WithLane(ctx, "taints"), func(ctx context.Context) {
		for _, seen := range c.tainted() {
			if _, skip := denied.Get(seen.Name); skip || !podrestart.ShouldRemoveTaint(seen, !c.Features.On(access.RestartPods), c.Reader.ServerTime()) {
				continue
			}
			// The Node is read first, so a renewal of the taint after the list of pods makes the write a conflict.
			_, _, err := c.Store.Taint(ctx, seen.Name, observe.ClosingTaint, func(node gate.Node) nodes.TaintStep {
				now := c.Reader.ServerTime()
				if podrestart.ShouldRemoveTaint(node, true, now) {
					return nodes.TaintStep{Remove: true}
				}
				leaving, err := c.Reader.Leaving(ctx, node.Name)
				return nodes.TaintStep{Remove: podrestart.ShouldRemoveTaint(node, leaving || err != nil, now)}
			})
			if apierrors.IsForbidden(err) {
				denied.Set(seen.Name, struct{}{}, time.Minute)
			}
			if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Cannot remove Holdfast's dead-mount taint; will try again", "node", seen.Name)
			}
		}
	}, reopenEvery)
}

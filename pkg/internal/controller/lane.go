package controller

import (
	"context"
	"sync"
	"time"
	"unique"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

const (
	// readers is enough for a lane that only the API server's rate limit bounds.
	readers      = 8
	probesAtOnce = 10
	// roomEvery is how often a full lane looks for a hung call to displace.
	roomEvery = 200 * time.Millisecond
)

// item is an attachment that waits for a worker.
type item struct {
	volume     model.VolumeID
	key        model.Key
	node       string
	background bool
}

// ticket stands for an item in a queue, whose maps have several entries for each and never shrink.
type ticket = unique.Handle[item]

// lane is a queue, its workers, and their share of the rate limit.
type lane struct {
	name   string
	class  kube.Class
	shares *shares
	queue  workqueue.TypedInterface[ticket]
}

// newLanes names the queues as the metrics show them. The first two are the stock sidecar's.
func newLanes(workers, batch int) map[plan.Lane]*lane {
	return map[plan.Lane]*lane{
		plan.Attaches: newLane("csi-attacher-va", kube.Attaching, workers),
		plan.Volumes:  newLane("csi-attacher-pv", kube.Upkeep, readers),
		plan.Detaches: newLane("holdfast-detach", kube.Detaching, workers),
		plan.Holds:    newLane("holdfast-holds", kube.Upkeep, readers),
		plan.Probes:   newLane("holdfast-probes", kube.Upkeep, max(probesAtOnce, batch)),
		plan.Unwanted: newLane("holdfast-lost-nodes", kube.Upkeep, readers),
		plan.Upkeep:   newLane("holdfast-upkeep", kube.Upkeep, readers),
	}
}

func newLane(name string, class kube.Class, workers int) *lane {
	shares := newShares(workers)
	return &lane{name, class, shares, workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[ticket]{Name: name, Queue: shares})}
}

// run takes items until stop ends, and returns when its workers have.
func (l *lane) run(ctx, stop context.Context, work func(context.Context, *task)) {
	ctx = kube.WithLane(kube.WithClass(ctx, l.class), l.name)
	var workers sync.WaitGroup
	for range l.shares.slots {
		workers.Go(func() {
			for next, shutdown := l.queue.Get(); !shutdown; next, shutdown = l.queue.Get() {
				if stop.Err() == nil {
					work(ctx, &task{next.Value(), l.shares})
				}
				l.shares.release(next.Value().node)
				l.queue.Done(next)
			}
		})
	}
	wait.Until(l.shares.makeRoom, roomEvery, stop.Done())
	l.queue.ShutDown()
	workers.Wait()
}

// task is an item that has a worker.
type task struct {
	item
	shares *shares
}

// ask puts a question to the backend, which reports whether it was answered.
// ask reports whether the question was given up to make room for another node.
func (t *task) ask(ctx context.Context, question func(context.Context) (answered bool)) (displaced bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	q := t.shares.begin(t.node, cancel)
	return t.shares.end(t.node, q, question(ctx))
}

// send is the same for a write, which an admission webhook can keep waiting. Its wait for the rate limit does not count.
func (t *task) send(ctx context.Context, write func(context.Context)) (displaced bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var q *question
	write(kube.OnSend(ctx, func() {
		if q != nil {
			t.shares.end(t.node, q, false)
		}
		q = t.shares.beginWrite(t.node, cancel)
	}))
	return q != nil && (t.shares.end(t.node, q, false) || ctx.Err() != nil)
}

package history

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/text"
)

const (
	pvsPerSecond = 2
	// longestYield lets a PV through now and then, even if other work never rests.
	longestYield = time.Minute
	// With these pauses, a batch is given up after about an hour.
	firstRetry, slowestRetry, maxRetries = time.Second, 5 * time.Minute, 20
	flushFor, flushAtOnce                = time.Second, 8
	complainEvery                        = 5 * time.Minute
)

// PVs is the part of a client that a Writer needs.
type PVs interface {
	Get(context.Context, string, metav1.GetOptions) (*corev1.PersistentVolume, error)
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (*corev1.PersistentVolume, error)
}

// Env is what surrounds a Writer.
type Env struct {
	PVs PVs
	// Wrote gets the reply to each write. The planner's writes name the PV's version, and must not have to wait for the watch to learn it.
	Wrote func(*corev1.PersistentVolume)
}

// Writer gathers entries, and writes them when that is in nobody's way.
type Writer struct {
	env     Env
	backlog backlog
	queue   workqueue.TypedRateLimitingInterface[PV]
	// These keep a fault that hits every volume from filling the log.
	full, failed rate.Sometimes
}

// NewWriter returns a Writer, which only gathers until it runs.
func NewWriter(env Env) *Writer {
	return &Writer{
		env: env, backlog: backlog{pvs: map[PV]*waiting{}},
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[PV](firstRetry, slowestRetry)),
		full:  rate.Sometimes{Interval: complainEvery}, failed: rate.Sometimes{Interval: complainEvery},
	}
}

// Add takes an entry, and makes no request.
func (w *Writer) Add(pv PV, entry api.HistoryEntry) {
	if !w.backlog.add(pv, entry) {
		w.full.Do(func() { klog.InfoS("Too much history waits to be written, so some is lost", "pv", pv.Name) })
	} else if w.queue.NumRequeues(pv) == 0 { // or it would cut the pause after a failure short
		w.queue.AddAfter(pv, quiet)
	}
}

// Postpone takes in that the volume is being worked on.
func (w *Writer) Postpone(pv PV) { w.backlog.stir(pv) }

// Run writes until ctx ends. It yields while busy reports that other work waits for the API server.
func (w *Writer) Run(ctx context.Context, busy func() bool) {
	context.AfterFunc(ctx, w.queue.ShutDown)
	pace := rate.NewLimiter(pvsPerSecond, 1)
	for pv, shutdown := w.queue.Get(); !shutdown && ctx.Err() == nil; pv, shutdown = w.queue.Get() {
		if w.backlog.dueIn(pv) <= 0 && pace.Wait(ctx) == nil {
			_ = wait.PollUntilContextTimeout(ctx, time.Second/pvsPerSecond, longestYield, true, func(context.Context) (bool, error) { return !busy(), nil })
		}
		if left := w.backlog.dueIn(pv); left > 0 {
			w.queue.AddAfter(pv, left)
		} else if ctx.Err() == nil {
			w.write(ctx, pv)
		}
		w.queue.Done(pv)
	}
}

func (w *Writer) write(ctx context.Context, pv PV) {
	b := w.backlog.next(pv)
	if b == nil {
		return
	}
	err := w.appendTo(ctx, pv, b)
	if err != nil && ctx.Err() != nil {
		return // it is left to Flush
	}
	retry := err != nil && !errors.Is(err, api.ErrLaterVersion) && w.queue.NumRequeues(pv) < maxRetries
	if err != nil && (!retry || !apierrors.IsConflict(err)) {
		w.failed.Do(func() {
			klog.InfoS("Cannot write a volume's history; the volume itself is not affected", "pv", pv.Name, "cause", text.Clean(err.Error()), "willRetry", retry)
		})
	}
	if retry {
		w.queue.AddRateLimited(pv)
		return
	}
	if w.queue.Forget(pv); w.backlog.done(pv) {
		w.queue.Add(pv)
	}
}

// Flush is for after Run. The next leader is waiting, so it writes for a second at most.
func (w *Writer) Flush(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, flushFor)
	defer cancel()
	pvs := w.backlog.list()
	workqueue.ParallelizeUntil(ctx, flushAtOnce, len(pvs), func(i int) {
		for more := true; more; {
			err := w.appendTo(ctx, pvs[i], w.backlog.next(pvs[i]))
			more = apierrors.IsConflict(err) || err == nil && w.backlog.done(pvs[i])
		}
	})
	if left := len(w.backlog.list()); left > 0 {
		klog.InfoS("Stopping with history that is not written", "volumes", left)
	}
}

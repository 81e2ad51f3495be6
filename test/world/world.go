// Package world is one driver's share of a control plane: its backend,
// its nodes and pods with a simulated kubelet, and the sidecars under test.
// Several worlds can use one control plane at once.
package world

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"

	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// patience is how long Await waits. It is no speed target, and must outlast the two minutes of a late call.
const patience = 5 * time.Minute

// Options vary a World.
type Options struct {
	Profile simdriver.Profile
	// Driver is the driver's name. The default is one of its own.
	Driver string
	// Managed lets the controller manager make and delete the VAs. Otherwise the test does.
	Managed bool
	// Unchecked turns the checker and the proxy off, for measurements.
	Unchecked bool
	// Real puts a real driver in the place of the simulated one, with its own name.
	Real *simdriver.Real
	// Narrate receives the timeline. The default is the test's log.
	Narrate func(line string)
}

// World is the scene of one test.
type World struct {
	Options
	T     tools.T
	Plane *controlplane.Plane
	Admin *kubernetes.Clientset
	// Name is the world's namespace, and starts the names of its other objects.
	Name    string
	Backend *simdriver.Driver
	Proxy   *Proxy
	Checker *Checker
	// Patience is how long Await waits.
	Patience time.Duration

	ctx    context.Context
	dir    string
	began  time.Time
	serial atomic.Int64

	mu       sync.Mutex
	nodes    []*Node
	volumes  []*Volume
	pods     map[*Pod]struct{}
	sidecars []*Sidecar
	accounts map[string]*Account
}

// New returns an empty World.
func New(t tools.T, plane *controlplane.Plane, options Options) *World {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	w := &World{
		Options: options, T: t, Plane: plane, Admin: plane.Admin, Name: "w" + rand.String(6), Patience: patience,
		ctx: ctx, dir: tools.TempDir(t), began: time.Now(), pods: map[*Pod]struct{}{}, accounts: map[string]*Account{},
	}
	if plane.DefaultTimers {
		w.Patience = 8 * time.Minute
	}
	Create(w, w.Admin.CoreV1().Namespaces().Create, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.Name}})

	if socket := filepath.Join(w.dir, "csi.sock"); w.Real != nil {
		w.Backend = simdriver.Before(t, *w.Real, socket)
	} else {
		w.Backend = simdriver.New(t, cmp.Or(w.Driver, w.Name+".csi.test"), socket, w.Profile)
	}
	w.Driver = w.Backend.Name
	w.Checker = &Checker{w: w}
	if !w.Unchecked {
		w.Proxy = newProxy(t, plane.Config)
		w.Backend.Observe = w.Checker.observe
		if w.Backend.Simulated() {
			w.Backend.OnPlug(w.Checker.plugged)
		}
	}
	w.Backend.Start(t)

	var kubelet sync.WaitGroup
	kubelet.Go(w.runKubelet)
	t.Cleanup(func() {
		cancel()
		kubelet.Wait()
		w.finish()
	})
	return w
}

func (w *World) finish() {
	w.Checker.report()
	for i, sidecar := range w.sidecars {
		if log := sidecar.Log(); crashed.MatchString(log) {
			w.T.Errorf("sidecar %d crashed:\n%s", i, sidecar.Tail(200))
		} else if w.T.Failed() && i >= len(w.sidecars)-3 {
			w.T.Logf("log of sidecar %d:\n%s", i, sidecar.Tail(40))
		}
	}
}

// Ctx lasts as long as the world.
func (w *World) Ctx() context.Context { return w.ctx }

func (w *World) newName(kind string) string {
	return fmt.Sprintf("%s-%s-%d", w.Name, kind, w.serial.Add(1))
}

// Say adds a line to the timeline.
func (w *World) Say(format string, args ...any) {
	w.T.Helper()
	line := fmt.Sprintf("%6.1fs  %s", time.Since(w.began).Seconds(), fmt.Sprintf(format, args...))
	if w.Narrate != nil {
		w.Narrate(line)
	} else {
		w.T.Logf("%s", line)
	}
}

// Await returns once done does, or ends the test.
func (w *World) Await(what string, done func() bool) {
	w.T.Helper()
	began := time.Now()
	for !done() {
		waited := time.Since(began)
		if waited > w.Patience {
			w.T.Fatalf("gave up waiting for: %s", what)
		}
		time.Sleep(min(10*time.Millisecond+waited/20, 200*time.Millisecond))
	}
}

// Do makes a request, and repeats it while the API server is away or busy.
// That the object is there already, or gone already, is no error.
func (w *World) Do(request func(context.Context) error) {
	w.T.Helper()
	for began := time.Now(); w.ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		err := request(w.ctx)
		if err == nil || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) {
			return
		}
		if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || time.Since(began) > patience {
			w.T.Fatalf("%v", err)
		}
	}
}

// Create makes an object with a typed client's Create.
func Create[O any](w *World, create func(context.Context, *O, metav1.CreateOptions) (*O, error), obj *O) (made *O) {
	w.T.Helper()
	w.Do(func(ctx context.Context) (err error) {
		made, err = create(ctx, obj, metav1.CreateOptions{})
		return err
	})
	return made
}

// Get reads an object with a typed client's Get. It returns nil if there is none.
func Get[O any](w *World, get func(context.Context, string, metav1.GetOptions) (*O, error), name string) (found *O) {
	w.T.Helper()
	w.Do(func(ctx context.Context) error {
		obj, err := get(ctx, name, metav1.GetOptions{})
		if err == nil {
			found = obj
		}
		return err
	})
	return found
}

// Patch applies a strategic merge patch with a typed client's Patch.
func Patch[O any](w *World, patch func(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (*O, error), name, body string, subresource ...string) {
	w.T.Helper()
	w.Do(func(ctx context.Context) error {
		_, err := patch(ctx, name, types.StrategicMergePatchType, []byte(body), metav1.PatchOptions{}, subresource...)
		return err
	})
}

// Delete deletes an object at once with a typed client's Delete.
func Delete(w *World, remove func(context.Context, string, metav1.DeleteOptions) error, name string) {
	w.T.Helper()
	w.Do(func(ctx context.Context) error { return remove(ctx, name, *metav1.NewDeleteOptions(0)) })
}

// Each calls f for 0 to n-1, several at a time, and returns the results.
func Each[R any](n int, f func(i int) R) []R {
	results := make([]R, n)
	Times(n, func(i int) { results[i] = f(i) })
	return results
}

// Times calls f for 0 to n-1, several at a time.
func Times(n int, f func(i int)) {
	workqueue.ParallelizeUntil(context.Background(), 16, n, f)
}

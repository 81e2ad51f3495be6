// Package e2e tests the built programs against a real control plane.
package e2e

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

// shared serves every test that neither restarts a server nor needs a fixed name.
var shared *controlplane.Plane

func TestMain(m *testing.M) {
	code := 1
	if !tools.Run(func(t tools.T) {
		tools.Built(t, "csi-attacher")
		shared = controlplane.Start(t, controlplane.Options{})
		code = m.Run()
	}) {
		code = 1
	}
	os.Exit(code)
}

type va = storagev1.VolumeAttachment

const (
	noWindow   = world.NoWindow
	gateOff    = "--detach-gate=off"
	noHandBack = "--hand-back=false"
	quickRetry = "--retry-interval-start=50ms"
	slowRetry  = "--retry-interval-start=5m"
	noRetry    = "--retry-interval-start=1h"
	longRetry  = "--retry-interval-max=1h"
	quickSync  = "--reconcile-sync=300ms"
	allow      = "holdfast.csi/detach"
)

var failing = simdriver.Fault{Err: status.Error(codes.Internal, "the backend is on fire")}

// newWorld returns a world in which the test plays the controller manager.
func newWorld(t *testing.T, profile simdriver.Profile) *world.World {
	t.Helper()
	t.Parallel()
	return world.New(t, shared, world.Options{Profile: profile})
}

// newManagedWorld returns one in which the real controller manager makes the VAs.
func newManagedWorld(t *testing.T, profile simdriver.Profile) *world.World {
	t.Helper()
	t.Parallel()
	return world.New(t, shared, world.Options{Profile: profile, Managed: true})
}

// startImpatient is Start with a --timeout of 2 s. That also bounds the sidecar's first
// questions to the driver, and a stall there ends it. Then it is started again, as by kubelet.
func startImpatient(w *world.World, args ...string) (sidecar *world.Sidecar) {
	w.T.Helper()
	w.Await("a sidecar that gets its first answers in time", func() bool {
		sidecar = w.Launch(world.Launch{Args: append([]string{"--timeout=2s"}, args...)})
		w.Await("it to lead or exit", func() bool { return sidecar.Leading() || sidecar.Exited() })
		return !sidecar.Exited() || !strings.Contains(sidecar.Log(), "DeadlineExceeded")
	})
	return sidecar.AwaitLeading()
}

// unused returns the attachment of a new volume to a new node. It has no VA and no pod.
func unused(w *world.World, edits ...func(*corev1.PersistentVolume)) world.Attachment {
	return w.AddVolume(edits...).On(w.AddNode())
}

func shareable(pv *corev1.PersistentVolume) {
	pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
}

func equal[V comparable](t tools.T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t tools.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func calls(w *world.World, method simdriver.Method, want int) {
	w.T.Helper()
	equal(w.T, string(method)+" calls", w.Backend.Count(method), want)
}

func awaitCalls(w *world.World, method simdriver.Method, atLeast int) {
	w.T.Helper()
	w.Await(string(method)+" calls", func() bool { return w.Backend.Count(method) >= atLeast })
}

// awaitMore waits for n calls beyond those made so far.
func awaitMore(w *world.World, method simdriver.Method, n int) {
	w.T.Helper()
	awaitCalls(w, method, w.Backend.Count(method)+n)
}

// stillHeld waits for the gate to look twice more, so that one look has surely
// ended, and checks that there was no Unpublish.
func stillHeld(w *world.World) {
	w.T.Helper()
	since := time.Now()
	w.Await("two more rechecks", func() bool {
		return w.Backend.Count(simdriver.Unpublish) > 0 || len(w.Proxy.Requests(since, readsPods)) >= 2
	})
	calls(w, simdriver.Unpublish, 0)
}

func readsPods(r world.Request) bool { return r.Is(http.MethodGet, "v1/pods") }

// drain takes another volume through attach and detach. What the sidecar was
// going to do about earlier changes, it has then had the time to begin.
func drain(w *world.World) {
	w.T.Helper()
	unused(w).Attach().Delete().AwaitDetached()
}

func callsFor(w *world.World, method simdriver.Method, v *world.Volume) int {
	return len(slices.DeleteFunc(w.Backend.Calls(method), func(c simdriver.Call) bool { return c.Handle != v.Handle }))
}

// block holds up the calls of a method until the returned function is called.
func block(w *world.World, method simdriver.Method) (release func()) {
	gate := make(chan struct{})
	release = sync.OnceFunc(func() { close(gate) })
	w.T.Cleanup(release)
	w.Backend.Always(method, simdriver.Fault{Until: gate})
	return release
}

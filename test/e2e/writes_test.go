package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// writesAbout matches the writes that name an attachment's VA, PV or Node. Events are left out, because they come in no fixed order.
func writesAbout(a world.Attachment) func(world.Request) bool {
	return func(r world.Request) bool {
		text := r.URL.Path + r.Body
		return r.Method != http.MethodGet && !r.Is(r.Method, "events") &&
			(strings.Contains(text, a.Name) || strings.Contains(text, a.Volume.Name) || strings.Contains(text, a.Node.Name))
	}
}

// attachAndDetach takes a volume through both, with a fault in the nth of its writes, or in none for 0.
func attachAndDetach(w *world.World, n int, fault world.Fault) world.Attachment {
	w.T.Helper()
	w.Start(noWindow, quickRetry, "--reconcile-sync=1h")
	w.Checker.Strict.Store(true)
	awaitCalls(w, simdriver.List, 1)
	a := unused(w)
	var writes atomic.Int64
	w.Proxy.On(func(r world.Request) world.Fault {
		if writesAbout(a)(r) && writes.Add(1) == int64(n) {
			return fault
		}
		return world.Fault{}
	})

	stored := a.Attach().VA()
	equal(w.T, "in the backend", a.InBackend(), true)
	equal(w.T, "metadata", stored.Status.AttachmentMetadata["device"], "/dev/"+a.Volume.Handle)
	equal(w.T, "attachError", stored.Status.AttachError, nil)
	equal(w.T, "VA finalizers", len(stored.Finalizers), 1)
	equal(w.T, "PV finalizers", len(a.Volume.PV().Finalizers), 1)
	a.Delete().AwaitDetached()
	drain(w)
	equal(w.T, "the fault was reached", writes.Load() >= int64(n), true)
	equal(w.T, "annotations left on the PV", len(a.Volume.PV().Annotations), 0)
	return a
}

func TestAnyOneWriteCanFailAndCostsNoFurtherCall(t *testing.T) {
	sound := newWorld(t, simdriver.Cinder)
	model := attachAndDetach(sound, 0, world.Fault{})
	writes := sound.Proxy.Requests(time.Time{}, writesAbout(model))
	if len(writes) == 0 {
		t.Fatal("no write was seen")
	}
	short := strings.NewReplacer(model.Name, "VA", model.Volume.Name, "PV", model.Node.Name, "Node", "/", " ")
	for i, write := range writes {
		_, object, _ := strings.Cut(write.URL.Path, "/v1/")
		for name, fault := range map[string]world.Fault{"is refused": {Fail: true}, "loses its reply": {LoseReply: true}} {
			t.Run(fmt.Sprintf("%d %s %s/%s", i+1, write.Method, short.Replace(object), name), func(t *testing.T) {
				w := newWorld(t, simdriver.Cinder)
				a := attachAndDetach(w, i+1, fault)
				equal(t, "Publish calls", callsFor(w, simdriver.Publish, a.Volume), 1)
				equal(t, "Unpublish calls", callsFor(w, simdriver.Unpublish, a.Volume), 1)
				equal(t, "probes", callsFor(w, simdriver.Probe, a.Volume), callsFor(sound, simdriver.Probe, model.Volume))
			})
		}
	}
}

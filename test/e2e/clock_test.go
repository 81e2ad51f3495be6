package e2e

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// serverClock is the API server's, as a proxy shows it to the sidecars and the plugin. To them, theirs is then the wrong one.
type serverClock struct{ ahead atomic.Int64 }

func (c *serverClock) now() time.Time          { return time.Now().Add(time.Duration(c.ahead.Load())) }
func (c *serverClock) advance(d time.Duration) { c.ahead.Add(int64(d)) }

func newSkewedWorld(t *testing.T, ahead time.Duration) (*world.World, *serverClock) {
	t.Parallel()
	// Other tests' sidecars would take a taint with such a time for overdue.
	own := controlplane.Start(t, controlplane.Options{})
	clock, target, quiet := &serverClock{}, must(url.Parse(own.Config.Host)), log.New(io.Discard, "", 0)
	clock.advance(ahead)
	proxy := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: must(rest.TransportFor(rest.AnonymousClientConfig(own.Config))), FlushInterval: -1, ErrorLog: quiet,
		ModifyResponse: func(reply *http.Response) error {
			reply.Header.Set("Date", clock.now().UTC().Format(http.TimeFormat))
			return nil
		},
	})
	proxy.EnableHTTP2, proxy.Config.ErrorLog = true, quiet
	proxy.StartTLS()
	t.Cleanup(proxy.Close)
	plane := *own
	plane.Config = rest.CopyConfig(own.Config)
	plane.Config.Host = proxy.URL
	plane.Kubeconfig = controlplane.WriteKubeconfig(t, t.TempDir(), proxy.URL, own.Config.BearerToken, "default")
	return world.New(t, &plane, world.Options{Profile: simdriver.Cinder}), clock
}

// between checks a time of the API server's, which is known only to a second or two.
func between(t *testing.T, what string, got, from, to time.Time) {
	t.Helper()
	if got.Before(from.Add(-3*time.Second)) || got.After(to.Add(3*time.Second)) {
		t.Errorf("%s: got %v, want from %v to %v", what, got, from, to)
	}
}

func TestWrongClocksChangeNoFreezeAndNoReport(t *testing.T) {
	for name, ahead := range map[string]time.Duration{"an hour behind": time.Hour, "a minute ahead": -time.Minute, "a day ahead": -24 * time.Hour} {
		t.Run(name, func(t *testing.T) {
			w, clock := newSkewedWorld(t, ahead)
			driver, account, started := addCSIDriver(w), w.NewAccount(world.DeployRole(t)), clock.now()
			startAs(w, account, "--settle-window=20m", "--leader-election", "--leader-election-lease-duration=10m", "--leader-election-renew-deadline=9m")
			awaitOutput(w, "status "+driver, "the settle window is open")
			a := unused(w).Attach().Delete().AwaitHeld(api.Settling)
			awaitOutput(w, "explain "+a.Name, "Cause: the detach is held as Settling")
			doctor := holdfast(w, "", "doctor", account.Name, driver).stdout
			contains(t, doctor, "has led for")
			equal(t, "doctor sees another attacher", strings.Contains(doctor, "other-attacher"), false)

			asked := clock.now()
			holdfast(w, "", "freeze", "--for=30m", driver)
			a.AwaitHeld(api.Frozen)
			d := decode[struct {
				Drivers []struct {
					Reporting, LeaderSilent  bool
					WindowUntil, FrozenUntil time.Time
				}
			}](t, holdfast(w, "", "status", driver, "-ojson")).Drivers[0]
			equal(t, "the leader is taken as alive", d.Reporting && !d.LeaderSilent, true)
			between(t, "the window's start", d.WindowUntil.Add(-20*time.Minute), started, asked)
			between(t, "the freeze's start", d.FrozenUntil.Add(-30*time.Minute), asked, clock.now())
			until := "until " + d.FrozenUntil.Format(time.RFC3339)
			w.AwaitEvent(a.Name, "DetachHeld", until)
			awaitOutput(w, "explain "+a.Name, "Cause: the detach is held as Frozen", until)

			clock.advance(31 * time.Minute)
			// The window runs on the monotonic clock, which no other may shorten.
			a.AwaitHeld(api.Settling)
		})
	}
}

func TestMistypedFreezeHoldsForAnHourAcrossARestart(t *testing.T) {
	w, clock := newSkewedWorld(t, 0)
	driver := addCSIDriver(w)
	sidecar := w.Start(noWindow)
	a := unused(w).Attach()
	for value, cause := range map[string]string{"tomorrow": "no time like", "2926-01-02T15:04:05Z": "more than 30 days"} {
		annotateDriver(w, api.AnnotationFrozenUntil, value)
		w.AwaitEvent(w.Driver, "InvalidAnnotation", "frozen only until", value, cause)
		sidecar.AwaitMetric("holdfast_freeze_damaged", 1)
		awaitOutput(w, "status "+driver, "detaches are frozen for", "mistyped", cause)
	}
	a.Delete().AwaitHeld(api.Frozen)
	w.AwaitEvent(a.Name, "DetachHeld", "an hour after a mistyped freeze", api.AnnotationFrozenUntil)
	awaitOutput(w, "explain "+a.Name, "Cause: the detach is held as Frozen")

	sidecar.Kill()
	clock.advance(40 * time.Minute)
	sidecar = w.Start(noWindow)
	sidecar.AwaitMetric("holdfast_freeze_damaged", 1)
	sidecar.AwaitMetric(`holdfast_held_detaches{reason="Frozen"}`, 1)
	calls(w, simdriver.Unpublish, 0)
	equal(t, "the hour has begun again", sidecar.Metric("holdfast_freeze_remaining_seconds") > 21*60, false)

	clock.advance(21 * time.Minute)
	// After 40 minutes with no leader, this one suspects a restore of etcd.
	a.AwaitHeld(api.Unconfirmed).Node.Heartbeat()
	a.AwaitDetached()
	awaitOutput(w, "status "+driver, "NOT frozen any more", "mistyped")
	holdfast(w, "", "thaw", driver)
	sidecar.AwaitMetric("holdfast_freeze_damaged", 0)
}

func TestMistypedFreezeWithNoRecordCountsFromItsFirstSight(t *testing.T) {
	w, clock := newSkewedWorld(t, 0)
	driver := addCSIDriver(w)
	// An object whose managed fields were cleared gets no new ones.
	world.Patch(w, w.Admin.StorageV1().CSIDrivers().Patch, w.Driver, `{"metadata":{"managedFields":[{}]}}`)
	annotateDriver(w, api.AnnotationFrozenUntil, "tomorrow")
	equal(t, "managed fields", len(world.Get(w, w.Admin.StorageV1().CSIDrivers().Get, w.Driver).ManagedFields), 0)
	clock.advance(2 * time.Hour)
	w.Start(noWindow)
	a := unused(w).Attach().Delete().AwaitHeld(api.Frozen)
	clock.advance(61 * time.Minute)
	a.AwaitDetached()
	awaitOutput(w, "status "+driver, "NOT frozen any more")
}

func TestDeadMountTaintGoesByTheAPIServersClock(t *testing.T) {
	w, clock := newSkewedWorld(t, -15*time.Minute)
	w.Start(noWindow, quickSync, restartPods)
	pod, began := runPod(w, world.Replica), clock.now()
	drop(w, pod.Attachment)
	pod.Node.AwaitTaint(world.DeadMount, true)
	for _, taint := range world.Get(w, w.Admin.CoreV1().Nodes().Get, pod.Node.Name).Spec.Taints {
		if taint.Key == api.TaintDeadMount {
			between(t, "timeAdded", taint.TimeAdded.Time, began, clock.now())
		}
	}
	// Only a taint that is not overdue makes the sidecar look at the node's pods, again and again.
	since := time.Now()
	w.Await("three looks at the node's pods", func() bool {
		return !pod.Node.Has(world.DeadMount) || len(w.Proxy.Requests(since, readsPods)) >= 3
	})
	equal(t, "the node is closed", pod.Node.Has(world.DeadMount), true)
	clock.advance(15 * time.Minute)
	pod.Node.AwaitTaint(world.DeadMount, false)
}

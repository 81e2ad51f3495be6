package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

func TestOrdinaryDetachCostsOneRoundOfReadsAndOneWrite(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start("--settle-window=1ms", "--reconcile-sync=1h")
	w.Checker.Strict.Store(true)
	a := unused(w).Attach()
	awaitCalls(w, simdriver.List, 1)
	probes, since := w.Backend.Count(simdriver.Probe), time.Now()
	a.Delete().AwaitDetached()

	for _, resource := range []string{"nodes/" + a.Node.Name, "pods", "leases/kube-controller-manager"} {
		equal(t, "reads of "+resource, len(w.Proxy.Requests(since, func(r world.Request) bool { return r.Is(http.MethodGet, resource) })), 1)
	}
	equal(t, "writes", len(w.Proxy.Requests(since, world.Request.Changes)), 1)
	calls(w, simdriver.Probe, probes+2)
	calls(w, simdriver.Unpublish, 1)
	equal(t, "errors in the log", len(sidecar.Errors()), 0)
}

func TestPodOnReadyNodeHoldsDetachWithoutAProbe(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	sidecar := w.Start(noWindow, noHandBack)
	pod := w.RunPod()
	pod.Delete().AwaitHeld(api.InUse)
	w.AwaitEvent(pod.Name, "DetachHeld", "InUse", pod.PodName, pod.Node.Name, "kubectl holdfast allow va/"+pod.Name)
	w.AwaitEvent(pod.PodName, "DetachHeld", "InUse")
	stillHeld(w)
	equal(t, "detachError", pod.VA().Status.DetachError, nil)
	equal(t, "times the event was sent", w.Events(pod.Name, "DetachHeld")[0].Count, 1)
	equal(t, "held", sidecar.Metric(`holdfast_held_detaches{reason="InUse"}`), 1)
	equal(t, "the oldest hold has an age", sidecar.Metric("holdfast_oldest_hold_seconds") > 0, true)

	pod.Stop()
	pod.AwaitDetached()
	sidecar.AwaitMetric(`holdfast_held_detaches{reason="InUse"}`, 0)
	equal(t, "errors in the log", len(sidecar.Errors()), 0)
}

func TestCSINodeWithoutTheDriverHoldsUntilUnmount(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow)
	pod := w.RunPod()
	pod.Node.UnregisterDriver()
	// A restart makes sure that the sidecar has seen the CSINode go.
	sidecar.Kill()
	w.Start(noWindow)
	pod.Delete().AwaitHeld(api.InUse)
	stillHeld(w)
	pod.Stop()
	pod.AwaitDetached()
	calls(w, simdriver.Unpublish, 1)
}

func TestForceDeletedPodHoldsWhileTheNodeListsTheVolume(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	pod := w.RunPod()
	pod.ForceDelete()
	pod.Delete().AwaitHeld(api.InUse)
	w.AwaitEvent(pod.Name, "DetachHeld", "volumesInUse")
	stillHeld(w)
	pod.Stop()
	pod.AwaitDetached()
}

func TestEvictionEndsNoProtectionByItself(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	pod := w.RunPod()
	pod.Node.Silence()
	pod.Delete().AwaitHeld(api.InUse)
	pod.Evict()
	pod.AwaitHeld(api.Unconfirmed).Node.PowerOff()
	pod.AwaitDetached()

	reachable := w.RunPod()
	reachable.Evict()
	reachable.Delete().AwaitHeld(api.InUse)
}

func TestUnstartedPodHoldsOnlyWhatItCanHaveMounted(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, noHandBack)
	a := unused(w).Attach()
	pod := w.AddPod(a.Volume, a.Node, world.Stuck)
	a.Delete().AwaitHeld(api.InUse)
	w.AwaitEvent(a.Name, "DetachHeld", "delete the pod")
	pod.Stop()
	a.AwaitDetached()

	w.Backend.Always(simdriver.Publish, failing)
	w.AddPod(a.Volume, a.Node, world.Stuck).Create().AwaitError("on fire").Delete().AwaitDetached()
}

func TestFinishedPodDoesNotHold(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	a := unused(w).Attach()
	pod := w.AddPod(a.Volume, a.Node, world.Stuck)
	world.Patch(w, w.Admin.CoreV1().Pods(w.Name).Patch, pod.PodName, `{"status":{"phase":"Succeeded","containerStatuses":[{"name":"db","state":{"terminated":{}}}]}}`, "status")
	clearVolumesInUse(w, a.Node)
	a.Delete().AwaitDetached()
}

// clearVolumesInUse leaves the pods as the only evidence.
func clearVolumesInUse(w *world.World, node *world.Node) {
	world.Patch(w, w.Admin.CoreV1().Nodes().Patch, node.Name, `{"status":{"volumesInUse":null}}`, "status")
}

func TestPodIsFoundHoweverItRefersToTheVolume(t *testing.T) {
	t.Parallel()
	for name, run := range map[string]func(*world.World) *world.Pod{
		"generic ephemeral claim": func(w *world.World) *world.Pod {
			a := unused(w, func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.Name = "db-data" }).Attach()
			return w.AddPod(a.Volume, a.Node, func(pod *corev1.Pod) {
				claim := world.Get(w, w.Admin.CoreV1().PersistentVolumeClaims(w.Name).Get, a.Volume.Claim)
				claim.Spec.VolumeName = ""
				pod.Name = "db"
				pod.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{
					VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: claim.Spec},
				}}
			})
		},
		"another PV with the same handle": func(w *world.World) *world.Pod {
			a := unused(w)
			twin := w.AddVolume(func(pv *corev1.PersistentVolume) { pv.Spec.CSI.VolumeHandle = a.Volume.Handle })
			// The sidecar sees PVs in order, so it has seen the twin once this is attached.
			unused(w).Attach()
			return w.AddPod(twin, a.Attach().Node)
		},
		"a PV without a claimRef": func(w *world.World) *world.Pod {
			a := unused(w)
			a.Volume.Patch(`{"spec":{"claimRef":null}}`)
			return w.AddPod(a.Volume, a.Attach().Node)
		},
		"a claim and a PV that are gone": func(w *world.World) *world.Pod {
			pod := w.RunPod()
			world.Delete(w, w.Admin.CoreV1().PersistentVolumeClaims(w.Name).Delete, pod.Volume.Claim)
			forceRemove(w, pod.Volume)
			return pod
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, simdriver.EBS)
			w.Start(noWindow, noHandBack)
			pod := run(w).AwaitRunning()
			clearVolumesInUse(w, pod.Node)
			pod.Delete().AwaitHeld(api.InUse)
			pod.Stop()
			pod.AwaitDetached()
		})
	}
}

func forceRemove(w *world.World, v *world.Volume) {
	v.Delete()
	v.Patch(`{"metadata":{"finalizers":null}}`)
	equal(w.T, "the PV", v.PV(), nil)
}

func TestReusedClaimNameDoesNotHold(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	old := unused(w).Attach()
	world.Delete(w, w.Admin.CoreV1().PersistentVolumeClaims(w.Name).Delete, old.Volume.Claim)
	reused := w.AddVolume(func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.Name = old.Volume.Claim })
	w.AddPod(reused, reused.On(old.Node).Attach().Node).AwaitRunning()
	old.Delete().AwaitDetached()
}

// settleLease returns the flag for a Lease of the world's own, and a way to change its holder.
func settleLease(w *world.World) (flag string, failOver func()) {
	leases := w.Admin.CoordinationV1().Leases(metav1.NamespaceSystem)
	world.Create(w, leases.Create, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: w.Name}, Spec: coordinationv1.LeaseSpec{HolderIdentity: new("first")}})
	return "--settle-leases= kube-system/no-such-lease, kube-system/" + w.Name, func() {
		world.Patch(w, leases.Patch, w.Name, fmt.Sprintf(`{"spec":{"holderIdentity":"%d"}}`, time.Now().UnixNano()))
	}
}

// awaitLeaseWatch waits until the sidecar has seen that Lease. Before its first sight, a change of hands is no failover.
func awaitLeaseWatch(w *world.World) {
	w.T.Helper()
	w.Await("the watch of the Lease", func() bool {
		return len(w.Proxy.Requests(time.Time{}, func(r world.Request) bool {
			return r.URL.Query().Has("watch") && r.URL.Query().Get("fieldSelector") == "metadata.name="+w.Name
		})) > 0
	})
}

func TestWindowHoldsDetachesButNotAttaches(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	began := time.Now()
	sidecar := w.Start("--settle-window=1h")
	a := unused(w).Attach()
	a.Delete().AwaitHeld(api.Settling)
	w.AwaitEvent(a.Name, "DetachHeld", "Settling", "started to lead", "window has ")
	_, rest, _ := strings.Cut(w.Events(a.Name, "DetachHeld")[0].Message, "window has ")
	left := must(time.ParseDuration(strings.Fields(rest)[0]))
	equal(t, left.String()+" is what was left of the hour", left < time.Hour && left >= time.Hour-time.Since(began), true)
	stillHeld(w)
	equal(t, "the window is shown open", sidecar.Metric("holdfast_settle_window_remaining_seconds") > 3000, true)
}

func TestFailoverIsNoticedEvenIfTheWatchLags(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	flag, failOver := settleLease(w)
	sidecar := w.Start(flag, "--settle-window=3s", noHandBack)
	pod := w.RunPod()
	pod.Delete().AwaitHeld(api.InUse)
	sidecar.AwaitMetric("holdfast_settle_window_remaining_seconds", 0)

	defer w.Proxy.StallWatches()()
	failedOver := time.Now()
	failOver()
	pod.Stop()
	pod.AwaitDetached()
	equal(t, "Unpublish waited a window", w.Backend.Calls(simdriver.Unpublish)[0].At.Sub(failedOver) >= 3*time.Second, true)
	equal(t, "failovers", sidecar.Metric("holdfast_failovers_total"), 2)
}

func TestFlappingLeadersCannotHoldForEver(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	flag, failOver := settleLease(w)
	w.Start(flag, "--settle-window=4s")
	a := unused(w).Attach()

	awaitLeaseWatch(w)
	// Each read of the Lease finds a new holder.
	w.Proxy.On(func(r world.Request) world.Fault {
		if r.Is(http.MethodGet, "leases/"+w.Name) {
			failOver()
		}
		return world.Fault{}
	})
	a.Delete()
	w.AwaitEvent(a.Name, "DetachHeld", "Settling")
	a.AwaitDetached()
}

func TestOnlyTimeSpentInWindowsCountsAndItOutlivesARestart(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	with := func(key, value string) world.Attachment {
		return unused(w).Inherit(true, func(va *va) { va.Annotations[key] = value }).Delete()
	}
	spent := with(api.AnnotationSettledFor, " 3h0m0s ")
	waiting := []world.Attachment{
		with(api.AnnotationSettlingSince, time.Now().Add(-4*time.Hour).Format(time.RFC3339)),
		with(api.AnnotationSettledFor, "2h0m0s"), with(api.AnnotationSettledFor, "long"),
	}
	sidecar := w.Start("--settle-window=1h")
	spent.AwaitDetached()
	each(waiting, func(a world.Attachment) { a.AwaitHeld(api.Settling) })
	calls(w, simdriver.Unpublish, 1)

	sidecar.Kill()
	w.Start("--settle-window=1m")
	waiting[0].Await("shown to have waited", func(va *va) bool { return va != nil && va.Annotations[api.AnnotationSettledFor] != "" })
}

func TestOutOfServiceTaintOpensTheGate(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start("--settle-window=1h", "--probe-deadline=1h")
	a := unused(w).Attach()
	a.Delete().AwaitHeld(api.Settling)
	block(w, simdriver.Probe)
	a.Node.TaintOutOfService()
	a.AwaitDetached()
	w.AwaitEvent(a.Name, "DetachOverridden", "out-of-service")
	equal(t, "overrides", sidecar.Metric(`holdfast_overrides_total{kind="taint"}`), 1)
}

func TestAnnotationOpensTheGate(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start("--settle-window=1h", noHandBack)
	pod := w.RunPod()
	pod.Delete().AwaitHeld(api.InUse)
	pod.Annotate(allow, "yes")
	w.AwaitEvent(pod.Name, "InvalidAnnotation", `"yes"`, `"allow"`)
	calls(w, simdriver.Unpublish, 0)

	pod.Annotate(allow, " Allow ")
	pod.AwaitDetached()
	w.AwaitEvent(pod.Name, "DetachOverridden", "annotation", "probe: published")
	equal(t, "detaches under the pod", len(w.Checker.Take(world.NeverInUse)), 1)
}

func TestUnusedOverride_IsRemovedAndDoesNotApplyToLaterDeletion(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, noHandBack)
	pod := w.RunPod()
	pod.Annotate(allow, api.DetachAllow)
	w.AwaitEvent(pod.Name, "OverrideRemoved", allow, "no detach was pending")
	equal(t, "the override", pod.VA().Annotations[allow], "")
	pod.Delete().AwaitHeld(api.InUse)
	stillHeld(w)
}

func TestObserveReportsAndHoldsNothing(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start("--detach-gate= Observe", "--settle-window=1h")
	pod := w.RunPod()
	pod.Delete().AwaitDetached()
	w.AwaitEvent(pod.PodName, "DetachWouldBeHeld", "InUse")
	equal(t, "observed", sidecar.Metric(`holdfast_observed_holds_total{reason="InUse"}`), 1)
	equal(t, "detaches under the pod", len(w.Checker.Take(world.NeverInUse)), 1)
	equal(t, "records", len(pod.Volume.Records()), 0)
}

func TestGateOffReadsNothing(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start("--detach-gate=off", "--reconcile-sync=1h")
	a := unused(w).Attach()
	attachProbeCount := w.Backend.Count(simdriver.Probe)
	a.Delete().AwaitDetached()
	equal(t, "reads of pods", len(w.Proxy.Requests(time.Time{}, readsPods)), 0)
	calls(w, simdriver.Probe, attachProbeCount)
}

func TestFailedReadHolds(t *testing.T) {
	t.Parallel()
	for _, resource := range []string{"nodes", "pods", "leases"} {
		t.Run(resource, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			w.Start("--settle-window=1ms", "--settle-leases=kube-system/none")
			a := unused(w).Attach()
			w.Proxy.On(func(r world.Request) world.Fault { return world.Fault{Fail: r.Is(http.MethodGet, resource)} })
			a.Delete().AwaitHeld(api.FactsUnavailable)
			calls(w, simdriver.Unpublish, 0)
			w.Proxy.On(nil)
			a.AwaitDetached()
		})
	}
}

func TestProbeWithoutAnAnswerHolds(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, "--probe-deadline=1s")
	a := unused(w).Attach()
	release := block(w, simdriver.Probe)
	a.Delete().AwaitHeld(api.ProbeFailed)
	calls(w, simdriver.Unpublish, 0)
	equal(t, "detachError", a.VA().Status.DetachError, nil)
	release()
	a.AwaitDetached()
}

func TestProbeThatIsOffIsNeverMade(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, "--detach-probe=off")
	drain(w)
	calls(w, simdriver.Probe, 0)
}

func TestProbesThatHangLeaveSlotsForNewWork(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, "--worker-threads=2", "--probe-deadline=1h", "--reconcile-sync=1h")
	node := w.AddNode()
	all := world.Each(5, func(int) world.Attachment { return w.AddVolume().On(node).Attach() })
	healthy, sick := all[0], all[1:]
	w.Backend.Always(simdriver.Probe, failing)
	world.Times(len(sick), func(i int) { sick[i].Delete().AwaitHeld(api.ProbeFailed) })

	var hung atomic.Bool
	recovered := make(chan struct{})
	w.Backend.On(simdriver.Probe, func(c simdriver.Call) simdriver.Fault {
		if c.Handle == healthy.Volume.Handle {
			return simdriver.Fault{}
		}
		hung.Store(true)
		return simdriver.Fault{Until: recovered}
	})
	w.Await("a probe to hang", hung.Load)
	time.Sleep(time.Second) // for the node's other holds, which are rechecked with it
	healthy.Delete().AwaitDetached()
	close(recovered)
	world.Times(len(sick), func(i int) { sick[i].AwaitDetached() })
}

func TestDetachesFinishWhenOneProbeInThreeFails(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, quickRetry)
	node := w.AddNode()
	all := world.Each(10, func(int) world.Attachment { return w.AddVolume().On(node).Attach() })
	var probes atomic.Int64
	w.Backend.On(simdriver.Probe, func(simdriver.Call) simdriver.Fault {
		if probes.Add(1)%3 == 0 {
			return failing
		}
		return simdriver.Fault{}
	})
	world.Times(len(all), func(i int) { all[i].Delete().AwaitDetached() })
}

func TestProbeSlowerThanTheFactsLastDoesNotLivelock(t *testing.T) {
	w := newWorld(t, simdriver.Hostpath)
	w.Start(noWindow, "--probe-deadline=1m")
	w.Checker.Strict.Store(true)
	a := unused(w).Attach()
	w.Backend.Always(simdriver.Probe, simdriver.Fault{Delay: 12 * time.Second})
	a.Delete().AwaitDetached()
	// Its list of nodes is not trusted, so there is no probe afterwards.
	calls(w, simdriver.Probe, 1)
}

func TestUnpublishIsCalledThoughTheProbeShowsNothing(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	startImpatient(w, noWindow, quickRetry)
	land := block(w, simdriver.Publish)
	// The timeout shows only until the first retry, which the driver refuses.
	a := unused(w).Create().AwaitError("is in progress").Delete()
	awaitCalls(w, simdriver.Unpublish, 1)
	equal(t, "attached before the Publish lands", a.InBackend(), false)
	land()
	a.AwaitDetached()
}

func TestEachTryOfUnpublishHasItsOwnReads(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, quickRetry)
	w.Backend.First(1, simdriver.Unpublish, failing)
	unused(w).Attach().Delete().AwaitDetached()
	first := w.Backend.Calls(simdriver.Unpublish)[0]
	equal(t, "pods were read after the first try", len(w.Proxy.Requests(first.At, readsPods)) > 0, true)
}

func TestFinalizerStaysUntilUnpublishSucceeds(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, quickRetry, "--retry-interval-max=10s")
	a := unused(w).Attach()
	// An error shows only in a pause between two tries, and a busy machine can sleep through the short ones.
	w.Backend.Always(simdriver.Unpublish, failing)
	a.Delete().AwaitError("on fire")
	awaitCalls(w, simdriver.Unpublish, 3)

	var sound atomic.Int64
	last := make(chan struct{})
	w.Backend.On(simdriver.Unpublish, func(simdriver.Call) simdriver.Fault {
		sound.Add(1)
		return simdriver.Fault{Until: last}
	})
	w.Await("a call that will succeed", func() bool { return sound.Load() > 0 })
	equal(t, "finalizers", len(a.VA().Finalizers), 1)
	close(last)
	a.AwaitDetached()
	equal(t, "calls since the last failure", sound.Load(), 1)
}

func TestNodeThatStaysListedIsKeptOnRecordUntilAnOperatorLetsItGo(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, quickRetry)
	a := unused(w).Attach()
	w.Backend.Always(simdriver.Unpublish, simdriver.Fault{NoEffect: true})
	a.Delete().AwaitGone()
	w.AwaitEvent(a.Name, "DetachUnverified", "still lists")
	equal(t, "unverified", sidecar.Metric("holdfast_unverified_detaches_total"), 1)
	w.AwaitEvent(a.Volume.Name, "DetachFailed", "keeps succeeding", "kubectl holdfast allow pv/"+a.Volume.Name)
	equal(t, "records", len(a.Volume.Records()), 1)
	a.Volume.Annotate(allow, "allow")
	awaitNoRecord(w, a.Volume)
}

func TestVanishedNodesArePacedIfTheOperatorChoosesSo(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, paced, slowTurns, noBrake)
	var all []world.Attachment
	for _, node := range world.Each(20, func(int) *world.Node { return w.AddNode() }) {
		all = append(all, w.AddVolume().On(node), w.AddVolume().On(node))
	}
	world.Times(len(all), func(i int) { all[i].Attach() })
	world.Times(len(all), func(i int) { all[i].Node.Vanish(); all[i].Delete() })
	sidecar.AwaitMetric(`holdfast_held_detaches{reason="Unconfirmed"}`, 34)
	awaitCalls(w, simdriver.Unpublish, 6)
	nodes := map[string]int{}
	for _, call := range w.Backend.Calls(simdriver.Unpublish) {
		nodes[call.NodeID]++
	}
	equal(t, "nodes that were detached", len(nodes), 3)

	sidecar.Kill()
	w.Start(noWindow, paced, noBrake, "--unconfirmed-detach-interval=100ms")
	world.Times(len(all), func(i int) { all[i].AwaitDetached() })
}

func TestUnpublishTellsTheDriverWhatIsKnownOfTheUnmount(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, paced)
	reason := func(before func(*world.Node)) string {
		a := unused(w).Attach()
		before(a.Node)
		a.Delete().AwaitDetached()
		return w.Backend.Calls(simdriver.Unpublish)[w.Backend.Count(simdriver.Unpublish)-1].Reason.String()
	}
	equal(t, "on a healthy node", reason(func(*world.Node) {}), "NODE_CLEANUP_SUCCEEDED")
	equal(t, "on a missing node", reason((*world.Node).Vanish), "NODE_CLEANUP_TIMEOUT")
	equal(t, "on a tainted node", reason((*world.Node).TaintOutOfService), "NODE_OUT_OF_SERVICE")
	sidecar.Kill()
	w.Start("--detach-gate=off")
	equal(t, "with the gate off", reason(func(*world.Node) {}), "UNKNOWN")
}

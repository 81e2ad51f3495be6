package e2e

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

const restartPods = "--restart-pods"

func runPod(w *world.World, edits ...func(*corev1.Pod)) *world.Pod {
	a := unused(w).Attach()
	return w.AddPod(a.Volume, a.Node, edits...).AwaitRunning()
}

func evictions(w *world.World) []world.Request {
	return w.Proxy.Requests(time.Time{}, func(r world.Request) bool { return r.Is(http.MethodPost, "eviction") })
}

func terminating(pod *world.Pod) bool { return pod.Object().DeletionTimestamp != nil }

func awaitMarked(w *world.World, pod *world.Pod) {
	w.T.Helper()
	w.Await("the condition on "+pod.PodName, func() bool { return pod.Has(api.ConditionAttachmentLost) })
}

func TestOwnedPodsAreEvictedOnceTheVolumeIsBackAndBarePodsOnlyMarked(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, quickSync, restartPods)
	owned := world.Each(3, func(int) *world.Pod { return runPod(w, world.Owned) })
	bare, sound := runPod(w), runPod(w, world.Owned)
	unstarted := w.AddPod(bare.Volume, bare.Node, world.Stuck, world.Owned)
	repair := block(w, simdriver.Publish)
	for _, pod := range append(slices.Clone(owned), bare) {
		drop(w, pod.Attachment)
		awaitMarked(w, pod)
	}
	awaitMore(w, simdriver.List, 3)
	equal(t, "evictions before the repair", len(evictions(w)), 0)
	contains(t, holdfast(w, "", "explain", bare.Name).stdout, "started, with a dead mount")

	repaired := time.Now()
	repair()
	for _, pod := range owned {
		w.AwaitEvent(pod.PodName, "PodEvicted", pod.Volume.Handle, "attached")
		equal(t, "it is terminating", terminating(pod), true)
	}
	sidecar.AwaitMetric("holdfast_pod_evictions_total", 3)
	equal(t, "they were paced", evictions(w)[2].At.Sub(repaired) >= 4*time.Second, true)

	// A successor finds the marks again, on pods that are on their way out.
	sidecar.Kill()
	w.Start(noWindow, quickSync, restartPods)
	last := runPod(w, world.Owned)
	drop(w, last.Attachment)
	w.AwaitEvent(last.PodName, "PodEvicted")
	equal(t, "evictions", len(evictions(w)), 4)
	equal(t, "nodes closed for a StatefulSet's pod", len(closings(w)), 0)
	equal(t, "another pod was evicted", terminating(bare) || terminating(sound) || terminating(unstarted), false)
	equal(t, "another pod was marked", sound.Has(api.ConditionAttachmentLost) || unstarted.Has(api.ConditionAttachmentLost), false)
}

func TestNewLeaderEvictsNoPodWhileItsVolumeIsStillAway(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	first := w.Start(noWindow)
	pod := runPod(w, world.Owned)
	first.Kill()
	drop(w, pod.Attachment)
	world.Patch(w, w.Admin.CoreV1().Pods(w.Name).Patch, pod.PodName,
		`{"status":{"conditions":[{"type":"holdfast.csi/AttachmentLost","status":"True","message":"Volume `+pod.Volume.Handle+` was detached"}]}}`, "status")
	w.Backend.Always(simdriver.List, failing)
	earlierProbeCount := w.Backend.Count(simdriver.Probe)
	w.Start(noWindow, quickSync, restartPods)
	awaitCalls(w, simdriver.Probe, earlierProbeCount+2)
	equal(t, "evictions", len(evictions(w)), 0)
	w.Backend.On(simdriver.List, nil)
	w.AwaitEvent(pod.PodName, "PodEvicted")
	equal(t, "in the backend", pod.InBackend(), true)
}

func TestPodsAreOnlyMarkedWithoutTheFlag(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := startAs(w, w.NewAccount(world.DeployRole(t, restartPods)), noWindow, quickSync)
	pod := runPod(w, world.Owned)
	drop(w, pod.Attachment)
	awaitMarked(w, pod)
	sidecar.AwaitMetric(`holdfast_drift_total{step="repaired"}`, 1)
	drain(w)
	equal(t, "evictions", len(evictions(w)), 0)
}

func TestRepairDoesNotWaitForAPodThatCannotBeMarked(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, quickSync, restartPods)
	pod := runPod(w, world.Owned)
	w.Proxy.On(func(r world.Request) world.Fault { return world.Fault{Fail: r.Is(http.MethodPatch, "pods")} })
	drop(w, pod.Attachment)
	w.Await("the repair", pod.InBackend)
	w.Proxy.On(nil)
	w.AwaitEvent(pod.PodName, "PodEvicted")
}

func TestDisruptionBudgetIsRespectedAcrossARestart(t *testing.T) {
	t.Parallel()
	w := world.New(t, controlplane.Start(t, controlplane.Options{Controllers: []string{"disruption-controller"}}), world.Options{Profile: simdriver.Cinder})
	sidecar := w.Start(noWindow, quickSync, restartPods)
	labels := map[string]string{"app": "db"}
	member := func() *world.Pod { return runPod(w, world.Replica, func(pod *corev1.Pod) { pod.Labels = labels }) }
	pod := member()
	world.Create(w, w.Admin.PolicyV1().PodDisruptionBudgets(w.Name).Create, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "db"},
		Spec:       policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: labels}},
	})
	drop(w, pod.Attachment)
	w.AwaitEvent(pod.PodName, "EvictionBlocked", "disruption budget")
	sidecar.Kill()
	sidecar = w.Start(noWindow, restartPods)
	sidecar.AwaitMetric("holdfast_blocked_evictions", 1)
	equal(t, "it is terminating", terminating(pod), false)
	equal(t, "nodes closed for an eviction that is refused", len(closings(w)), 0)

	member()
	w.Await("the eviction", func() bool { return terminating(pod) })
	sidecar.AwaitMetric("holdfast_blocked_evictions", 0)
}

func closings(w *world.World) []world.Request {
	return w.Proxy.Requests(time.Time{}, func(r world.Request) bool { return r.Is(http.MethodPatch, "nodes") })
}

func TestNodeIsClosedToASuccessorUntilTheEvictedPodHasGone(t *testing.T) {
	// Every sidecar heeds the taint, so the control plane is not shared.
	t.Parallel()
	w := world.New(t, controlplane.Start(t, controlplane.Options{NoControllerManager: true}), world.Options{Profile: simdriver.Cinder})
	sidecar := w.Start(noWindow, quickSync, restartPods)
	pod, operators := runPod(w, world.Replica), corev1.Taint{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}
	var tainted sync.Once
	var early atomic.Bool
	w.Proxy.On(func(r world.Request) world.Fault {
		if r.Is(http.MethodPatch, "nodes") {
			tainted.Do(func() { pod.Node.Taint(operators) })
		}
		// This must not hold up the reply: the sidecar gives the taint and the eviction 9 s together, and tells of no eviction that times out.
		if r.Is(http.MethodPost, "eviction") && !strings.Contains(r.Body, metav1.DryRunAll) && !pod.Node.Has(world.DeadMount) {
			early.Store(true)
		}
		return world.Fault{}
	})
	drop(w, pod.Attachment)
	w.AwaitEvent(pod.PodName, "PodEvicted", api.TaintDeadMount)
	w.Proxy.On(nil)
	equal(t, "the pod was evicted from an open node", early.Load(), false)
	equal(t, "a taint that came between the read and the write is there", pod.Node.Has(operators), true)
	contains(t, holdfast(w, "", "doctor", w.NewAccount(world.DeployRole(t)).Name, "--driver", w.Driver).stdout, "Holdfast's dead-mount taint")

	// A new leader removes the taint, but not while the pod is there, even one that has ended.
	sidecar.Kill()
	world.Patch(w, w.Admin.CoreV1().Pods(w.Name).Patch, pod.PodName, `{"status":{"phase":"Failed"}}`, "status")
	sidecar = w.Start(noWindow, quickSync, restartPods)
	staysClosed := func() {
		since := time.Now()
		w.Await("three looks at the node's pods", func() bool {
			return !pod.Node.Has(world.DeadMount) || len(w.Proxy.Requests(since, func(r world.Request) bool { return r.Is(http.MethodGet, "pods") })) >= 3
		})
		equal(t, "the node is closed", pod.Node.Has(world.DeadMount), true)
	}
	staysClosed()

	// Nor does it while another marked pod waits for its eviction.
	waiting := w.AddPod(w.AddVolume(), pod.Node, world.Replica)
	world.Patch(w, w.Admin.CoreV1().Pods(w.Name).Patch, waiting.PodName, `{"status":{"conditions":[{"type":"holdfast.csi/AttachmentLost","status":"True"}]}}`, "status")
	pod.Stop()
	staysClosed()
	waiting.Stop()
	pod.Node.AwaitTaint(world.DeadMount, false)
	equal(t, "the operator's taint is there", pod.Node.Has(operators), true)

	// A StatefulSet's pod closes the node too, if another pod there wants its volume.
	stuck := runPod(w, world.Owned)
	w.AddPod(stuck.Volume, stuck.Node, world.Stuck)
	drop(w, stuck.Attachment)
	w.AwaitEvent(stuck.PodName, "PodEvicted")
	equal(t, "the node of a shared volume is closed", stuck.Node.Has(world.DeadMount), true)

	// An overdue taint goes though the pod does not, and for that a sidecar needs no flag.
	sidecar.Kill()
	overdue := world.DeadMount
	overdue.TimeAdded = new(metav1.NewTime(time.Now().Add(-5 * time.Minute)))
	stuck.Node.Taint(overdue)
	startAs(w, w.NewAccount(world.DeployRole(t, restartPods)), noWindow)
	stuck.Node.AwaitTaint(world.DeadMount, false)
	equal(t, "it is terminating", terminating(stuck), true)
}

func TestEvictionSparesAPodThatHasTakenTheName(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, quickSync, restartPods)
	pod := runPod(w, world.Owned)
	var replace sync.Once
	var answered atomic.Bool
	w.Proxy.On(func(r world.Request) world.Fault {
		if !r.Is(http.MethodPost, "eviction") {
			return world.Fault{}
		}
		replace.Do(func() {
			pod.Stop()
			w.AddPod(pod.Volume, pod.Node, world.Owned, func(p *corev1.Pod) { p.Name = pod.PodName })
		})
		return world.Fault{Landed: func() { answered.Store(true) }}
	})
	drop(w, pod.Attachment)
	w.Await("the eviction", answered.Load)
	equal(t, "the new pod is terminating", terminating(pod), false)
}

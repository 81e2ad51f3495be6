package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// These are the marks on pods with a dead mount: none is lost, and each says which volume it is for.

func markedFor(pod *world.Pod, v *world.Volume) bool {
	return slices.ContainsFunc(pod.Object().Status.Conditions, func(c corev1.PodCondition) bool {
		return strings.HasPrefix(string(c.Type), "holdfast.csi/lost-") && c.Status == corev1.ConditionTrue && strings.Contains(c.Message, v.Handle)
	})
}

func awaitMarkedFor(w *world.World, pod *world.Pod, v *world.Volume) {
	w.T.Helper()
	awaitMarked(w, pod)
	w.Await("the condition for "+v.Handle, func() bool { return markedFor(pod, v) })
}

func TestPodIsEvictedOnlyOnceAllItsVolumesAreBack(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	flags := []string{noWindow, quickSync, restartPods, quickRetry, "--retry-interval-max=1s"}
	sidecar := w.Start(flags...)
	first := unused(w).Attach()
	second := w.AddVolume().On(first.Node).Attach()
	pod := w.AddPod(first.Volume, first.Node, world.Owned, func(pod *corev1.Pod) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "log", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: second.Volume.Claim},
		}})
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: "log", MountPath: "/log"})
	}).AwaitRunning()
	// The eviction of a pod that loses its disk later comes after this one's would have.
	isSpared := func() {
		t.Helper()
		control := runPod(w, world.Owned)
		drop(w, control.Attachment)
		w.AwaitEvent(control.PodName, "PodEvicted")
		equal(t, "it is evicted with a volume away", terminating(pod), false)
	}
	w.Backend.On(simdriver.Publish, func(c simdriver.Call) simdriver.Fault {
		if c.Handle == second.Volume.Handle {
			return failing
		}
		return simdriver.Fault{}
	})
	drop(w, second)
	drop(w, first)
	w.Await("one repair, and a try at the other", func() bool { return first.InBackend() && callsFor(w, simdriver.Publish, second.Volume) > 1 })
	isSpared()
	equal(t, "it has a mark for each volume", markedFor(pod, first.Volume) && markedFor(pod, second.Volume), true)
	sidecar.Kill()
	w.Start(flags...)
	isSpared()

	w.Backend.On(simdriver.Publish, nil)
	w.Await("the eviction", func() bool { return terminating(pod) })
	equal(t, "the second volume is back", second.InBackend(), true)
}

func TestPodWhoseDiskIsPulledPastTheGateIsMarked(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ mode, override string }{"observe": {"observe", ""}, "override": {"enforce", "allow"}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			w.Start(noWindow, "--detach-gate="+c.mode)
			pod := w.RunPod()
			if c.override != "" {
				pod.Annotate(allow, c.override)
			}
			pod.Delete().AwaitDetached()
			equal(t, "detaches under the pod", len(w.Checker.Take(world.NeverInUse)), 1)
			awaitMarkedFor(w, pod, pod.Volume)
		})
	}
}

func TestMarkThatCouldNotBeWrittenOutlivesARestart(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, quickSync)
	pod := w.RunPod()
	w.Proxy.On(func(r world.Request) world.Fault { return world.Fault{Fail: r.Is(http.MethodPatch, "pods")} })
	drop(w, pod.Attachment)
	w.Await("the repair", pod.InBackend)
	sidecar.Kill()

	w.Proxy.On(nil)
	w.Start(noWindow, quickSync)
	awaitMarkedFor(w, pod, pod.Volume)
}

func TestReboot_ClearsAttachmentLost(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, quickSync)
	pod := w.RunPod()
	drop(w, pod.Attachment)
	awaitMarkedFor(w, pod, pod.Volume)
	sidecar.AwaitMetric(`holdfast_drift_total{step="repaired"}`, 1)
	pod.Node.Heartbeat()
	drain(w)
	equal(t, "AttachmentLost before the reboot", pod.Has(api.ConditionAttachmentLost), true)

	pod.Node.PowerOff()
	pod.Node.PowerOn()
	w.AwaitEvent(pod.PodName, "MountRecovered", pod.Volume.Handle)
	equal(t, "a condition after the reboot", pod.Has(api.ConditionAttachmentLost) || markedFor(pod, pod.Volume), false)
}

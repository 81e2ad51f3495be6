package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

func TestPodOnTheSecondPageHoldsTheDetach(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, noHandBack)
	pod := w.RunPod()
	world.Times(250, func(i int) {
		world.Create(w, w.Admin.CoreV1().Pods(w.Name).Create, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("a-", i)},
			Spec:       corev1.PodSpec{NodeName: pod.Node.Name, Containers: []corev1.Container{{Name: "c", Image: "c"}}},
		})
	})
	pod.Delete().AwaitHeld(api.InUse)
	w.AwaitEvent(pod.Name, "DetachHeld", pod.PodName)
	w.Await("the search for pods that wait", func() bool {
		return len(w.Proxy.Requests(time.Time{}, func(r world.Request) bool { return r.Is(http.MethodGet, w.Name+"/pods") })) > 0
	})
	for _, r := range w.Proxy.Requests(time.Time{}, func(r world.Request) bool { return r.Is(http.MethodGet, "pods") }) {
		contains(t, r.URL.RawQuery, "limit=250", "spec.nodeName")
		equal(t, "a version, for which the API server would ignore the limit", r.URL.Query().Get("resourceVersion"), "")
	}
}

func watchesVAs(r world.Request) bool {
	return strings.HasSuffix(r.URL.Path, "/volumeattachments") && r.URL.Query().Get("watch") != ""
}

func TestWatchThatIsEndedOrThrottledResumesWithoutAList(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	var watches atomic.Int64
	end := make(chan struct{}, 1)
	w.Proxy.On(func(r world.Request) world.Fault {
		if !watchesVAs(r) {
			return world.Fault{}
		}
		if watches.Add(1) == 2 {
			return world.Fault{Status: http.StatusTooManyRequests}
		}
		return world.Fault{End: end}
	})
	w.Start(noWindow)
	for _, next := range []int64{3, 4} {
		// A watch that ends in its first second is rightly followed by a list. The attach shows that this one has begun.
		unused(w).Attach()
		time.Sleep(time.Second)
		end <- struct{}{}
		w.Await("the next watch", func() bool { return watches.Load() >= next })
	}
	drain(w)
	lists := w.Proxy.Requests(time.Time{}, func(r world.Request) bool {
		return r.Is(http.MethodGet, "volumeattachments") && r.URL.Query().Get("limit") == "500" && r.URL.Query().Get("continue") == ""
	})
	equal(t, "full lists", len(lists), 1)
}

func TestWriteThatAPolicyDeniesShowsAndBacksOff(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	a, admission, meta := unused(w), w.Admin.AdmissionregistrationV1(), metav1.ObjectMeta{Name: w.Name}
	world.Create(w, admission.ValidatingAdmissionPolicies().Create, &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{
			ResourceNames: []string{a.Volume.Name},
			RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.Update},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"persistentvolumes"}},
			},
		}}},
		Validations: []admissionv1.Validation{{Expression: "false", Message: "volumes are frozen by the platform team"}},
	}})
	world.Create(w, admission.ValidatingAdmissionPolicyBindings().Create, &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: w.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}},
	})
	w.Await("the policy to apply", func() bool {
		_, err := w.Admin.CoreV1().PersistentVolumes().Patch(w.Ctx(), a.Volume.Name, types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil
	})
	sidecar := w.Start(noWindow, noRetry, longRetry)
	a.Create().AwaitError("frozen by the platform team")
	w.AwaitEvent(a.Name, "WriteRefused", "frozen by the platform team")
	sidecar.AwaitMetric("holdfast_refused_writes_total", 1)
	sidecar.AwaitLog(`retryIn="1h0m0s"`)
	equal(t, "it counts as failing", sidecar.Metric(`holdfast_oldest_failing_seconds{work="attach"}`) > 0, true)
}

func TestHungWritesOfOneNodeDelayNoOther(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar, sick := w.Start(noWindow, "--worker-threads=3"), w.AddNode()
	crowd := world.Each(5, func(int) world.Attachment { return w.AddVolume().On(sick) })
	other, over := unused(w), make(chan struct{})
	release := sync.OnceFunc(func() { close(over) })
	t.Cleanup(release)
	var hung atomic.Int64
	w.Proxy.On(func(r world.Request) (fault world.Fault) {
		if r.Is(http.MethodPatch, "persistentvolumes") && !r.Is(http.MethodPatch, other.Volume.Name) {
			fault.Before = func() { hung.Add(1); <-over }
		}
		return fault
	})
	world.Times(len(crowd), func(i int) { crowd[i].Create() })
	w.Await("every worker to hang", func() bool { return hung.Load() >= 3 })
	other.Attach()
	equal(t, "a write gave way", sidecar.Metric("holdfast_displaced_calls_total") > 0, true)
	release()
	for _, a := range crowd {
		a.AwaitAttached()
	}
}

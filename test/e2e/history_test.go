package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// storyOf returns the events and reasons of a volume's history, but for the holds that a slow API server adds.
func storyOf(v *world.Volume) string {
	var story []string
	for _, e := range v.History() {
		if e.Reason != string(api.FactsUnavailable) {
			story = append(story, strings.TrimSuffix(e.Event+"/"+e.Reason, "/"))
		}
	}
	return strings.Join(story, " ")
}

func TestHistoryTellsHowEpisodesEndedAcrossRestarts(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow)
	pod := handedBack(w)
	entry := pod.Volume.AwaitHistory("HandedBack")
	equal(t, "node", entry.Node, pod.Node.Name)
	contains(t, entry.Message, pod.PodName)
	pod.Attach()
	pod.Volume.AwaitHistory(api.HistoryReattached)
	sidecar.Kill()

	w.Start(noWindow, noHandBack)
	pod.Delete().AwaitHeld(api.InUse)
	pod.Stop()
	pod.AwaitDetached()
	contains(t, pod.Volume.AwaitHistory(api.HistoryDetached).Message, "after a hold of", "node Ready", "wanted by 0 pods")
	equal(t, "history", storyOf(pod.Volume), "HandedBack Reattached DetachHeld/InUse Detached/InUse")
	calls(w, simdriver.Unpublish, 1)
}

func TestLeaderThatStopsWritesItsHistory(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow)
	pod := handedBack(w)
	sidecar.AwaitLog(`"HandedBack"`)
	signalled := time.Now()
	equal(t, "exit code", sidecar.Terminate(), 0)
	// It waits only a second for the API server.
	gaveUp := time.Since(signalled) >= time.Second && strings.Contains(sidecar.Log(), "history that is not written")
	equal(t, "it wrote the history, or tried for a second", storyOf(pod.Volume) == "HandedBack" || gaveUp, true)
}

func TestHistoryHasWhatObserveModeWouldHaveHeld(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, "--detach-gate=observe")
	pod := w.RunPod()
	pod.Delete().AwaitDetached()
	w.Checker.Take(world.NeverInUse)
	contains(t, pod.Volume.AwaitHistory(api.HistoryDetached).Message, "in spite of InUse")
	contains(t, pod.Volume.AwaitHistory("DetachWouldBeHeld").Message, pod.PodName)
	equal(t, "history", storyOf(pod.Volume), "DetachWouldBeHeld/InUse AttachmentLost Detached")
}

func TestHistoryHasDriftAndItsRepair(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, quickSync)
	pod := w.RunPod()
	drop(w, pod.Attachment)
	for _, event := range []string{"AttachmentLost", "AttachmentRepaired"} {
		equal(t, "node of "+event, pod.Volume.AwaitHistory(event).Node, pod.Node.Name)
	}
}

func TestHistoryHasTheEvidenceAgainstALostNode(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, "--reconcile-sync=1h")
	a := unused(w).Attach()
	drop(w, a)
	a.Node.Silence()
	a.AwaitGone()
	contains(t, a.Volume.AwaitHistory(api.HistoryDetached).Message, "kubelet silent")
	contains(t, storyOf(a.Volume), "LostNodeReleased")
}

func TestOrdinaryVolumeCostsNoRequestForHistory(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	a := unused(w).Attach()
	since := time.Now()
	a.Delete().AwaitDetached()
	// Volumes are written in the order in which they came to rest.
	handedBack(w).Volume.AwaitHistory("HandedBack")
	equal(t, "history", storyOf(a.Volume), "")
	equal(t, "requests for its PV", len(w.Proxy.Requests(since, func(r world.Request) bool { return r.Is(r.Method, "persistentvolumes/"+a.Volume.Name) })), 0)
}

func TestHistoryHasADriversErrorWithoutItsSecret(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	role := world.DeployRole(t)
	role.Cluster = append(role.Cluster, world.Rule("", "secrets", "get"))
	startAs(w, w.NewAccount(role), noWindow, noRetry, longRetry)
	world.Create(w, w.Admin.CoreV1().Secrets(w.Name).Create, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "publish"}, StringData: map[string]string{"password": "hunter2"}})
	a := unused(w, func(pv *corev1.PersistentVolume) {
		pv.Spec.CSI.ControllerPublishSecretRef = &corev1.SecretReference{Namespace: w.Name, Name: "publish"}
	}).Attach()
	const words = `"},"$patch":"delete" %s \`
	w.Backend.Always(simdriver.Unpublish, simdriver.Fault{Err: fmt.Errorf("%s\nwrong password hunter2", words)})
	a.Delete()
	contains(t, a.Volume.AwaitHistory("DetachFailed").Message, words+" wrong password [redacted]")
}

func TestRefusedHistoryHindersNothingAndIsWrittenLater(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow)
	w.Proxy.On(func(r world.Request) (fault world.Fault) {
		if r.WritesHistory() {
			fault.Status = http.StatusForbidden
		}
		return fault
	})
	pod := handedBack(w)
	w.Await("two refusals", func() bool { return len(w.Proxy.Requests(time.Time{}, world.Request.WritesHistory)) >= 2 })
	pod.Attach()
	awaitNoRecord(w, pod.Volume)
	w.Proxy.On(nil)
	pod.Volume.AwaitHistory(api.HistoryReattached)
	equal(t, "history", storyOf(pod.Volume), "HandedBack Reattached")
	equal(t, "lines in the log", strings.Count(sidecar.Log(), "Cannot write a volume's history"), 1)
	equal(t, "refused writes", sidecar.Metric("holdfast_refused_writes_total"), 0)
}

func TestHistoryYieldsToARepair(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	slow, quick := w.RunPod(), w.RunPod()
	repair := func(r world.Request) bool {
		return r.Changes() && r.Is(http.MethodPatch, "persistentvolumes/"+slow.Volume.Name)
	}
	hanging, answer := context.WithCancel(t.Context())
	defer answer()
	w.Proxy.On(func(r world.Request) (fault world.Fault) {
		if repair(r) {
			fault.Before = func() { <-hanging.Done() }
		}
		return fault
	})
	since := time.Now()
	slow.Delete()
	w.Await("a write of the hand-back to hang", func() bool { return len(w.Proxy.Requests(since, repair)) > 0 })
	quick.Delete().AwaitGone()
	time.Sleep(5 * time.Second) // beyond the history pause
	// After a minute the sidecar gives up the write, and its history stops yielding.
	early := func(r world.Request) bool { return r.WritesHistory() && r.At.Sub(since) < time.Minute }
	equal(t, "histories written meanwhile", len(w.Proxy.Requests(since, early)), 0)
	answer()
	slow.Volume.AwaitHistory("HandedBack")
	quick.Volume.AwaitHistory("HandedBack")
	calls(w, simdriver.Unpublish, 0)
}

// It has a control plane of its own, because any sidecar with the flag removes any other's taint.
func TestFailedOverNodeIsInTheHistoryOfEachOfItsVolumes(t *testing.T) {
	t.Parallel()
	w := world.New(t, controlplane.Start(t, controlplane.Options{NoControllerManager: true}), world.Options{Profile: simdriver.EBS})
	w.Start(noWindow, failOver)
	node := w.AddNode()
	attachments := world.Each(2, func(int) world.Attachment { return w.AddVolume().On(node).Attach() })
	node.PowerOff()
	for _, a := range attachments {
		equal(t, "node", a.Volume.AwaitHistory("NodeFailedOver").Node, node.Name)
	}
}

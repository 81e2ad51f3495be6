package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// handedBack returns a running pod whose attachment only a record stands for.
func handedBack(w *world.World) *world.Pod {
	w.T.Helper()
	pod := w.RunPod()
	pod.Delete().AwaitGone()
	equal(w.T, "records", len(pod.Volume.Records()), 1)
	return pod
}

func awaitNoRecord(w *world.World, v *world.Volume) {
	w.T.Helper()
	w.Await("the record and its annotations to go", func() bool {
		left := v.PV().Annotations
		delete(left, api.AnnotationHistory)
		return len(left) == 0
	})
}

func TestRecordStandsInUntilANewAttachmentConfirmsIt(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start("--settle-window=1h")
	pod := w.RunPod()
	uid := pod.VA().UID
	pod.Delete().AwaitGone()

	pv, record := pod.Volume.PV(), pod.Volume.Records()[0].Record
	equal(t, "record", fmt.Sprint(record.Version, record.Node, record.NodeID, record.AttachmentUID, record.VolumeUID), fmt.Sprint(1, pod.Node.Name, pod.Node.ID, uid, pv.UID))
	equal(t, "held", pv.Annotations[api.AnnotationHeld], "InUse")
	w.AwaitEvent(pod.PodName, "HandedBack", "InUse", pod.Name)
	stillHeld(w)
	equal(t, "kept", sidecar.Metric("holdfast_kept_attachments"), 1)
	equal(t, "hand-backs", sidecar.Metric("holdfast_hand_backs_total"), 1)

	pod.Attach()
	awaitNoRecord(w, pod.Volume)
	calls(w, simdriver.Unpublish, 0)
	sidecar.AwaitMetric(`holdfast_held_detaches{reason="InUse"}`, 0)
}

// On some drivers the metadata holds storage credentials.
func TestHandBack_ReusesAttachmentMetadataAndNeverExposesIt(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	account := w.NewAccount(world.DeployRole(t))
	sidecar := startAs(w, account, noWindow, "-v=5")
	pod := w.RunPod()
	device := pod.VA().Status.AttachmentMetadata["device"]
	contains(t, device, "/dev/")
	expectNotIn := func(source, text string) {
		t.Helper()
		if strings.Contains(text, device) {
			t.Errorf("%s contains the attachmentMetadata %q:\n%s", source, device, text)
		}
	}
	checkPluginOutput := func() {
		for _, command := range []string{
			"status --driver " + w.Driver, "explain pv/" + pod.Volume.Name, "history pv/" + pod.Volume.Name, "doctor --driver " + w.Driver + " " + account.Name,
		} {
			for _, format := range []string{"", " -ojson"} {
				output := holdfast(w, "", strings.Fields(command+format)...)
				equal(t, command+format+" prints something", output.stdout != "", true)
				expectNotIn(command+format, output.stdout+output.stderr)
			}
		}
	}

	pod.Delete().AwaitGone()
	w.AwaitEvent(pod.PodName, "HandedBack")
	pod.Volume.AwaitHistory("HandedBack")
	checkPluginOutput()
	pod.Attach()
	awaitNoRecord(w, pod.Volume)
	equal(t, "the new VA's metadata", pod.VA().Status.AttachmentMetadata["device"], device)
	calls(w, simdriver.Publish, 1)
	checkPluginOutput()

	expectNotIn("the log", sidecar.Log())
	expectNotIn("the metrics", sidecar.HTTP("/metrics"))
	expectNotIn("an annotation of the VA", fmt.Sprint(pod.VA().Annotations))
	// These requests have every event, condition and report, and every other annotation.
	for _, request := range w.Proxy.Requests(time.Time{}, func(r world.Request) bool { return !r.Is(http.MethodPatch, pod.Name+"/status") }) {
		expectNotIn(request.Method+" "+request.URL.Path, request.Body)
	}
}

func TestRecordHoldsTheVolumeAndItsPVUntilThePodLeaves(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow)
	pod := handedBack(w)
	elsewhere := pod.Volume.On(w.AddNode()).Create()
	sidecar.AwaitMetric(waiting, 1)
	elsewhere.Delete().AwaitGone()
	pod.Volume.Delete()

	// Not even a restart with the gate off lets it go.
	sidecar.Kill()
	w.Start("--detach-gate=off")
	stillHeld(w)
	equal(t, "the PV exists", pod.Volume.PV() != nil, true)
	pod.Stop()
	w.Await("the PV to go", func() bool { return pod.Volume.PV() == nil })
	equal(t, "in the backend", pod.InBackend(), false)
}

func TestRecordShowsItsReasonThoughTheFirstWriteFails(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start("--settle-window=1h", quickRetry)
	pod := handedBack(w)
	var failed atomic.Bool
	w.Proxy.On(func(r world.Request) world.Fault {
		return world.Fault{Fail: r.Changes() && r.Is(http.MethodPatch, "persistentvolumes/"+pod.Volume.Name) && !failed.Swap(true)}
	})
	pod.Stop()
	w.Await("the new reason", func() bool { return pod.Volume.PV().Annotations[api.AnnotationHeld] == "Settling" })
	equal(t, "a write failed", failed.Load(), true)
}

func TestOverrideOnThePVDetachesARecordAndGoesWithIt(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	pod := handedBack(w)
	pod.Volume.Annotate(allow, "allow")
	awaitNoRecord(w, pod.Volume)
	equal(t, "in the backend", pod.InBackend(), false)
	equal(t, "detaches under the pod", len(w.Checker.Take(world.NeverInUse)), 1)
}

func TestOldOverrideOnThePVDoesNotOpenTheGateForANewRecord(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	pod := w.RunPod()
	pod.Volume.Annotate(allow, "allow")
	pod.Delete().AwaitGone()
	stillHeld(w)
}

func TestUnstartedPodGetsAHandBackOnlyIfNoUnpublishCanBeInFlight(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	inherited := unused(w).Inherit(true).Delete()
	w.AddPod(inherited.Volume, inherited.Node, world.Stuck)
	// A node that lists the volume may have a force-deleted pod on it, which is another test's case.
	clearVolumesInUse(w, inherited.Node)
	w.Start(noWindow, quickRetry)
	inherited.AwaitDetached()

	tried := unused(w).Attach()
	w.Backend.On(simdriver.Unpublish, func(simdriver.Call) simdriver.Fault {
		w.Backend.On(simdriver.Unpublish, nil)
		w.AddPod(tried.Volume, tried.Node, world.Stuck)
		return failing
	})
	tried.Delete().AwaitDetached()

	seen := unused(w).Attach()
	w.AddPod(seen.Volume, seen.Node, world.Stuck)
	seen.Delete().AwaitGone()
	equal(t, "records", len(seen.Volume.Records()), 1)
	equal(t, "Unpublish calls", callsFor(w, simdriver.Unpublish, seen.Volume), 0)
}

func TestNoHandBackUnlessEveryConditionHolds(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*world.Pod){
		"another finalizer": func(p *world.Pod) { p.Patch(`{"metadata":{"finalizers":["test/keep"]}}`) },
		"another node ID":   func(p *world.Pod) { p.Node.Rebuild() },
		"node not Ready":    func(p *world.Pod) { p.Node.Silence() },
		"pod terminating":   (*world.Pod).Evict,
		"unreadable record": func(p *world.Pod) { p.Volume.Annotate(api.RecordKey(p.Node.Name), "?") },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, simdriver.EBS)
			sidecar := w.Start(noWindow)
			pod := w.RunPod()
			sidecar.Kill()
			spoil(pod)
			pod.Delete()
			sidecar = w.Start(noWindow)
			pod.AwaitHeld(api.InUse)
			equal(t, "hand-backs", sidecar.Metric("holdfast_hand_backs_total"), 0)
		})
	}
}

func TestHandBack_ReplacesUnattachedVAUnderStartedPod(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	sidecar := w.Start(noWindow)
	pod := w.RunPod()
	sidecar.Kill()
	pod.Patch(`{"status":{"attached":false}}`, "status")
	pod.Delete()
	w.Start(noWindow)
	pod.AwaitGone()
	equal(t, "records", len(pod.Volume.Records()), 1)
	pod.Attach()
	awaitNoRecord(w, pod.Volume)
	calls(w, simdriver.Unpublish, 0)
}

func TestNoHandBackToAPVOfAnotherVolume(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	sidecar := w.Start(noWindow)
	pod := w.RunPod()
	sidecar.Kill()
	replacePV(w, pod.Volume)
	w.Start(noWindow)
	pod.Delete().AwaitHeld(api.InUse)
	equal(t, "records", len(pod.Volume.Records()), 0)
}

func TestRecordIsNotTakenOverUnderAnotherNodeID(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	sidecar := w.Start(noWindow)
	a := unused(w, shareable).Attach()
	pod := w.AddPod(a.Volume, a.Node).AwaitRunning()
	a.Delete().AwaitGone()
	sidecar.Kill()
	a.Node.Rebuild()
	w.Start(noWindow)
	a.Attach()
	pod.Stop()
	awaitNoRecord(w, a.Volume)
	equal(t, "nodes that have the volume", fmt.Sprint(w.Backend.Nodes(a.Volume.Handle)), "["+a.Node.ID+"]")
}

func TestRecordBeingDetachedIsNotTakenOver(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	sidecar := w.Start(noWindow)
	pod := handedBack(w)
	land := block(w, simdriver.Unpublish)
	pod.Stop()
	awaitCalls(w, simdriver.Unpublish, 1)
	sidecar.Kill()

	again := w.AddPod(pod.Volume, pod.Node)
	again.Create()
	w.Start(noWindow, quickRetry).AwaitMetric(waiting, 1)
	calls(w, simdriver.Publish, 1)
	land()
	again.AwaitRunning()
	w.AwaitWhole()
}

func TestUnreadableRecordIsKeptAndReportedAndCausesNoCall(t *testing.T) {
	t.Parallel()
	for value, cause := range map[string]string{`{"version":1,"node":`: "damaged", `{"version":2,"node":{}}`: "later release"} {
		t.Run(cause, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			a := unused(w)
			key := api.RecordKey(a.Node.Name)
			a.Volume.Annotate(key, value)
			sidecar := w.Start(noWindow)
			w.AwaitEvent(a.Volume.Name, "UnreadableRecord", key, cause)
			elsewhere := a.Volume.On(w.AddNode()).Create()
			sidecar.AwaitMetric(waiting, 1)
			equal(t, "unreadable", sidecar.Metric("holdfast_unreadable_records"), 1)
			equal(t, "the record", a.Volume.PV().Annotations[key], value)
			calls(w, simdriver.Publish, 0)
			calls(w, simdriver.Unpublish, 0)

			a.Volume.Patch(fmt.Sprintf(`{"metadata":{"annotations":{%q:null}}}`, key))
			elsewhere.AwaitAttached()
		})
	}
}

func TestRecordFromABackupIsDroppedWithNoCall(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	a := unused(w)
	record := api.Record{Node: a.Node.Name, NodeID: a.Node.ID, AttachmentUID: "old", VolumeUID: "of-another-cluster", Time: metav1.Now()}
	a.Volume.Annotate(api.RecordKey(a.Node.Name), record.Encode())
	w.Start(noWindow)
	awaitNoRecord(w, a.Volume)
	w.AwaitEvent(a.Volume.Name, "ForeignRecordDropped", "does not have the volume there")
	calls(w, simdriver.Unpublish, 0)
}

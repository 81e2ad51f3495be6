package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

// Each file in testdata is a PV, its VA if it had one, and its pod if that was
// marked, as kubectl printed them after the binary of the directory's commit was
// killed. Only names, the UIDs of the PV and pod, and the time of a note that expires are
// variables. Clusters hold such objects, so never edit or regenerate them.

// restore gives a pod's volume what a fixture has stored, and attaches it in the backend.
func restore(w *world.World, fixture string, pod *world.Pod) *world.Pod {
	w.T.Helper()
	hash := func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))[:24] }
	names := map[string]string{
		"WORLD": w.Name, "POD": pod.PodName, "VA": pod.Name, "CLAIM": pod.Volume.Claim,
		"PV": pod.Volume.Name, "PV_UID": string(pod.Volume.PV().UID), "HANDLE": pod.Volume.Handle,
		"NODE": pod.Node.Name, "NODE_ID": pod.Node.ID, "NODE_HASH": hash(pod.Node.Name), "NODE_ID_HASH": hash(pod.Node.ID),
		"DRIVER_HASH": hash(w.Driver)[:8], "HANDLE_HASH": hash(pod.Volume.Handle), "NOW": time.Now().UTC().Format(time.RFC3339),
	}
	if pod.PodName != "" {
		names["POD_UID"] = string(pod.Object().UID)
	}
	text := os.Expand(readFile(w.T, "test/e2e/testdata/"+fixture+".yaml"), func(name string) string { return names[name] })
	pvText, vaText, hasVA := strings.Cut(text, "\n---\n")
	vaText, podText, hasPod := strings.Cut(vaText, "\n---\n")
	w.Backend.Set(pod.Volume.Handle, pod.Node.ID, true)

	var pv corev1.PersistentVolume
	tools.Check(w.T, yaml.UnmarshalStrict([]byte(pvText), &pv))
	pod.Volume.Patch(fmt.Sprintf(`{"metadata":%s}`, must(json.Marshal(metav1.ObjectMeta{Annotations: pv.Annotations, Finalizers: pv.Finalizers}))))
	if hasVA {
		var stored va
		tools.Check(w.T, yaml.UnmarshalStrict([]byte(vaText), &stored))
		pod.Create(func(va *va) {
			va.Annotations, va.Finalizers, va.Spec = stored.Annotations, stored.Finalizers, stored.Spec
		})
		pod.Patch(fmt.Sprintf(`{"status":%s}`, must(json.Marshal(stored.Status))), "status")
		if stored.DeletionTimestamp != nil {
			pod.Delete()
		}
	}
	if hasPod {
		var stored corev1.Pod
		tools.Check(w.T, yaml.UnmarshalStrict([]byte(podText), &stored))
		world.Patch(w, w.Admin.CoreV1().Pods(w.Name).Patch, pod.PodName, fmt.Sprintf(`{"status":%s}`, must(json.Marshal(stored.Status))), "status")
	}
	return pod
}

// mounted returns a running pod of which nothing is stored on a VA or PV. It needs no sidecar.
func mounted(w *world.World, edits ...func(*corev1.PersistentVolume)) *world.Pod {
	w.T.Helper()
	pod := w.AddPod(w.AddVolume(edits...), w.AddNode())
	pod.Inherit(true, func(va *va) { va.Finalizers = nil })
	pod.AwaitRunning().Delete().AwaitGone()
	return pod
}

func withPublishSecret(w *world.World) func(*corev1.PersistentVolume) {
	ref := &corev1.SecretReference{Namespace: w.Name, Name: "publish"}
	world.Create(w, w.Admin.CoreV1().Secrets(ref.Namespace).Create,
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: ref.Name}, StringData: map[string]string{"cloud": "region-b"}})
	return func(pv *corev1.PersistentVolume) { pv.Spec.CSI.ControllerPublishSecretRef = ref }
}

func secretReader(w *world.World) *world.Account {
	role := world.DeployRole(w.T)
	role.Cluster = append(role.Cluster, world.Rule("", "secrets", "get"))
	return w.NewAccount(role)
}

// asked returns the calls for an attachment's volume and node.
func asked(w *world.World, method simdriver.Method, a world.Attachment) []simdriver.Call {
	return slices.DeleteFunc(w.Backend.Calls(method), func(c simdriver.Call) bool { return c.Handle != a.Volume.Handle || c.NodeID != a.Node.ID })
}

// rival asks for a pod's volume on another node, and returns once that VA says that it waits for the pod's.
func rival(w *world.World, pod *world.Pod) world.Attachment {
	w.T.Helper()
	return pod.Volume.On(w.AddNode()).Create().AwaitError(pod.Node.Name)
}

func TestUpgradeDetachesFromASavedAttachmentAlone(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	pod := restore(w, "80bab9f/saved", mounted(w, withPublishSecret(w)))
	pod.Stop()
	forceRemove(w, pod.Volume)
	pod.Node.UnregisterDriver()
	pod.Delete()
	w.Launch(world.Launch{Account: secretReader(w), Args: []string{noWindow}})
	pod.AwaitDetached()
	equal(t, "the Secret", asked(w, simdriver.Unpublish, pod.Attachment)[0].Secrets["cloud"], "region-b")
	calls(w, simdriver.Publish, 0)
}

func TestUpgradeKeepsAVolumeInUseUntilItsPodLeaves(t *testing.T) {
	t.Parallel()
	for _, fixture := range []string{"80bab9f/held", "80bab9f/kept", "80bab9f/kept-publishing", "f88743a/held", "f88743a/kept"} {
		t.Run(fixture, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			pod := restore(w, fixture, mounted(w))
			w.Start(noWindow, noHandBack)
			next := rival(w, pod)
			equal(t, "Publish calls for the other node", len(asked(w, simdriver.Publish, next)), 0)
			calls(w, simdriver.Unpublish, 0)

			pod.Stop()
			next.AwaitAttached()
			pod.AwaitDetached()
			awaitNoRecord(w, pod.Volume)
		})
	}
}

func TestUpgradeKeepsThePVOfARecord(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	pod := restore(w, "80bab9f/kept", mounted(w))
	pod.Volume.Delete()
	w.Start(noWindow)
	drain(w)
	equal(t, "the PV exists", pod.Volume.PV() != nil, true)
	pod.Stop()
	w.Await("the PV to go", func() bool { return pod.Volume.PV() == nil })
	equal(t, "in the backend", pod.InBackend(), false)
}

func TestUpgradeFinishesAHandBack(t *testing.T) {
	t.Parallel()
	for _, fixture := range []string{"80bab9f/held", "80bab9f/kept", "80bab9f/kept-publishing", "f88743a/held", "f88743a/kept"} {
		t.Run(fixture, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			pod := restore(w, fixture, mounted(w))
			w.Start(noWindow)
			pod.AwaitGone()
			equal(t, "records", len(pod.Volume.Records()), 1)
			pod.Attach()
			w.AwaitWhole()
			awaitNoRecord(w, pod.Volume)
			calls(w, simdriver.Unpublish, 0)
		})
	}
}

func TestUpgradeOutwaitsARecordsUnpublishBeforeItPublishes(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	pod := restore(w, "80bab9f/kept-detaching", w.AddPod(w.AddVolume(), w.AddNode()))
	pod.Create()
	began := time.Now()
	w.Start(noWindow)
	pod.AwaitError("an earlier Unpublish")
	w.AwaitWhole()
	equal(t, "Publish waited until the Unpublish could not land", w.Backend.Calls(simdriver.Publish)[0].At.Sub(began) >= 2*time.Minute, true)
}

func TestUpgradeFinishesARepair(t *testing.T) {
	t.Parallel()
	for name, landed := range map[string]bool{"its Publish landed": true, "its Publish was lost": false} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			pod := restore(w, "80bab9f/repairing", mounted(w))
			w.Backend.Set(pod.Volume.Handle, pod.Node.ID, landed)
			w.Start(noWindow)
			pod.Await("repaired", func(va *va) bool { return world.Usable(va) && va.Annotations["holdfast.csi/repairing"] == "" })
			equal(t, "in the backend", pod.InBackend(), true)
			calls(w, simdriver.Unpublish, 0)
		})
	}
}

func TestUpgradeTrustsNoProbeWhileAPublishMayLand(t *testing.T) {
	t.Parallel()
	for fixture, unmarked := range map[string]string{"kept-publishing": "kept", "repairing": "saved"} {
		t.Run(fixture, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			pod, control := restore(w, "80bab9f/"+fixture, mounted(w)), restore(w, "80bab9f/"+unmarked, mounted(w))
			// Probes show both volumes gone, and no repair can bring them back.
			pod.Node.Terminate()
			control.Node.Terminate()
			w.Start(noWindow)
			next := rival(w, pod)
			// The control asks later, so by now probes could have freed both.
			control.Volume.On(w.AddNode()).Attach()
			equal(t, "Publish calls for the other node", len(asked(w, simdriver.Publish, next)), 0)
		})
	}
}

func TestUpgradeOpensAWindowThatNoOldStampSkips(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	pod := restore(w, "060a05a/settling", mounted(w))
	pod.Stop()
	began := time.Now()
	w.Start("--settle-window=5s")
	pod.AwaitDetached()
	equal(t, "it waited out the window", w.Backend.Calls(simdriver.Unpublish)[0].At.Sub(began) >= 5*time.Second, true)
}

func TestUpgradeKeepsTheDiskOfANodeThatTheBrakeHadCaught(t *testing.T) {
	withAndWithoutProbe(t, func(w *world.World) {
		pod := restore(w, "060a05a/outage", mounted(w))
		pod.Node.Vanish()
		pod.ForceDelete()
		// The other nodes of the outage are back.
		w.Start(noWindow).AwaitLog(nodesListed)
		allStillHeld(w, []*world.Pod{pod})
		pod.Node.Register()
		pod.Node.Resume()
		pod.AwaitHeld(api.InUse)
		pod.Stop()
		pod.AwaitDetached()
	})
}

// The second had an Unpublish in flight too, which left no mark because the pods could not be read.
func TestUpgradeOutwaitsAnUnpublishBeforeItHandsBack(t *testing.T) {
	t.Parallel()
	for _, fixture := range []string{"detaching", "unmarked"} {
		t.Run(fixture, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			pod := restore(w, "060a05a/"+fixture, mounted(w))
			began := time.Now()
			w.Start(noWindow)
			pod.AwaitGone()
			equal(t, "it waited until the Unpublish could not land", time.Since(began) >= 2*time.Minute, true)
			pod.Attach()
			w.AwaitWhole()
			calls(w, simdriver.Unpublish, 0)
		})
	}
}

func TestUpgradeKnowsThatARecordIsOlderThanItsNode(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	pod := restore(w, "060a05a/kept", mounted(w))
	w.Start(noWindow)
	next := rival(w, pod)
	stopping := time.Now()
	pod.Stop()
	next.AwaitAttached()
	equal(t, "the unmount had its 20 s", asked(w, simdriver.Unpublish, pod.Attachment)[0].At.Sub(stopping) >= 20*time.Second, true)
	awaitNoRecord(w, pod.Volume)
}

func TestUpgradeDetachesAVolumeThatShowsAgainAfterAPresumedDetach(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	pod := restore(w, "060a05a/presumed", mounted(w))
	pod.Stop()
	w.Start(noWindow, quickSync)
	w.AwaitEvent(pod.Volume.Name, "AttachmentReturned", pod.Node.ID)
	postAwaitedStatus(w, pod.Attachment)
	w.AwaitWhole()
}

func TestUpgradeDeletesARemadeVAWhosePodHasLeft(t *testing.T) {
	w := newManagedWorld(t, simdriver.Cinder)
	// The controller manager must never hear of the pod, or it would delete the VA itself.
	pod := &world.Pod{Attachment: unused(w)}
	restore(w, "060a05a/remade", pod)
	sidecar := w.Start(noWindow)
	pod.AwaitDetached()
	sidecar.AwaitMetric(`holdfast_remade_attachments_total{step="deleted"}`, 1)
}

func TestUpgradeEvictsAPodWithTheOldMarkAlone(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	pod := restore(w, "060a05a/marked", w.AddPod(w.AddVolume(), w.AddNode(), world.Owned))
	sound := restore(w, "80bab9f/saved", w.AddPod(w.AddVolume(), pod.Node, world.Owned)).AwaitRunning()
	w.Start(noWindow, restartPods)
	w.AwaitEvent(pod.PodName, "PodEvicted", pod.Volume.Handle)
	drain(w)
	equal(t, "the pod with no mark is terminating", terminating(sound), false)
}

// f88743a stored no reference status, so the first read supplies one, and the unmount supersedes it.
func TestUpgrade_DetachesVAThatTookOverFromRecordAfterUnmount(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	pod := restore(w, "f88743a/taken-over", mounted(w))
	w.Start(noWindow)
	pod.Await("given a reference status", func(va *va) bool { return va.Annotations[api.AnnotationObservations] != "" })
	pod.Stop()
	pod.Delete().AwaitDetached()
	calls(w, simdriver.Publish, 0)
}

func TestUpgrade_ContinuesOutageHoldFromStoredDuration(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	pod := restore(w, "f88743a/braked", mounted(w))
	pod.Node.Terminate()
	pod.Node.Vanish()
	pod.Stop()
	stored := pod.Volume.History()[0]
	w.Start(noWindow, "--outage-hold=90s")
	pod.AwaitDetached()

	// The fixture has 30s, and the duration is stored in thirds of --outage-hold.
	wasStored := func(duration string) bool {
		return len(w.Proxy.Requests(time.Time{}, func(r world.Request) bool {
			return strings.Contains(r.Body, fmt.Sprintf("%q:%q", api.AnnotationBrakedFor, duration))
		})) > 0
	}
	equal(t, "the hold started again at 0s", wasStored("0s"), false)
	equal(t, "the hold reached 1m0s", wasStored("1m0s"), true)
	equal(t, "the history has the stored entry", slices.ContainsFunc(pod.Volume.History(), func(e api.HistoryEntry) bool { return e.Time.Equal(stored.Time) }), true)
}

func TestUpgrade_EvictsPodWithLostMount(t *testing.T) {
	t.Parallel()
	for _, fixture := range []string{"f88743a/marked", "f88743a/unmarked"} {
		t.Run(fixture, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			pod := restore(w, fixture, w.AddPod(w.AddVolume(), w.AddNode(), world.Owned)).AwaitRunning()
			w.Start(noWindow, restartPods)
			w.AwaitEvent(pod.PodName, "PodEvicted", pod.Volume.Handle)
			equal(t, "the pod has the condition for its volume", markedFor(pod, pod.Volume), true)
			calls(w, simdriver.Publish, 0)
		})
	}
}

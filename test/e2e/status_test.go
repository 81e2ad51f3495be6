package e2e

import (
	"bufio"
	"regexp"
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

func row(a world.Attachment, rest string) string {
	return a.Volume.Claim + " " + a.Node.Name + " " + rest
}

func TestStatusAndExplainShowAllThatIsNotAtRest(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, quickSync, "--timeout=1h")
	healthy, armed, hung, dropped := w.RunPod(), unused(w).Attach(), unused(w).Attach(), w.RunPod()
	_, resume := w.Backend.Stall(hung.Volume.Handle)
	t.Cleanup(resume)
	hung.Delete()
	blocked := w.AddPod(healthy.Volume, w.AddNode())
	blocked.Create()
	w.Backend.Always(simdriver.Publish, failing)
	broken := unused(w).Create()
	drop(w, dropped.Attachment)

	status := "status -n " + w.Name
	awaitOutput(w, status, row(hung, "Detaching SlowCall"), row(blocked.Attachment, "Attaching Waiting"),
		row(broken, "Attaching Error"), row(dropped.Attachment, "Attached Repairing"), dropped.PodName+" has a dead mount, and its volume is not back")
	awaitOutput(w, status+" -o wide", "DRIVER HANDLE CAUSE", broken.Volume.Handle+" the attach to node "+broken.Node.Name+" fails: rpc error: code = Internal desc = the backend is on fire")
	// This comes last, because an unused override lasts only a minute.
	armed.Annotate(allow, "allow")
	awaitOutput(w, status, row(armed, "Attached OverrideSet"))
	awaitOutput(w, "explain "+armed.Name, "Next: the sidecar removes it", allow+"-")
	var parsed listing
	tools.Check(t, yaml.Unmarshal([]byte(holdfast(w, "", "status", "-n", "default", "-A", "--driver", w.Driver, "-o", "YAML").stdout), &parsed))
	equal(t, "items, of which the healthy one is none", len(parsed.Items), 5)
	equal(t, "the age of the call is known", sidecar.Metric("holdfast_oldest_call_seconds") >= 30, true)
	w.Await("the attach to count as failing", func() bool { return sidecar.Metric(`holdfast_oldest_failing_seconds{work="attach"}`) > 0 })
	equal(t, "a detach counts as failing", sidecar.Metric(`holdfast_oldest_failing_seconds{work="detach"}`), 0)

	awaitOutput(w, "explain "+hung.Volume.Handle, "Cause: Unpublish has been under way for")
	awaitOutput(w, "explain volume/"+broken.Volume.Handle, "on fire", "Who: driver", "Next: the attacher calls again")
	awaitOutput(w, "explain -A pod/"+blocked.PodName, healthy.PodName+" has it on node "+healthy.Node.Name, "waiting for VolumeAttachment "+healthy.Name)
	awaitOutput(w, "explain -n "+w.Name+" "+dropped.PodName, "has a dead mount")
	fails(w, "explain vol-nowhere", "is no VolumeAttachment")
	fails(w, "status --driver nobody.csi.test", "--driver")
}

func TestExplainSaysWhyAPodHasNoAttachment(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start("--settle-window=1h")
	leaving := unused(w).Attach().Delete().AwaitHeld(api.Settling)
	explain := "explain -n " + w.Name + " pod/"
	awaitOutput(w, explain+w.AddPod(leaving.Volume, w.AddNode()).PodName, "on "+leaving.Node.Name, "Cause: the detach is held as Settling", "Next: it ends when the settle window closes", "Cause: Settling, as above")

	world.Create(w, w.Admin.CoreV1().PersistentVolumeClaims(w.Name).Create, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "unbound"},
		Spec:       corev1.PersistentVolumeClaimSpec{AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, Resources: corev1.VolumeResourceRequirements{Requests: leaving.Volume.PV().Spec.Capacity}},
	})
	for claim, cause := range map[string]string{"unbound": "is not bound", "misspelt": "does not exist"} {
		awaitOutput(w, explain+w.AddPod(leaving.Volume, leaving.Node, world.Stuck, func(pod *corev1.Pod) {
			pod.Spec.NodeName, pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = "", claim
		}).PodName, claim+" "+cause, "has no node yet")
	}
}

func TestStatusNamesALostNodeRefusedWritesAndASidecarThatIsMissing(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	status, first := "status --driver "+w.Driver, unused(w).Create()
	leadsWith(w, status, "no Holdfast sidecar has ever reported")
	sidecar := w.Start(append([]string{noWindow}, patientElection...)...)
	first.AwaitAttached()
	time.Sleep(2 * time.Second)
	first.Node.Silence()
	awaitOutput(w, status, row(first, "Attached NodeLost"))
	since := decode[struct{ Items []struct{ Since time.Time } }](t, holdfast(w, "", "status", "--driver", w.Driver, "-ojson")).Items[0].Since
	equal(t, "the age is the trouble's", since.After(first.VA().CreationTimestamp.Time), true)
	awaitOutput(w, "explain "+first.Name, "nobody has asked for a detach", "kubectl taint node "+first.Node.Name)

	w.Proxy.On(func(r world.Request) world.Fault {
		return world.Fault{Fail: r.Changes() && strings.HasSuffix(r.URL.Path, "/status")}
	})
	awaitOutput(w, "explain "+unused(w).Create().Name, "the sidecar's writes keep failing")
	sidecar.Terminate()
	leadsWith(w, status, "no attacher is seen to lead")
}

func TestStatusWatchPrintsEachChange(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, noHandBack)
	pod := w.RunPod()
	watch := pluginCommand(w, "status", "--watch", "-n", w.Name)
	lines := bufio.NewScanner(must(watch.StdoutPipe()))
	tools.Check(t, watch.Start())
	defer func() { _, _ = watch.Process.Kill(), watch.Wait() }()
	awaitLine := func(text string) {
		for lines.Scan() {
			if strings.Contains(lines.Text(), text) {
				return
			}
		}
		t.Fatalf("the watch ended without saying %s", text)
	}
	awaitLine("No detach is held")
	pod.Delete()
	awaitLine("InUse")
	pod.Stop()
	awaitLine("No detach is held")
}

func TestApplicationTeamIsToldWhatDelaysItsVolume(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start("--settle-window=1h")
	leaving := unused(w).Attach().Delete()
	w.AwaitEvent(leaving.Volume.Claim, "VolumeDelayed", "cannot leave node "+leaving.Node.Name, "Settling")
	// The controller manager makes no VA for this pod while the old one is there.
	w.AwaitEvent(w.AddPod(leaving.Volume, w.AddNode()).PodName, "VolumeDelayed", leaving.Volume.Claim, "Settling")
	event := w.Events(leaving.Volume.Claim, "VolumeDelayed")[0]
	equal(t, "the namespace", event.Namespace, w.Name)
	equal(t, "the claim's UID, which describe goes by", event.InvolvedObject.UID, leaving.Volume.PV().Spec.ClaimRef.UID)

	healthy := w.RunPod()
	w.Backend.Always(simdriver.Publish, failing)
	broken := w.AddPod(w.AddVolume(), healthy.Node)
	broken.Create()
	w.AwaitEvent(broken.Volume.Claim, "VolumeDelayed", "on fire")
	w.AwaitEvent(broken.PodName, "VolumeDelayed", "on fire")
	equal(t, "events, each given once", len(w.Events("", "VolumeDelayed")), 4)
}

func TestEachUnpublishLeavesOneAuditLineAtTheDefaultLevel(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, noHandBack, "-v=0")
	ordinary, pod := unused(w).Attach(), w.RunPod()
	ordinary.Delete().AwaitDetached()
	pod.Delete().AwaitHeld(api.InUse)
	time.Sleep(time.Second)
	pod.Annotate(allow, "allow")
	pod.AwaitDetached()
	w.Checker.Take(world.NeverInUse)

	lines := regexp.MustCompile(`(?m)^.*\] "Unpublish" .*$`).FindAllString(sidecar.Log(), -1)
	if len(lines) != 2 {
		t.Fatalf("lines for 2 calls: %q", lines)
	}
	contains(t, lines[0], `volume="`+ordinary.Volume.Handle, `claim="`+w.Name+"/"+ordinary.Volume.Claim, `node="`+ordinary.Node.Name, `heldFor="0s"`,
		"node Ready, volume not listed as in use, wanted by 0 pods, probe: published")
	contains(t, lines[1], `heldAs="InUse"`, "overridden by annotation", "wanted by 1 pods")
	equal(t, "the time held is 0", strings.Contains(lines[1], `heldFor="0s"`), false)
}

func TestOnlyADeletionUnderAStartedPodCountsForAnAlert(t *testing.T) {
	t.Parallel()
	for mode, outcome := range map[string]string{"enforce": "handed_back", "observe": "detached"} {
		t.Run(mode, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			sidecar, series := w.Start(noWindow, "--detach-gate="+mode), `holdfast_deletions_in_use_total{outcome="`+outcome+`"}`
			// In a rollout, a pod's successor reaches the same node just as the VA is deleted.
			replaced := unused(w).Attach()
			w.AddPod(replaced.Volume, replaced.Node, world.Stuck)
			replaced.Delete().AwaitGone()
			drain(w)
			equal(t, "after a rollout", sidecar.Metric(series), 0)
			w.RunPod().Delete().AwaitGone()
			sidecar.AwaitMetric(series, 1)
			w.Checker.Take(world.NeverInUse)
		})
	}
}

func TestDriftIsOnlyReportedWithRepairOff(t *testing.T) {
	t.Parallel()
	for name, profile := range map[string]simdriver.Profile{"probe": simdriver.Cinder, "list only": simdriver.GCE} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, profile)
			sidecar := w.Start("--detach-gate=observe", "--repair-drift=false", quickSync)
			pod := w.RunPod()
			drop(w, pod.Attachment)
			writes := len(w.Proxy.Requests(time.Time{}, world.Request.Changes))
			w.AwaitEvent(pod.PodName, "AttachmentLost", "--repair-drift=false")
			awaitMore(w, simdriver.List, 5)
			calls(w, simdriver.Publish, 1)
			equal(t, "writes", len(w.Proxy.Requests(time.Time{}, world.Request.Changes)), writes)
			equal(t, "the pod is marked", pod.Has(api.ConditionAttachmentLost), false)
			equal(t, "times found", sidecar.Metric(`holdfast_drift_total{step="found"}`), 1)
			contains(t, sidecar.Log(), `stale-attachments="off`)

			w.Backend.Set(pod.Volume.Handle, pod.Node.ID, true)
			sidecar.AwaitMetric("holdfast_repairs_pending", 0)
		})
	}
}

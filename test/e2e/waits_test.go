package e2e

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

func TestPodThatWaitsForAnUnmountHasARowAnEventAndACause(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	first := w.RunPod()
	first.ForceDelete() // its kubelet never unmounts
	next := w.AddPod(first.Volume, w.AddNode())

	awaitOutput(w, "status -n "+w.Name, w.Name+"/"+next.PodName+" "+next.Node.Name+" NotUnmounted kubelet", row(first.Attachment, "Attached NotUnmounted"))
	for _, target := range []string{"pod/" + next.PodName, "pvc/" + next.Volume.Claim, "pv/" + next.Volume.Name} {
		output := holdfast(w, "", "explain", "-n", w.Name, target).stdout
		contains(t, strings.Split(output, "\n")[1], "no pod on node "+first.Node.Name+" wants the volume, but its kubelet has not unmounted it")
		equal(t, "times that the cause is said", strings.Count(output, "has not unmounted"), 1)
		equal(t, "it is called at rest", strings.Contains(output, "at rest"), false)
	}
	w.AwaitEvent(next.PodName, "VolumeDelayed", "cannot leave node "+first.Node.Name, "has not been unmounted")
}

func TestPodWhoseMountFailsGetsKubeletsWords(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	pod := w.AddPod(w.AddVolume(), w.AddNode(), world.Stuck)
	pod.Attach()
	for source, message := range map[string]string{"kubelet": "mount failed: bad superblock", "attachdetach-controller": "Multi-Attach error"} {
		world.Create(w, w.Admin.CoreV1().Events(w.Name).Create, &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Name: source}, Type: corev1.EventTypeWarning, Source: corev1.EventSource{Component: source}, Message: message,
			InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: w.Name, Name: pod.PodName, UID: pod.Object().UID}, LastTimestamp: metav1.NewTime(time.Now().Add(time.Duration(len(source)) * time.Second)),
		})
	}
	awaitOutput(w, "status -n "+w.Name, pod.PodName, "kubelet said: mount failed: bad superblock")
}

func TestRepairThatWaitsForAnotherNodeNamesItAndTheWayOut(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, quickSync)
	pod, other := w.RunPod(), w.AddNode()
	w.Backend.Set(pod.Volume.Handle, other.ID, true)
	drop(w, pod.Attachment)
	awaitOutput(w, "explain -n "+w.Name+" pod/"+pod.PodName, "(node "+other.Name+")", "Who: operator", "kubectl holdfast allow pv/"+pod.Volume.Name, "its volume is not back yet")
	w.Backend.Set(pod.Volume.Handle, other.ID, false)
	awaitOutput(w, "status -n "+w.Name, "its volume is back")
}

func TestAdviceForAMissingNodeCanBeFollowed(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	pod := w.RunPod()
	pod.Node.Vanish()
	explain := "explain " + pod.Volume.Name
	awaitOutput(w, explain, "node "+pod.Node.Name+" does not exist", pod.Node.ID)
	equal(t, "it says to taint the missing Node", strings.Contains(holdfast(w, "", strings.Fields(explain)...).stdout, "kubectl taint"), false)
}

func TestHistoryIsPrintedWithNoSidecar(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	pod, other, damaged := w.AddPod(w.AddVolume(), w.AddNode()), w.AddVolume(), w.AddVolume()
	contains(t, holdfast(w, "", "history", pod.Volume.Name).stdout, "Nothing out of the ordinary")
	var history api.History
	history.Add(api.HistoryEntry{Time: time.Now().Add(-50 * time.Hour), Node: "gone-" + w.Name, Event: "DetachHeld", Reason: "Outage", Message: "long ago"})
	for range 2 {
		history.Add(api.HistoryEntry{Time: time.Now().Add(-8 * time.Hour), Node: pod.Node.Name, Event: "DetachHeld", Reason: "InUse", Message: "last\x1b[2J night"})
	}
	pod.Volume.Annotate(api.AnnotationHistory, history.Encode())
	other.Annotate(api.AnnotationHistory, history.Encode())
	damaged.Annotate(api.AnnotationHistory, `{"version":9}`)

	for args, want := range map[string]int{
		"pod/" + pod.PodName: 2, "pvc " + pod.Volume.Claim: 2, pod.Volume.Handle: 2, "node/gone-" + w.Name: 2, "node/" + pod.Node.Name: 2, "": 4,
		other.Name + " --since=1D": 1, other.Name + " --since=3d": 2, other.Name + " --since=90m": 0, other.Name + " --since=2020-01-01": 2,
	} {
		listed := decode[struct{ Entries []api.HistoryEntry }](t, holdfast(w, "", strings.Fields("history -ojson -n "+w.Name+" "+args)...))
		equal(t, "entries of "+args, len(listed.Entries), want)
	}
	awaitOutput(w, "history "+other.Name, "TIME VOLUME NODE EVENT REASON EVIDENCE", "DetachHeld InUse last [2J night (2 times since")
	awaitOutput(w, "history --driver "+w.Driver, w.Driver+" DetachHeld InUse 4 2", w.Driver+" DetachHeld Outage 2 2", "the history of "+damaged.Name+" is unknown, because it is written by a later release")
	for args, cause := range map[string]string{"--since=yesterday": "--since", "--since=-1h": "--since", "pv/nothing": "is no", "--driver=nobody": "--driver"} {
		fails(w, "history "+args, cause)
	}
}

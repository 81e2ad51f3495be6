package e2e

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

func drop(w *world.World, a world.Attachment) { w.Backend.Set(a.Volume.Handle, a.Node.ID, false) }

func TestDriftIsRepaired(t *testing.T) {
	t.Parallel()
	cinder := simdriver.Cinder.Capabilities
	for name, profile := range map[string]simdriver.Profile{
		"list and probe":         simdriver.Cinder,
		"list only":              simdriver.GCE,
		"list omits detached":    simdriver.VSphere,
		"probe only":             {Capabilities: []simdriver.Capability{cinder[0], cinder[1], cinder[3]}},
		"listing larger than 4M": {Capabilities: simdriver.GCE.Capabilities, Padding: 2 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, profile)
			sidecar := w.Start(noWindow)
			pods := w.RunPods(3, w.AddNode())
			sidecar.Kill()
			listings := w.Backend.Count(simdriver.List)
			sidecar = w.Start(noWindow, "--reconcile-sync=1s")
			if name == "list omits detached" {
				// The pod is warned only if its volume was once listed.
				awaitCalls(w, simdriver.List, listings+2)
			}
			drop(w, pods[0].Attachment)
			w.AwaitEvent(pods[0].PodName, "AttachmentLost", "restart the pod")
			sidecar.AwaitMetric(`holdfast_drift_total{step="repaired"}`, 1)
			w.AwaitWhole()
			calls(w, simdriver.Publish, 4)
		})
	}
}

func TestListingFollowsPagesAndHasItsOwnDeadline(t *testing.T) {
	w := newWorld(t, simdriver.GCE)
	pods := world.Each(3, func(int) world.Attachment { return unused(w).Inherit(true) })
	for _, a := range pods {
		drop(w, a)
	}
	w.Backend.First(1, simdriver.List, simdriver.Fault{Delay: 3 * time.Second})
	sidecar := startImpatient(w, noWindow, quickSync, quickRetry, "--max-entries=1")
	sidecar.AwaitMetric(`holdfast_drift_total{step="found"}`, 3)
	equal(t, "failed listings", sidecar.Metric(`holdfast_listings_total{result="failed"}`), 0)
	pages := w.Backend.Calls(simdriver.List)
	equal(t, "it rested as long as it took", pages[3].At.Sub(pages[2].Ended) >= 3*time.Second, true)
}

func TestFailedOrStaleListingChangesNothing(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, quickSync)
	unused(w).Attach()
	attachProbeCount := w.Backend.Count(simdriver.Probe)
	for _, fault := range []simdriver.Fault{failing, {Age: time.Hour}} {
		w.Backend.Always(simdriver.List, fault)
		awaitMore(w, simdriver.List, 3)
	}
	awaitCalls(w, simdriver.Probe, attachProbeCount+2) // the answer to the first has been acted on
	calls(w, simdriver.Publish, 1)
}

func TestCutOffListingCausesPacedProbesAndNoPublish(t *testing.T) {
	t.Parallel()
	// On the shared control plane, every other sidecar would have to read these VAs too.
	plane := controlplane.Start(t, controlplane.Options{NoControllerManager: true})
	w := world.New(t, plane, world.Options{Profile: simdriver.Profile{Capabilities: simdriver.Cinder.Capabilities, ListLimit: 1000}})
	node := w.AddNode()
	// Inline volumes need no PV and no claim, which makes 1,500 of them cheap.
	world.Times(1500, func(i int) {
		handle := fmt.Sprint("vol-", i)
		name := fmt.Sprint(w.Name, "-", i)
		w.Backend.Create(handle)
		w.Backend.Set(handle, node.ID, true)
		attachment := world.NewVA(name, w.Driver, node.Name, "")
		spec := world.NewPV("", w.Driver, handle).Spec
		attachment.Spec.Source.PersistentVolumeName = nil
		attachment.Spec.Source.InlineVolumeSpec = &corev1.PersistentVolumeSpec{PersistentVolumeSource: spec.PersistentVolumeSource, AccessModes: spec.AccessModes}
		attachment.Finalizers = []string{api.Finalizer(w.Driver)}
		attachment.Annotations = map[string]string{api.AnnotationSaved: api.Saved{VolumeHandle: handle, NodeID: node.ID}.Encode()}
		world.Create(w, w.Admin.StorageV1().VolumeAttachments().Create, attachment)
		world.Patch(w, w.Admin.StorageV1().VolumeAttachments().Patch, name, `{"status":{"attached":true}}`, "status")
	})
	w.Start(noWindow, "--reconcile-sync=1h")
	awaitCalls(w, simdriver.Probe, 500)
	probes := w.Backend.Calls(simdriver.Probe)
	equal(t, "paced", probes[499].At.Sub(w.Backend.Calls(simdriver.List)[0].At) > 20*time.Second, true)
	calls(w, simdriver.Publish, 0)
}

func TestDriftIsNotRepairedWhereItWouldDoHarm(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, quickSync, noHandBack, "--release-lost-nodes=false")
	notReady, terminating := w.RunPod(), w.RunPod()
	notReady.Node.Silence()
	terminating.Delete().AwaitHeld(api.InUse)
	drop(w, notReady.Attachment)
	drop(w, terminating.Attachment)
	notReady.AwaitError("to be seen Ready")
	awaitMore(w, simdriver.List, 3)
	calls(w, simdriver.Publish, 2)

	notReady.Node.Resume()
	w.Await("the repair", notReady.InBackend)
	calls(w, simdriver.Publish, 3)
}

func TestRepairWaitsForTheVolumesTurn(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	dropped := unused(w).Inherit(true)
	drop(w, dropped)
	holder := dropped.Volume.On(w.AddNode()).Inherit(true)
	w.Start(noWindow, quickSync)
	awaitMore(w, simdriver.List, 4)
	calls(w, simdriver.Publish, 0)
	holder.Delete()
	w.Await("the repair", dropped.InBackend)
}

func TestUntrustedListOfNodesCausesNoRepair(t *testing.T) {
	w := newWorld(t, simdriver.Hostpath)
	sidecar := w.Start(noWindow, quickSync)
	drain(w)
	equal(t, "off", sidecar.Metric(`holdfast_feature_off{cause="driver",feature="drift-repair"}`), 1)
	calls(w, simdriver.List, 0)
}

func TestUnaccountedAttachmentIsReportedAndLeftAlone(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	v := w.AddVolume()
	w.Backend.Set(v.Handle, "stranger", true)
	sidecar := w.Start(noWindow, quickSync)
	unused(w).Attach()
	w.AwaitEvent(v.Name, "UnaccountedAttachment", "stranger")
	sidecar.AwaitMetric("holdfast_unaccounted_attachments", 1)
	calls(w, simdriver.Unpublish, 0)
}

func TestRepairThatCannotPublishWarnsOnceAndHoldsNothing(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, quickSync, quickRetry)
	pod := w.RunPod()
	pod.Volume.Delete()
	drain(w)
	drop(w, pod.Attachment)
	pod.AwaitError("is being deleted")
	w.AwaitEvent(pod.PodName, "AttachmentLost")
	awaitMore(w, simdriver.List, 3)
	equal(t, "found", sidecar.Metric(`holdfast_drift_total{step="found"}`), 1)
	equal(t, "pending", sidecar.Metric("holdfast_repairs_pending"), 1)
	equal(t, "the mark of a Publish in flight", pod.VA().Annotations[api.AnnotationRepairing], "")
}

func TestVolumeFollowsItsPodToARebuiltInstance(t *testing.T) {
	t.Parallel()
	for name, profile := range map[string]simdriver.Profile{"probe": simdriver.Cinder, "list only": simdriver.GCE} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, profile)
			w.Start(noWindow, quickSync)
			pod := w.RunPod()
			oldID := pod.Node.ID
			pod.Node.Rebuild()
			// This waits until the sidecar knows the new ID.
			w.AddVolume().On(pod.Node).Attach()
			w.Backend.Set(pod.Volume.Handle, oldID, false)
			w.Await("the repair", pod.InBackend)
			equal(t, "saved node ID", pod.VA().Annotations[api.AnnotationNodeID], pod.Node.ID)
			calls(w, simdriver.Unpublish, 0)
		})
	}
}

func TestOneStaleProbeDoesNotGiveUpAFormerNodeID(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	a := unused(w).Inherit(true)
	a.Node.Rebuild()
	w.Backend.First(1, simdriver.List, simdriver.Fault{Age: time.Hour})
	w.Backend.First(1, simdriver.Probe, simdriver.Fault{Age: time.Hour})
	w.Start(noWindow, quickSync)
	a.AwaitError("the former ID")
	calls(w, simdriver.Publish, 0)
}

func TestRepairEndsWithADeletionThatTheWatchHasNotShown(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, quickSync, quickRetry, "--timeout=1h")
	a := unused(w).Attach()
	// The second try fails like the first, so it makes no write that would show the deletion.
	deleted := make(chan struct{})
	var tries atomic.Int64
	w.Backend.On(simdriver.Publish, func(simdriver.Call) simdriver.Fault {
		if tries.Add(1) == 2 {
			return simdriver.Fault{Until: deleted, Err: failing.Err}
		}
		return failing
	})
	drop(w, a)
	awaitCalls(w, simdriver.Publish, 3)
	resume := w.Proxy.StallWatches()
	defer resume()
	a.Delete()
	close(deleted)
	a.AwaitGone()
	calls(w, simdriver.Publish, 3)
}

func TestDropThatANewAttachmentMendsStillMarksThePod(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, "--reconcile-sync=1h")
	awaitCalls(w, simdriver.List, 1)
	pod := w.RunPod()
	drop(w, pod.Attachment)
	pod.Delete().AwaitGone().Attach()
	awaitMarked(w, pod)
}

func TestDiskThatIsDeletedUnderAPodIsNoticed(t *testing.T) {
	t.Parallel()
	for probe, profile := range map[string]simdriver.Profile{"--detach-probe=auto": simdriver.Cinder, ec2Probe: simdriver.EBS} {
		t.Run(probe, func(t *testing.T) {
			w := newWorld(t, profile)
			w.Start(noWindow, quickSync, probe)
			pods := w.RunPods(2, w.AddNode())
			w.Backend.RemoveVolume(pods[0].Volume.Handle)
			w.Await("the mark", func() bool { return pods[0].Has(api.ConditionAttachmentLost) })
			awaitOutput(w, "status -n "+w.Name, row(pods[0].Attachment, "Attached Repairing"), "its volume is not back")
			equal(t, "the other pod is marked", pods[1].Has(api.ConditionAttachmentLost), false)
		})
	}
}

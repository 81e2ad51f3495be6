package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// These are the kinds of ordinary trouble in which a volume must not stay stuck.

var notFound = simdriver.Fault{Err: status.Error(codes.NotFound, "no such volume")}

// onNode gives the calls for one node a fault.
func onNode(w *world.World, node *world.Node, fault simdriver.Fault, methods ...simdriver.Method) {
	for _, method := range methods {
		w.Backend.On(method, func(c simdriver.Call) simdriver.Fault {
			if c.NodeID == node.ID {
				return fault
			}
			return simdriver.Fault{}
		})
	}
}

// withAndWithoutProbe runs a test on a driver that can be asked about a volume, and on one that cannot.
func withAndWithoutProbe(t *testing.T, test func(*world.World)) {
	t.Parallel()
	for name, profile := range map[string]simdriver.Profile{"probe": simdriver.Cinder, "no probe": simdriver.EBS} {
		t.Run(name, func(t *testing.T) { test(newWorld(t, profile)) })
	}
}

func TestRestoredAttachmentOfAMachineThatIsGoneGivesWay(t *testing.T) {
	withAndWithoutProbe(t, func(w *world.World) {
		restored := unused(w)
		restored.Node.Terminate()
		restored.Inherit(false)
		sidecar := w.Start(noWindow, "--release-lost-nodes=false")
		restored.Volume.On(w.AddNode()).Attach()
		restored.AwaitGone()
		w.AwaitEvent(restored.Name, "StaleAttachmentDeleted", "another node waits")
		equal(w.T, "deletions", sidecar.Metric("holdfast_stale_attachment_deletions_total"), 1)
	})
}

func TestDeletedDiskEndsItsDetachOnAHealthyNode(t *testing.T) {
	t.Parallel()
	for name, others := range map[string]int{"the only disk": 0, "one of several": 2} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			w.Start(noWindow, noRetry, longRetry)
			a := unused(w).Attach()
			world.Times(others, func(int) { w.AddVolume() })
			w.Backend.RemoveVolume(a.Volume.Handle)
			w.Backend.Always(simdriver.Unpublish, notFound)
			a.Delete().AwaitGone()
			w.AwaitEvent(a.Name, "DetachedByBackend", "no longer exists")
			calls(w, simdriver.Unpublish, 2)
		})
	}
}

func TestBackendThatSeesNoVolumeProvesNothingAndAlarmsNoPod(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, quickSync, quickRetry, "--retry-interval-max=1s")
	pods, leaving := w.RunPods(3, w.AddNode()), unused(w).Attach()
	w.Backend.Always(simdriver.Probe, notFound)
	w.Backend.Always(simdriver.Unpublish, notFound)
	w.Backend.Always(simdriver.List, simdriver.Fault{NoEffect: true})
	leaving.Delete()
	sidecar.AwaitMetric("holdfast_probe_blind", 1)
	leaving.AwaitHeld(api.ProbeFailed)
	awaitMore(w, simdriver.List, 40) // more than the 10 s that a proof takes
	calls(w, simdriver.Unpublish, 0)
	equal(t, "warnings on pods", len(w.Events("", "AttachmentLost")), 0)
	equal(t, "times that it said so", strings.Count(sidecar.Log(), "knows none of our volumes"), 1)
	calls(w, simdriver.Publish, len(pods)+1)

	w.Backend.On(simdriver.Probe, nil)
	sidecar.AwaitMetric("holdfast_probe_blind", 0)
}

func TestAttachmentOfAPVThatWasMadeAgainUnderANewNameIsReplaced(t *testing.T) {
	t.Parallel()
	for name, guarded := range map[string]bool{"never tried": false, "restored with its finalizer": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			w.Start(noWindow)
			a, bystander := unused(w), unused(w)
			for _, leftover := range []world.Attachment{a, bystander} {
				leftover.Create(func(va *va) {
					if va.Spec.Source.PersistentVolumeName = new("the-old-name"); guarded {
						va.Finalizers = []string{api.Finalizer(w.Driver)}
						va.Annotations = map[string]string{api.AnnotationSaved: api.Saved{VolumeHandle: leftover.Volume.Handle, NodeID: leftover.Node.ID}.Encode()}
					}
				}).AwaitError("the-old-name")
			}
			pod := w.AddPod(a.Volume, a.Node)
			a.AwaitGone().Create()
			pod.AwaitRunning()
			equal(t, "the VA that no pod wants exists", bystander.VA() != nil, true)
		})
	}
}

func TestFreedSlotCutsTheBackoffShort(t *testing.T) {
	w := newWorld(t, simdriver.Profile{Capabilities: simdriver.EBS.Capabilities, OnEC2: true, Slots: 1})
	w.Start(noWindow, noRetry, longRetry)
	first := unused(w).Attach()
	second := w.AddVolume().On(first.Node).Create().AwaitError("AttachmentLimitExceeded")
	first.Delete()
	second.AwaitAttached()
}

func TestOneNodesHungCallsLeaveRoomForOthers(t *testing.T) {
	t.Parallel()
	for _, method := range []simdriver.Method{simdriver.Publish, simdriver.Unpublish} {
		t.Run(string(method), func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			sidecar := w.Start(noWindow, "--timeout=1h", quickRetry)
			sick, over := w.AddNode(), make(chan struct{})
			crowd := world.Each(25, func(int) world.Attachment { return w.AddVolume().On(sick) })
			onNode(w, sick, simdriver.Fault{Until: over}, method)
			world.Times(len(crowd), func(i int) {
				if crowd[i].Create(); method == simdriver.Unpublish {
					crowd[i].AwaitAttached().Delete()
				}
			})
			awaitCalls(w, method, 10)
			drain(w)
			equal(t, "a call was displaced", sidecar.Metric("holdfast_displaced_calls_total") > 0, true)
			close(over)
			world.Times(len(crowd), func(i int) {
				if method == simdriver.Publish {
					crowd[i].AwaitAttached()
				} else {
					crowd[i].AwaitDetached()
				}
			})
		})
	}
}

func TestRefusedProbesBackOffTogether(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	node := w.AddNode()
	world.Times(100, func(int) { w.AddVolume().On(node).Inherit(true) })
	w.Backend.Always(simdriver.List, simdriver.Fault{NoEffect: true})
	w.Backend.Always(simdriver.Probe, simdriver.Fault{Err: status.Error(codes.ResourceExhausted, "slow down")})
	w.Start(noWindow, "--reconcile-sync=1s")
	awaitCalls(w, simdriver.Probe, 1)
	time.Sleep(time.Until(w.Backend.Calls(simdriver.Probe)[0].At.Add(40 * time.Second)))
	if probes := w.Backend.Count(simdriver.Probe); probes > 80 {
		t.Errorf("%d probes in 40 s", probes)
	}
}

func TestAttachesThatWaitTakeNoSlotThoughTheirProbesHang(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, "--probe-deadline=1h", "--worker-threads=2")
	here, there := w.AddNode(), w.AddNode()
	held := world.Each(20, func(int) world.Attachment { return w.AddVolume().On(here).Attach() })
	block(w, simdriver.Probe)
	attachProbeCount := w.Backend.Count(simdriver.Probe)
	world.Times(len(held), func(i int) { held[i].Volume.On(there).Create() })
	sidecar.AwaitMetric(waiting, float64(len(held)))
	awaitCalls(w, simdriver.Probe, attachProbeCount+10)
	w.AddVolume().On(there).Attach()
}

func TestRechecksOfHoldsLeaveRoomForANewDetach(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, "--probe-deadline=1h", paced, slowTurns, noBrake, "--worker-threads=2", "--reconcile-sync=1h")
	nodes := world.Each(8, func(int) *world.Node { return w.AddNode() })
	all := world.Each(40, func(i int) world.Attachment { return w.AddVolume().On(nodes[i%len(nodes)]).Attach() })
	healthy := unused(w).Attach()
	world.Times(len(nodes), func(i int) { nodes[i].Vanish() })
	world.Times(len(all), func(i int) { all[i].Delete() })
	sidecar.AwaitMetric(`holdfast_held_detaches{reason="Unconfirmed"}`, 25)
	awaitCalls(w, simdriver.Unpublish, 15)
	w.Await("the first three nodes' VAs to go", func() bool { return countVAs(w) == 26 })

	var hung atomic.Int64
	never := make(chan struct{})
	defer close(never)
	w.Backend.On(simdriver.Probe, func(c simdriver.Call) simdriver.Fault {
		if c.Handle == healthy.Volume.Handle {
			return simdriver.Fault{}
		}
		hung.Add(1)
		return simdriver.Fault{Until: never}
	})
	w.Await("rechecks to hang", func() bool { return hung.Load() >= 10 })
	healthy.Delete().AwaitDetached()
}

func countVAs(w *world.World) (count int) {
	for _, va := range must(w.Plane.VAs.List(everything)) {
		if va.Spec.Attacher == w.Driver {
			count++
		}
	}
	return count
}

func TestWorkResumesSoonAfterAnOutageOfTheAPIServer(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, noRetry, longRetry)
	leaving, coming := unused(w).Attach(), unused(w)
	var refused atomic.Int64
	w.Proxy.On(func(world.Request) world.Fault { return world.Fault{Fail: refused.Add(1) > 0} })
	leaving.Delete()
	coming.Create()
	w.Await("many requests to fail", func() bool { return refused.Load() > 15 })
	w.Proxy.On(nil)
	leaving.AwaitDetached()
	coming.AwaitAttached()
}

func TestUnimplementedProbeIsNoProbeUnlessOneIsRequired(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Backend.Always(simdriver.Probe, simdriver.Fault{Err: status.Error(codes.Unimplemented, "not really")})
	sidecar := w.Start(noWindow, "--detach-probe=required")
	a := unused(w).Attach().Delete().AwaitHeld(api.ProbeFailed)
	sidecar.Kill()
	sidecar = w.Start(noWindow)
	a.AwaitDetached()
	sidecar.AwaitMetric(`holdfast_feature_off{cause="driver",feature="probe"}`, 1)
}

func TestWithdrawnOverrideTakesTheMarkOffItsRecord(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	pod := handedBack(w)
	w.Backend.Always(simdriver.Unpublish, failing)
	pod.Volume.Annotate(allow, "allow")
	w.AwaitEvent(pod.Volume.Name, "DetachFailed", "on fire")
	pod.Volume.Patch(`{"metadata":{"annotations":{"holdfast.csi/detach":null}}}`)
	w.Await("the record's mark to go", func() bool { return !pod.Volume.Records()[0].Record.Detaching })
	equal(t, "the operator's Unpublish was under the pod", len(w.Checker.Take(world.NeverInUse)) > 0, true)
}

func TestSharedVolumeIsHandedBackOnManyNodesWithTwoWritesEach(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, "--kube-api-qps=1000")
	v := w.AddVolume(shareable)
	pods := world.Each(40, func(int) *world.Pod { return w.AddPod(v, v.On(w.AddNode()).Create().Node).AwaitRunning() })
	// A write of the history can land between two records, and the second then has to be sent again.
	w.Proxy.On(func(r world.Request) world.Fault { return world.Fault{Fail: r.WritesHistory()} })
	since := time.Now()
	world.Times(len(pods), func(i int) { pods[i].Delete() })
	sidecar.AwaitMetric("holdfast_hand_backs_total", float64(len(pods)))
	equal(t, "records", len(v.Records()), len(pods))
	// On a busy machine, one that waits long for the PV may also show a hold.
	equal(t, "writes", len(w.Proxy.Requests(since, func(r world.Request) bool {
		return r.Changes() && (strings.Contains(r.Body, api.RecordPrefix) || strings.Contains(r.Body, "finalizers"))
	})), 2*len(pods))
}

func TestListingThatNeverEndsFails(t *testing.T) {
	w := newWorld(t, simdriver.Profile{Capabilities: simdriver.Cinder.Capabilities, Endless: true})
	w.AddVolume()
	w.Start(noWindow, "--reconcile-sync=1h").AwaitMetric(`holdfast_listings_total{result="failed"}`, 1)
	calls(w, simdriver.List, 101)
}

func TestHugeErrorIsCutShortInTheLog(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, quickSync)
	attached := unused(w).Attach()
	for _, method := range []simdriver.Method{simdriver.Publish, simdriver.Probe, simdriver.List} {
		w.Backend.Always(method, simdriver.Fault{Err: status.Error(codes.Internal, strings.Repeat("x", 2<<20))})
	}
	unused(w).Create().AwaitError("xxx")
	attached.Delete().AwaitHeld(api.ProbeFailed)
	sidecar.AwaitLog("Cannot list")
	for line := range strings.Lines(sidecar.Log()) {
		if len(line) > 4096 {
			t.Fatalf("a line of %d bytes: %.200s", len(line), line)
		}
	}
}

func TestRecordThatCannotBeWrittenLeavesTheAttachmentHeld(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, noRetry, longRetry)
	pod := w.RunPod()
	w.Proxy.On(func(r world.Request) world.Fault {
		return world.Fault{Fail: r.Is(http.MethodPatch, "persistentvolumes")}
	})
	pod.Delete().AwaitHeld(api.InUse)
	w.AwaitEvent(pod.Name, "DetachHeld", "cannot be written")
	pod.Stop()
	pod.AwaitDetached()
}

func TestVolumeThatShowsAgainAfterAPresumedDetachIsDetached(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, "--reconcile-sync=1h")
	a := unused(w).Attach()
	a.Node.Silence()
	w.Backend.Put(a.Node.ID, cloud.Shelved)
	a.AwaitGone()
	w.AwaitEvent(a.Name, "DetachedByBackend")
	sidecar.Kill()

	w.Backend.Put(a.Node.ID, cloud.Running)
	equal(t, "the unshelved server has the volume", a.InBackend(), true)
	w.Start(noWindow, quickSync)
	w.AwaitEvent(a.Volume.Name, "AttachmentReturned", a.Node.ID)
	w.AwaitEvent(a.Volume.Name, "DetachHeld", staleStatus)
	a.Node.Resume()
	awaitNoRecord(w, a.Volume)
	equal(t, "in the backend", a.InBackend(), false)
	equal(t, "reported as a stray", len(w.Events(a.Volume.Name, "UnaccountedAttachment")), 0)
}

func TestVolumeIsSingleNodeIfAnyHolderOrAskerSaysSo(t *testing.T) {
	t.Parallel()
	for _, sharedFirst := range []bool{true, false} {
		t.Run(fmt.Sprint("the holder's PV is shared: ", sharedFirst), func(t *testing.T) {
			w := newWorld(t, simdriver.EBS)
			sidecar := w.Start(noWindow)
			holder := unused(w)
			asker := unused(w, shareable, func(pv *corev1.PersistentVolume) { pv.Spec.CSI.VolumeHandle = holder.Volume.Handle })
			if sharedFirst {
				holder, asker = asker, holder
			}
			holder.Attach()
			asker.Create()
			sidecar.AwaitMetric(waiting, 1)
			holder.Delete()
			asker.AwaitAttached()
			calls(w, simdriver.Publish, 2)
		})
	}
}

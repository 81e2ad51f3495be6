package e2e

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

const (
	failOver    = "--fail-over-stopped-nodes"
	taintsAdded = `holdfast_node_taints_total{step="added"}`
)

// Any sidecar with the flag removes any other's taint, so these run in turn on a control plane of their own.
func TestFailOverStoppedNodes(t *testing.T) {
	t.Parallel()
	plane := controlplane.Start(t, controlplane.Options{NoControllerManager: true})
	for name, test := range map[string]func(*testing.T, *controlplane.Plane){
		"OnlyAStoppedMachineWithOurVolumesIsTainted":                onlyAStoppedMachineWithOurVolumesIsTainted,
		"NoTaintWithoutTheFlagOrItsRole":                            noTaintWithoutTheFlagOrItsRole,
		"MachineThatComesBackBeforeItsTaintGetsNone":                machineThatComesBackBeforeItsTaintGetsNone,
		"MachineThatComesBackAfterItsTaintKeepsWhatItHasMounted":    machineThatComesBackAfterItsTaintKeepsWhatItHasMounted,
		"TaintIsRemovedAfterACrashThoughNoVolumeIsLeft":             taintIsRemovedAfterACrashThoughNoVolumeIsLeft,
		"OperatorsTaintIsLeftAlone":                                 operatorsTaintIsLeftAlone,
		"TwoDriversSidecarsShareOneTaint":                           twoDriversSidecarsShareOneTaint,
		"ShutdownTaintsEvictNothingInAnOutageAndAreFollowedAtAPace": shutdownTaintsEvictNothingInAnOutageAndAreFollowedAtAPace,
		"OwnTaintIsNeitherEvidenceNorAnOverride":                    ownTaintIsNeitherEvidenceNorAnOverride,
		"NoTaintDuringAFreeze":                                      noTaintDuringAFreeze,
	} {
		t.Run(name, func(t *testing.T) { test(t, plane) })
	}
}

func patchesNode(r world.Request) bool { return r.Is(http.MethodPatch, "nodes") }

// failOverAnother returns once the sidecar has looked at every node since the call.
func failOverAnother(w *world.World) {
	w.T.Helper()
	node := unused(w).Attach().Node
	node.PowerOff()
	node.AwaitTaint(world.FailedOver, true)
	node.PowerOn()
	node.AwaitTaint(world.FailedOver, false)
}

func onlyAStoppedMachineWithOurVolumesIsTainted(t *testing.T, plane *controlplane.Plane) {
	w := world.New(t, plane, world.Options{Profile: simdriver.EBS})
	w.Start(noWindow, failOver)
	stopped, silent, ready, empty := unused(w).Attach().Node, unused(w).Attach().Node, unused(w).Attach().Node, w.AddNode()
	other := corev1.Taint{Key: "test/other", Effect: corev1.TaintEffectNoSchedule}
	stopped.Taint(other)
	silent.Silence()
	ready.Taint(world.Shutdown)
	empty.PowerOff()
	stopped.PowerOff()
	stopped.AwaitTaint(world.FailedOver, true)
	w.AwaitEvent(stopped.Name, "NodeFailedOver", "not Ready", world.Shutdown.Key, "no outage")
	contains(t, holdfast(w, "", "explain", "node", stopped.Name).stdout, "the cloud calls it stopped", "Holdfast has tainted it")
	failOverAnother(w)
	for _, node := range []*world.Node{silent, ready, empty} {
		equal(t, node.Name+" is tainted", node.Has(world.FailedOver), false)
	}

	stopped.Untaint(world.Shutdown)
	stopped.AwaitTaint(world.FailedOver, false)
	w.AwaitEvent(stopped.Name, "NodeReturned", "has gone")
	equal(t, "another's taint is there", stopped.Has(other), true)
}

func noTaintWithoutTheFlagOrItsRole(t *testing.T, plane *controlplane.Plane) {
	w := world.New(t, plane, world.Options{Profile: simdriver.Cinder})
	account := w.NewAccount(world.DeployRole(t))
	contains(t, startAs(w, account, noWindow, failOver, "--restart-pods").Log(),
		`fail-over-stopped-nodes="off: missing permission: patch nodes"`, `restart-pods="off: missing permission: create pods/eviction, patch nodes"`)
	contains(t, holdfast(w, "", "doctor", account.Name, "--driver", w.Driver, failOver).stdout, "resources: [nodes], verbs: [patch]")
	contains(t, startAs(w, w.NewAccount(world.DeployRole(t, failOver, "--restart-pods")), noWindow).Log(),
		`fail-over-stopped-nodes="off: --fail-over-stopped-nodes=false"`, `restart-pods="off: --restart-pods=false"`)
}

func machineThatComesBackBeforeItsTaintGetsNone(t *testing.T, plane *controlplane.Plane) {
	// The first is for the fresh read, and the second for the write's precondition.
	for name, returnsAt := range map[string]func(world.Request, *world.Node) bool{
		"before the read":  func(r world.Request, n *world.Node) bool { return r.Is(http.MethodGet, "nodes/"+n.Name) },
		"before the write": func(r world.Request, _ *world.Node) bool { return patchesNode(r) },
	} {
		t.Run(name, func(t *testing.T) {
			w := world.New(t, plane, world.Options{Profile: simdriver.EBS})
			sidecar := w.Start(noWindow, failOver)
			node, back := unused(w).Attach().Node, make(chan struct{})
			comeBack := sync.OnceFunc(func() { node.PowerOn(); close(back) })
			w.Proxy.On(func(r world.Request) world.Fault {
				if returnsAt(r, node) {
					return world.Fault{Before: comeBack}
				}
				return world.Fault{}
			})
			node.PowerOff()
			<-back
			failOverAnother(w)
			equal(t, "taints", sidecar.Metric(taintsAdded), 1)
		})
	}
}

func machineThatComesBackAfterItsTaintKeepsWhatItHasMounted(t *testing.T, plane *controlplane.Plane) {
	for name, leave := range map[string]func(*world.Pod){"its pod is terminating": (*world.Pod).Evict, "its pod has been removed": (*world.Pod).ForceDelete} {
		t.Run(name, func(t *testing.T) {
			w := world.New(t, plane, world.Options{Profile: simdriver.EBS})
			w.Start(noWindow, failOver)
			pod := w.RunPod()
			// The cloud was wrong, and the pod has never stopped.
			pod.Node.Silence()
			pod.Node.Taint(world.Shutdown)
			pod.Node.AwaitTaint(world.FailedOver, true)
			leave(pod)
			resume := w.Proxy.StallWatches()
			pod.Node.Resume()
			pod.Delete()
			resume()
			pod.AwaitHeld(api.InUse).Node.AwaitTaint(world.FailedOver, false)
			w.AwaitEvent(pod.Node.Name, "NodeReturned", "Ready again")
			pod.Stop()
			pod.AwaitDetached()
		})
	}
}

func taintIsRemovedAfterACrashThoughNoVolumeIsLeft(t *testing.T, plane *controlplane.Plane) {
	w := world.New(t, plane, world.Options{Profile: simdriver.EBS})
	sidecar := w.Start(noWindow, failOver, untilEvidence)
	pod := w.RunPod()
	pod.Node.PowerOff()
	pod.Node.AwaitTaint(world.FailedOver, true)
	pod.Stop()
	pod.Delete().AwaitDetached()
	equal(t, "the reason", w.Backend.Calls(simdriver.Unpublish)[0].Reason.String(), "NODE_OUT_OF_SERVICE")
	equal(t, "overrides", sidecar.Metric(`holdfast_overrides_total{kind="taint"}`), 0)
	sidecar.Kill()
	contains(t, holdfast(w, "", "doctor", w.NewAccount(world.DeployRole(t)).Name, "--driver", w.Driver).stdout, pod.Node.Name+": it has Holdfast's")
	pod.Node.PowerOn()
	// The flag has been dropped too, and only its rights are left.
	startAs(w, w.NewAccount(world.DeployRole(t, failOver)), noWindow)
	pod.Node.AwaitTaint(world.FailedOver, false)
}

func noTaintDuringAFreeze(t *testing.T, plane *controlplane.Plane) {
	w := world.New(t, plane, world.Options{Profile: simdriver.EBS})
	driver := addCSIDriver(w)
	holdfast(w, "", "freeze", "--for=1h", driver)
	// No list tells of the freeze.
	w.Proxy.On(func(r world.Request) world.Fault {
		return world.Fault{Fail: strings.HasSuffix(r.URL.Path, "/csidrivers")}
	})
	w.Start(noWindow, failOver)
	node := unused(w).Attach().Node
	node.PowerOff()
	w.Await("three looks", func() bool {
		return len(w.Proxy.Requests(time.Time{}, func(r world.Request) bool { return r.Is(http.MethodGet, "nodes/"+node.Name) })) >= 3
	})
	equal(t, "it is tainted", node.Has(world.FailedOver), false)
	holdfast(w, "", "thaw", driver)
	node.AwaitTaint(world.FailedOver, true)
}

func operatorsTaintIsLeftAlone(t *testing.T, plane *controlplane.Plane) {
	w := world.New(t, plane, world.Options{Profile: simdriver.EBS})
	w.Start(noWindow, failOver)
	before, after := unused(w).Attach().Node, unused(w).Attach().Node
	before.TaintOutOfService()
	before.PowerOff()
	after.PowerOff()
	after.AwaitTaint(world.FailedOver, true)
	after.TaintOutOfService()
	before.PowerOn()
	after.PowerOn()
	failOverAnother(w)
	equal(t, "both are there", before.Has(world.OutOfService) && after.Has(world.OutOfService), true)
}

func twoDriversSidecarsShareOneTaint(t *testing.T, plane *controlplane.Plane) {
	first, second := world.New(t, plane, world.Options{Profile: simdriver.EBS}), world.New(t, plane, world.Options{Profile: simdriver.Cinder})
	one, two := first.Start(noWindow, failOver), second.Start(noWindow, failOver)
	node := unused(first).Attach().Node
	second.AddVolume().On(node).Inherit(true)
	node.PowerOff()
	node.AwaitTaint(world.FailedOver, true)
	failOverAnother(first)
	failOverAnother(second)
	// One sidecar can remove a taint before the other has counted it.
	added := func() float64 { return one.Metric(taintsAdded) + two.Metric(taintsAdded) }
	first.Await("the count of the last taint", func() bool { return added() >= 3 })
	equal(t, "taints, with one more each", added(), 3)

	one.Kill()
	node.PowerOn()
	node.AwaitTaint(world.FailedOver, false)
}

func shutdownTaintsEvictNothingInAnOutageAndAreFollowedAtAPace(t *testing.T, plane *controlplane.Plane) {
	w := world.New(t, plane, world.Options{Profile: simdriver.EBS})
	sidecar := w.Start(noWindow, failOver)
	pods := world.Each(5, func(int) *world.Pod { return w.RunPod() })
	world.Times(len(pods), func(i int) { pods[i].Node.Silence() })
	sidecar.AwaitMetric("holdfast_outage_nodes", 5)
	world.Times(len(pods), func(i int) { pods[i].Node.Taint(world.Shutdown) })
	pods[0].Node.PowerOff()
	pods[0].Delete().AwaitHeld(api.InUse)
	stillHeld(w)
	pods[0].Evict()
	pods[0].AwaitDetached()
	equal(t, "writes to nodes", len(w.Proxy.Requests(time.Time{}, patchesNode)), 0)

	pods[0].Stop()
	sidecar.Kill()
	sidecar = w.Start(noWindow, failOver, noBrake)
	world.Times(len(pods)-1, func(i int) { pods[i+1].Node.AwaitTaint(world.FailedOver, true) })
	writes := w.Proxy.Requests(time.Time{}, func(r world.Request) bool { return patchesNode(r) && strings.Contains(r.Body, api.TaintValue) })
	equal(t, "the fourth has waited", writes[3].At.Sub(writes[0].At) > 5*time.Second, true)
	equal(t, "errors in the log", len(sidecar.Errors()), 0)
}

func ownTaintIsNeitherEvidenceNorAnOverride(t *testing.T, plane *controlplane.Plane) {
	w := world.New(t, plane, world.Options{Profile: simdriver.EBS})
	w.Start(noWindow, untilEvidence)
	pod := w.RunPod()
	pod.Node.Silence()
	pod.Node.Taint(world.FailedOver)
	pod.Delete().AwaitHeld(api.InUse)
	pod.Evict()
	pod.AwaitHeld(api.Unconfirmed)
	stillHeld(w)
	pod.Node.Untaint(world.FailedOver)
}

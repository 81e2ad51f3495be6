package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// staleStatus is in the message of a hold that waits for kubelet's next status.
const staleStatus = "may be older than the last mount"

// postAwaitedStatus waits until the attachment's record is held for a new status, and has its kubelet post one.
func postAwaitedStatus(w *world.World, a world.Attachment) {
	w.T.Helper()
	w.AwaitEvent(a.Volume.Name, "DetachHeld", staleStatus)
	equal(w.T, "Unpublish calls before the new status", len(asked(w, simdriver.Unpublish, a)), 0)
	a.Node.Heartbeat()
}

// The numbers are the steps of docs/restore-etcd.md. The checker fails the test if a disk leaves a node that has it mounted.
func TestRestoreOfEtcdPullsNoDiskAndReturnsAVolumeThatHasMoved(t *testing.T) {
	t.Parallel()
	plane := controlplane.Start(t, controlplane.Options{Durable: true})
	// The two drivers share each stop of the control plane.
	var moves []*move
	for _, driver := range []struct {
		profile simdriver.Profile
		probe   string
	}{{simdriver.Cinder, "--detach-probe=auto"}, {simdriver.EBS, ec2Probe}} {
		w := world.New(t, plane, world.Options{Profile: driver.profile, Managed: true})
		m := &move{w: w, driver: addCSIDriver(w), a: w.AddNode(), b: w.AddNode(), probe: driver.probe}
		m.start()
		m.before, m.stays = w.RunPods(1, m.a)[0], w.RunPods(1, m.b)[0]
		moves = append(moves, m)
	}
	each := func(step func(*move)) {
		for _, m := range moves {
			step(m)
		}
	}
	restore := plane.Snapshot()
	each((*move).happen)

	each(func(m *move) { m.sidecar.Terminate() }) // 1

	// 2
	resume := plane.StopManager()
	restore()

	// 3
	each((*move).start)
	each((*move).freeze)
	plane.Kubectl(t, "annotate", "volumeattachments,pv", "--all", api.AnnotationDetach+"-")
	resume()
	each((*move).bringBack)
}

// move is a volume that is on a in the snapshot, and on b when that is restored.
type move struct {
	w             *world.World
	sidecar       *world.Sidecar
	driver, probe string
	a, b          *world.Node
	// stays is on b throughout, with another volume.
	before, after, stays *world.Pod
}

func (m *move) start() { m.sidecar = m.w.Start(m.probe, "--settle-window=2s", "--reconcile-sync=2s") }

func (m *move) happen() {
	m.before.Stop()
	m.after = m.w.AddPod(m.before.Volume, m.b).AwaitRunning()
	m.w.AwaitWhole()
}

func (m *move) freeze() {
	contains(m.w.T, holdfast(m.w, "", "freeze", "--for=1h", "--reason=etcd restore", m.driver).stdout, "frozen until")
}

func (m *move) bringBack() {
	w, v := m.w, m.before.Volume
	unpublished := func() int {
		return len(slices.DeleteFunc(w.Backend.Calls(simdriver.Unpublish), func(c simdriver.Call) bool { return c.NodeID != m.b.ID }))
	}
	// Kubernetes now knows nothing of the pod that writes on b, and b's status does not list its volume.
	equal(w.T, "the pod on b has an object", m.after.Object() != nil, false)
	equal(w.T, "it has a VA", m.after.VA() != nil, false)
	equal(w.T, "the VA on a says attached", world.Usable(m.before.VA()), true)
	restored := m.before.Readmit()

	// 4
	w.AwaitEvent(v.Name, "UnaccountedAttachment", m.b.Name)
	awaitOutput(w, "status "+m.driver, "Unaccounted", m.b.Name)
	allowed := holdfast(w, "", "allow", "--yes", "pv/"+v.Name)
	equal(w.T, "allow failed", allowed.failed, false)
	w.Await("a record for b", func() bool { return len(v.Records()) == 1 })

	// 6 comes before 5, to show that a stray waits for the report by itself.
	contains(w.T, holdfast(w, "", "thaw", m.driver).stdout, "no longer frozen")
	w.AwaitEvent(v.Name, "DetachHeld", staleStatus)
	m.a.Heartbeat()
	m.b.Heartbeat()
	w.Await("the hold", func() bool { return v.PV().Annotations[api.AnnotationHeld] == string(api.InUse) })
	drain(w)
	equal(w.T, "Unpublish calls for b while it writes", unpublished(), 0)
	equal(w.T, "the disk's nodes", strings.Join(w.Backend.Nodes(v.Handle), ","), m.b.ID)
	m.after.Stop() // b's kubelet ends the pod that the API server does not have
	restored.AwaitRunning()

	// 7
	w.Await("the mark", func() bool { return restored.Has(api.ConditionAttachmentLost) })
	awaitOutput(w, "status "+m.driver, restored.PodName)
	restored.Stop()
	w.AddPod(v, m.a).AwaitRunning()

	w.AwaitWhole()
	equal(w.T, "Unpublish calls for b", unpublished(), 1)
	equal(w.T, "Unpublish calls for the volume that stayed", callsFor(w, simdriver.Unpublish, m.stays.Volume), 0)
	equal(w.T, "its pod is marked", m.stays.Has(api.ConditionAttachmentLost), false)
}

func TestAttacherThatRunsThroughARestoreWaitsForKubeletsReport(t *testing.T) {
	t.Parallel()
	plane := controlplane.Start(t, controlplane.Options{Durable: true})
	w := world.New(t, plane, world.Options{Profile: simdriver.Cinder, Managed: true})
	w.Start(noWindow, quickSync)
	node, v := w.RunPod().Node, w.AddVolume()
	restore := plane.Snapshot()
	pod := w.AddPod(v, node).AwaitRunning()
	plane.StopManager() // its caches would bring the VA back
	restore()

	postAwaitedStatus(w, pod.Attachment)
	w.Await("kubelet's word", func() bool { return v.PV().Annotations[api.AnnotationHeld] == string(api.InUse) })
	calls(w, simdriver.Unpublish, 0)
	pod.Stop()
	awaitNoRecord(w, v)
	equal(t, "the disk is attached", pod.InBackend(), false)
}

// Nobody follows docs/restore-etcd.md here. The two drivers share each stop of the control plane.
func TestRestoreWithPendingDetaches_HoldsUntilNewNodeStatus(t *testing.T) {
	t.Parallel()
	plane := controlplane.Start(t, controlplane.Options{NoControllerManager: true, Durable: true})
	// The long Lease outlasts the stops of the API server.
	elected := startPendingDetaches(t, plane, "--leader-election", "--leader-election-lease-duration=10m", "--leader-election-renew-deadline=9m")
	unelected := startPendingDetaches(t, plane)
	restore := plane.Snapshot()
	elected.mountAgain()
	unelected.mountAgain()
	elected.sidecar.Kill()
	restoredAt := time.Now()
	restore()

	unelected.sidecar.AwaitLog("resource versions went back")
	unelected.expectHeldUntilNewStatus(restoredAt)

	w, leases := elected.w, plane.Admin.CoordinationV1().Leases(metav1.NamespaceSystem)
	renewedAt := world.Get(w, leases.Get, api.LeaseName(w.Driver)).Spec.RenewTime.Time
	w.Await("the restored Lease to be over 2 minutes old", func() bool { return time.Since(renewedAt) > 2*time.Minute+5*time.Second })
	world.Patch(w, leases.Patch, api.LeaseName(w.Driver), `{"spec":{"leaseDurationSeconds":1}}`)
	w.Start(elected.flags...).AwaitLog("etcd may have been restored")
	elected.expectHeldUntilNewStatus(restoredAt)
}

// pendingDetaches has one volume on each of three nodes. Each detach has passed the gate, and its Unpublish fails.
type pendingDetaches struct {
	w       *world.World
	sidecar *world.Sidecar
	flags   []string
	// pods are on a cordoned node, a Ready one with an override, and an unreachable one with the out-of-service taint.
	pods []*world.Pod
}

func startPendingDetaches(t *testing.T, plane *controlplane.Plane, flags ...string) *pendingDetaches {
	w := world.New(t, plane, world.Options{Profile: simdriver.Cinder})
	flags = append(flags, "--settle-window=2s", "--settle-exempt=drained", "--retry-interval-max=2s")
	p := &pendingDetaches{w: w, sidecar: w.Start(flags...), flags: flags, pods: podsOnNewNodes(w, 3)}
	cordoned, allowed, outOfService := p.pods[0], p.pods[1], p.pods[2]
	w.Backend.Always(simdriver.Unpublish, failing)
	cordoned.Node.Cordon()
	outOfService.Node.Die(cloud.Stopped)
	outOfService.Node.Silence()
	outOfService.Node.TaintOutOfService()
	eachPod(p.pods, func(pod *world.Pod) { pod.Stop(); pod.Delete() })
	allowed.Annotate(allow, api.DetachAllow)
	eachPod(p.pods, func(pod *world.Pod) { pod.AwaitError("on fire") })
	return p
}

// mountAgain completes the detaches, and runs a new pod with each volume on the same node.
func (p *pendingDetaches) mountAgain() {
	p.w.Backend.On(simdriver.Unpublish, nil)
	eachPod(p.pods, (*world.Pod).AwaitDetached)
	outOfService := p.pods[2].Node
	outOfService.PowerOn()
	outOfService.Untaint(world.OutOfService)
	p.pods = world.Each(len(p.pods), func(i int) *world.Pod {
		return p.w.AddPod(p.pods[i].Volume, p.pods[i].Attach().Node).AwaitRunning()
	})
}

func (p *pendingDetaches) expectHeldUntilNewStatus(restoredAt time.Time) {
	w, allowed := p.w, p.pods[1]
	w.AwaitEvent(allowed.Name, "OverrideRemoved", "etcd may have been restored")
	eachPod(p.pods, func(pod *world.Pod) { pod.AwaitHeld(api.Unconfirmed) })
	w.AwaitEvent(allowed.Name, "DetachHeld", staleStatus)
	equal(w.T, "the override", allowed.VA().Annotations[allow], "")
	equal(w.T, "the out-of-service taint is restored", p.pods[2].Node.Has(world.OutOfService), true)
	expectHeldSince(w, p.pods, restoredAt)

	eachPod(p.pods, func(pod *world.Pod) { pod.Node.Heartbeat(); pod.Node.TurnReady(); pod.AwaitHeld(api.InUse) })
	expectHeldSince(w, p.pods, restoredAt)
	eachPod(p.pods, func(pod *world.Pod) { pod.Stop(); pod.AwaitDetached() })
}

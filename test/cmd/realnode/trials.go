package main

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/test/incident"
	"github.com/holdfast-csi/holdfast/test/world"
)

// trial is an incident on the real nodes. play returns a few words on what it measured.
type trial struct {
	name  string
	play  func(*scene) string
	flags []string
	// replicaSet owns the writer in the place of a StatefulSet. It makes a successor while the old pod is still there.
	replicaSet bool
	harm       harm
}

// harm is what must happen to the writer's disk. With none, no write may fail.
type harm int

const (
	none harm = iota
	pulled
	lostByBackend
)

var (
	// shipped is what the EBS chart and our values for it give the sidecar.
	shipped = append(slices.Clone(world.EBSChartFlags), "--detach-gate=enforce", "--settle-exempt=drained")
	// With no settle window, only what kubelet has said protects the volume.
	noWindow    = []string{world.NoWindow}
	gateOff     = []string{"--detach-gate=off"}
	restartPods = []string{world.NoWindow, "--restart-pods"}
)

var trials = []trial{
	{name: "there-and-back", play: thereAndBack},
	{name: "drain-after-failover", play: afterFailover((*scene).drain)},
	{name: "karpenter-after-failover", play: afterFailover((*scene).consolidate)},
	{name: "failover", play: healed(failover)},
	{name: "failover-gate-off", play: unprotected(failover), flags: gateOff, harm: pulled},
	{name: "node-stays-away", play: nodeStaysAway},
	{name: "node-stays-away-paced", play: nodeStaysAwayPaced, flags: []string{"--unconfirmed-detach=paced"}, harm: pulled},
	{name: "cut-off", play: cutOff},
	{name: "killed", play: killed, flags: []string{"--fail-over-stopped-nodes"}},
	{name: "paused", play: paused},
	{name: "restore", play: restore},
	{name: "drill", play: drill},

	{name: "scale-to-zero", play: scaleToZero, flags: noWindow},
	{name: "failover-then-zero", play: failoverThenZero, flags: noWindow},
	{name: "outage", play: rejoinWithoutPod, flags: noWindow},
	{name: "by-hand", play: healed(deleteByHand), flags: noWindow},
	{name: "by-hand-gate-off", play: unprotected(deleteByHand), flags: gateOff, harm: pulled},
	{name: "kubelet-restart", play: kubeletRestart, flags: noWindow},
	{name: "force-delete", play: forceDelete, flags: noWindow},
	{name: "dropped", play: dropped, flags: restartPods, harm: lostByBackend},
	{name: "dropped-replicaset", play: dropped, flags: restartPods, harm: lostByBackend, replicaSet: true},
}

// scaleToZero makes the unmount outlast two of kubelet's reports and the gate's 20 s, so that only volumesInUse can hold the detach.
func scaleToZero(c *scene) string { return c.unmountSlowly(25 * time.Second) }

// failoverThenZero is the same on a kubelet that has found the mount while its Node listed no volume.
func failoverThenZero(c *scene) string {
	c.awaitWhole(failover(c))
	time.Sleep(20 * time.Second) // for which the gate doubts a new Node anyway
	return c.unmountSlowly(15 * time.Second)
}

// unmountSlowly deletes the VolumeAttachment as soon as the pod has gone, and so does not leave the wait to the controller manager.
func (c *scene) unmountSlowly(takes time.Duration) string {
	c.home.run(fmt.Sprintf("printf %v >/run/slow-unstage", takes.Seconds()))
	c.scale(0)
	c.Await("the pod to go", func() bool { return c.pod() == nil })
	gone := time.Now()
	if !c.home.hasAnyMount() {
		c.T.Errorf("the unmount was not slow")
	}
	c.volume.Delete().AwaitGone()
	return fmt.Sprintf("the unmount took %.0f s, and the detach %.0f s", takes.Seconds(), time.Since(gone).Seconds())
}

// rejoinWithoutPod ends an outage: the Node and the pod were deleted, and the writer runs until kubelet is back.
func rejoinWithoutPod(c *scene) string {
	c.home.stopKubelet()
	c.home.Vanish()
	c.scale(0)
	world.Delete(c.World, c.Admin.CoreV1().Pods(c.Name).Delete, c.statefulPod())
	c.awaitWrites()
	c.home.startKubelet()
	c.Await("the node to be Ready again", c.home.ready)
	back := time.Now()
	c.volume.Delete()
	c.Await("the unmount", func() bool { return !c.home.hasAnyMount() })
	unmounted := time.Since(back)
	c.volume.AwaitGone()
	return fmt.Sprintf("unmounted %.0f s after the node was Ready, and detached after %.0f s", unmounted.Seconds(), time.Since(back).Seconds())
}

// failover needs a restart of kubelet, which registers its node at no other time.
func failover(c *scene) time.Time {
	return incident.Confuse(c.World, []world.Attachment{c.volume}, func(*world.Node) { c.home.restartKubelet() }, c.home.Node)
}

func deleteByHand(c *scene) time.Time {
	deleted := time.Now()
	c.volume.DeleteAndAwait()
	c.Say("somebody has deleted the VolumeAttachment")
	return deleted
}

func unprotected(cause func(*scene) time.Time) func(*scene) string {
	return func(c *scene) string {
		cause(c)
		return c.awaitFailure()
	}
}

func healed(cause func(*scene) time.Time) func(*scene) string {
	return func(c *scene) string {
		writer := c.awaitWrites()
		took := c.awaitWhole(cause(c))
		c.expectUndisturbed(writer)
		c.restartPod(writer)
		return fmt.Sprintf("whole after %.1f s", took.Seconds())
	}
}

// restartPod shows that kubelet mounts through the VolumeAttachment that has come back.
func (c *scene) restartPod(writer string) {
	c.kubectl("delete", "pod", c.statefulPod(), "--wait=false")
	c.awaitSuccessor(writer)
	c.Say("the pod is restarted, and writes on")
}

// kubeletRestart keeps the VolumeAttachment away until the new kubelet has tried to mount without it.
func kubeletRestart(c *scene) string {
	writer := c.awaitWrites()
	c.Proxy.On(func(r world.Request) world.Fault {
		return world.Fault{Fail: r.Is(http.MethodPost, "volumeattachments")}
	})
	resume := c.Plane.StopManager()
	c.volume.Delete().AwaitGone()
	c.Say("the VolumeAttachment is handed back, and kept from being made again")
	c.home.restartKubelet()
	c.AwaitEvent(c.statefulPod(), "FailedMount", c.volume.Name)
	c.Say("kubelet has restarted, and finds no VolumeAttachment")
	c.awaitWrites()

	c.Proxy.On(nil)
	took := c.awaitWhole(time.Now())
	resume()
	c.expectUndisturbed(writer)
	c.restartPod(writer)
	return fmt.Sprintf("whole %.1f s after Holdfast could write again", took.Seconds())
}

// forceDelete pauses kubelet, so that the old pod writes on beside a successor that has not started.
// The controller manager would then keep the VolumeAttachment, so that is deleted too.
func forceDelete(c *scene) string {
	old := c.awaitWrites()
	c.home.run("killall -STOP kubelet")
	world.Delete(c.World, c.Admin.CoreV1().Pods(c.Name).Delete, c.statefulPod())
	c.Await("the successor", func() bool {
		pod := c.pod()
		return pod != nil && pod.Spec.NodeName == c.home.Name
	})
	c.Say("the pod is force-deleted, and its successor is on the same node")
	c.awaitWhole(deleteByHand(c))
	c.expectUndisturbed(old)

	resumed := time.Now()
	c.home.run("killall -CONT kubelet")
	c.awaitSuccessor(old)
	return fmt.Sprintf("the successor wrote %.0f s after kubelet went on", time.Since(resumed).Seconds())
}

func dropped(c *scene) string {
	old := c.awaitWrites()
	c.Backend.Set(c.volume.Volume.Handle, c.home.ID, false)
	gone := time.Now()
	c.Say("the backend pulls the disk; no VolumeAttachment changes")
	c.Await("the repair", c.volume.InBackend)
	repaired := time.Now()
	c.Say("the disk is back")
	c.awaitSuccessor(old)
	c.Say("a successor writes")
	return fmt.Sprintf("the disk was back after %.0f s, and a successor wrote %.0f s later", repaired.Sub(gone).Seconds(), time.Since(repaired).Seconds())
}

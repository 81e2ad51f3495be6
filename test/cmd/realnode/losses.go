package main

import (
	"fmt"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/world"
)

// watchOver is longer than a turn, a proof and a comparison with the backend.
const watchOver = 70 * time.Second

// stayAway is the failover incident, after which the Node is deleted again. Its machine writes on, and Kubernetes removes its pod.
func (c *scene) stayAway() (writer string) {
	writer = c.awaitWrites()
	failover(c)
	c.home.cutOff()
	c.home.Vanish()
	c.kubectl("uncordon", c.spare.Name)
	c.Say("the Node is deleted again, and its kubelet cannot reach the API server")
	c.Await("a successor", func() bool {
		pod := c.pod()
		return pod != nil && pod.Spec.NodeName == c.spare.Name
	})
	c.Say("Kubernetes has removed the pod, and its successor waits on %s", c.spare.Name)
	return writer
}

func nodeStaysAway(c *scene) string {
	c.expectHeld(c.stayAway())
	c.home.terminate()
	took := c.awaitMove(time.Now())
	c.replaceSpare()
	return fmt.Sprintf("held; moved %.0f s after the machine was terminated", took.Seconds())
}

func nodeStaysAwayPaced(c *scene) string {
	c.stayAway()
	failure := c.awaitFailure()
	c.home.terminate()
	c.awaitMove(time.Now())
	c.replaceSpare()
	return failure
}

// expectHeld waits until nothing but the lack of evidence keeps the disk under its writer, and sees that it stays.
func (c *scene) expectHeld(writer string) {
	c.awaitStatus(string(api.Unconfirmed))
	c.Say("the detach is held as Unconfirmed")
	time.Sleep(watchOver)
	c.expectUndisturbed(writer)
}

// cutOff takes the controller manager's own six minutes.
func cutOff(c *scene) string {
	writer, lost := c.awaitWrites(), c.home
	lost.cutOff()
	lost.awaitLost()
	c.kubectl("uncordon", c.spare.Name)
	c.kubectl("delete", "pod", c.statefulPod(), "--force")
	deleted := time.Now()
	c.expectHeld(writer)
	stayed, off := time.Since(deleted), time.Now()
	lost.powerOff()
	lost.Taint(world.Shutdown)
	took := c.awaitMove(off)
	lost.powerOn()
	return fmt.Sprintf("stayed for %.0f s; moved %.0f s after the power-off", stayed.Seconds(), took.Seconds())
}

func killed(c *scene) string {
	c.kubectl("uncordon", c.spare.Name)
	c.sidecar.AwaitMetric("holdfast_settle_window_remaining_seconds", 0)
	lost, died := c.home, time.Now()
	lost.powerOff()
	// On EC2, Holdfast does not wait for the cloud's taint.
	if c.Await("the move, or Kubernetes to notice", func() bool { return !lost.ready() || c.ledger.read().node != lost.Name }); !lost.ready() {
		lost.Taint(world.Shutdown)
	}
	took := c.awaitMove(died)
	lost.powerOn()
	lost.AwaitTaint(world.FailedOver, false)
	return fmt.Sprintf("moved %.0f s after the kill", took.Seconds())
}

func paused(c *scene) string {
	writer := c.awaitWrites()
	c.kubectl("uncordon", c.spare.Name)
	resume, end := c.home.pause(), time.After(2*time.Minute)
	c.home.awaitLost()
	<-end
	resume()
	c.home.awaitReady()
	c.Say("the guest goes on, and is Ready again")
	c.expectUndisturbed(writer)
	return "the same writer went on"
}

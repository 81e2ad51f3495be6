package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/test/world"
)

const roundTrips = 10

// awaitMove returns once the writer's successor writes on the other node, which is then its home, and how long after since that was.
func (c *scene) awaitMove(since time.Time) time.Duration {
	c.Await("a successor to write on "+c.spare.Name, func() bool { return c.ledger.read().node == c.spare.Name })
	took := time.Since(since)
	c.home, c.spare = c.spare, c.home
	c.Say("a successor writes on %s, after %.0f s", c.home.Name, took.Seconds())
	return took
}

func (c *scene) drain() time.Duration {
	c.kubectl("uncordon", c.spare.Name)
	began := time.Now()
	c.kubectl("drain", c.home.Name)
	return c.awaitMove(began)
}

func thereAndBack(c *scene) string {
	var took []time.Duration
	for range 2 * roundTrips {
		took = append(took, c.drain())
		c.awaitWrites()
	}
	slices.Sort(took)
	return fmt.Sprintf("%d moves: median %.0f s, longest %.0f s", len(took), took[len(took)/2].Seconds(), slices.Max(took).Seconds())
}

// afterFailover has a move made in the settle window, which must not delay it.
func afterFailover(move func(*scene) time.Duration) func(*scene) string {
	return func(c *scene) string {
		c.Plane.FailOver()
		c.Say("the controller manager has failed over")
		took := move(c)
		if exempted := c.Events(c.volume.Name, "SettleExempted"); len(exempted) == 0 || len(c.Events(c.volume.Name, "DetachHeld")) > 0 {
			c.T.Errorf("the detach was held, or came after the settle window")
		}
		return fmt.Sprintf("moved in %.0f s", took.Seconds())
	}
}

// consolidate does as Karpenter does: no cordon, an eviction, and the machine's end once its VolumeAttachments have gone.
func (c *scene) consolidate() time.Duration {
	c.kubectl("uncordon", c.spare.Name)
	began := time.Now()
	c.home.Condemn()
	c.Do(func(ctx context.Context) error {
		return c.Admin.CoreV1().Pods(c.Name).EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: c.statefulPod(), Namespace: c.Name}})
	})
	c.volume.AwaitGone()
	c.home.terminate()
	c.home.Vanish()
	took := c.awaitMove(began)
	c.replaceSpare()
	return took
}

// restore follows docs/restore-etcd.md, whose steps the numbers are.
func restore(c *scene) string {
	c.sidecar.Terminate()
	resume := c.Plane.StopManager()
	putBack := c.Plane.Snapshot()
	resume()
	c.start()
	c.Say("etcd has a snapshot, with the writer on %s", c.home.Name)
	c.drain()
	c.awaitWrites()

	c.sidecar.Terminate()          // 1
	resume = c.Plane.StopManager() // 2
	putBack()
	restored := time.Now()
	c.start() // 3
	c.holdfast("freeze", "--for=1h", "--reason=etcd restore")
	resume()
	c.Say("etcd is restored, and detaches are frozen")
	c.awaitStatus("Unaccounted") // 4
	c.holdfast("allow", "--yes", "pv/"+c.volume.Volume.Name)
	for _, g := range []*guest{c.home, c.spare} { // 5
		c.Await(g.Name+" to report", func() bool {
			return slices.ContainsFunc(g.object().Status.Conditions, func(condition corev1.NodeCondition) bool {
				return condition.Type == corev1.NodeReady && condition.LastHeartbeatTime.After(restored)
			})
		})
	}
	c.Say("both nodes have reported")
	c.holdfast("thaw") // 6
	c.Say("the attachment that nothing accounts for is allowed, and the freeze is lifted")
	c.Await("the repair", c.volume.InBackend)
	c.awaitWhole(restored)
	restarted := ""
	if strings.Contains(c.holdfast("status"), "dead mount") { // 7
		c.kubectl("delete", "pod", c.statefulPod(), "--wait=false")
		restarted = ", once its pod was restarted"
	}
	return fmt.Sprintf("the writer was back %.0f s after the restore%s", c.awaitMove(restored).Seconds(), restarted)
}

// awaitStatus waits until the plugin's status has a text.
func (c *scene) awaitStatus(text string) {
	c.Await("the status to say "+text, func() bool {
		time.Sleep(2 * time.Second)
		return strings.Contains(c.holdfast("status"), text)
	})
}

// drill plays the provisioner for the plugin's claim.
func drill(c *scene) string {
	c.Plane.Kubectl(c.T, "label", "namespace", c.Name, "pod-security.kubernetes.io/enforce=restricted")
	defer c.Plane.Kubectl(c.T, "label", "namespace", c.Name, "pod-security.kubernetes.io/enforce-")
	world.Create(c.World, c.Admin.StorageV1().StorageClasses().Create, &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: c.Name}, Provisioner: c.Driver})
	provisioned := make(chan *world.Volume, 1)
	go c.Await("the drill's claim", func() bool {
		claims, err := c.Admin.CoreV1().PersistentVolumeClaims(c.Name).List(c.Ctx(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=holdfast-drill"})
		if err != nil || len(claims.Items) == 0 {
			return false
		}
		provisioned <- c.Provision(&claims.Items[0], func(pv *corev1.PersistentVolume) { pv.Spec.StorageClassName = c.Name })
		return true
	})
	verdict := c.holdfast("drill", "--yes", "--storage-class", c.Name, "--image", image)
	scratch := (<-provisioned).On(c.home.Node)
	c.Await("the scratch volume's detach", func() bool { return !scratch.InBackend() })
	c.expectClean(scratch.Volume.Handle)
	return verdict
}

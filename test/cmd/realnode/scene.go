package main

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// scene is one trial: a sidecar, a new volume, and a writer on it. The spare node is cordoned until the trial wants it.
type scene struct {
	*stage
	flags   []string
	sidecar *world.Sidecar
	// volume is on the node where the writer begins.
	volume world.Attachment
	scale  func(replicas int)
}

func (s *stage) newScene(replicaSet bool, flags []string) *scene {
	c := &scene{stage: s, flags: flags, volume: s.AddVolume().On(s.home.Node)}
	c.start()
	s.ledger.reset()
	s.kubectl("uncordon", s.home.Name)
	s.spare.Cordon()
	c.deploy(replicaSet)
	c.awaitWrites()
	c.Say("the writer has acknowledged its first records")
	return c
}

func (c *scene) start() { c.sidecar = c.Start(c.flags...) }

func (c *scene) statefulPod() string { return c.volume.Volume.Claim + "-0" }

func (c *scene) pod() *corev1.Pod {
	return world.Get(c.World, c.Admin.CoreV1().Pods(c.Name).Get, c.statefulPod())
}

func (c *scene) deploy(replicaSet bool) {
	meta := metav1.ObjectMeta{Name: c.volume.Volume.Claim, Labels: map[string]string{"app": c.volume.Volume.Claim}}
	selector := &metav1.LabelSelector{MatchLabels: meta.Labels}
	pod := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels}, Spec: corev1.PodSpec{
		HostNetwork: true,
		Containers: []corev1.Container{{
			Name: "writer", Image: image, ImagePullPolicy: corev1.PullNever, Args: []string{"write", "/data/records", ledgerInside},
			VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}},
		}},
		Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: c.volume.Volume.Claim},
		}}},
	}}
	owner := "statefulset/" + meta.Name
	if replicaSet {
		owner = "replicaset/" + meta.Name
		world.Create(c.World, c.Admin.AppsV1().ReplicaSets(c.Name).Create, &appsv1.ReplicaSet{ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{Selector: selector, Template: pod}})
	} else {
		world.Create(c.World, c.Admin.AppsV1().StatefulSets(c.Name).Create, &appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{Selector: selector, Template: pod}})
	}
	c.scale = func(replicas int) { c.kubectl("scale", owner, fmt.Sprint("--replicas=", replicas)) }
}

// awaitWrites returns once ten more records are acknowledged, and who wrote them.
func (c *scene) awaitWrites() (writer string) {
	from := c.ledger.read().acknowledged
	c.Await("the writer to write", func() bool { return c.ledger.read().acknowledged >= from+10 })
	return c.ledger.read().writer
}

// awaitSuccessor waits until another process writes.
func (c *scene) awaitSuccessor(old string) {
	c.Await("a successor to write", func() bool { return c.ledger.read().writer != old })
}

// awaitWhole waits until the volume has a live VolumeAttachment and no record, and returns how long after since that was.
func (c *scene) awaitWhole(since time.Time) time.Duration {
	c.Await("the volume to be whole", func() bool { return world.Usable(c.volume.Cached()) && len(c.volume.Volume.Records()) == 0 })
	c.Say("the volume is whole")
	return time.Since(since)
}

// awaitFailure returns the first failed write's error.
func (c *scene) awaitFailure() string {
	c.Await("a write to fail", func() bool { return c.ledger.read().failures > 0 })
	return c.ledger.read().failure
}

func (c *scene) expectUndisturbed(writer string) {
	unpublished := slices.ContainsFunc(c.Backend.Calls(simdriver.Unpublish), func(call simdriver.Call) bool { return call.Handle == c.volume.Volume.Handle })
	if now := c.awaitWrites(); now != writer || unpublished {
		c.T.Errorf("the writer was %s and is %s, or its volume has had an Unpublish", writer, now)
	}
}

// end scales to zero, and returns the tally once the disk is out, with what is missing on it.
func (c *scene) end(harm harm) tally {
	c.scale(0)
	// Until then the controller manager may attach the volume again.
	c.Await("the node to be rid of the volume", func() bool {
		status := c.home.object().Status
		return len(status.VolumesInUse)+len(status.VolumesAttached) == 0 && !c.home.hasAnyMount()
	})
	c.home.Cordon() // so that no settle window is waited out
	c.AwaitWhole()
	c.Say("the writer is scaled to zero, and the volume is detached")
	c.sidecar.Terminate()
	if harm == none {
		c.expectClean(c.volume.Volume.Handle)
	}
	tally := c.ledger.read()
	tally.lost += max(0, tally.acknowledged-c.stored(c.volume.Volume.Handle))
	return tally
}

package e2e

import (
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/incident"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// The scripts are in package incident, which the demo shares.

// TestFailovers has a control plane of its own, because it kills the controller manager.
func TestFailovers(t *testing.T) {
	t.Parallel()
	plane := controlplane.Start(t, controlplane.Options{})
	scene := func(t *testing.T, profile simdriver.Profile) *world.World {
		return world.New(t, plane, world.Options{Profile: profile, Managed: true})
	}
	t.Run("the gate off loses every volume", func(t *testing.T) {
		w := scene(t, simdriver.Cinder)
		incident.FailoverUnprotected(w)
		equal(t, "volumes detached in use", len(w.Checker.Take(world.NeverInUse)), incident.Pods)
	})
	t.Run("failover on Cinder", func(t *testing.T) { incident.Failover(scene(t, simdriver.Cinder)) })
	t.Run("failover on EBS", func(t *testing.T) { incident.Failover(scene(t, simdriver.EBS)) })
	t.Run("nodes-stay-away", func(t *testing.T) { incident.NodesStayAway(scene(t, simdriver.Cinder)) })
	t.Run("in direct mode", func(t *testing.T) {
		for name, play := range map[string]func(*world.World, ...string) time.Duration{
			"failover": incident.Failover, "nodes-stay-away": incident.NodesStayAway, "behind-our-back": incident.BehindOurBack,
		} {
			t.Run(name, func(t *testing.T) {
				w := scene(t, simdriver.CinderDirect)
				w.StartNodePlugin()
				play(w)
			})
		}
	})
	t.Run("an unwanted attachment outlives a failover", func(t *testing.T) {
		w := scene(t, simdriver.Cinder)
		w.Start(noWindow)
		left := unused(w).Attach()
		plane.FailOver()
		pod := w.AddPod(left.Volume, w.AddNode())
		pod.AwaitError("waiting for VolumeAttachment " + left.Name)
		// Until this report, the new controller manager takes the volume as mounted there.
		left.Node.Heartbeat()
		pod.AwaitRunning()
		w.AwaitWhole()
	})
	// With --reconcile-sync so long, only the open window can bring the comparison about.
	t.Run("behind-our-back on Cinder", func(t *testing.T) { incident.BehindOurBack(scene(t, simdriver.Cinder), "--reconcile-sync=1h") })
	t.Run("behind-our-back on EBS", func(t *testing.T) {
		incident.BehindOurBack(scene(t, simdriver.EBS), "--reconcile-sync=1h", "--detach-probe=ec2")
	})
}

func TestDeletedInstance(t *testing.T) {
	incident.DeletedInstance(newManagedWorld(t, simdriver.Cinder))
}

func TestDeletedInstanceOnEBS(t *testing.T) {
	incident.DeletedInstance(newManagedWorld(t, simdriver.EBS), "--detach-probe=ec2")
}

func TestDeletedInstanceInDirectMode(t *testing.T) {
	w := newManagedWorld(t, simdriver.CinderDirect)
	w.StartNodePlugin()
	incident.DeletedInstance(w)
}

func TestStillInUse(t *testing.T) { incident.StillInUse(newManagedWorld(t, simdriver.EBS)) }

func TestRacingFinalizers(t *testing.T) {
	incident.RacingFinalizers(newManagedWorld(t, simdriver.Cinder))
}

func TestDeletedByHand(t *testing.T) { incident.DeletedByHand(newManagedWorld(t, simdriver.EBS)) }

func TestStoppedMachine(t *testing.T) {
	t.Parallel()
	plane := controlplane.Start(t, controlplane.Options{Controllers: incident.Evictors})
	incident.StoppedMachine(world.New(t, plane, world.Options{Profile: simdriver.EBS, Managed: true}), "--unconfirmed-detach=hold")
}

func TestOutage(t *testing.T) { incident.Outage(newManagedWorld(t, simdriver.Cinder)) }

func TestOutageWithNoProbe(t *testing.T) { incident.Outage(newManagedWorld(t, simdriver.EBS)) }

func TestHungThenStopped(t *testing.T) {
	incident.HungThenStopped(newManagedWorld(t, simdriver.Cinder))
}

func TestHungThenStoppedOnEBS(t *testing.T) {
	incident.HungThenStopped(newManagedWorld(t, simdriver.EBS), ec2Probe)
}

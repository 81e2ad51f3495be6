// Package incident replays the incidents that Holdfast exists for. The tests
// and the demo run the same scripts.
package incident

import (
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// Incident is a script for a world. It starts Holdfast with the given
// flags, fails if the outcome is wrong, and returns the time that healing took.
type Incident struct {
	Name, Story string
	Play        func(w *world.World, flags ...string) time.Duration
	// Controllers are those that it needs in the controller manager.
	Controllers []string
	// Unmanaged is true if Play creates and deletes the VolumeAttachments itself.
	Unmanaged bool
}

// All lists the incidents.
func All() []Incident {
	return []Incident{
		{Name: "failover", Story: "a new controller manager deletes the VolumeAttachments of 30 running pods", Play: Failover},
		{Name: "behind-our-back", Story: "the backend drops 31 volumes, and no VolumeAttachment changes", Play: BehindOurBack},
		{Name: "deleted-instance", Story: "an instance is deleted, and its pods move", Play: DeletedInstance},
		{Name: "still-in-use", Story: "volumes are wanted on a new node while the old one still detaches", Play: StillInUse},
		{Name: "racing-finalizers", Story: "other controllers edit the finalizers of 60 volumes while Holdfast does", Play: RacingFinalizers},
		{Name: "deleted-by-hand", Story: "somebody deletes the VolumeAttachments of 30 running pods", Play: DeletedByHand},
		{Name: "stopped-machine", Story: "a machine is stopped with its volumes attached, and later started", Play: StoppedMachine, Controllers: Evictors},
		{Name: "outage", Story: "20 of 24 nodes vanish while their machines run on", Play: Outage},
		{Name: "nodes-stay-away", Story: "three Nodes are deleted around a failover, and stay away while their machines run on", Play: NodesStayAway},
		{Name: "hung-then-stopped", Story: "the pods of a hung machine are force-deleted, and later it is stopped", Play: HungThenStopped},
	}
}

// OnRealDrivers lists the incidents in which the driver has a part.
func OnRealDrivers() []Incident {
	return slices.DeleteFunc(All(), func(i Incident) bool { return i.Name == "racing-finalizers" })
}

// start shortens the settle window along with the controller manager's timers.
func start(w *world.World, flags []string) *world.Sidecar {
	if !w.Plane.DefaultTimers {
		flags = slices.Concat([]string{"--settle-window=5s"}, flags)
	}
	return w.Start(flags...)
}

func awaitWindow(w *world.World, sidecar *world.Sidecar) {
	sidecar.AwaitMetric("holdfast_settle_window_remaining_seconds", 0)
	w.Say("the settle window has closed")
}

func expectNoUnpublish(w *world.World) {
	if calls := w.Backend.Count(simdriver.Unpublish); calls > 0 {
		w.T.Errorf("the driver got %d Unpublish calls, and should have got none", calls)
	}
}

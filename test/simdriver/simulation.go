package simdriver

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// leastTime is how long an attach or detach takes that no fault delays.
const leastTime = 10 * time.Millisecond

// simulation is a cloud, and a driver for it.
type simulation struct {
	t                                     tools.T
	profile                               Profile
	env                                   []string
	revoked, misdirected, instancesDenied atomic.Bool

	mu       sync.Mutex
	volumes  map[string]*volume
	machines map[string]cloud.State
	// slots counts the volumes of each machine, in any phase.
	slots map[string]int
	// inFlight has the volume and node of each call that the EBS driver is in.
	inFlight sets.Set[[2]string]
	plug     func(handle, nodeID string, in bool)
	// standbyMachines are in ec2.StandbyZone.
	standbyMachines sets.Set[string]
	// unregisteredMachines have no connector properties, which direct mode requires.
	unregisteredMachines sets.Set[string]
}

// phase is the state of a volume on one machine, in EC2's words.
type phase string

const (
	detached  phase = ""
	attaching phase = "attaching"
	attached  phase = "attached"
	detaching phase = "detaching"
	// unstaged is direct mode's phase between Publish and NodeStageVolume.
	unstaged phase = "unstaged"
)

type volume struct {
	handle string
	on     map[string]phase
	// moving has the change that is under way on each machine.
	moving map[string]*move
	stall  *stall
	// history has the phases before each change.
	history []change
	// attachmentIDs has the ID of the latest attachment to each machine.
	attachmentIDs map[string]string
	// operation is the status that StartOperation has set, or "".
	operation cloud.VolumeStatus
	// completingCount is the number of CompleteAttachment calls in progress.
	completingCount int
	// failedOver is true while the active replica of a multiAZ volume is in ec2.StandbyZone.
	multiAZ, failedOver bool
}

type move struct {
	done      chan struct{}
	backdated bool
}

type stall struct {
	reached atomic.Bool
	// busy is how EC2 shows a detach meanwhile.
	busy bool
	over chan struct{}
}

type change struct {
	at     time.Time
	before map[string]phase
}

func newSimulation(t tools.T, profile Profile) *simulation {
	return &simulation{
		t: t, profile: profile, volumes: map[string]*volume{}, machines: map[string]cloud.State{},
		slots: map[string]int{}, inFlight: sets.New[[2]string](),
		standbyMachines: sets.New[string](), unregisteredMachines: sets.New[string](),
	}
}

func (s *simulation) create(handle string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.volumes[handle] == nil {
		s.volumes[handle] = &volume{handle: handle, on: map[string]phase{}, moving: map[string]*move{}, attachmentIDs: map[string]string{}}
	}
}

func (s *simulation) OnPlug(plug func(handle, nodeID string, in bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.plug = plug
}

func (s *simulation) NewVolume() string {
	handle := fmt.Sprintf("vol-%x", rand.String(8))
	s.create(handle)
	return handle
}

func (s *simulation) RemoveVolume(handle string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.volumes[handle].on {
		s.set(s.volumes[handle], id, detached)
	}
	delete(s.volumes, handle)
}

func (s *simulation) NewMachine() string {
	id := fmt.Sprintf("i-%x", rand.String(8))
	s.Put(id, cloud.Running)
	return id
}

func (s *simulation) Put(nodeID string, state cloud.State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.machines[nodeID] = state; state == cloud.Deleted {
		for _, v := range s.volumes {
			s.set(v, nodeID, detached)
		}
	}
}

func (s *simulation) Set(handle, nodeID string, attach bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch v := s.volumes[handle]; {
	case v == nil:
		s.t.Errorf("the simulated cloud has no volume %s", handle)
	case attach:
		s.set(v, nodeID, attached)
	case v.on[nodeID] != attaching:
		s.set(v, nodeID, detached)
	}
}

// set needs mu. It calls off the change that is under way.
func (s *simulation) set(v *volume, nodeID string, to phase) {
	delete(v.moving, nodeID)
	from := v.on[nodeID]
	if from == to {
		return
	}
	if s.plug != nil && (to == attached || to == detached && from != attaching) {
		s.plug(v.handle, nodeID, to == attached)
	}
	v.history = append(v.history, change{time.Now(), maps.Clone(v.on)})
	v.on[nodeID] = to
	switch detached {
	case from:
		s.slots[nodeID]++
		v.attachmentIDs[nodeID] = rand.String(16)
	case to:
		s.slots[nodeID]--
		// Cinder recomputes the volume's status when an attachment is deleted.
		v.operation = ""
		delete(v.on, nodeID)
	}
}

// begin needs mu. It starts a change, and returns what sees it through.
func (s *simulation) begin(v *volume, nodeID string, through, to phase, fault Fault) (finish func()) {
	s.set(v, nodeID, through)
	own, stalled := &move{done: make(chan struct{})}, v.stall
	v.moving[nodeID] = own
	return func() {
		defer close(own.done)
		if fault.Delay == 0 {
			fault.Delay = leastTime
		}
		if fault.hold(); stalled != nil {
			stalled.reached.Store(true)
			<-stalled.over
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if v.moving[nodeID] == own {
			s.set(v, nodeID, to)
		}
	}
}

// await returns once another call's change has ended, or the caller has given up.
func (m *move) await(ctx context.Context) error {
	select {
	case <-m.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *simulation) Nodes(handle string) []string {
	phases, _ := s.phasesAt(handle, time.Now())
	s.mu.Lock()
	defer s.mu.Unlock()
	// A shelved server has no guest, though Nova keeps the volume reserved for it.
	maps.DeleteFunc(phases, func(id string, p phase) bool { return p == attaching || s.machines[id] == cloud.Shelved })
	return slices.Sorted(maps.Keys(phases))
}

func (s *simulation) phasesAt(handle string, at time.Time) (phases map[string]phase, exists bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.volumes[handle]
	if v == nil {
		return nil, false
	}
	phases = v.on
	for i := len(v.history) - 1; i >= 0 && v.history[i].at.After(at); i-- {
		phases = v.history[i].before
	}
	return maps.Clone(phases), true
}

func (s *simulation) changes(handle string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if v := s.volumes[handle]; v != nil {
		return len(v.history)
	}
	return 0
}

func (s *simulation) Stall(handle string) (halfway func() bool, resume func()) {
	return s.stall(handle, false)
}

func (s *simulation) Jam(handle string) (halfway func() bool, resume func()) {
	return s.stall(handle, true)
}

func (s *simulation) Backdate(handle string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.volumes[handle].moving {
		m.backdated = true
	}
}

func (s *simulation) stall(handle string, busy bool) (halfway func() bool, resume func()) {
	own := &stall{over: make(chan struct{}), busy: busy}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.volumes[handle].stall = own
	return own.reached.Load, sync.OnceFunc(func() { close(own.over) })
}

func (s *simulation) Revoke() (restore func()) { return raise(&s.revoked) }

func (s *simulation) DenyInstances() (restore func()) { return raise(&s.instancesDenied) }

func raise(flag *atomic.Bool) (lower func()) {
	flag.Store(true)
	return func() { flag.Store(false) }
}

// visible needs mu. It returns the volume, if the driver can see it.
func (s *simulation) visible(handle string) *volume {
	if s.misdirected.Load() {
		return nil
	}
	return s.volumes[handle]
}

func (s *simulation) Env() []string { return s.env }

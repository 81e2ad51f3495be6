package observe

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/metrics"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/text"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// LookFunc asks the backend about one volume.
type LookFunc func(ctx context.Context, handle string) (model.Placement, error)

// ListFunc asks it about many. Those that it does not mention are left out of the result.
type ListFunc func(ctx context.Context, handles sets.Set[string]) (map[string]model.Placement, error)

// MachineFunc asks the cloud about a machine. known says that the cloud has it.
type MachineFunc func(ctx context.Context, nodeID string) (state gate.InstanceState, known bool)

// MachinesFunc asks about many. Those with no answer are left out, and those that cannot be asked about have "".
type MachinesFunc func(ctx context.Context, nodeIDs []string) map[string]gate.InstanceState

// Backend is how the backend can be looked at. Each function may be nil.
type Backend struct {
	Look     LookFunc
	List     ListFunc
	Machine  MachineFunc
	Machines MachinesFunc
	// Trusted says that Look names nodes, and SeesDetaching that it tells of detaches under way.
	Trusted, SeesDetaching bool
	// Batch is how many looks at once cost one call, or 0.
	Batch    int
	Deadline time.Duration
	// Lacking reports whether the backend cannot be asked for the time being.
	Lacking func() bool
	// NoProbe, if set, picks the errors which mean that there is no probe after all.
	NoProbe func(error) bool
}

// Ours is what the cluster knows of the backend.
type Ours interface {
	Handles() []string
	HasNodeID(id string) bool
}

// Prober asks the backend, and says what its answers prove.
type Prober struct {
	backend Backend
	ours    Ours
	witness *witness
	// absent says that the probe has turned out not to exist. onAbsent is told once.
	absent   atomic.Bool
	onAbsent func()
	// namedOurs says that the backend has been seen to spell a node ID as the CSINodes do.
	namedOurs  atomic.Bool
	strangeIDs sync.Once
	// failure is why the backend has given no answer since its last, or nil.
	failure atomic.Pointer[string]
}

// NewProber returns a Prober.
func NewProber(backend Backend, ours Ours, onAbsent func()) *Prober {
	p := &Prober{backend: backend, ours: ours, onAbsent: onAbsent, witness: newWitness(backend, ours)}
	p.absent.Store(backend.Look == nil)
	return p
}

func (p *Prober) lacking() bool { return p.backend.Lacking != nil && p.backend.Lacking() }

func (p *Prober) probes() bool { return !p.absent.Load() && !p.lacking() }

// Trusted reports whether a probe can show a volume published or gone.
func (p *Prober) Trusted() bool { return p.backend.Trusted && p.probes() }

// Lists reports whether the backend can list volumes with their nodes.
func (p *Prober) Lists() bool { return p.backend.List != nil && !p.lacking() }

// Batch is how many probes at once cost one call, or 0.
func (p *Prober) Batch() int { return p.backend.Batch }

// SeesDetaching reports whether a probe tells of a detach that is still to land.
func (p *Prober) SeesDetaching() bool { return p.backend.SeesDetaching && p.probes() }

// Probe asks the backend now whether a volume is on a node, and with aboutMachine whether that is off.
func (p *Prober) Probe(ctx context.Context, att volume.Target, aboutMachine bool) gate.Probe {
	asked := time.Now()
	if !p.probes() {
		return gate.Probe{Result: gate.NoProbe, At: asked}
	}
	probe := p.look(ctx, att)
	probe.At = time.Now()
	if probe.Result != gate.NoProbe && !errors.Is(ctx.Err(), context.Canceled) {
		p.noteHealth(probe.Err)
		metrics.Probes.WithLabelValues(string(probe.Result)).Inc()
		metrics.ProbeSeconds.Observe(probe.At.Sub(asked).Seconds())
	}
	// The machine comes second, so that no fact is older than At.
	if aboutMachine && p.backend.Machine != nil && probe.Result != gate.NoProbe {
		if probe.Instance = gate.InstanceMayRun; probe.Result != gate.ProbeFailed {
			probe.Instance = p.machine(ctx, att.NodeID)
		}
	}
	return probe
}

// Machines is the backend's MachinesFunc, which it must have. A later answer would be too old to count.
func (p *Prober) Machines(ctx context.Context, nodeIDs []string) map[string]gate.InstanceState {
	ctx, cancel := context.WithTimeout(ctx, gate.MaxObservationAge)
	defer cancel()
	return p.backend.Machines(ctx, nodeIDs)
}

func (p *Prober) machine(ctx context.Context, nodeID string) gate.InstanceState {
	// The answer about the volume must still be fresh afterwards.
	ctx, cancel := context.WithTimeout(ctx, min(p.backend.Deadline, gate.MaxObservationAge/2))
	defer cancel()
	state, _ := p.backend.Machine(ctx, nodeID)
	return state
}

func (p *Prober) look(ctx context.Context, att volume.Target) gate.Probe {
	ctx, cancel := context.WithTimeout(ctx, p.backend.Deadline)
	defer cancel()
	var placement model.Placement
	handle, err := att.BackendHandle()
	if err == nil {
		placement, err = p.backend.Look(ctx, handle)
	}
	switch {
	case err != nil && p.backend.NoProbe != nil && p.backend.NoProbe(err):
		if !p.absent.Swap(true) {
			p.onAbsent()
		}
		return gate.Probe{Result: gate.NoProbe}
	case err != nil && p.lacking():
		return gate.Probe{Result: gate.NoProbe}
	case err != nil:
		return gate.Probe{Result: gate.ProbeFailed, Err: errors.New(text.Clean(err.Error()))}
	case placement.NotQueried:
		return gate.Probe{Result: gate.Untrusted}
	case placement.VolumeNotFound:
		return p.missing(ctx, att, placement)
	}
	p.witness.saw(handle)
	switch {
	case placement.Authoritative && slices.Contains(placement.NodeIDs, att.NodeID):
		p.namedOurs.Store(true)
		return gate.Probe{Result: gate.Published, Detaching: slices.Contains(placement.Detaching, att.NodeID)}
	case !p.proves(placement):
		return gate.Probe{Result: gate.Untrusted}
	}
	return gate.Probe{Result: gate.NotPublished, OtherNodeIDs: text.Clean(strings.Join(slices.DeleteFunc(slices.Clone(placement.NodeIDs), func(id string) bool { return id == "" }), ", "))}
}

// missing says what it proves that the backend knows no such volume.
func (p *Prober) missing(ctx context.Context, att volume.Target, placement model.Placement) gate.Probe {
	switch err := p.witness.vouch(ctx, att); {
	case err == nil:
		return gate.Probe{Result: gate.NotPublished, VolumeNotFound: true}
	case errors.Is(err, errAlone):
		// Only the driver's own word says that its Unpublish can never succeed.
		return gate.Probe{Result: gate.Untrusted, VolumeNotFound: placement.Authoritative}
	default:
		// A driver that is as blind would answer OK to Unpublish, and the attachment would leak.
		return gate.Probe{Result: gate.ProbeFailed, Err: err}
	}
}

// proves reports whether a list of nodes can show a volume gone from one of ours.
// Until the backend has named one of them, it may only spell their IDs differently.
func (p *Prober) proves(placement model.Placement) bool {
	if !placement.Authoritative || len(placement.NodeIDs) == 0 || p.noteOurs(placement) {
		return placement.Authoritative
	}
	p.strangeIDs.Do(func() {
		klog.InfoS("The backend names a machine that no CSINode has, and none that one has; until it does, such an answer proves nothing",
			"machine", text.Clean(placement.NodeIDs[0]))
	})
	return false
}

func (p *Prober) noteOurs(placement model.Placement) bool {
	if !p.namedOurs.Load() && slices.ContainsFunc(placement.NodeIDs, p.ours.HasNodeID) {
		p.namedOurs.Store(true)
	}
	return p.namedOurs.Load()
}

// listingDeadline is a listing's own: it may take far longer than any call.
const listingDeadline = 10 * time.Minute

// List asks the backend about many volumes.
func (p *Prober) List(ctx context.Context, handles sets.Set[string]) (map[string]model.Placement, error) {
	ctx, cancel := context.WithTimeout(ctx, listingDeadline)
	defer cancel()
	listed, err := p.backend.List(ctx, handles)
	if len(handles) > 0 {
		p.noteHealth(err)
	}
	if err != nil {
		return nil, errors.New(text.Clean(err.Error()))
	}
	missing, seen := false, false
	for handle, placement := range listed {
		if p.noteOurs(placement); placement.VolumeNotFound {
			missing = true
		} else if !placement.NotQueried {
			seen = true
			p.witness.saw(handle)
		}
	}
	if missing && !seen {
		p.witness.setBlind(true)
	}
	for handle, placement := range listed {
		placement.Authoritative = p.proves(placement)
		listed[handle] = placement
	}
	return listed, nil
}

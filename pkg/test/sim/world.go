package sim

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/store"
)

// Epoch is when every world begins.
var Epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

const driver = "disk.example.com"

// World is a cluster, its cloud and one sidecar. Each part is small and comparable, so that the explorer can keep millions.
type World struct {
	Options
	*Cluster
	Nodes    []Node
	Machines []Machine
	// PVs has one for each volume, Links one for each volume and node, and Plugs one for each volume and machine.
	PVs     []*PV
	Links   []Link
	Plugs   []Plug
	Pods    []Pod
	Sidecar *Sidecar

	Now time.Time
	// Broken is the first promise that has been broken.
	Broken string
	// Tell is given what the sidecar tells people.
	Tell func(about, text string)

	codec *store.Codec
	// serial makes UIDs and resource versions.
	serial int
	memo   memo
}

// Cluster is what belongs to no node.
type Cluster struct {
	// Stalled says that the sidecar's watches deliver nothing.
	Stalled bool
	// Outage says that many other nodes are down, and Frozen is the operator's freeze.
	Outage, Frozen bool
	// Freezes stands for the version of the CSIDriver. The explorer does without it.
	Freezes uint16
	// Outwaited says that the brake has run out, where the outage is only said to be.
	Outwaited bool
	// Lying says that probes and listings show every volume free, for less than 10 s. Lied says that no true answer is sure to have come since.
	Lying, Lied bool
	// Blind says that the driver has another project's credentials.
	Blind bool
	// RestoredAt is the time of the last restore of etcd that the sidecar can detect, in seconds since Epoch, or 0.
	RestoredAt int32
	// Arrivals is how many pods have come.
	Arrivals uint16
}

// Volumes is a set of them.
type Volumes uint16

func (s Volumes) has(v int) bool { return s&(1<<v) != 0 }

// Node is a Node object, and what its kubelet knows.
type Node struct {
	NodeObject
	// ID is the machine that has the node's name. Unregistered says that no CSINode gives it.
	ID           MachineID
	Unregistered bool
	// Unreported says that the Node has registered again, and kubelet has yet to report.
	Unreported bool
	// Inherited says that a successor has got a dead staging mount, and Overdue that an evicted pod has outstayed the taint against that.
	Inherited, Overdue bool
	// StaleTaints is true while the out-of-service and shutdown taints come from a snapshot of etcd, and are false.
	StaleTaints bool
	// ClockOffset is how many seconds kubelet's clock is ahead.
	ClockOffset int32
}

// MachineID is a place in Machines, and how often another machine has taken that.
type MachineID struct{ Index, Generation uint8 }

// Machine is an instance.
type Machine struct {
	Generation          uint8
	Stopped, Terminated bool
	// Woken says that it has started since its node got the cloud's shutdown taint.
	Woken bool
	// Slandered says that EC2 keeps calling it off while it runs, and Unasked that EC2 may not be asked about it.
	Slandered, Unasked bool
	// FormerID is the node ID that it had before a driver upgrade, or "". The backend no longer knows that.
	FormerID string
	// StartedAt is its last start, in seconds since Epoch, or 0. The explorer does without it.
	StartedAt int32
}

// Link is a volume on a node, as Kubernetes has it.
type Link struct {
	VA *VA
	// Restored says that the controller manager knows nothing of the VA: it came from a backup, or the sidecar made it.
	Restored bool
	// FromBackup is the UID of the last VA that came from one. The explorer does without it.
	FromBackup types.UID
	// Unnoticed says that the controller manager has yet to miss a VA that somebody else deleted, and Forgotten that it has missed the pod.
	Unnoticed, Forgotten bool
	// Consent says that the gate's last read showed a node that may go without evidence.
	Consent bool
	// StaleOverride is true while the VA's allow annotation comes from a snapshot of etcd.
	StaleOverride bool
}

// Plug is a volume on a machine, as the backend has it.
type Plug struct {
	Plugged bool
	// Publish and Unpublish are calls that have failed.
	Publish, Unpublish LateCall
	// Busy says that EC2 shows the late Unpublish as under way, for however long.
	Busy bool
	// Unlisted says that no listing has come since a repair, on a driver that omits detached volumes.
	Unlisted bool
	// Excused says that the last Unpublish needed no evidence.
	Excused bool
	// Stripped says that another writer has removed the attachment's last record.
	Stripped bool
	// Older says that the Node has registered again since the attach. Its kubelet then does not list the volume while it is Unmounting.
	Older, Unmounting bool
	// NodeRemovedInUse is true if the sidecar saw the Node deleted while it was Ready, not draining, and listed the volume.
	NodeRemovedInUse bool
	// Unstaged is true while a driver that lists only staged attachments hides this one.
	Unstaged bool
	// Unaccounted is true for an attachment that was made outside Kubernetes.
	Unaccounted bool
	// ContextKnown is true if this sidecar process has the publish context, and no reason to doubt the attachment. Only a revoking driver tracks it.
	ContextKnown bool
}

// LateCall is a call that may still land. One that has TimedOut may be on its way still, and so outlive a later one. It is Overtaken then.
type LateCall struct{ Pending, TimedOut, Overtaken bool }

// Pod is a Pod object, and what its processes have mounted.
type Pod struct {
	PodObject
	Node, Machine uint8
	// Dead has the volumes that were dropped under it, and Owed those for which it must get the condition.
	Dead, Owed Volumes
	// Doubted has those for which it may get that although it has started anew. Ousted says that the sidecar has evicted it.
	Doubted Volumes
	Ousted  bool
	// MarksUntracked is true if a leader has started that could not know of its marks.
	MarksUntracked bool
}

// Phase is where a pod stands.
type Phase uint8

const (
	absent  Phase = iota
	pending       // it waits for its volumes
	mounted       // it has started, and kubelet has yet to say so
	running
	evicted // it is terminating, and still runs
	ghost   // its object has gone, and it still runs
)

func (p Pod) inAPI() bool   { return p.Phase != absent && p.Phase != ghost }
func (p Pod) writes() bool  { return p.Phase >= mounted }
func (p Pod) leaving() bool { return p.Phase == evicted && p.Ousted }

// NewWorld returns a cluster at rest, with no pod.
func NewWorld(o Options) *World {
	w := &World{Options: o, Cluster: &Cluster{}, Now: Epoch, Tell: func(string, string) {}}
	machines := o.NodeCount
	if !o.Timeless {
		machines *= 2 // room for a replacement
	}
	w.Nodes, w.Machines, w.Pods = make([]Node, o.NodeCount), make([]Machine, machines), make([]Pod, o.PodCount)
	w.Links, w.Plugs = make([]Link, o.VolumeCount*o.NodeCount), make([]Plug, o.VolumeCount*machines)
	for n := range w.Nodes {
		w.Nodes[n].ID.Index = uint8(n)
	}
	for m := o.NodeCount; m < machines; m++ {
		w.Machines[m] = Machine{Stopped: true, Terminated: true}
	}
	for i := range w.Links {
		w.Links[i].VA = noVA
	}
	for v := range o.VolumeCount {
		w.PVs = append(w.PVs, w.newPV(v, "pv-"+handleOf(v)))
	}
	w.codec = store.NewCodec(driver, cached{w}, checkSpec)
	return w
}

func (w *World) breaks(format string, args ...any) {
	if w.Broken == "" {
		w.Broken = fmt.Sprintf(format, args...)
	}
}

var (
	nodeNames  = []string{"a", "b", "c", "d", "e", "f", "g", "h"}
	recordKeys = mapped(nodeNames, api.RecordKey)
	handles    = mapped([]int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, func(v int) string { return "v" + strconv.Itoa(v) })
)

func mapped[From, To any](all []From, f func(From) To) (result []To) {
	for _, each := range all {
		result = append(result, f(each))
	}
	return result
}

func handleOf(v int) string { return handles[v] }

func (id MachineID) String() string {
	if id == (MachineID{Index: id.Index}) && id.Index < 2 {
		return [...]string{"i-0", "i-1"}[id.Index] // the explorer asks millions of times
	}
	if id.Generation == 0 {
		return fmt.Sprint("i-", id.Index)
	}
	return fmt.Sprint("i-", id.Index, ".", id.Generation)
}

// Place is what a rule or a step is about: a volume, a node, and that node's machine or a former one.
type Place struct {
	*World
	V, N, M int
	node    *Node
	machine *Machine
	link    *Link
	plug    *Plug
}

// At returns the place of a volume on a node's present machine.
func (w *World) At(v, n int) Place { return w.on(v, n, int(w.Nodes[n].ID.Index)) }

func (w *World) on(v, n, m int) Place {
	return Place{w, v, n, m, &w.Nodes[n], &w.Machines[m], &w.Links[v*len(w.Nodes)+n], &w.Plugs[v*len(w.Machines)+m]}
}

func (p Place) id() MachineID { return MachineID{uint8(p.M), p.machine.Generation} }
func (p Place) va() *VA       { return p.link.VA }
func (p Place) pv() *PV       { return p.PVs[p.V] }
func (p Place) kept() bool    { return p.pv().kept.has(p.N) }

// String is the place as a script names it.
func (p Place) String() string {
	name := nodeNames[p.N]
	if p.id() != p.node.ID {
		name += "'"
	}
	if p.V > 0 {
		name += " " + handleOf(p.V)
	}
	return name
}

// everyVolume visits each volume on the place's node and machine.
func (p Place) everyVolume(visit func(Place)) {
	for v := range p.PVs {
		visit(p.on(v, p.N, p.M))
	}
}

func (p Place) anyVolume(is func(Place) bool) (found bool) {
	p.everyVolume(func(q Place) { found = found || is(q) })
	return found
}

// pod returns the first pod on the node that refers to the volume and matches, or nil.
func (p Place) pod(is func(Pod) bool) *Pod {
	for i := range p.Pods {
		if pod := &p.Pods[i]; int(pod.Node) == p.N && pod.Volumes.has(p.V) && is(*pod) {
			return pod
		}
	}
	return nil
}

func (p Place) wanted() bool { return p.pod(Pod.inAPI) != nil }

// turn changes the phase of the first pod that is in one of the given phases.
func (p Place) turn(to Phase, from ...Phase) bool {
	pod := p.pod(func(pod Pod) bool { return slices.Contains(from, pod.Phase) })
	if pod == nil {
		return false
	}
	if pod.Phase = to; to == absent {
		*pod = Pod{}
	}
	return true
}

// stamp is the time for a Node's field, in seconds. It is later than the last, even where time stands still.
func (w *World) stamp(last int32) int32 { return max(last+1, int32(w.Now.Sub(Epoch)/time.Second)) }

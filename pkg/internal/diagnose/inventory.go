package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
	"github.com/holdfast-csi/holdfast/pkg/internal/report"
	"github.com/holdfast-csi/holdfast/pkg/internal/store"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// State is where an Item stands.
type State string

const (
	Attached   State = "Attached"
	Attaching  State = "Attaching"
	Detaching  State = "Detaching"
	Held       State = "Held"
	Kept       State = "Kept"
	Unreadable State = "Unreadable"
	// Stray is an attachment that only the backend knows of.
	Stray State = "Unaccounted"
)

// Item is a VolumeAttachment, a record or a stray, as the JSON output shows it.
type Item struct {
	State            State      `json:"state"`
	Driver           string     `json:"driver"`
	Volume           string     `json:"volume,omitempty"`
	VolumeHandle     string     `json:"volumeHandle,omitempty"`
	Claim            string     `json:"claim,omitempty"`
	Node             string     `json:"node,omitempty"`
	VolumeAttachment string     `json:"volumeAttachment,omitempty"`
	Record           string     `json:"record,omitempty"`
	Reason           api.Reason `json:"reason,omitempty"`
	Error            string     `json:"error,omitempty"`
	Allowed          bool       `json:"allowed,omitempty"`
	// Since is when its trouble began, or without one when it was made. It is zero if nothing tells.
	Since time.Time `json:"since,omitzero"`
	// Trouble is the Reason of the Cause, in fewer kinds. It is "" for a hold, and for work that is only under way.
	Trouble Reason `json:"trouble,omitempty"`
	// Call is a Publish or Unpublish that has been under way for long.
	Call      string    `json:"call,omitempty"`
	CallSince time.Time `json:"callSince,omitzero"`
	// Cause is nil at rest.
	Cause *Cause `json:"cause,omitempty"`

	Target volume.Target `json:"-"`
	// Object carries the item's annotations: its VA, or else its PV.
	Object metav1.Object `json:"-"`
	// CreatedAt is when the VA or the record was made, and AttachedSince when the attachment was first asked for, if that is known.
	CreatedAt, AttachedSince time.Time `json:"-"`
	// Step is the planner's next, in words.
	Step string `json:"-"`
}

// VolumeID names a volume, which more than one PV may stand for.
type VolumeID struct{ Driver, Handle string }

// ID returns that of the item's volume.
func (i *Item) ID() VolumeID { return VolumeID{i.Driver, i.VolumeHandle} }

func (i *Item) usable() bool {
	return i.State == Attached && i.Trouble != Repairing && i.Trouble != SlowCall
}

// Title names the item for a person.
func (i *Item) Title() string {
	return fmt.Sprintf("%s on %s", cmp.Or(i.Volume, i.VolumeHandle), cmp.Or(i.Node, "an unknown node"))
}

// Inventory is every attachment in the cluster, and every pod that waits for one.
type Inventory struct {
	*Fleet
	Items []*Item
	Waits []*Wait
	PVs   map[string]*store.PV
	Nodes map[string]*corev1.Node
	Pods  []*corev1.Pod

	namespace string
	vas       map[string]*store.VA
	csiNodes  map[string]*storagev1.CSINode
	claims    map[api.Ref]*corev1.PersistentVolumeClaim
	idOfPV    map[string]VolumeID
	// pvOfClaim goes by the PVs' side of the binding.
	pvOfClaim map[api.Ref]*store.PV
	vasByPV   map[string][]*store.VA
	twins     map[VolumeID][]*store.PV
	byVolume  map[VolumeID][]*Item
	podsOn    map[string][]corev1.Pod
	// users is by driver and node, and nodesWithID by driver and node ID.
	users       map[[2]string][]observe.User
	nodesWithID map[[2]string][]string
	codecs      map[string]*store.Codec
}

// New diagnoses a cluster.
func New(o Objects) *Inventory {
	inv := &Inventory{
		Fleet: NewFleet(o), namespace: o.Namespace, Pods: o.Pods, PVs: byName(o.PVs), Nodes: byName(o.Nodes), vas: byName(o.VAs), csiNodes: byName(o.CSINodes),
		claims: map[api.Ref]*corev1.PersistentVolumeClaim{}, idOfPV: map[string]VolumeID{}, pvOfClaim: map[api.Ref]*store.PV{}, vasByPV: map[string][]*store.VA{},
		twins: map[VolumeID][]*store.PV{}, byVolume: map[VolumeID][]*Item{}, podsOn: map[string][]corev1.Pod{}, users: map[[2]string][]observe.User{}, codecs: map[string]*store.Codec{},
		nodesWithID: map[[2]string][]string{},
	}
	for _, csiNode := range o.CSINodes {
		for _, d := range csiNode.Spec.Drivers {
			key := [2]string{d.Name, d.NodeID}
			inv.nodesWithID[key] = append(inv.nodesWithID[key], csiNode.Name)
		}
	}
	for _, claim := range o.Claims {
		inv.claims[api.Ref{Namespace: claim.Namespace, Name: claim.Name}] = claim
	}
	for _, pod := range o.Pods {
		inv.podsOn[pod.Spec.NodeName] = append(inv.podsOn[pod.Spec.NodeName], *pod)
	}
	for _, pv := range o.PVs {
		inv.addPV(pv)
	}
	for _, va := range o.VAs {
		inv.addVA(va)
	}
	inv.addStrays()
	slices.SortStableFunc(inv.Items, func(a, b *Item) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Volume, b.Volume)) })
	runs := map[VolumeID]*dryRun{}
	for _, i := range inv.Items {
		inv.diagnose(i, runs)
	}
	for _, pod := range o.Pods {
		if wait := inv.WaitOf(pod); len(wait.Causes) > 0 {
			inv.Waits = append(inv.Waits, wait)
		}
	}
	return inv
}

func byName[T metav1.Object](all []T) map[string]T {
	named := make(map[string]T, len(all))
	for _, obj := range all {
		named[obj.GetName()] = obj
	}
	return named
}

func (inv *Inventory) addPV(pv *store.PV) {
	driver := volume.DriverOf(pv)
	source, _ := volume.FromPV(driver, pv) // a PV that no driver serves has no handle
	id := VolumeID{driver, source.Handle}
	inv.idOfPV[pv.Name] = id
	index(inv.twins, id, pv)
	if ref := pv.Spec.ClaimRef; ref != nil && pv.Status.Phase != corev1.VolumeReleased {
		inv.pvOfClaim[api.Ref{Namespace: ref.Namespace, Name: ref.Name}] = pv
	}
	for _, entry := range api.Records(pv.Annotations) {
		target, err := volume.Kept(driver, pv, entry.Record)
		i := &Item{State: Kept, Driver: driver, Volume: pv.Name, Record: entry.Key, Since: entry.Record.Time.Time, Target: target, Object: pv}
		i.CreatedAt, i.AttachedSince = i.Since, volume.KeptSince(pv, entry.Record)
		if err = cmp.Or(entry.Err, err); err != nil {
			i.State, i.Error = Unreadable, err.Error()
		}
		inv.add(i)
	}
}

func (inv *Inventory) addVA(va *store.VA) {
	name := volume.PVName(va)
	inv.vasByPV[name] = append(inv.vasByPV[name], va)
	target, err := volume.Attached(va, inv.PVs[name])
	if err != nil {
		target.Handle = inv.idOfPV[name].Handle
	}
	made := va.CreationTimestamp.Time
	i := &Item{State: Attaching, Driver: va.Spec.Attacher, Volume: name, VolumeAttachment: va.Name, Since: made, CreatedAt: made, AttachedSince: volume.AttachedSince(va, made), Target: target, Object: va}
	failure := va.Status.AttachError
	if va.DeletionTimestamp != nil {
		i.State, i.Since, failure = Detaching, va.DeletionTimestamp.Time, va.Status.DetachError
	} else if va.Status.Attached {
		i.State = Attached
	}
	if va.Annotations[api.AnnotationHeld] != "" && i.State != Attached {
		i.State = Held
	}
	if failure != nil {
		i.Error = failure.Message
	} else if r := inv.Driver(i.Driver).Report(); r != nil && i.State == Attaching {
		if n := slices.IndexFunc(r.Quiet, func(q report.Quiet) bool { return q.UID == string(va.UID) }); n >= 0 {
			i.Error = r.Quiet[n].Error
		}
	}
	inv.add(i)
}

// addStrays adds those that the leaders report on the cluster's own nodes, unless something accounts for them by now.
func (inv *Inventory) addStrays() {
	for _, d := range inv.Drivers(func(d *Driver) bool { return d.Report() != nil }) {
		for _, s := range d.Report().Strays {
			pv := inv.PVs[s.PV]
			if pv == nil || s.Node == "" || slices.ContainsFunc(inv.OfVolume(inv.idOfPV[s.PV]), func(i *Item) bool { return i.Node == s.Node }) {
				continue
			}
			if target, err := volume.Kept(d.Name, pv, api.Record{Node: s.Node, NodeID: s.NodeID}); err == nil {
				inv.add(&Item{State: Stray, Driver: d.Name, Volume: pv.Name, Target: target, Object: pv})
			}
		}
	}
}

func (inv *Inventory) add(i *Item) {
	if i.VolumeHandle, i.Node, i.Target.Driver = i.Target.Handle, i.Target.Node, i.Driver; i.Target.Claim != nil {
		i.Claim = i.Target.Claim.String()
	}
	if i.State == Held || i.State == Kept {
		i.Reason = api.Reason(i.Object.GetAnnotations()[api.AnnotationHeld])
	}
	i.Allowed, _ = api.Allowed(i.Object.GetAnnotations()) // a wrong value is no override
	if r := inv.Driver(i.Driver).Report(); r != nil {
		// The report's times can be 2 s from the API server's own.
		for _, call := range r.Calls {
			if call.Handle == i.VolumeHandle && call.Node == i.Node && !call.Since.Before(i.CreatedAt.Add(-2*time.Second)) {
				i.Call, i.CallSince = call.Action.String(), call.Since
			}
		}
	}
	inv.Items = append(inv.Items, i)
	index(inv.byVolume, i.ID(), i)
}

// index notes only the driver of what has no handle. Those are not one volume, and each one's dry run would go through all the others.
func index[T any](byID map[VolumeID][]T, id VolumeID, value T) {
	if id.Handle == "" {
		byID[id] = nil
	} else {
		byID[id] = append(byID[id], value)
	}
}

// Where returns the items that match.
func (inv *Inventory) Where(match func(*Item) bool) []*Item {
	return slices.DeleteFunc(append([]*Item{}, inv.Items...), func(i *Item) bool { return !match(i) })
}

// IDOf returns the volume of the named PV. It has no handle if there is no such PV, or no driver serves it.
func (inv *Inventory) IDOf(pv string) VolumeID { return inv.idOfPV[pv] }

// Knows reports whether anything names a driver.
func (inv *Inventory) Knows(driver string) bool {
	return inv.Has(driver) || len(inv.volumes(func(id VolumeID) bool { return id.Driver == driver })) > 0
}

// WithHandle returns the volumes, of any driver, that have a handle.
func (inv *Inventory) WithHandle(handle string) []VolumeID {
	return inv.volumes(func(id VolumeID) bool { return id.Handle == handle && handle != "" })
}

func (inv *Inventory) volumes(match func(VolumeID) bool) []VolumeID {
	return slices.DeleteFunc(sets.KeySet(inv.twins).Union(sets.KeySet(inv.byVolume)).UnsortedList(), func(id VolumeID) bool { return !match(id) })
}

// OfVolume returns a volume's attachments, through whichever PV they were made.
func (inv *Inventory) OfVolume(id VolumeID) []*Item { return inv.byVolume[id] }

// NodeID returns the ID under which a node has registered a driver, or "".
func (inv *Inventory) NodeID(driver, node string) string {
	if csiNode := inv.csiNodes[node]; csiNode != nil {
		if n := slices.IndexFunc(csiNode.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == driver }); n >= 0 {
			return csiNode.Spec.Drivers[n].NodeID
		}
	}
	return ""
}

// historyOn returns a PV's entries for a node. The history command tells of a damaged annotation.
func historyOn(pv metav1.Object, node string) []api.HistoryEntry {
	history, _ := api.ParseHistory(pv.GetAnnotations())
	return slices.DeleteFunc(history.Entries, func(e api.HistoryEntry) bool { return e.Node != node })
}

// Codec returns the store's, for the listed objects of a driver.
func (inv *Inventory) Codec(driver string) *store.Codec {
	if inv.codecs[driver] == nil {
		// Only the sidecar knows which access modes its driver takes. It reports what it finds wrong with them.
		inv.codecs[driver] = store.NewCodec(driver, oneDriver{inv, driver}, func(*corev1.PersistentVolumeSpec) error { return nil })
	}
	return inv.codecs[driver]
}

// Use says who has the item's volume on its node, just as the gate would find it.
func (inv *Inventory) Use(i *Item) gate.VolumeUsage {
	return inv.use(observe.NewQuery(i.Target, i.Volume, inv.twins[i.ID()]))
}

func (inv *Inventory) use(q observe.Query) gate.VolumeUsage {
	use := gate.VolumeUsage{ReadAt: inv.Now, Node: inv.node(q.Node, q.Volume), Err: cmp.Or(inv.Unread[Nodes], inv.Unread[Pods])}
	for _, pv := range inv.twins[VolumeID{q.Driver, q.Handle}] {
		if ref := pv.Spec.ClaimRef; ref != nil && cmp.Or(inv.namespace, ref.Namespace) != ref.Namespace {
			use.Err = cmp.Or(use.Err, fmt.Errorf("the pods of namespace %s, which has the volume too, were not read", ref.Namespace))
		}
	}
	if use.Err != nil {
		return use
	}
	key := [2]string{q.Driver, q.Node}
	if _, ok := inv.users[key]; !ok {
		inv.users[key] = observe.UsersOf(q.Driver, inv.podsOn[q.Node])
	}
	use.Pods, use.Err = q.Wanting(inv.users[key], func(ref api.Ref) (pv *string, _ error) {
		if claim := inv.claims[ref]; claim != nil {
			pv = &claim.Spec.VolumeName
		}
		return pv, nil
	})
	return use
}

func (inv *Inventory) node(name string, v volume.Volume) gate.Node {
	if inv.Unread[Nodes] != nil {
		return gate.Node{Name: name}
	}
	return observe.NodeState(name, inv.Nodes[name], v.UniqueName())
}

package world

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-csi/holdfast/test/cloud"
)

// Node is an instance and its kubelet.
type Node struct {
	Name string
	// ID is the instance's. Change it only through Rebuild.
	ID string
	w  *World
	// down says that the kubelet reports nothing and starts nothing.
	down atomic.Bool
	// unready says that the kubelet has last posted Ready=False.
	unready   atomic.Bool
	condemned atomic.Bool
	// reporting serializes the kubelet's statuses, and guards bootID and lastHeartbeat.
	reporting sync.Mutex
	bootID    string
	// lastHeartbeat is zero unless the simulated kubelet has posted a status.
	lastHeartbeat time.Time
	// reported is the last status.volumesInUse.
	reported atomic.Pointer[sets.Set[string]]
	// hasMounted is nil unless the machine is real.
	hasMounted func(handle string) bool
}

// AddNode returns a Ready node on which the driver is registered.
func (w *World) AddNode() *Node { return w.addNode(w.Backend.NewMachine()) }

// Nodes returns every node.
func (w *World) Nodes() []*Node {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.nodes)
}

// Rename registers the node's instance again under another name. The old objects stay.
func (n *Node) Rename() *Node {
	n.Silence()
	return n.w.addNode(n.ID)
}

// RealNode returns a node that a real kubelet is to register and run. The checker asks its machine what it has mounted.
func (w *World) RealNode(hasMounted func(handle string) bool) *Node {
	n := w.newNode(w.Backend.NewMachine())
	n.hasMounted = hasMounted
	return n
}

func (w *World) newNode(id string) *Node {
	n := &Node{Name: w.newName("node"), ID: id, w: w}
	n.renewBootID()
	n.reported.Store(new(sets.New[string]()))
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nodes = append(w.nodes, n)
	return n
}

func (w *World) addNode(id string) *Node {
	n := w.newNode(id)
	n.register(corev1.ConditionTrue)
	return n
}

// RegisterUnready creates the Node and CSINode, as a kubelet does that has just started.
func (n *Node) RegisterUnready() { n.register(corev1.ConditionFalse) }

// Register also turns the node Ready, a second later. The kubelet has yet to report its volumes.
func (n *Node) Register() {
	n.RegisterUnready()
	time.Sleep(time.Second)
	n.TurnReady()
}

func (n *Node) register(ready corev1.ConditionStatus) {
	n.reporting.Lock()
	defer n.reporting.Unlock()
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name},
		Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready, LastHeartbeatTime: metav1.NewTime(n.advanceHeartbeat())}},
			NodeInfo:   corev1.NodeSystemInfo{BootID: n.bootID},
		},
	}
	if n.w.Managed {
		node.Annotations = map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
	}
	Create(n.w, n.w.Admin.CoreV1().Nodes().Create, node)
	n.RegisterDriver()
}

// RegisterDriver creates the CSINode.
func (n *Node) RegisterDriver() {
	Create(n.w, n.w.Admin.StorageV1().CSINodes().Create, &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name},
		Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: n.w.Driver, NodeID: n.ID}}},
	})
}

// UnregisterDriver deletes the CSINode.
func (n *Node) UnregisterDriver() { Delete(n.w, n.w.Admin.StorageV1().CSINodes().Delete, n.Name) }

// Vanish deletes the Node and CSINode. The instance and its pods run on.
func (n *Node) Vanish() {
	n.down.Store(true)
	Delete(n.w, n.w.Admin.CoreV1().Nodes().Delete, n.Name)
	if n.condemned.Swap(false) {
		Patch(n.w, n.w.Admin.CoreV1().Nodes().Patch, n.Name, `{"metadata":{"finalizers":null}}`)
	}
	n.UnregisterDriver()
}

// Condemn does as Karpenter does: it taints the Node, and deletes it behind a finalizer. Vanish removes that.
func (n *Node) Condemn() {
	n.Taint(Disrupted)
	n.DeleteBehindFinalizer("karpenter.sh/termination")
}

// DeleteBehindFinalizer gives the Node a finalizer and a deletionTimestamp. Vanish removes the finalizer.
func (n *Node) DeleteBehindFinalizer(finalizer string) {
	n.condemned.Store(true)
	Patch(n.w, n.w.Admin.CoreV1().Nodes().Patch, n.Name, `{"metadata":{"finalizers":["`+finalizer+`"]}}`)
	Delete(n.w, n.w.Admin.CoreV1().Nodes().Delete, n.Name)
}

// Silence makes the node not Ready, with its last report standing.
func (n *Node) Silence() {
	n.down.Store(true)
	// The node lifecycle controller writes this, so lastHeartbeatTime stays.
	n.patchStatus(`{"conditions":[{"type":"Ready","status":"Unknown","lastTransitionTime":%q}]}`, formatTime(time.Now()))
}

// TurnUnready has the kubelet post Ready=False. It is alive, so it works and reports.
func (n *Node) TurnUnready() {
	n.unready.Store(true)
	n.down.Store(false)
	n.postReady(corev1.ConditionFalse)
	n.Heartbeat()
}

// Resume lets the kubelet work and report, and the node be Ready.
func (n *Node) Resume() {
	if down, unready := n.down.Swap(false), n.unready.Swap(false); down || unready {
		n.TurnReady()
		n.Heartbeat()
	}
}

// TurnReady says that the node has turned Ready just now, and nothing of its volumes.
func (n *Node) TurnReady() { n.postReady(corev1.ConditionTrue) }

// Terminate deletes the instance: its mounts end, and the cloud frees its volumes.
func (n *Node) Terminate() {
	n.halt(cloud.Deleted)
}

// PowerOff stops the instance, which keeps its volumes. Its mounts end, and the cloud's controller taints the node.
func (n *Node) PowerOff() {
	n.halt(cloud.Stopped)
	n.Taint(Shutdown)
}

// Boot starts it again, up to where its kubelet is alive. The cloud's taint stays until the node is Ready.
func (n *Node) Boot() {
	n.w.Backend.Put(n.ID, cloud.Running)
	n.TurnUnready()
}

// PowerOn starts it all the way. Its pods that have been deleted meanwhile must have been stopped.
func (n *Node) PowerOn() {
	n.w.Backend.Put(n.ID, cloud.Running)
	n.Resume()
	n.Untaint(Shutdown)
}

func (n *Node) halt(state cloud.State) {
	n.Silence()
	n.Die(state)
}

// Die ends the machine with no notice: its Node goes on looking Ready.
func (n *Node) Die(state cloud.State) {
	n.down.Store(true)
	n.renewBootID()
	for _, pod := range n.w.Pods() {
		if pod.Node == n {
			pod.life.Lock()
			pod.started = false
			pod.mount.Store(nil)
			pod.life.Unlock()
		}
	}
	n.w.Backend.Put(n.ID, state)
}

// Cordon marks the node unschedulable.
func (n *Node) Cordon() {
	Patch(n.w, n.w.Admin.CoreV1().Nodes().Patch, n.Name, `{"spec":{"unschedulable":true}}`)
}

// Rebuild puts another instance under the node's name. The old one keeps its volumes.
func (n *Node) Rebuild() {
	id := n.w.Backend.NewMachine()
	n.w.mu.Lock()
	n.ID = id
	n.w.mu.Unlock()
	n.renewBootID()
	n.UnregisterDriver()
	n.RegisterDriver()
}

func (n *Node) machine() string {
	n.w.mu.Lock()
	defer n.w.mu.Unlock()
	return n.ID
}

func (w *World) nodeWithID(id string) *Node {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, n := range slices.Backward(w.nodes) {
		if n.ID == id {
			return n
		}
	}
	return nil
}

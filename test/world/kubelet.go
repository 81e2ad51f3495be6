package world

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// A real kubelet looks every statusUpdatePeriod whether its Node's status has changed, and posts an unchanged one every statusReportPeriod.
// Short timers shorten only the first, so that a test notices a wait for an unchanged status.
const (
	statusUpdatePeriod = 10 * time.Second
	statusReportPeriod = 5 * time.Minute
)

func (w *World) runKubelet() {
	for updated := time.Now(); w.ctx.Err() == nil; {
		if time.Since(updated) >= statusUpdatePeriod {
			updated = time.Now()
			nodes := w.Nodes()
			Times(len(nodes), func(i int) { nodes[i].reportIfDue() })
		}
		pods := w.Pods()
		Times(len(pods), func(i int) { pods[i].sync() })
		time.Sleep(50*time.Millisecond + time.Duration(len(pods))*200*time.Microsecond)
	}
}

func (n *Node) inUse() sets.Set[string] {
	inUse := sets.New[string]()
	for _, pod := range n.w.Pods() {
		if pod.Node == n {
			inUse.Insert(pod.uniqueName())
		}
	}
	return inUse
}

// reportSoon reports a change at once with short timers, and otherwise leaves it to runKubelet.
func (n *Node) reportSoon() {
	if !n.w.Plane.DefaultTimers {
		n.reportIfDue()
	}
}

// reportIfDue posts the status if status.volumesInUse has changed, or the last status is older than statusReportPeriod.
func (n *Node) reportIfDue() {
	n.reporting.Lock()
	defer n.reporting.Unlock()
	isSimulated := !n.lastHeartbeat.IsZero()
	if isSimulated && (!n.reported.Load().Equal(n.inUse()) || time.Since(n.lastHeartbeat) >= statusReportPeriod) {
		n.postVolumesInUse()
	}
}

// Heartbeat has the kubelet post its status now, as it does every five minutes, or once it sees that its Node is out of date.
func (n *Node) Heartbeat() {
	n.reporting.Lock()
	defer n.reporting.Unlock()
	n.postVolumesInUse()
}

// postVolumesInUse needs n.reporting.
func (n *Node) postVolumesInUse() {
	if n.down.Load() {
		return
	}
	inUse := n.inUse()
	list, err := json.Marshal(sets.List(inUse))
	tools.Check(n.w.T, err)
	n.patchStatus(`{"volumesInUse":%s,"nodeInfo":{"bootID":%q},"conditions":[{"type":"Ready","lastHeartbeatTime":%q}]}`,
		list, n.bootID, formatTime(n.advanceHeartbeat()))
	n.reported.Store(&inUse)
}

// postReady is a status that changes the Ready condition, and leaves status.volumesInUse as it is.
func (n *Node) postReady(status corev1.ConditionStatus) {
	n.reporting.Lock()
	defer n.reporting.Unlock()
	n.patchStatus(`{"nodeInfo":{"bootID":%q},"conditions":[{"type":"Ready","status":%q,"lastTransitionTime":%q,"lastHeartbeatTime":%q}]}`,
		n.bootID, status, formatTime(time.Now()), formatTime(n.advanceHeartbeat()))
}

// advanceHeartbeat returns the lastHeartbeatTime of a new status. It needs n.reporting.
// A real kubelet's statuses are seconds apart. Short timers post several in one second, so this kubelet's clock then runs ahead.
func (n *Node) advanceHeartbeat() time.Time {
	n.lastHeartbeat = n.lastHeartbeat.Add(time.Second)
	if now := time.Now().Truncate(time.Second); now.After(n.lastHeartbeat) {
		n.lastHeartbeat = now
	}
	return n.lastHeartbeat
}

// renewBootID changes the bootID of the kubelet's later statuses.
func (n *Node) renewBootID() {
	n.reporting.Lock()
	defer n.reporting.Unlock()
	n.bootID = string(uuid.NewUUID())
}

func (n *Node) patchStatus(format string, args ...any) {
	Patch(n.w, n.w.Admin.CoreV1().Nodes().Patch, n.Name, `{"status":`+fmt.Sprintf(format, args...)+`}`, "status")
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func (p *Pod) sync() {
	p.life.Lock()
	defer p.life.Unlock()
	if p.stopped || p.Node.down.Load() || p.Stuck.Load() {
		return
	}
	switch {
	case !p.started && p.mountable():
		p.postStatus(`{"phase":"Running","conditions":[{"type":"Ready","status":"True"}],"containerStatuses":[{"name":"db","image":"db","state":{"running":{}}}]}`)
		p.started = true
		p.mount.Store(&mount{p.Node.machine(), time.Now()})
	case p.w.Managed && !p.added.IsZero() && time.Since(p.added) > time.Second:
		// It says this once. After that it leaves a pod alone, whatever becomes of its VA.
		p.postStatus(`{"containerStatuses":[{"name":"db","image":"db","state":{"waiting":{"reason":"ContainerCreating"}}}]}`)
	}
}

// mountable asks what a real kubelet does: has it reported the volume in use, does the
// controller manager list it as attached, does the VA say so, and is the disk there?
func (p *Pod) mountable() bool {
	va := p.Cached()
	if !Usable(va) || !p.Node.reported.Load().Has(p.uniqueName()) {
		return false
	}
	if p.w.Managed {
		node := Get(p.w, p.w.Admin.CoreV1().Nodes().Get, p.Node.Name)
		if node == nil || !slices.ContainsFunc(node.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return string(v.Name) == p.uniqueName() }) {
			return false
		}
	}
	return Usable(p.VA()) && p.w.Backend.Attached(p.Volume.Handle, va.Annotations[api.AnnotationNodeID])
}

func (p *Pod) postStatus(status string) {
	Patch(p.w, p.w.Admin.CoreV1().Pods(p.w.Name).Patch, p.PodName, `{"status":`+status+`}`, "status")
	p.added = time.Time{}
}

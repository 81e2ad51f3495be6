package world

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-csi/holdfast/test/simdriver"
)

// Promise is one of Holdfast's.
type Promise int

// The promises that can be checked from outside.
const (
	Gated Promise = iota + 1
	NeverInUse
	NeverForgotten
	OneNode
)

// Checker judges the sidecars by what the driver is asked, what the kubelets
// have mounted and what the API server holds. It shares no logic with them.
// Whatever it finds fails the test, unless the test has taken it.
type Checker struct {
	// Strict also demands fresh reads and a probe before each Unpublish.
	Strict atomic.Bool

	w          *World
	mu         sync.Mutex
	violations map[Promise][]string
}

func (c *Checker) violate(promise Promise, format string, args ...any) {
	if c.w.ctx.Err() != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.violations == nil {
		c.violations = map[Promise][]string{}
	}
	c.violations[promise] = append(c.violations[promise], time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

// Take returns the violations of a promise, which then no longer fail the test.
func (c *Checker) Take(promise Promise) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken := c.violations[promise]
	delete(c.violations, promise)
	return taken
}

// Broken reports whether a violation of one promise is waiting to be taken.
func (c *Checker) Broken(promise Promise) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.violations[promise]) > 0
}

// Clean reports whether no violation is waiting to be taken.
func (c *Checker) Clean() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.violations) == 0
}

func (c *Checker) report() {
	for promise := Gated; promise <= OneNode; promise++ {
		for _, violation := range c.Take(promise) {
			c.w.T.Errorf("promise %d is broken: %s", promise, violation)
		}
	}
}

func (c *Checker) observe(call simdriver.Call) {
	if call.Method != simdriver.Publish && call.Method != simdriver.Unpublish {
		return
	}
	node := c.w.nodeWithID(call.NodeID)
	switch {
	case call.NodeID == "":
		c.violate(Gated, "%s of %s with no node ID", call.Method, call.Handle)
	case call.Contested:
		c.violate(OneNode, "Publish of %s to %s while another node has it or is getting it (now on %v)", call.Handle, call.NodeID, c.w.Backend.Nodes(call.Handle))
	case call.Method == simdriver.Publish && c.forgotten(call.Handle, call.NodeID):
		c.violate(NeverForgotten, "Publish of %s to %s with no finalizer or record", call.Handle, call.NodeID)
	case call.Method == simdriver.Unpublish:
		if node != nil && node.hasMounted != nil && node.hasMounted(call.Handle) ||
			slices.ContainsFunc(c.mounts(call.Handle), func(m *mount) bool { return m.machine == call.NodeID }) {
			c.violate(NeverInUse, "Unpublish of %s from %s, which runs and has it mounted", call.Handle, call.NodeID)
		}
		if node != nil && c.Strict.Load() {
			c.checkGate(call, node)
		}
	}
}

func (c *Checker) mounts(handle string) (mounts []*mount) {
	for _, pod := range c.w.Pods() {
		if m := pod.mount.Load(); m != nil && pod.Volume.Handle == handle {
			mounts = append(mounts, m)
		}
	}
	return mounts
}

// plugged catches an Unpublish that lands under a mount younger than the call. A test's own detach has no call in flight.
func (c *Checker) plugged(handle, _ string, in bool) {
	if in {
		return
	}
	landed := time.Now()
	for _, m := range c.mounts(handle) {
		// The backend is locked until this returns.
		go func() {
			if slices.ContainsFunc(c.w.Backend.Calls(simdriver.Unpublish), func(call simdriver.Call) bool {
				return call.Handle == handle && call.NodeID == m.machine && call.At.Before(m.since) && (call.Ended.IsZero() || call.Ended.After(landed))
			}) {
				c.violate(NeverInUse, "an Unpublish of %s has landed late on %s, which runs and has it mounted", handle, m.machine)
			}
		}()
	}
}

// checkGate looks for the reads and the probe that must precede an Unpublish.
func (c *Checker) checkGate(call simdriver.Call, node *Node) {
	// A second is for the way from the sidecar to here.
	since := call.At.Add(-11 * time.Second)
	if !slices.ContainsFunc(c.w.Backend.Calls(simdriver.Probe), func(probe simdriver.Call) bool {
		return probe.Handle == call.Handle && probe.Ended.After(since)
	}) {
		c.violate(Gated, "Unpublish of %s with no fresh probe", call.Handle)
	}
	if va := (&Volume{Handle: call.Handle, w: c.w}).On(node).Cached(); va != nil && va.DeletionTimestamp != nil && va.DeletionTimestamp.After(since) {
		since = va.DeletionTimestamp.Time
	}
	pods := c.w.Proxy.Requests(since, func(r Request) bool {
		query := r.URL.Query()
		return r.Is(http.MethodGet, "pods") && query.Get("fieldSelector") == "spec.nodeName="+node.Name && !query.Has("resourceVersion")
	})
	nodes := c.w.Proxy.Requests(since, func(r Request) bool { return r.Is(http.MethodGet, "nodes/"+node.Name) })
	if len(pods) == 0 || len(nodes) == 0 {
		c.violate(Gated, "Unpublish of %s with no fresh read of %s and its pods", call.Handle, node.Name)
	}
}

// forgotten reports whether an attachment has no record, through a sidecar's fault.
func (c *Checker) forgotten(handle, nodeID string) bool {
	if c.recorded(handle, nodeID) {
		return false
	}
	node := c.w.nodeWithID(nodeID)
	if node == nil {
		return true
	}
	// If the API server dropped the VA, the sidecar gets time to make up for it. Our own watch may lag.
	a := (&Volume{Handle: handle, w: c.w}).On(node)
	return wait.PollUntilContextTimeout(c.w.ctx, 10*time.Millisecond, 2*time.Second, true, func(context.Context) (bool, error) {
		return c.w.Plane.JustDropped(a.Name), nil
	}) != nil
}

// recorded reports whether the API server holds a VA with a finalizer, or a record.
func (c *Checker) recorded(handle, nodeID string) bool {
	guards := func(va *storagev1.VolumeAttachment) bool {
		return va != nil && slices.ContainsFunc(va.Finalizers, func(f string) bool { return strings.HasPrefix(f, "external-attacher/") }) &&
			va.Annotations["csi.alpha.kubernetes.io/node-id"] == nodeID
	}
	node := c.w.nodeWithID(nodeID)
	for _, v := range c.w.Volumes() {
		if v.Handle != handle || node == nil {
			continue
		}
		// The record passes from VA to PV and back, with an overlap each time.
		if guards(v.On(node).VA()) || v.keeps(nodeID) || guards(v.On(node).VA()) || v.keeps(nodeID) {
			return true
		}
	}
	// A test may have given its VA another name.
	found := false
	c.w.Do(func(ctx context.Context) error {
		all, err := c.w.Admin.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
		found = err == nil && slices.ContainsFunc(all.Items, func(va storagev1.VolumeAttachment) bool {
			return guards(&va) && strings.Contains(va.Annotations["holdfast.csi/attachment"], `"`+handle+`"`)
		})
		return err
	})
	return found
}

func (v *Volume) keeps(nodeID string) bool {
	if pv := v.PV(); pv != nil {
		for key, value := range pv.Annotations {
			if strings.HasPrefix(key, "holdfast.csi/kept-") && strings.Contains(value, `"`+nodeID+`"`) {
				return true
			}
		}
	}
	return false
}

// Sweep checks that the API server accounts for every attachment in the backend.
func (c *Checker) Sweep() {
	for _, v := range c.w.Volumes() {
		changes := c.changes(v)
		for _, id := range c.w.Backend.Nodes(v.Handle) {
			if c.forgotten(v.Handle, id) && c.changes(v) == changes {
				c.violate(NeverForgotten, "%s is attached to %s with no finalizer or record", v.Handle, id)
			}
		}
	}
}

// changes is the same twice only if the volume's attachments were. A real cloud is swept only at rest.
func (c *Checker) changes(v *Volume) int {
	if !c.w.Backend.Simulated() {
		return 0
	}
	return c.w.Backend.Changes(v.Handle)
}

// Unsettled says what keeps the world from being whole, or "" if nothing does.
// Whole is: every pod runs, the backend has exactly the attachments that pods
// need, each has a live VA, and no other VA and no record is left.
func (w *World) Unsettled() string {
	needed := map[string][]string{}
	names := map[string]bool{}
	for _, pod := range w.Pods() {
		if va := pod.Cached(); !pod.Running() || !Usable(va) || va.Annotations["holdfast.csi/repairing"] != "" {
			return fmt.Sprintf("pod %s does not run, or VA %s of %s is not usable", pod.PodName, pod.Name, pod.Volume.Handle)
		}
		needed[pod.Volume.Handle], names[pod.Name] = append(needed[pod.Volume.Handle], pod.Node.ID), true
	}
	vas, _ := w.Plane.VAs.List(labels.Everything()) // a cache cannot fail
	for _, va := range vas {
		if va.Spec.Attacher == w.Driver && !names[va.Name] {
			return fmt.Sprintf("VA %s is left: %v", va.Name, va.Annotations)
		}
	}
	for _, v := range w.Volumes() {
		if has := w.Backend.Nodes(v.Handle); !sets.New(has...).Equal(sets.New(needed[v.Handle]...)) {
			return fmt.Sprintf("%s is attached to %v, and needed on %v", v.Handle, has, needed[v.Handle])
		}
	}
	for _, v := range w.Volumes() {
		if len(v.Records()) > 0 {
			return v.Name + " still has a record"
		}
	}
	return ""
}

// AwaitWhole waits until the world is whole.
func (w *World) AwaitWhole() {
	w.T.Helper()
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		why := w.Unsettled()
		if why == "" {
			return
		}
		if time.Since(began) > w.Patience {
			w.T.Fatalf("the world did not become whole: %s", why)
		}
	}
}

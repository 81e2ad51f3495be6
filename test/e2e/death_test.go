package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// There is no pod garbage collector here, so only the sidecar can remove a pod. The rules are in sudden-death.txt.
func TestSuddenDeath(t *testing.T) {
	t.Parallel()
	// The first only makes an index that the second needs.
	plane := controlplane.Start(t, controlplane.Options{Controllers: []string{"node-lifecycle-controller", "taint-eviction-controller"}})
	w := world.New(t, plane, world.Options{Profile: simdriver.EBS, Managed: true})
	flags := []string{noWindow, ec2Probe, failOver}
	first := w.Start(flags...)
	stopped, terminated, hibernated, slandered := w.RunPod(), w.RunPod(), w.RunPod(), w.RunPod()

	leases := w.Admin.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	world.Create(w, leases.Create, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: slandered.Node.Name}})
	// Each read of it finds a renewal.
	w.Proxy.On(func(r world.Request) (fault world.Fault) {
		if r.Is(http.MethodGet, "leases/"+slandered.Node.Name) {
			world.Patch(w, leases.Patch, slandered.Node.Name, fmt.Sprintf(`{"spec":{"renewTime":%q}}`, time.Now().UTC().Format(metav1.RFC3339Micro)))
		}
		return world.Fault{Fail: r.Is(http.MethodDelete, "pods") && !first.Exited()}
	})
	w.Backend.Put(slandered.Node.ID, cloud.Stopped)
	w.Backend.Put(hibernated.Node.ID, cloud.Hibernated)
	hibernated.Node.Silence()
	hibernated.Node.Taint(world.Shutdown)
	stopped.Node.Die(cloud.Stopped)
	terminated.Node.Die(cloud.Deleted)

	w.AwaitEvent(stopped.Node.Name, "NodeFailedOver", stopped.Node.ID, "has not renewed its Lease")
	terminated.Node.AwaitTaint(world.FailedOver, true)
	first.Kill()
	second := w.Start(flags...)
	next := w.AddNode()
	for _, pod := range []*world.Pod{stopped, terminated} {
		w.AwaitEvent(pod.PodName, "PodRemoved", pod.Node.ID)
		equal(t, "the pod has gone", pod.Object() == nil, true)
		pod.Stop()
		w.AddPod(pod.Volume, next).AwaitRunning()
	}
	second.AwaitMetric("holdfast_pod_removals_total", 2)
	for _, pod := range []*world.Pod{hibernated, slandered} {
		equal(t, "tainted", pod.Node.Has(world.FailedOver), false)
		equal(t, "its pod is untouched", pod.Object().DeletionTimestamp == nil && pod.InBackend(), true)
	}

	stopped.Node.PowerOn()
	stopped.Node.AwaitTaint(world.FailedOver, false)
	equal(t, "the annotation", world.Get(w, w.Admin.CoreV1().Nodes().Get, stopped.Node.Name).Annotations[api.AnnotationOffSince], "")

	// Under the role of release 060a05a the flag goes by the cloud's taint, and removes no pod.
	second.Terminate()
	role := world.DeployRole(t, failOver)
	role.Cluster = slices.DeleteFunc(role.Cluster, func(r rbacv1.PolicyRule) bool { return r.Resources[0] == "pods" && r.Verbs[0] == "delete" })
	third := startAs(w, w.NewAccount(role), flags...)
	hibernated.Node.AwaitTaint(world.FailedOver, true)
	equal(t, "the feature is off", third.Metric(`holdfast_feature_off{cause="permission",feature="sudden-death"}`), 1)
}

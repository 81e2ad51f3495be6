package sim

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
	"github.com/holdfast-csi/holdfast/pkg/internal/report"
)

// checkDiagnosis holds the plugin to its promise: each pod that waits has a cause and a next step, and whoever gets the blame is at fault.
func (r *Run) checkDiagnosis() {
	if !slices.ContainsFunc(r.Pods, func(pod Pod) bool { return pod.Phase == pending }) {
		return
	}
	inv := diagnose.New(r.listed())
	for _, pod := range r.Pods {
		if pod.Phase != pending {
			continue
		}
		name := namespace + "/" + string(pod.uid())
		n := slices.IndexFunc(inv.Waits, func(w *diagnose.Wait) bool { return w.Pod == name })
		if n < 0 {
			r.breaks("the plugin has no row for %s, which waits", name)
			continue
		}
		for _, c := range inv.Waits[n].Causes {
			if c.Message == "" || c.Next == "" || c.Who == "" || !r.deserves(c.Cause, pod) {
				r.breaks("the plugin misleads about %s: %s, up to %s: %s; %s", name, c.Reason, c.Who, c.Message, c.Next)
			}
		}
	}
}

// deserves says, by what only the world knows, whether a reason that is concluded from nothing else being wrong is true.
func (r *Run) deserves(c diagnose.Cause, pod Pod) bool {
	anywhere := func(is func(Place) bool) bool {
		for p := range r.Places(Rule{Scope: perLink}) {
			if pod.Volumes.has(p.V) && is(p) {
				return true
			}
		}
		return false
	}
	here := func(is func(Place) bool) bool {
		return anywhere(func(p Place) bool { return p.N == int(pod.Node) && is(p) })
	}
	switch c.Reason {
	case diagnose.Unchecked, diagnose.NoAttacher, diagnose.OtherAttacher, diagnose.NoClaim, diagnose.Unscheduled:
		return false
	case diagnose.Failing:
		return c.Who != diagnose.TheDriver || strings.Contains(c.Message, errInjected.Error()) || r.Stalled
	case diagnose.UnderWay, diagnose.NotBegun, diagnose.Repairing:
		return len(r.flying) > 0 || r.isPaused("the sidecar") || r.Stalled
	case diagnose.NotAsked, diagnose.NotReported, diagnose.NotReleased:
		return r.isPaused("the controller manager") || anywhere(func(p Place) bool { return p.link.Forgotten || p.link.Unnoticed || p.link.Restored || p.node.Unmanaged })
	case diagnose.NotUnmounted:
		return r.isPaused("kubelet") || anywhere(func(p Place) bool {
			return p.node.Rewound || p.node.LooksReady || p.pod(func(pod Pod) bool { return pod.Phase == ghost }) != nil
		})
	case diagnose.NotMounted: // kubelet's events then say that there is no such device
		return r.isPaused("kubelet") || here(func(p Place) bool { return p.node.Rewound || p.node.LooksReady || !p.plug.Plugged })
	case diagnose.NotRegistered:
		return anywhere(func(p Place) bool { return p.node.Unregistered }) || r.Stalled
	}
	return true
}

// listed is what the plugin would read.
func (r *Run) listed() diagnose.Objects {
	o := diagnose.Objects{Now: r.Now, CSIDrivers: []*storagev1.CSIDriver{{ObjectMeta: metav1.ObjectMeta{Name: driver}}}}
	if r.Frozen {
		annotate(&o.CSIDrivers[0].ObjectMeta, api.AnnotationFrozenUntil, r.Now.Add(time.Hour).Format(time.RFC3339))
	}
	for v := range r.PVs {
		o.Claims = append(o.Claims, &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: claimOf(v)},
			Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: r.At(v, 0).pvName()}, Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound},
		})
		if r.PVs[v] != noPV {
			o.PVs = append(o.PVs, r.PVs[v].object)
		}
	}
	for _, link := range r.Links {
		if link.VA.exists {
			o.VAs = append(o.VAs, link.VA.object)
		}
	}
	for n, node := range r.Nodes {
		sight, meta := r.sightOf(n), metav1.ObjectMeta{Name: nodeNames[n]}
		if object := r.realNode(sight.Node); object != nil {
			object.Name, o.Nodes = meta.Name, append(o.Nodes, object)
		}
		if !node.Unregistered {
			o.CSINodes = append(o.CSINodes, &storagev1.CSINode{ObjectMeta: meta, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: driver, NodeID: node.ID.String()}}}})
		}
		for _, pod := range r.realPods(sight) {
			pod.Spec.NodeName, o.Pods = meta.Name, append(o.Pods, &pod)
		}
	}
	window := r.Sidecar.Window
	told := report.Report{Version: report.Version, Driver: driver, Config: report.ConfigOf(r.Config), Window: report.Window{Length: window.Length, Failover: window.Failover, Cause: window.Cause}, LeadsSince: r.startedAt}
	told.AddPlanner(r.Sidecar.Planner, r.Now)
	o.Leases = []*coordinationv1.Lease{{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{report.Key: ""}, Annotations: map[string]string{report.Key: string(must(json.Marshal(told)))}},
		Spec:       coordinationv1.LeaseSpec{RenewTime: new(metav1.NewMicroTime(r.Now))},
	}}
	return o
}

package diagnose

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
	"github.com/holdfast-csi/holdfast/pkg/internal/report"
	"github.com/holdfast-csi/holdfast/pkg/internal/store"
)

const testDriver = "disk.test"

var testNow = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// scene starts as a pod that has waited ten minutes on node a, for a volume that is attached there.
type scene struct {
	Objects
	report *report.Report
}

func newScene() *scene {
	const unique = "kubernetes.io/csi/" + testDriver + "^vol"
	s := &scene{report: &report.Report{Version: report.Version, Driver: testDriver, Leader: "leader", Config: report.Config{Mode: "enforce", Attaches: true}}}
	s.Now = testNow
	s.CSIDrivers = []*storagev1.CSIDriver{{ObjectMeta: metav1.ObjectMeta{Name: testDriver}}}
	s.addNode("a", "i-a", corev1.ConditionTrue)
	s.Nodes[0].Status.VolumesInUse, s.Nodes[0].Status.VolumesAttached = []corev1.UniqueVolumeName{unique}, []corev1.AttachedVolume{{Name: unique}}
	s.PVs = []*store.PV{{ObjectMeta: metav1.ObjectMeta{Name: "pv"}, Spec: corev1.PersistentVolumeSpec{
		AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		ClaimRef:               &corev1.ObjectReference{Namespace: "shop", Name: "data"},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: testDriver, VolumeHandle: "vol"}},
	}}}
	s.Claims = []*corev1.PersistentVolumeClaim{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data"},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: "pv"}, Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound},
	}}
	s.VAs = []*store.VA{{
		ObjectMeta: metav1.ObjectMeta{Name: "va", UID: "va"},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: testDriver, NodeName: "a", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("pv")}},
		Status:     storagev1.VolumeAttachmentStatus{Attached: true},
	}}
	s.Pods = []*corev1.Pod{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", UID: "db", CreationTimestamp: metav1.NewTime(testNow.Add(-10 * time.Minute))},
		Spec: corev1.PodSpec{NodeName: "a", Volumes: []corev1.Volume{{
			Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}},
		}}},
	}}
	return s
}

func (s *scene) addNode(name, id string, ready corev1.ConditionStatus) {
	meta := metav1.ObjectMeta{Name: name, Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"}}
	s.Nodes = append(s.Nodes, &corev1.Node{ObjectMeta: meta, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}}})
	s.CSINodes = append(s.CSINodes, &storagev1.CSINode{ObjectMeta: meta, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: testDriver, NodeID: id}}}})
}

func (s *scene) drop(node string, times int, ago time.Duration) {
	history := api.History{Entries: []api.HistoryEntry{{Event: "AttachmentLost", Node: node, Time: testNow.Add(-time.Hour), Count: times, Last: testNow.Add(-ago)}}}
	s.PVs[0].Annotations = map[string]string{api.AnnotationHistory: history.Encode()}
}

func (s *scene) fail() {
	s.VAs[0].Status = storagev1.VolumeAttachmentStatus{AttachError: &storagev1.VolumeError{Message: "busy"}}
}

func (s *scene) uninstall() {
	s.report, s.CSIDrivers, s.VAs[0].Status.Attached = nil, nil, false
}

// keepOnB leaves only a record on node b, and a failed detach in the history.
func (s *scene) keepOnB(failedAgo time.Duration) {
	s.addNode("b", "i-b", corev1.ConditionTrue)
	record := api.Record{Version: 1, Node: "b", NodeID: "i-b", AttachmentUID: "old", VolumeUID: "pv", Time: metav1.NewTime(testNow.Add(-30 * time.Second)), Detaching: true}
	history := api.History{Entries: []api.HistoryEntry{{Event: "DetachFailed", Node: "b", Time: testNow.Add(-failedAgo), Message: "the backend still lists it"}}}
	s.VAs, s.PVs[0].UID = nil, "pv"
	s.PVs[0].Annotations = map[string]string{api.RecordKey("b"): record.Encode(), api.AnnotationHistory: history.Encode()}
}

func (s *scene) ephemeral() {
	s.Pods[0].Spec.Volumes[0].VolumeSource = corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}
	s.Claims[0].Name, s.PVs[0].Spec.ClaimRef.Name = "db-data", "db-data"
}

func (s *scene) stopManager() {
	s.Leases = append(s.Leases, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "kube-controller-manager"}})
}

func (s *scene) diagnose(t *testing.T) *Inventory {
	if s.report != nil {
		encoded, err := json.Marshal(s.report)
		if err != nil {
			t.Fatal(err)
		}
		s.Leases = append(s.Leases, &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{report.Key: ""}, Annotations: map[string]string{report.Key: string(encoded)}},
			Spec:       coordinationv1.LeaseSpec{RenewTime: new(metav1.NewMicroTime(testNow))},
		})
	}
	return New(s.Objects)
}

func TestPodsFirstCause(t *testing.T) {
	for name, c := range map[string]struct {
		fault  func(*scene)
		reason Reason
		who    Party
		says   string
		quotes bool
	}{
		"nothing but the mount": {func(*scene) {}, NotMounted, Kubelet, "has not started it", true},
		"no VA":                 {func(s *scene) { s.VAs = nil }, NotAsked, ControllerManager, "admission policy", true},

		"attaches that do not last":    {func(s *scene) { s.drop("a", 3, time.Minute) }, Repairing, TheDriver, "3 times", false},
		"one drop":                     {func(s *scene) { s.drop("a", 1, time.Minute) }, NotMounted, Kubelet, "", true},
		"drops that have ended":        {func(s *scene) { s.drop("a", 3, 6*time.Minute) }, NotMounted, Kubelet, "", true},
		"drops on another node":        {func(s *scene) { s.drop("b", 3, time.Minute) }, NotMounted, Kubelet, "", true},
		"a drop that is only reported": {func(s *scene) { s.drop("a", 1, time.Hour); s.report.Config.OnlyReports = true }, Repairing, Operator, "--repair-drift=false", false},
		"a drop before this VA": {func(s *scene) {
			s.drop("a", 1, time.Hour)
			s.report.Config.OnlyReports, s.VAs[0].CreationTimestamp = true, metav1.NewTime(testNow)
		}, NotMounted, Kubelet, "", true},
		"a repair that a policy stops": {func(s *scene) {
			s.VAs[0].Annotations = map[string]string{api.AnnotationRepairing: testNow.Format(time.RFC3339)}
			s.report.Awaits, s.report.WriteError = map[string]string{"va": string(plan.AwaitsPolicy)}, "forbidden"
		}, WriteRefused, Operator, "cannot go on: forbidden", false},

		"an attach that fails":         {(*scene).fail, Failing, TheDriver, "fails: busy", false},
		"an error that is out of date": {func(s *scene) { s.fail(); s.report.Awaits = map[string]string{"va": string(plan.AwaitsTry)} }, Waiting, Holdfast, "tried anew, after: busy", false},

		"a mistyped driver":         {func(s *scene) { s.uninstall(); s.CSINodes = nil }, NoAttacher, Operator, "no such driver", false},
		"a driver with no attacher": {(*scene).uninstall, NoAttacher, Operator, "has ever reported", false},
		"a driver that may exist": {func(s *scene) {
			s.uninstall()
			s.CSINodes, s.Unread = nil, map[Kind]error{CSINodes: errors.New("forbidden")}
		}, NoAttacher, Operator, "has ever reported", false},
		"a CSIDriver that skips the attach": {func(s *scene) { s.VAs, s.CSIDrivers[0].Spec.AttachRequired = nil, new(false) }, NotAsked, Operator, "attachRequired", false},

		"two nodes with one ID":   {func(s *scene) { s.addNode("b", "i-a", corev1.ConditionTrue) }, NotRegistered, TheDriver, "a and b", false},
		"a machine's former name": {func(s *scene) { s.addNode("b", "i-a", corev1.ConditionUnknown) }, NotMounted, Kubelet, "", true},
		"a claim that was made again": {func(s *scene) {
			s.PVs[0].Spec.ClaimRef.UID, s.Claims[0].UID, s.Claims[0].Status.Phase = "old", "new", corev1.ClaimPending
		}, Unbound, Operator, `"uid":"new"`, false},
		"a claim that is about to be bound": {func(s *scene) { s.Claims[0].Status.Phase = corev1.ClaimPending }, Unbound, ControllerManager, "", false},
		"nobody to bind a claim":            {func(s *scene) { s.stopManager(); s.Claims[0].Status.Phase = corev1.ClaimPending }, Unbound, ControllerManager, "None leads", false},
		"nobody to find a claim a volume":   {func(s *scene) { s.stopManager(); s.Claims[0].Spec.VolumeName = "" }, Unbound, ControllerManager, "None leads", false},
		"two PVs for one disk": {func(s *scene) {
			s.addNode("b", "i-b", corev1.ConditionTrue)
			pv, claim, pod := s.PVs[0].DeepCopy(), s.Claims[0].DeepCopy(), s.Pods[0].DeepCopy()
			pv.Name, pv.Spec.ClaimRef.Name, claim.Name, claim.Spec.VolumeName = "copy", "copy", "copy", "copy"
			pod.Name, pod.Spec.NodeName, pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = "copy", "b", "copy"
			s.Pods[0].Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
			s.PVs, s.Claims, s.Pods = append(s.PVs, pv), append(s.Claims, claim), append(s.Pods, pod)
		}, UsedElsewhere, Operator, "pv and copy name the same disk", false},
		"an ephemeral claim that is refused": {func(s *scene) { s.ephemeral(); s.Claims = nil }, NoClaim, ControllerManager, "quota", true},
		"an ephemeral claim of another's":    {(*scene).ephemeral, NoClaim, Operator, "not this pod's", false},
		"an ephemeral claim of its own": {func(s *scene) {
			s.ephemeral()
			s.Claims[0].OwnerReferences = []metav1.OwnerReference{{UID: "db", Controller: new(true)}}
		}, NotMounted, Kubelet, "", true},
		"a full node": {func(s *scene) {
			s.VAs[0].Status = storagev1.VolumeAttachmentStatus{AttachError: &storagev1.VolumeError{Message: "rpc error: code = ResourceExhausted desc = limit"}}
			s.report.Awaits = map[string]string{string(s.VAs[0].UID): string(plan.AwaitsSlot)}
		}, Failing, Operator, "no more volumes", false},
		"a machine that was replaced": {func(s *scene) {
			va := s.VAs[0]
			va.DeletionTimestamp, va.Finalizers = new(metav1.NewTime(testNow)), []string{api.Finalizer(testDriver)}
			va.Annotations = map[string]string{api.AnnotationHeld: string(api.Unconfirmed), api.AnnotationNodeID: "i-former"}
		}, Reason(api.Unconfirmed), Operator, "former instance i-former", false},
		"a PV that was deleted by force": {func(s *scene) { s.PVs, s.Claims[0].UID = nil, "claim" }, NoVolume, Operator, "uid: claim", false},
		"a failing attach that a gone pod has left": {func(s *scene) {
			s.addNode("b", "i-b", corev1.ConditionTrue)
			s.VAs[0].Spec.NodeName, s.VAs[0].Status = "b", storagev1.VolumeAttachmentStatus{AttachError: &storagev1.VolumeError{Message: "on fire"}}
		}, Failing, Operator, "kubectl delete volumeattachment va", false},
		"a pod that bypasses the scheduler": {func(s *scene) {
			s.Claims[0].Spec = corev1.PersistentVolumeClaimSpec{StorageClassName: new("late")}
		}, Unbound, Operator, "WaitForFirstConsumer", false},
		"a provisioner that does nothing": {func(s *scene) {
			s.Claims[0].Spec, s.Claims[0].Annotations = corev1.PersistentVolumeClaimSpec{StorageClassName: new("late")}, map[string]string{annotationProvisioner: testDriver}
		}, Unbound, Provisioner, "provisioner " + testDriver, false},
		"an in-tree PV with a wrong ID": {func(s *scene) {
			s.VAs, s.PVs[0].Spec.PersistentVolumeSource = nil, corev1.PersistentVolumeSource{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://zone/nonsense"}}
		}, NoVolume, Operator, "translating", false},
		"an inline disk with a wrong ID": {func(s *scene) {
			s.Pods[0].Spec.Volumes[0].VolumeSource = corev1.VolumeSource{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://zone/nonsense"}}
		}, NoVolume, Operator, "inline volume data", true},
		"a binding that a policy stops": {func(s *scene) { s.Claims[0].Status.Phase = corev1.ClaimPending }, Unbound, ControllerManager, "admission policy", false},
		"a record whose detach fails":   {func(s *scene) { s.keepOnB(time.Second) }, Failing, TheDriver, "still lists it", false},
		"a failure before this record":  {func(s *scene) { s.keepOnB(time.Hour) }, UnderWay, TheDriver, "", false},
		"a scheduling gate": {func(s *scene) {
			s.VAs, s.Pods[0].Spec.NodeName = nil, ""
			s.Pods[0].Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonSchedulingGated}}
		}, Unscheduled, Operator, "schedulingGates", false},
		"a VA that cannot be deleted": {func(s *scene) {
			s.addNode("b", "i-b", corev1.ConditionTrue)
			s.VAs[0].Spec.NodeName = "b"
		}, NotReleased, ControllerManager, "refuses its deletion", false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene()
			c.fault(s)
			waits := s.diagnose(t).Waits
			if len(waits) != 1 {
				t.Fatalf("%d pods wait", len(waits))
			}
			got := waits[0].Causes[0]
			if got.Reason != c.reason || got.Who != c.who || !strings.Contains(got.Message+got.Next, c.says) || (got.About == "db") != c.quotes {
				t.Errorf("got %#v, want %s, %s, %q, and the pod's warning: %t", got.Cause, c.reason, c.who, c.says, c.quotes)
			}
		})
	}
}

func TestDriverThatNeedsNoAttachKeepsNoPodWaiting(t *testing.T) {
	s := newScene()
	s.VAs, s.CSIDrivers[0].Spec.AttachRequired, s.report.Config.Attaches = nil, new(false), false
	if inv := s.diagnose(t); len(inv.Waits)+len(inv.Driver(testDriver).Alerts()) > 0 {
		t.Errorf("waits %v, alerts %v", inv.Waits, inv.Driver(testDriver).Alerts())
	}
}

func TestOneNamespaceCannotCallAVolumeUnusedThatAnotherHasToo(t *testing.T) {
	for namespace, unread := range map[string]bool{"": false, "shop": true} {
		s := newScene()
		twin := s.PVs[0].DeepCopy()
		twin.Name, twin.Spec.ClaimRef.Namespace = "twin", "bank"
		s.PVs, s.Namespace = append(s.PVs, twin), namespace
		inv := s.diagnose(t)
		use := inv.Use(inv.Items[0])
		if use.PodsKnown() == unread || unread && !strings.Contains(use.Err.Error(), "namespace bank") {
			t.Errorf("for namespace %q: %+v", namespace, use)
		}
	}
}

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

const runningState = `"state":{"running":{}}`

func addControllerPod(w *world.World, account *world.Account, name, image, node, state string) {
	world.Create(w, w.Admin.CoreV1().Pods(account.Namespace).Create, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: w.Name + name},
		Spec:       corev1.PodSpec{NodeName: node, ServiceAccountName: account.Name, Containers: []corev1.Container{{Name: "csi-attacher", Image: image}}},
	})
	world.Patch(w, w.Admin.CoreV1().Pods(account.Namespace).Patch, w.Name+name, `{"status":{"containerStatuses":[{"name":"csi-attacher",`+state+`}]}}`, "status")
}

// ageReport dates back the report of a sidecar that has ended.
func ageReport(w *world.World, age time.Duration) {
	world.Patch(w, w.Admin.CoordinationV1().Leases(metav1.NamespaceSystem).Patch, api.ReportName(w.Driver),
		fmt.Sprintf(`{"spec":{"renewTime":%q}}`, time.Now().Add(-age).UTC().Format(metav1.RFC3339Micro)))
}

func TestDoctorFindsNothingWrongWithASoundInstallationAndThenEachFault(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	account := w.NewAccount(world.DeployRole(t))
	doctor := "doctor " + account.Name + " --driver " + w.Driver
	awaitOutput(w, doctor, "PROBLEM image no pod of", "PROBLEM leader no Holdfast sidecar reports ("+w.Driver+") Fix:")

	addControllerPod(w, account, "-0", "example.test/holdfast:1", "", runningState)
	sidecar := startAs(w, account, append([]string{quickSync}, patientElection...)...)
	pods := w.RunPods(2, w.AddNode())
	awaitOutput(w, doctor, "runs example.test/holdfast:1", "has led for", "ok mode --detach-gate=enforce", "sees our volumes", "kube-controller-manager exists")
	for _, f := range decode[struct{ Findings []struct{ OK bool } }](t, holdfast(w, "", "doctor", account.Name, "--driver", w.Driver, "-ojson")).Findings {
		equal(t, "a finding is ok", f.OK, true)
	}
	equal(t, "--strict fails", holdfast(w, "", "doctor", account.Name, "--driver", w.Driver, "--strict").failed, false)
	equal(t, "rules that the shipped role lacks", len(decode[diagnosis](t, holdfast(w, "", "doctor", account.Name, "--driver", w.Driver, "-ojson")).MissingRules), 0)
	awaitOutput(w, "version", "kubectl holdfast ", w.Driver+" ")

	w.Backend.Always(simdriver.List, failing)
	awaitOutput(w, doctor, "PROBLEM probe it fails", "on fire", "Fix: Check the credentials")
	leadsWith(w, doctor, "PROBLEM")
	fails(w, doctor+" --strict", "there are problems")
	w.Backend.Always(simdriver.Probe, notFound)
	w.Backend.Always(simdriver.List, simdriver.Fault{NoEffect: true})
	awaitOutput(w, doctor, "sees none of our volumes", "Fix: Give the probe the driver's own region")
	awaitOutput(w, "explain "+pods[0].Name, "the probe sees none of our volumes")

	addControllerPod(w, account, "-1", "example.test/sig-storage/csi-attacher:v4.10.0", "", runningState)
	world.Create(w, w.Admin.CoordinationV1().Leases(w.Name).Create, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: api.LeaseName(w.Driver)},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("stock-0"), LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro())},
	})
	awaitOutput(w, doctor, "-1 runs the stock sidecar", "PROBLEM other-attacher stock-0 holds the Lease "+w.Name)
	world.Delete(w, w.Admin.CoordinationV1().Leases(w.Name).Delete, api.LeaseName(w.Driver))

	sidecar.Terminate()
	sidecar = startAs(w, account, "--detach-gate=observe", "--settle-leases=kube-system/misspelt")
	awaitOutput(w, doctor, "PROBLEM mode --detach-gate=observe holds no detach", "kube-system/misspelt does not exist", "acts with no election")

	sidecar.Kill()
	ageReport(w, 72*time.Hour)
	awaitOutput(w, "status --driver "+w.Driver, "no sidecar has reported for 3d")
}

func TestWrongRegionDoesNotLookHealthy(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	sidecar := w.Start(noWindow, quickSync, "--detach-probe=ec2")
	w.AddVolume(func(pv *corev1.PersistentVolume) { pv.Spec.CSI.VolumeHandle = "vol-ofanotherregion" })
	sidecar.AwaitMetric("holdfast_probe_blind", 1)
	awaitOutput(w, "status -n "+w.Name, "the probe sees none of our volumes")
}

func TestDoctorLeadsWithACrashAndQuotesIt(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	account, node := w.NewAccount(world.DeployRole(t)), w.AddNode()
	doctor := "doctor " + account.Name + " --driver " + w.Driver
	sidecar := startAs(w, account)
	awaitOutput(w, doctor, "ok probe")
	sidecar.Kill()

	log, err := exec.CommandContext(w.Ctx(), tools.Built(t, "csi-attacher"), "--detach-gat=enforce").CombinedOutput()
	equal(t, "it crashes", err != nil, true)
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { _, _ = out.Write(log) }))
	defer kubelet.Close()
	world.Patch(w, w.Admin.CoreV1().Nodes().Patch, node.Name, fmt.Sprintf(
		`{"status":{"addresses":[{"type":"InternalIP","address":"127.0.0.1"}],"daemonEndpoints":{"kubeletEndpoint":{"Port":%d}}}}`, kubelet.Listener.Addr().(*net.TCPAddr).Port), "status")
	for _, replica := range []string{"-0", "-1"} {
		addControllerPod(w, account, replica, "example.test/holdfast:1", node.Name, `"state":{"waiting":{"reason":"CrashLoopBackOff"}},"lastState":{"terminated":{"exitCode":2,"reason":"Error"}}`)
	}

	leadsWith(w, doctor, "-1: csi-attacher has exited with 2 (Error), and said: flag provided but not defined: -detach-gat")
	output := holdfast(w, "", strings.Fields(doctor)...)
	equal(t, "something is called ok", strings.Contains(output.stdout, "\nok "), false)
	equal(t, "it fails without --strict", output.failed, false)
}

func TestGetNodeInfoCapability_IsLoggedAndReportedByDoctor(t *testing.T) {
	capabilities := append(slices.Clone(simdriver.Cinder.Capabilities), csi.ControllerServiceCapability_RPC_GET_NODE_INFO)
	w := newWorld(t, simdriver.Profile{Capabilities: capabilities})
	account := w.NewAccount(world.DeployRole(t))
	contains(t, startAs(w, account, noWindow).Log(), "advertises GET_NODE_INFO, but Holdfast does not call ControllerGetNodeInfo")
	awaitOutput(w, "doctor "+account.Name+" --driver "+w.Driver, "PROBLEM capabilities the driver advertises GET_NODE_INFO")
	drain(w)
}

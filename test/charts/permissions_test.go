package charts

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

// markerRBAC is applied after the objects under test. The authorizer watches each kind in order,
// so once it grants both of these rules it knows every earlier role and binding.
const markerRBAC = `
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: MARKER},
  rules: [{apiGroups: [""], resources: [MARKER-cluster], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: MARKER},
  rules: [{apiGroups: [""], resources: [MARKER-namespace], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: MARKER},
  roleRef: {kind: ClusterRole, name: MARKER}, subjects: [{kind: ServiceAccount, name: ACCOUNT, namespace: kube-system}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: MARKER},
  roleRef: {kind: Role, name: MARKER}, subjects: [{kind: ServiceAccount, name: ACCOUNT, namespace: kube-system}]}
`

func applyRBAC(t *testing.T, w *world.World, account *world.Account, marker string, documents ...string) {
	t.Helper()
	markerDocument := strings.NewReplacer("MARKER", marker, "ACCOUNT", account.Name).Replace(markerRBAC)
	manifest := strings.Join(slices.Concat([]string{""}, documents, []string{markerDocument}), "\n---\n")
	path := filepath.Join(t.TempDir(), "rbac.yaml")
	tools.Check(t, os.WriteFile(path, []byte(manifest), 0o600))
	w.Plane.Kubectl(t, "apply", "--namespace=kube-system", "--filename="+path)
	account.AwaitRight("get", "", marker+"-cluster")
	account.AwaitRight("get", "", marker+"-namespace")
}

type permission struct{ Verb, Resource string }

// listMissingPermissions asks doctor, which shares its rules with the sidecar, so a new requirement is checked without a change here.
func listMissingPermissions(t *testing.T, w *world.World, account *world.Account) []permission {
	t.Helper()
	output := tools.Output(t, tools.Built(t, "kubectl-holdfast"), "doctor", account.Name, "--kubeconfig="+w.Plane.Kubeconfig, "-ojson")
	var result struct{ MissingRules []permission }
	tools.Check(t, json.Unmarshal([]byte(output), &result))
	return result.MissingRules
}

// testPermissions applies a chart's RBAC to a real API server, without and then with Holdfast's additions.
// It then runs the sidecar on a simulated driver, under the chart's service account and with the rendered arguments.
func testPermissions(t *testing.T, profile simdriver.Profile, stock, swapped manifests, extraRBAC ...string) {
	plane := controlplane.Start(t, controlplane.Options{NoControllerManager: true})
	w := world.New(t, plane, world.Options{Profile: profile, Driver: swapped.driverName})
	account := w.Account(api.Ref{Namespace: metav1.NamespaceSystem, Name: swapped.getServiceAccountName()})

	applyRBAC(t, w, account, "stock", stock.rbac...)
	missing := listMissingPermissions(t, w, account)
	if !slices.Contains(missing, permission{"delete", "volumeattachments"}) {
		t.Errorf("the stock chart lacks %v, expected that to include delete on volumeattachments", missing)
	}
	// docs/install.md says that the chart's own roles let the sidecar start.
	for _, rule := range missing {
		if slices.Contains([]string{"nodes", "pods", "persistentvolumeclaims"}, rule.Resource) {
			t.Errorf("the stock chart lacks the core permission %v", rule)
		}
	}

	applyRBAC(t, w, account, "swapped", slices.Concat(swapped.rbac, extraRBAC)...)
	if missing := listMissingPermissions(t, w, account); len(missing) > 0 {
		t.Fatalf("service account %s lacks %v", account.Name, missing)
	}
	args := expandArguments(container(t, swapped.controller.Spec, attacher))
	sidecar := w.Launch(world.Launch{Account: account, Args: args}).AwaitLeading().AwaitLog(`probe="on"`)
	pod := w.RunPod()
	pod.Delete().AwaitGone()
	w.AwaitEvent(pod.PodName, "HandedBack")
	if errorLines := sidecar.Errors(); len(errorLines) > 0 {
		t.Errorf("the sidecar logged errors:\n%s", strings.Join(errorLines, "\n"))
	}
}

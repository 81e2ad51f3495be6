package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

const (
	cinderDriver = "cinder.csi.openstack.org"
	ebsDriver    = "ebs.csi.aws.com"
)

// TestManifests has a control plane of its own, because the manifests' names are fixed.
func TestManifests(t *testing.T) {
	t.Parallel()
	plane := controlplane.Start(t, controlplane.Options{NoControllerManager: true})
	plane.Kubectl(t, "label", "namespace", "kube-system", "pod-security.kubernetes.io/enforce=restricted")
	cinder := world.Options{Profile: simdriver.Cinder, Driver: cinderDriver}
	ebs := world.Options{Profile: simdriver.EBS, Driver: ebsDriver}

	// The base comes first, while its role is the only one.
	t.Run("deploy/statefulset", func(t *testing.T) {
		overlay(world.New(t, plane, world.Options{Profile: simdriver.Cinder}), "statefulset")
	})
	t.Run("deploy/cinder", func(t *testing.T) { overlay(world.New(t, plane, cinder), "cinder") })
	t.Run("deploy/ebs", func(t *testing.T) {
		overlay(world.New(t, plane, ebs), "ebs")
		newer := tools.Path(t, "deploy/ebs-1.33")
		contains(t, plane.Kubectl(t, "kustomize", newer), "nodeAllocatableUpdatePeriodSeconds: 10")
		if version.MustParse(must(plane.Admin.Discovery().ServerVersion()).GitVersion).Minor() >= 33 {
			plane.Kubectl(t, "apply", "--warnings-as-errors", "--validate=strict", "-k", newer)
		}
	})

	t.Run("examples/cinder", func(t *testing.T) {
		type values struct {
			CSI struct {
				Attacher struct{ ExtraArgs string }
				Plugin   struct{ ControllerPlugin corev1.PodSpec }
			}
		}
		argsOf := func(v values) (args []string) {
			tools.Check(t, yaml.Unmarshal([]byte(v.CSI.Attacher.ExtraArgs), &args))
			return append(strings.Fields("-v=2 --timeout=3m --leader-election=true --default-fstype=ext4"), args...)
		}
		shipped, trial := readYAML[values](t, "examples/cinder/values.yaml"), readYAML[values](t, "examples/cinder/observe.yaml")
		isSafe(t, argsOf(shipped), shipped.CSI.Plugin.ControllerPlugin.Tolerations)
		equal(t, "the trial's arguments", trial.CSI.Attacher.ExtraArgs, strings.Replace(shipped.CSI.Attacher.ExtraArgs, "=enforce", "=observe", 1))
		for _, v := range []values{shipped, trial} {
			w := world.New(t, plane, cinder)
			role := world.StockRole()
			role.System = nil // so that the shipped rule is what lets it read the settle Leases
			account := w.NewNamedAccount("csi-cinder-controller-sa", role)
			plane.Kubectl(t, "apply", "-f", tools.Path(t, "examples/cinder/rbac.yaml"))
			account.AwaitRight("list", "", "pods")
			awaitOutput(w, "doctor "+account.Name, "lease-watch yes", "cloud-controller-manager yes")
			account.Grant(world.StockRole())
			protects(w, account, argsOf(v))
		}
	})
	t.Run("examples/cinder/clouds-rbac.yaml", func(t *testing.T) {
		plane.Kubectl(t, "apply", "--validate=strict", "-f", tools.Path(t, "examples/cinder/clouds-rbac.yaml"))
		w := world.New(t, plane, world.Options{Profile: simdriver.Cinder})
		inCloud := func(secret string) world.Attachment {
			ref := corev1.SecretReference{Namespace: metav1.NamespaceSystem, Name: secret}
			world.Create(w, w.Admin.CoreV1().Secrets(ref.Namespace).Create,
				&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: secret}, StringData: map[string]string{"cloud": "one"}})
			return unused(w, func(pv *corev1.PersistentVolume) { pv.Spec.CSI.ControllerPublishSecretRef = &ref }).Create()
		}
		for _, name := range []string{"holdfast", "csi-cinder-controller-sa"} {
			sidecar := startAs(w, w.Account(api.Ref{Namespace: metav1.NamespaceSystem, Name: name}), noWindow)
			inCloud("cloud-one").AwaitAttached().Delete().AwaitDetached()
			inCloud("cloud-config").AwaitError("forbidden").Delete().AwaitGone()
			sidecar.Kill()
		}
		for _, v := range w.Volumes() {
			forceRemove(w, v)
		}
		equal(t, "the cloud", w.Backend.Calls(simdriver.Unpublish)[0].Secrets["cloud"], "one")
	})
	t.Run("examples/ebs", func(t *testing.T) {
		w := world.New(t, plane, ebs)
		values := readYAML[struct {
			Controller struct{ Tolerations []corev1.Toleration }
			Sidecars   struct {
				Attacher struct {
					AdditionalArgs             []string
					AdditionalClusterRoleRules []rbacv1.PolicyRule
				}
			}
		}](t, "examples/ebs/values.yaml")
		attacher := values.Sidecars.Attacher
		isSafe(t, attacher.AdditionalArgs, values.Controller.Tolerations)
		role := world.StockRole()
		role.Cluster = append(role.Cluster, attacher.AdditionalClusterRoleRules...)
		protects(w, w.NewAccount(role), slices.Concat(world.EBSChartFlags, attacher.AdditionalArgs))
	})
}

func readFile(t tools.T, name string) string {
	content, err := os.ReadFile(tools.Path(t, name))
	tools.Check(t, err)
	return string(content)
}

func readYAML[V any](t tools.T, name string) (v V) {
	tools.Check(t, yaml.Unmarshal([]byte(readFile(t, name)), &v))
	return v
}

func overlay(w *world.World, name string) {
	t := w.T
	w.Plane.Kubectl(t, "apply", "--warnings-as-errors", "--validate=strict", "-k", tools.Path(t, filepath.Join("deploy", name)))
	set := world.Get(w, w.Admin.AppsV1().StatefulSets(metav1.NamespaceSystem).Get, "holdfast")
	spec := set.Spec.Template.Spec
	_, err := w.Admin.CoreV1().Pods(set.Namespace).Create(w.Ctx(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "holdfast-0"}, Spec: spec},
		metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	tools.Check(t, err)

	attacher := spec.Containers[0]
	equal(t, "first container", attacher.Name, "csi-attacher")
	for i := range attacher.Args {
		for _, variable := range attacher.Env {
			attacher.Args[i] = strings.ReplaceAll(attacher.Args[i], "$("+variable.Name+")", variable.Value)
		}
	}
	isSafe(t, attacher.Args, spec.Tolerations)
	account := w.Account(api.Ref{Namespace: set.Namespace, Name: spec.ServiceAccountName})
	account.AwaitRight("list", "", "pods")
	account.AwaitRight("update", "coordination.k8s.io", "leases")
	protects(w, account, attacher.Args, attacher.LivenessProbe, attacher.ReadinessProbe, attacher.StartupProbe)
}

func isSafe(t tools.T, args []string, tolerations []corev1.Toleration) {
	contains(t, strings.Join(args, " "), "--detach-gate=enforce", "--settle-exempt=drained")
	own := corev1.Toleration{Key: api.TaintDeadMount, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}
	equal(t, "the pod tolerates Holdfast's own taint", slices.Contains(tolerations, own), true)
}

// protects runs the sidecar as a manifest does, with only its addresses changed.
func protects(w *world.World, account *world.Account, args []string, probes ...*corev1.Probe) {
	sidecar := startAs(w, account, args...)
	for _, probe := range probes {
		equal(w.T, "probe", sidecar.HTTP(probe.HTTPGet.Path), "ok")
	}
	contains(w.T, sidecar.Log(), `probe="on"`, `drift-repair="on"`)
	equal(w.T, "a permission is missing", strings.Contains(sidecar.Log(), "missing permission"), false)

	pod := w.RunPod()
	pod.Delete().AwaitGone()
	if slices.Contains(args, "--detach-gate=observe") {
		w.AwaitEvent(pod.PodName, "DetachWouldBeHeld")
		w.Checker.Take(world.NeverInUse)
	} else {
		w.AwaitEvent(pod.PodName, "HandedBack")
	}
	equal(w.T, "errors in the log", strings.Join(sidecar.Errors(), "\n"), "")
	equal(w.T, "exit code", sidecar.Terminate(), 0)
	// The next sidecar has the same driver name, and another backend.
	forceRemove(w, pod.Volume)
}

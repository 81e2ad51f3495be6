package charts

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-csi/holdfast/test/tools"
)

// manifests is what the tests need of a rendered chart or overlay.
type manifests struct {
	controller     corev1.PodTemplateSpec
	nodeContainers []corev1.Container
	services       map[string]corev1.ServiceSpec
	driver         storagev1.CSIDriverSpec
	driverName     string
	// rbac has the YAML documents of the service accounts, roles and bindings.
	rbac []string
}

// getServiceAccountName defaults the name as the API server does.
func (m manifests) getServiceAccountName() string {
	return cmp.Or(m.controller.Spec.ServiceAccountName, m.controller.Spec.DeprecatedServiceAccount) //nolint:staticcheck // the Cinder chart sets it
}

var separator = regexp.MustCompile(`(?m)^---$`)

func decode[V any](t *testing.T, document string) (v V) {
	t.Helper()
	tools.Check(t, yaml.Unmarshal([]byte(document), &v))
	return v
}

func parse(t *testing.T, text string) manifests {
	t.Helper()
	m := manifests{services: map[string]corev1.ServiceSpec{}}
	for _, document := range separator.Split(text, -1) {
		switch decode[metav1.TypeMeta](t, document).Kind {
		case "Deployment":
			m.controller = decode[appsv1.Deployment](t, document).Spec.Template
		case "StatefulSet":
			m.controller = decode[appsv1.StatefulSet](t, document).Spec.Template
		case "DaemonSet":
			m.nodeContainers = append(m.nodeContainers, decode[appsv1.DaemonSet](t, document).Spec.Template.Spec.Containers...)
		case "Service":
			service := decode[corev1.Service](t, document)
			m.services[service.Name] = service.Spec
		case "CSIDriver":
			driver := decode[storagev1.CSIDriver](t, document)
			m.driver, m.driverName = driver.Spec, driver.Name
		case "ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding":
			m.rbac = append(m.rbac, document)
		}
	}
	return m
}

// release is a chart and the texts of its values files, of which later ones win.
type release struct {
	chart, kubernetes string
	values            []string
}

func (r release) with(values ...string) release {
	r.values = append(append([]string{}, r.values...), values...)
	return r
}

// template returns the manifests, or an error that has Helm's message. It asks no cluster.
func (r release) template(t *testing.T) (string, error) {
	t.Helper()
	dir := t.TempDir()
	args := []string{"template", "test", r.chart, "--namespace=kube-system", "--kube-version=" + r.kubernetes}
	for i, values := range r.values {
		path := filepath.Join(dir, fmt.Sprint(i, ".yaml"))
		tools.Check(t, os.WriteFile(path, []byte(values), 0o600))
		args = append(args, "--values="+path)
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), tools.Installed(t, "helm", "helm"), args...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + dir}, &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("helm: %w\n%s", err, &stderr)
	}
	return string(output), nil
}

func (r release) render(t *testing.T) manifests {
	t.Helper()
	text, err := r.template(t)
	tools.Check(t, err)
	return parse(t, text)
}

func example(t *testing.T, name string) string {
	t.Helper()
	values, err := os.ReadFile(tools.Path(t, "examples", name+".yaml"))
	tools.Check(t, err)
	return string(values)
}

func overlay(t *testing.T, name string) manifests {
	t.Helper()
	return parse(t, tools.Output(t, tools.Installed(t, "kubernetes", "kubectl"), "kustomize", tools.Path(t, "deploy", name)))
}

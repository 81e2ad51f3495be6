package charts

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// terminal runs commands from the project's root, against a real API server.
type terminal struct {
	t   *testing.T
	env []string
}

func (s terminal) try(script string) (string, error) {
	cmd := exec.CommandContext(s.t.Context(), "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = tools.Path(s.t), s.env
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (s terminal) run(script string) string {
	s.t.Helper()
	output, err := s.try(script)
	if err != nil {
		s.t.Fatalf("%s\n%v\n%s", script, err, output)
	}
	return output
}

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// follow runs the one block of docs/install.md that has a text.
func (s terminal) follow(text string) {
	s.t.Helper()
	page, err := os.ReadFile(tools.Path(s.t, "docs/install.md"))
	tools.Check(s.t, err)
	blocks := slices.DeleteFunc(shellBlock.FindAllStringSubmatch(string(page), -1), func(block []string) bool { return !strings.Contains(block[1], text) })
	if len(blocks) != 1 {
		s.t.Fatalf("%d blocks of commands have %q", len(blocks), text)
	}
	s.run(blocks[0][1])
}

// testTakeover follows the manual from the EKS add-on to the chart, to Holdfast, and back to the stock sidecar.
// The add-on's stand-in is the chart as the driver's own Kustomize manifests render it, with a field manager of its own.
func testTakeover(t *testing.T, chart string, triedInPlace bool) {
	plane := controlplane.Start(t, controlplane.Options{NoControllerManager: true})
	home := t.TempDir()
	values := filepath.Join(home, "values.yaml")
	tools.Check(t, os.WriteFile(values, []byte(withARole["IRSA"]), 0o600))
	s := terminal{t, []string{
		"PATH=" + strings.Join([]string{tools.Installed(t, "helm", ""), tools.Installed(t, "kubernetes", ""), os.Getenv("PATH")}, ":"),
		"HOME=" + home, "KUBECONFIG=" + plane.Kubeconfig,
		"RELEASE=aws-ebs-csi-driver", "CHART=" + chart, "VERSION=>0", "VALUES=" + values, "REPOSITORY=registry.example.com/holdfast",
	}}
	controller := func() *appsv1.Deployment {
		deployment, err := plane.Admin.AppsV1().Deployments(metav1.NamespaceSystem).Get(t.Context(), "ebs-csi-controller", metav1.GetOptions{})
		tools.Check(t, err)
		return deployment
	}
	// A pod's token and IAM role hang on the first, and a freeze on the second.
	const lasting = `kubectl get -n kube-system serviceaccount/ebs-csi-controller-sa csidriver/ebs.csi.aws.com ` +
		`-o jsonpath='{.items[*].metadata.uid} {.items[0].metadata.annotations.eks\.amazonaws\.com/role-arn}'`

	s.run(`helm template kustomize $CHART -n kube-system --no-hooks -f $VALUES --set customLabels."app\.kubernetes\.io/managed-by"=EKS |
		kubectl apply -n kube-system --server-side --field-manager=eks -f -`)
	before := s.run(lasting)

	if triedInPlace {
		output, err := s.try(`helm upgrade --install $RELEASE $CHART -n kube-system -f $VALUES --take-ownership --force-conflicts`)
		if err == nil || !strings.Contains(output, "spec.selector") || !strings.Contains(output, "field is immutable") {
			t.Fatalf("want the add-on's selectors to stop a takeover in place, got %v:\n%s", err, output)
		}
	}
	s.follow("--take-ownership")
	if after := s.run(lasting); after != before {
		t.Errorf("the service account and CSIDriver were %q, and are %q", before, after)
	}
	stock := controller().Spec.Template
	revision := strings.TrimSpace(s.run(`helm get metadata $RELEASE -n kube-system | sed -n 's/^REVISION: //p'`))
	s.env = append(s.env, "REVISION="+revision)

	for _, rollback := range []string{"helm rollback", "--reset-values"} {
		s.follow("examples/ebs/values.yaml")
		if c := container(t, controller().Spec.Template.Spec, attacher); c.Image != "registry.example.com/holdfast:trial" || !slices.Contains(c.Args, "--detach-gate=enforce") {
			t.Errorf("the attacher is %s with %q", c.Image, c.Args)
		}
		checkCredentialRecipients(t, manifests{controller: controller().Spec.Template}, ebsPlugin)
		s.follow(rollback)
		if got := controller().Spec.Template; got.String() != stock.String() {
			t.Errorf("after %s the controller is\n%v\nand was\n%v", rollback, got, stock)
		}
	}
}

// Package charts renders the drivers' own Helm charts with the values in examples/, and installs the EBS chart as the manual says.
package charts

import (
	"flag"
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/diff"

	"github.com/holdfast-csi/holdfast/test/simdriver"
)

var (
	ebsChart    = flag.String("ebs-chart", "", "the path of the aws-ebs-csi-driver chart")
	cinderChart = flag.String("cinder-chart", "", "the path of the openstack-cinder-csi chart")
)

// The oldest and the newest Kubernetes that Holdfast has run on.
const oldest, newest = "1.29.0", "1.34.0"

// The names of the driver's container in the Cinder chart and in deploy/.
const cinderPlugin, overlayDriver = "cinder-csi-plugin", "csi-driver"

func TestCharts(t *testing.T) {
	if *ebsChart == "" && *cinderChart == "" {
		t.Fatal("name a chart or both: make charts EBS_CHART=path CINDER_CHART=path")
	}
	if *ebsChart != "" {
		t.Run("ebs", func(t *testing.T) { testEBS(t, release{chart: *ebsChart, kubernetes: newest}) })
		t.Run("eks", func(t *testing.T) { testTakeover(t, *ebsChart, false) })
		t.Run("eks after a failed takeover in place", func(t *testing.T) { testTakeover(t, *ebsChart, true) })
	}
	if *cinderChart != "" {
		t.Run("cinder", func(t *testing.T) { testCinder(t, release{chart: *cinderChart, kubernetes: newest}) })
	}
}

// checkTrial looks for whatever observe.yaml would drop, because Helm replaces lists.
func checkTrial(t *testing.T, enforcing release, driver string) {
	want, got := enforcing.render(t).controller, enforcing.with(example(t, driver+"/observe")).render(t).controller
	args := container(t, want.Spec, attacher).Args
	mode := slices.Index(args, "--detach-gate=enforce")
	if mode < 0 || !slices.Contains(args, "--settle-exempt=drained") {
		t.Fatalf("the values give the attacher %q", args)
	}
	if args[mode] = "--detach-gate=observe"; !reflect.DeepEqual(got, want) {
		t.Error(diff.Diff(want, got))
	}
}

func testCinder(t *testing.T, chart release) {
	for name, values := range map[string]string{
		"metrics off": "",
		"metrics on":  "csi: {plugin: {httpEndpoint: {enabled: true}, podMonitor: {enabled: true}}}",
	} {
		t.Run(name, func(t *testing.T) {
			m := chart.with(values, example(t, "cinder/values")).render(t)
			checkAttacher(t, m, cinderPlugin)
		})
	}
	ours := chart.with(example(t, "cinder/values"))
	t.Run("permissions", func(t *testing.T) {
		testPermissions(t, simdriver.Cinder, chart.render(t), ours.render(t), example(t, "cinder/rbac"))
	})
	for expected, values := range map[string]string{
		"--timeout":         "timeout: 15s",
		"--leader-election": "csi: {attacher: {extraArgs: '- --leader-election=false'}}",
		"--detach-gate":     "csi: {attacher: {extraArgs: '- --detach-gate=off'}}",
		"--csi-address":     "csi: {attacher: {extraEnv: [{name: ADDRESS, value: /csi/csi.sock}]}}",
		"runAsUser":         "csi: {plugin: {controllerPlugin: {podSecurityContext: {runAsUser: null}}}}",
	} {
		t.Run("detects a wrong "+expected, func(t *testing.T) {
			pod := ours.with(values).render(t).controller.Spec
			expectProblem(t, findArgumentProblems(pod, container(t, pod, cinderPlugin), container(t, pod, attacher)), expected)
		})
	}
	t.Run("detects an unknown flag", func(t *testing.T) {
		pod := ours.with("csi: {attacher: {extraArgs: '- --no-such-flag'}}").render(t).controller.Spec
		if err := validateFlags(t, container(t, pod, attacher)); err == nil || !strings.Contains(err.Error(), "not defined: -no-such-flag") {
			t.Errorf("expected the attacher to reject --no-such-flag, got: %v", err)
		}
	})
	t.Run("a trial changes only the mode", func(t *testing.T) { checkTrial(t, chart.with(example(t, "cinder/values")), "cinder") })
	t.Run("deploy/cinder", func(t *testing.T) {
		m := overlay(t, "cinder")
		m.nodeContainers = chart.render(t).nodeContainers
		checkAttacher(t, m, overlayDriver)
	})
}

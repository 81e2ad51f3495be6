package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

func TestEachAlertIsTestedAndHasARunbookSection(t *testing.T) {
	t.Parallel()
	tools.Output(t, tools.Installed(t, "promtool", "promtool"), "test", "rules", tools.Path(t, "deploy/monitoring/alerts_test.yaml"))
	alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(readFile(t, "deploy/monitoring/alerts.yaml"), -1)
	equal(t, "there are alerts", len(alerts) > 0, true)
	for _, alert := range alerts {
		contains(t, readFile(t, "deploy/monitoring/alerts_test.yaml"), "alertname: "+alert[1]+"\n")
		contains(t, readFile(t, "docs/runbook.md"), "## "+alert[1]+"\n")
	}
}

func TestDashboardAlertsAndDocsMatchARealScrape(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow)
	drain(w)
	scrape := sidecar.HTTP("/metrics")

	for _, name := range regexp.MustCompile(`holdfast_\w+`).FindAllString(readFile(t, "deploy/monitoring/alerts.yaml"), -1) {
		contains(t, scrape, "# TYPE "+name+" ")
	}
	for _, name := range regexp.MustCompile(`# TYPE (holdfast_\w+)`).FindAllStringSubmatch(scrape, -1) {
		contains(t, readFile(t, "docs/metrics.md"), "`"+name[1]+"`")
	}

	// promtool runs each query over the scraped series, and each must return something.
	test := formatInputSeries(scrape, "0+1x5")
	test += "  promql_expr_test:\n"
	dashboard := readYAML[struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}](t, "deploy/monitoring/dashboard.json")
	equal(t, "there are panels", len(dashboard.Panels) > 0, true)
	variables := strings.NewReplacer("$job", "holdfast", "$__rate_interval", "5m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			test += fmt.Sprintf("  - {expr: %q, eval_time: 5m, exp_samples: [{labels: '{}', value: 1}]}\n", "count("+variables.Replace(target.Expr)+") > bool 0")
		}
	}
	runPromtoolTest(t, test)
}

// The driver's name is fixed, so this test has its own control plane and runs its cases in sequence.
func TestProbeMissingAlert_FiresUnlessProbeIsOnOrDisabled(t *testing.T) {
	t.Parallel()
	plane := controlplane.Start(t, controlplane.Options{NoControllerManager: true})
	noCredentials := []string{"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY="}
	for name, c := range map[string]struct {
		launch             world.Launch
		probeState         string
		expectedAlertCount int
	}{
		"no credentials": {world.Launch{Env: noCredentials}, "off: no AWS credentials", 1},
		"no region":      {world.Launch{Env: []string{"AWS_REGION="}}, "off: no AWS region", 1},
		"disabled":       {world.Launch{Env: noCredentials, Args: []string{"--detach-probe=off"}}, "off: --detach-probe=off", 0},
		"on":             {world.Launch{}, "on", 0},
	} {
		t.Run(name, func(t *testing.T) {
			w := world.New(t, plane, world.Options{Profile: simdriver.EBS, Driver: ebsDriver})
			sidecar := w.Launch(c.launch).AwaitLeading().AwaitLog(`probe="` + c.probeState)
			const query = `count(ALERTS{alertname="HoldfastProbeMissing",alertstate="firing"}) or vector(0)`
			runPromtoolTest(t, fmt.Sprintf("rule_files: [%q]\n%s  promql_expr_test:\n  - {expr: %q, eval_time: 6m, exp_samples: [{value: %d}]}\n",
				tools.Path(t, "deploy/monitoring/alerts.yaml"), formatInputSeries(sidecar.HTTP("/metrics"), "1x6"), query, c.expectedAlertCount))
		})
	}
}

func TestVolumeDroppedAlert_IgnoresDetachThatObserveLetsThrough(t *testing.T) {
	const driftFound = `holdfast_drift_total{step="found"}`
	contains(t, readFile(t, "deploy/monitoring/alerts.yaml"), "alert: HoldfastVolumeDropped\n        expr: sum by (job) (increase("+driftFound)
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, quickSync, "--detach-gate=observe")
	pod := w.RunPod()
	pod.Delete().AwaitDetached()
	equal(t, "detaches under the pod", len(w.Checker.Take(world.NeverInUse)), 1)
	w.AwaitEvent(pod.PodName, "AttachmentLost", pod.Volume.Handle)
	pod.Attach()
	awaitMore(w, simdriver.List, 3)
	equal(t, driftFound, sidecar.Metric(driftFound), 0)

	drop(w, pod.Attachment)
	sidecar.AwaitMetric(driftFound, 1)
}

// formatInputSeries returns the start of a promtool test in which each series of scrape has the given values.
func formatInputSeries(scrape, values string) string {
	var test strings.Builder
	test.WriteString("tests:\n- interval: 1m\n  input_series:\n")
	for line := range strings.Lines(scrape) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		series := line[:strings.LastIndex(line, " ")]
		name, labels, _ := strings.Cut(strings.TrimSuffix(series, "}"), "{")
		fmt.Fprintf(&test, "  - {series: %q, values: %q}\n", name+`{job="holdfast",`+labels+"}", values)
	}
	return test.String()
}

func runPromtoolTest(t *testing.T, test string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "rules_test.yaml")
	tools.Check(t, os.WriteFile(path, []byte(test), 0o600))
	tools.Output(t, tools.Installed(t, "promtool", "promtool"), "test", "rules", path)
}

package charts

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/diff"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
)

const (
	inRegion = "controller: {region: eu-west-1}"
	// sharedCABundle is in the one directory that the driver and the attacher both mount.
	sharedCABundle = "/var/lib/csi/sockets/pluginproxy/ca.pem"
	caBundleMount  = "controller: {volumes: [{name: ca, configMap: {name: ca}}], volumeMounts: [{name: ca, mountPath: /etc/site-ca}]}"
)

// enableAllContainers returns values with which the pod has every container that the chart knows, and every port.
func enableAllContainers(t *testing.T, chart release) []string {
	t.Helper()
	defaults, err := os.ReadFile(filepath.Join(chart.chart, "values.yaml"))
	tools.Check(t, err)
	values := []string{`{controller: {enableMetrics: true}, node: {enableMetrics: true}, sidecars: {snapshotter: {forceEnable: true}}}`}
	// The chart's schema rejects a key that its version does not have.
	for key, setting := range map[string]string{
		"volumeModificationFeature:": "controller: {volumeModificationFeature: {enabled: true}}",
		"acknowledgeDeprecation:":    "controller: {volumeModificationFeature: {acknowledgeDeprecation: true}}",
		"healthMonitor:":             "sidecars: {healthMonitor: {enabled: true}}",
		"metadataLabeler:":           "sidecars: {metadataLabeler: {enabled: true}}",
	} {
		if strings.Contains(string(defaults), key) {
			values = append(values, setting)
		}
	}
	return values
}

// withARole are the settings of a release that IRSA or Pod Identity serves.
var withARole = map[string]string{
	"defaults":     "",
	"IRSA":         "controller: {serviceAccount: {annotations: {eks.amazonaws.com/role-arn: 'arn:aws:iam::123456789012:role/ebs'}}}",
	"regional STS": "controller: {env: [{name: AWS_STS_REGIONAL_ENDPOINTS, value: regional}]}",
	"no Secret":    "awsAccessSecret: null",
	"envFrom":      "controller: {envFrom: [{secretRef: {name: aws}}]}",
}

// awsSettings each change how the driver reaches EC2.
var awsSettings = map[string]string{
	"FIPS":             "fips: true",
	"FIPS and GODEBUG": "{fips: true, controller: {env: [{name: GODEBUG, value: http2client=0}]}}",
	"another region":   "controller: {region: us-gov-west-1}",
	"another Secret":   "awsAccessSecret: {name: ours, keyId: id, accessKey: key}",
	"an endpoint":      "controller: {env: [{name: AWS_EC2_ENDPOINT, value: 'http://127.0.0.1:1'}, {name: UNRELATED, value: x}]}",
	"a proxy":          "controller: {env: [{name: https_proxy, value: 'http://127.0.0.1:1'}]}",
	"FIPS by hand":     "controller: {env: [{name: AWS_USE_FIPS_ENDPOINT, value: 'true'}]}",
	"region by hand":   "controller: {region: null, env: [{name: AWS_REGION, valueFrom: {configMapKeyRef: {name: site, key: region}}}]}",
	"a shared file":    "controller: {env: [{name: AWS_CA_BUNDLE, value: " + sharedCABundle + "}]}",
	"variable references": `controller: {env: [{name: PORT, value: '1'}, {name: HOST, value: '127.0.0.1:$(PORT)'},
  {name: AWS_ENDPOINT_URL_STS, value: 'http://$(HOST)'}, {name: AWS_ROLE_SESSION_NAME, value: '$(CSI_NODE_NAME)'}]}`,
	"a skipped attacher": "controller: {podAnnotations: {" + skipContainers + ": 'csi-resizer,csi-attacher'}}",
}

// driverOnlyFiles maps a path that the attacher cannot read to values that give it to the driver.
var driverOnlyFiles = map[string]string{
	"/etc/site-ca":    caBundleMount,
	"/etc/pki/ca.pem": "controller: {env: [{name: AWS_CA_BUNDLE, value: /etc/pki/ca.pem}]}",
	"/etc/pki/certs":  "controller: {env: [{name: SSL_CERT_DIR, value: /etc/pki/certs}]}",
	"/aws/config":     "controller: {env: [{name: AWS_CONFIG_FILE, value: /aws/config}]}",
	"/var/run/secrets/eks.amazonaws.com/serviceaccount": `controller: {envFrom: [{configMapRef: {name: irsa}}],
  volumes: [{name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}],
  volumeMounts: [{name: token, mountPath: /var/run/secrets/eks.amazonaws.com/serviceaccount}]}`,
}

func testEBS(t *testing.T, chart release) {
	ours := chart.with(example(t, "ebs/values"))
	for _, kubernetes := range []string{oldest, newest} {
		ours := ours
		ours.kubernetes = kubernetes
		t.Run("no metrics on "+kubernetes, func(t *testing.T) { checkEBS(t, ours.render(t)) })
		t.Run("metrics on "+kubernetes, func(t *testing.T) {
			m := ours.with(enableAllContainers(t, chart)...).render(t)
			checkEBS(t, m)
			checkMetricsService(t, m)
		})
	}

	for name, setting := range withARole {
		t.Run("the first run passes with "+name, func(t *testing.T) {
			t.Parallel()
			m := ours.with(setting).render(t)
			checkAttacher(t, m, ebsPlugin)
			checkCredentialRecipients(t, m, ebsPlugin)
		})
	}
	t.Run("only the driver and the attacher get credentials", func(t *testing.T) {
		checkCredentialRecipients(t, ours.with(enableAllContainers(t, chart)...).render(t), ebsPlugin)
	})
	t.Run("permissions", func(t *testing.T) { testPermissions(t, simdriver.EBS, chart.render(t), ours.render(t)) })
	for path, setting := range driverOnlyFiles {
		t.Run("only the driver has "+path, func(t *testing.T) {
			t.Parallel()
			refused(t, ours.with(setting), path)
			refused(t, ours.with(setting, "controller: {podAnnotations: {"+ignoredPaths+": /other}}"), path)
			checkEBS(t, advised(t, ours.with(setting, "controller: {podAnnotations: {"+ignoredPaths+": '/other,"+path+"'}}")).render(t))
		})
	}
	for expected, setting := range map[string]string{
		skipContainers: awsSettings["a skipped attacher"], "AWS_REGION": inRegion, "/etc/site-ca": caBundleMount,
	} {
		t.Run("without aws-check the test detects "+expected, func(t *testing.T) {
			t.Parallel()
			pod := ours.with(setting, "controller: {podAnnotations: {holdfast.csi/aws-check: ''}}").render(t).controller
			expectProblem(t, findAWSProblems(pod, container(t, pod.Spec, ebsPlugin), container(t, pod.Spec, attacher)), expected)
		})
	}
	t.Run("the documented CA bundle reaches both containers", func(t *testing.T) {
		page, err := os.ReadFile(tools.Path(t, "docs/ebs.md"))
		tools.Check(t, err)
		_, values, _ := strings.Cut(string(page), "```yaml\n")
		values, _, _ = strings.Cut(values, "```")
		m := advised(t, ours.with(values)).render(t)
		checkEBS(t, m)
		sidecar, copier := container(t, m.controller.Spec, attacher), m.controller.Spec.InitContainers[0]
		writtenPath, readPath := copier.Command[len(copier.Command)-1], resolveEnvironment(sidecar)["AWS_CA_BUNDLE"]
		if file := locateFile(sidecar, readPath); file == "" || file != locateFile(copier, writtenPath) {
			t.Errorf("the init container writes %s, which is not the attacher's AWS_CA_BUNDLE=%s", writtenPath, readPath)
		}
	})
	t.Run("the chart's own skip-containers is refused", func(t *testing.T) {
		values := regexp.MustCompile(`(?m)^ +`+skipContainers+`:.*\n`).ReplaceAllString(example(t, "ebs/values"), "")
		if slices.Contains(listSkippedContainers(chart.render(t).controller), attacher) {
			refused(t, chart.with(values), skipContainers)
		}
		checkEBS(t, advised(t, chart.with(values)).render(t))
	})
	t.Run("replaced arguments keep the check", func(t *testing.T) {
		for _, args := range []string{"[]", "[--detach-probe=off, --detach-probe=auto]"} {
			refused(t, ours.with(inRegion, "sidecars: {attacher: {additionalArgs: "+args+"}}"), "AWS_REGION")
		}
	})
	t.Run("the chart's tolerations stay", func(t *testing.T) {
		want := chart.render(t).controller.Spec.Tolerations
		want = append(want, corev1.Toleration{Key: api.TaintDeadMount, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
		if got := ours.render(t).controller.Spec.Tolerations; !reflect.DeepEqual(got, want) {
			t.Error(diff.Diff(want, got))
		}
	})
	t.Run("a trial changes only the mode", func(t *testing.T) { checkTrial(t, ours, "ebs") })

	t.Run("the attacher gets the driver's region", func(t *testing.T) { refused(t, ours.with(inRegion), "AWS_REGION") })
	t.Run("the attacher keeps a region that only it has", func(t *testing.T) {
		m := advised(t, ours.with("sidecars: {attacher: {env: [{name: AWS_REGION, value: eu-west-1}]}}")).render(t)
		if region := resolveEnvironment(container(t, m.controller.Spec, attacher))["AWS_REGION"]; region != "eu-west-1" {
			t.Errorf("AWS_REGION is %q, expected eu-west-1", region)
		}
	})

	installed := advised(t, ours.with(inRegion, "awsAccessSecret: {name: first}"))
	for name, setting := range awsSettings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			refused(t, installed.with(setting), "Save these values")
			checkEBS(t, advised(t, installed.with(setting)).render(t))
		})
	}
	t.Run("FIPS sets GODEBUG once", func(t *testing.T) {
		// Charts before 2.67.0 need the second, so an upgraded release has it.
		for _, values := range []string{"", "sidecars: {attacher: {env: [{name: GODEBUG, value: fips140=on}]}}"} {
			env := container(t, advised(t, ours.with("fips: true", values)).render(t).controller.Spec, attacher).Env
			env = slices.DeleteFunc(env, func(v corev1.EnvVar) bool { return v.Name != "GODEBUG" })
			if len(env) != 1 || env[0].Value != "fips140=on" {
				t.Errorf("expected one GODEBUG=fips140=on, got %v", env)
			}
		}
	})
	t.Run("FIPS is turned off", func(t *testing.T) {
		stale := advised(t, ours.with("fips: true")).with("fips: false")
		refused(t, stale, "sidecars:")
		checkEBS(t, advised(t, stale).render(t))
	})
	t.Run("the chart's own proxy", func(t *testing.T) {
		checkEBS(t, installed.with("proxy: {http_proxy: 'http://127.0.0.1:1', no_proxy: localhost}").render(t))
	})
	t.Run("a probe that is off needs nothing", func(t *testing.T) {
		checkArgs(t, ours.with("{fips: true, sidecars: {attacher: {additionalArgs: [--detach-probe=off]}}}").render(t))
	})
	t.Run("the attacher's other variables stay", func(t *testing.T) {
		env := container(t, installed.render(t).controller.Spec, attacher).Env
		if !slices.ContainsFunc(env, func(v corev1.EnvVar) bool { return v.Name == "GOMEMLIMIT" }) {
			t.Errorf("GOMEMLIMIT is missing from %v", env)
		}
	})
	t.Run("the pod's other annotations stay", func(t *testing.T) {
		got := installed.with("controller: {podAnnotations: {a: first, z: last}}").render(t).controller.Annotations
		delete(got, skipContainers)
		if want := map[string]string{"a": "first", "holdfast.csi/aws-check": "", "z": "last"}; !reflect.DeepEqual(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
	t.Run("a rollback is never refused", func(t *testing.T) {
		const stockImage = "sidecars: {attacher: {image: {repository: public.ecr.aws/csi-components/csi-attacher}}}"
		checkArgs(t, installed.with(stockImage, "{fips: true, sidecars: {attacher: {additionalArgs: [], env: []}}}").render(t))
	})

	for _, c := range []struct{ overlay, kubernetes string }{{"ebs", oldest}, {"ebs", "1.32.0"}, {"ebs-1.33", "1.33.0"}, {"ebs-1.33", newest}} {
		t.Run("deploy/"+c.overlay+" on "+c.kubernetes, func(t *testing.T) {
			m := overlay(t, c.overlay)
			theirs := release{chart: chart.chart, kubernetes: c.kubernetes}.with(enableAllContainers(t, chart)...).render(t)
			m.nodeContainers = theirs.nodeContainers
			checkAttacher(t, m, overlayDriver)
			checkAWSSettings(t, m, overlayDriver)
			checkCredentialRecipients(t, m, overlayDriver)
			if !reflect.DeepEqual(m.driver, theirs.driver) {
				t.Errorf("the CSIDriver differs from the chart's:\n%s", diff.Diff(theirs.driver, m.driver))
			}
		})
	}
}

var advice = regexp.MustCompile(`(?m)(?:^(?:controller|sidecars):\n(?: .*\n)+)+`)

// advised does as docs/ebs.md says: if Helm stops and prints values, it adds them.
func advised(t *testing.T, r release) release {
	t.Helper()
	if _, err := r.template(t); err != nil {
		return r.with(advice.FindString(err.Error()))
	}
	return r
}

func refused(t *testing.T, r release, naming string) {
	t.Helper()
	if _, err := r.template(t); err == nil || !strings.Contains(err.Error(), naming) {
		t.Errorf("want Helm to stop and name %q, got: %v", naming, err)
	}
}

func checkEBS(t *testing.T, m manifests) {
	t.Helper()
	checkAttacher(t, m, ebsPlugin)
	checkAWSSettings(t, m, ebsPlugin)
}

func checkAWSSettings(t *testing.T, m manifests, driverName string) {
	t.Helper()
	pod := m.controller
	for _, problem := range findAWSProblems(pod, container(t, pod.Spec, driverName), container(t, pod.Spec, attacher)) {
		t.Error(problem)
	}
}

// checkCredentialRecipients expects IRSA and Pod Identity in the attacher and the containers that run the driver's image, and in no other.
func checkCredentialRecipients(t *testing.T, m manifests, driverName string) {
	t.Helper()
	driverImage := container(t, m.controller.Spec, driverName).Image
	for _, c := range m.controller.Spec.Containers {
		expected := c.Name == attacher || c.Image == driverImage
		if actual := !slices.Contains(listSkippedContainers(m.controller), c.Name); actual != expected {
			t.Errorf("container %s gets AWS credentials: %t, expected %t", c.Name, actual, expected)
		}
	}
}

func checkMetricsService(t *testing.T, m manifests) {
	t.Helper()
	service := m.services["ebs-csi-controller-attacher"]
	if len(service.Ports) != 1 || !labels.SelectorFromSet(service.Selector).Matches(labels.Set(m.controller.Labels)) {
		t.Fatalf("the chart has no Service with one port for the attacher: %v", service)
	}
	if target, open := service.Ports[0].TargetPort.IntVal, listens(t, container(t, m.controller.Spec, attacher)); !slices.Contains(open, target) {
		t.Errorf("the chart's Service goes to port %d, and the attacher listens on %v", target, open)
	}
}

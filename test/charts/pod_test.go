package charts

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/test/tools"
)

const attacher = "csi-attacher"

func container(t *testing.T, pod corev1.PodSpec, name string) corev1.Container {
	t.Helper()
	i := slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == name })
	if i < 0 {
		t.Fatalf("the pod has no container %s", name)
	}
	return pod.Containers[i]
}

// listens returns the ports that a container's arguments make it open.
func listens(t *testing.T, c corev1.Container) (ports []int32) {
	t.Helper()
	addresses := map[string]string{}
	if c.Name == "liveness-probe" {
		addresses["health"] = ":9808"
	}
	for _, arg := range c.Args {
		// Of a repeated flag, the last counts.
		if name, value, _ := strings.Cut(strings.TrimLeft(arg, "-"), "="); name == "http-endpoint" || name == "metrics-address" {
			addresses[name] = value
		}
	}
	for _, address := range addresses {
		host, text, err := net.SplitHostPort(address)
		tools.Check(t, err)
		port, err := strconv.ParseInt(text, 10, 32)
		tools.Check(t, err)
		if c.Name == attacher && host != "" && !net.ParseIP(host).IsUnspecified() {
			t.Errorf("nothing outside the pod can reach the attacher on %s", address)
		}
		ports = append(ports, int32(port))
	}
	return ports
}

// checkPorts looks for clashes in the controller's pod. The pod may share the
// host's network with a node plugin, so the attacher must avoid their ports too.
func checkPorts(t *testing.T, m manifests) {
	t.Helper()
	owners := map[int32]string{}
	for _, c := range m.controller.Spec.Containers {
		for _, port := range listens(t, c) {
			if other, taken := owners[port]; taken {
				t.Errorf("%s and %s both listen on port %d", other, c.Name, port)
			}
			owners[port] = c.Name
		}
	}
	if ports := listens(t, container(t, m.controller.Spec, attacher)); len(ports) != 1 {
		t.Errorf("the attacher listens on %v, want one port", ports)
	}
	for _, c := range m.nodeContainers {
		for _, port := range listens(t, c) {
			if owners[port] == attacher {
				t.Errorf("the attacher has port %d of the node's %s", port, c.Name)
			}
		}
	}
}

// checkArgs fails the test if the attacher rejects its flags.
func checkArgs(t *testing.T, m manifests) {
	t.Helper()
	tools.Check(t, validateFlags(t, container(t, m.controller.Spec, attacher)))
}

// validateFlags runs the attacher until it looks for an API server, which it does once its flags have passed.
func validateFlags(t *testing.T, c corev1.Container) error {
	t.Helper()
	env := []string{
		"AWS_EC2_METADATA_DISABLED=true", "AWS_ACCESS_KEY_ID=dummy", "AWS_SECRET_ACCESS_KEY=dummy",
		"AWS_ENDPOINT_URL=http://127.0.0.1:1", "AWS_ENDPOINT_URL_STS=http://127.0.0.1:1",
	}
	for _, variable := range c.Env {
		// The Go runtime refuses to start on a wrong one of its own.
		if strings.HasPrefix(variable.Name, "GO") {
			env = append(env, variable.Name+"="+variable.Value)
		}
	}
	args := expandArguments(c)
	cmd := exec.CommandContext(t.Context(), tools.Built(t, attacher), append(args, "--http-endpoint=127.0.0.1:0")...)
	cmd.Env = env
	output, err := cmd.CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 || !strings.Contains(string(output), "no API server to talk to") {
		return fmt.Errorf("the attacher rejects %q with %s:\n%s", args, cmd.ProcessState, output)
	}
	return nil
}

// checkAttacher checks the attacher's ports and arguments beside the container driverName.
func checkAttacher(t *testing.T, m manifests, driverName string) {
	t.Helper()
	checkPorts(t, m)
	checkArgs(t, m)
	pod := m.controller.Spec
	for _, problem := range findArgumentProblems(pod, container(t, pod, driverName), container(t, pod, attacher)) {
		t.Error(problem)
	}
}

func expectProblem(t *testing.T, problems []string, expected string) {
	t.Helper()
	if !strings.Contains(strings.Join(problems, "\n"), expected) {
		t.Errorf("expected a problem that contains %q, got %q", expected, problems)
	}
}

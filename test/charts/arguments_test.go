package charts

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// minTimeout is the lowest acceptable --timeout. The default of 15s is less than an attach takes on either cloud.
const minTimeout = time.Minute

func expandReferences(text string, environment map[string]string) string {
	for name, value := range environment {
		text = strings.ReplaceAll(text, "$("+name+")", value)
	}
	return text
}

// resolveEnvironment follows kubelet: $(NAME) expands to an earlier variable, and the last duplicate wins.
// A valueFrom is represented by its source.
func resolveEnvironment(c corev1.Container) map[string]string {
	environment := map[string]string{}
	for _, variable := range c.Env {
		if variable.ValueFrom != nil {
			environment[variable.Name] = variable.ValueFrom.String()
		} else {
			environment[variable.Name] = expandReferences(variable.Value, environment)
		}
	}
	return environment
}

func expandArguments(c corev1.Container) (args []string) {
	environment := resolveEnvironment(c)
	for _, arg := range c.Args {
		args = append(args, expandReferences(arg, environment))
	}
	return args
}

// parseFlags maps each flag to its last value, and one without a value to "true".
func parseFlags(c corev1.Container) map[string]string {
	flags := map[string]string{}
	for _, arg := range expandArguments(c) {
		name, value, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if !hasValue {
			value = "true"
		}
		flags[name] = value
	}
	return flags
}

// locateFile returns a path or a unix: address as VOLUME/FILE, or "" if no volume is mounted at its directory.
func locateFile(c corev1.Container, address string) string {
	directory, file := path.Split(path.Join("/", strings.TrimPrefix(address, "unix:")))
	for _, mount := range c.VolumeMounts {
		if path.Clean(mount.MountPath) == path.Clean(directory) {
			return path.Join(mount.Name, mount.SubPath, file)
		}
	}
	return ""
}

// getUserID returns the container's runAsUser, or else the pod's, or else the image's user.
func getUserID(pod corev1.PodSpec, c corev1.Container, imageUserID int64) int64 {
	containerUser := ptr.Deref(c.SecurityContext, corev1.SecurityContext{}).RunAsUser
	podUser := ptr.Deref(pod.SecurityContext, corev1.PodSecurityContext{}).RunAsUser
	return *cmp.Or(containerUser, podUser, &imageUserID)
}

// findArgumentProblems describes what the attacher lacks to reach the driver, to elect a leader and to gate detaches.
func findArgumentProblems(pod corev1.PodSpec, driver, sidecar corev1.Container) (problems []string) {
	report := func(format string, args ...any) { problems = append(problems, fmt.Sprintf(format, args...)) }
	flags := parseFlags(sidecar)
	for name, expected := range map[string]string{"leader-election": "true", "detach-gate": "enforce", "settle-exempt": "drained"} {
		if flags[name] != expected {
			report("--%s is %q, expected %q", name, flags[name], expected)
		}
	}
	if timeout, err := time.ParseDuration(flags["timeout"]); err != nil || timeout < minTimeout {
		report("--timeout is %q, expected at least %s", flags["timeout"], minTimeout)
	}
	endpoint := parseFlags(driver)["endpoint"]
	if socket := locateFile(sidecar, flags["csi-address"]); socket == "" || socket != locateFile(driver, endpoint) {
		report("--csi-address=%s is not the socket of the driver's --endpoint=%s", flags["csi-address"], endpoint)
	}
	// Both drivers' images run as root, and Holdfast's as 65532.
	if driverUser, sidecarUser := getUserID(pod, driver, 0), getUserID(pod, sidecar, 65532); driverUser != sidecarUser {
		report("runAsUser %d cannot open the socket of a driver that runs as %d", sidecarUser, driverUser)
	}
	if len(sidecar.Command) > 0 && !slices.Equal(sidecar.Command, []string{"/csi-attacher"}) {
		report("command is %q, and the image has only /csi-attacher", sidecar.Command)
	}
	return problems
}

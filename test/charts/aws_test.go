package charts

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	ebsPlugin      = "ebs-plugin"
	skipContainers = "eks.amazonaws.com/skip-containers"
	// The operator lists here the paths that the attacher does not need, or gets from a post-renderer.
	ignoredPaths = "holdfast.csi/aws-ignored-paths"
)

// unsharedVariables may differ between the driver and the attacher. Listing these, and not the AWS
// settings, makes a test fail on any variable that a later chart adds.
var unsharedVariables = []string{"ADDRESS", "DETACH_GATE", "GOMEMLIMIT", "CSI_ENDPOINT", "CSI_NODE_NAME", "AWS_SAGEMAKER_ENDPOINT", "UNRELATED"}

// listSkippedContainers returns the containers into which EKS's webhook injects neither IRSA nor Pod Identity.
// Like the webhook, it trims no whitespace.
func listSkippedContainers(pod corev1.PodTemplateSpec) []string {
	return strings.Split(pod.Annotations[skipContainers], ",")
}

// findAWSProblems describes each credential, variable and mount that the driver has and the attacher lacks.
func findAWSProblems(pod corev1.PodTemplateSpec, driver, sidecar corev1.Container) (problems []string) {
	skipped := listSkippedContainers(pod)
	if slices.Contains(skipped, sidecar.Name) && !slices.Contains(skipped, driver.Name) {
		problems = append(problems, fmt.Sprintf("%s lists %s, which therefore gets no IRSA or Pod Identity credentials", skipContainers, sidecar.Name))
	}
	expected, actual := resolveEnvironment(driver), resolveEnvironment(sidecar)
	names := maps.Clone(expected)
	maps.Copy(names, actual)
	for name := range names {
		if !slices.Contains(unsharedVariables, name) && expected[name] != actual[name] {
			problems = append(problems, fmt.Sprintf("%s is %q in the driver and %q in the attacher", name, expected[name], actual[name]))
		}
	}
	if !reflect.DeepEqual(driver.EnvFrom, sidecar.EnvFrom) {
		problems = append(problems, fmt.Sprintf("envFrom is %v in the driver and %v in the attacher", driver.EnvFrom, sidecar.EnvFrom))
	}
	ignored := strings.Split(pod.Annotations[ignoredPaths], ",")
	for _, mount := range driver.VolumeMounts {
		isShared := slices.ContainsFunc(sidecar.VolumeMounts, func(m corev1.VolumeMount) bool {
			return m.Name == mount.Name && m.MountPath == mount.MountPath
		})
		if !isShared && !slices.Contains(ignored, mount.MountPath) {
			problems = append(problems, fmt.Sprintf("only the driver mounts volume %q at %s", mount.Name, mount.MountPath))
		}
	}
	return problems
}

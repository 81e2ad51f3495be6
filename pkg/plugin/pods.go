package plugin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

const attacherName = "csi-attacher"

// stockImage matches the names under which the stock sidecar is distributed.
var stockImage = regexp.MustCompile(`/(sig-storage|k8scsi|kubernetes-csi|csi-components|eks)/(csi-attacher|external-attacher)[:@]`)

func attacherOf(pod *corev1.Pod) *corev1.Container {
	if i := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == attacherName }); i >= 0 {
		return &pod.Spec.Containers[i]
	}
	return nil
}

// checkPods looks at the account's pods with a csi-attacher container, and reports whether there are some and it runs in none.
func (c *checkup) checkPods(ctx context.Context, account api.Ref) (down bool) {
	var pods []*corev1.Pod
	if err := all(ctx, where(c.client.Core.Pods(account.Namespace).List, fields.OneTermEqualSelector("spec.serviceAccountName", account.Name).String()), &pods); err != nil {
		c.unknown("image", err)
		return false
	}
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return attacherOf(pod) == nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	})
	if len(pods) == 0 {
		c.add("image", "If the sidecar runs in a pod, look at its Deployment or StatefulSet, and at which account that names.", "no pod of %s has a csi-attacher container", account)
		return false
	}
	running, stopped := map[string][]string{}, map[string][]string{}
	for _, pod := range pods {
		if slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == attacherName && s.State.Running != nil }) {
			running[attacherOf(pod).Image] = append(running[attacherOf(pod).Image], pod.Name)
		}
		if skipsAttacherCredentials(pod) {
			c.podsSkippingAttacher = append(c.podsSkippingAttacher, pod.Name)
		}
		for _, why := range c.whyStopped(ctx, pod) {
			stopped[why] = append(stopped[why], pod.Name)
		}
	}
	for _, why := range slices.Sorted(maps.Keys(stopped)) {
		c.add("running", fmt.Sprintf("Mend that in the pods' Deployment or StatefulSet. For more: kubectl describe pod -n %s %s", account.Namespace, stopped[why][0]), "%s: %s", strings.Join(stopped[why], ", "), why)
	}
	for _, image := range slices.Sorted(maps.Keys(running)) {
		if names := strings.Join(running[image], ", "); stockImage.MatchString(image) {
			c.add("image", "Swap the image, or finish the rollout. Whenever this pod leads, no detach is checked.", "%s runs the stock sidecar %s", names, image)
		} else {
			c.add("image", "", "%s runs %s", names, image)
		}
	}
	return len(running) == 0
}

// whyStopped has a line for each container that does not run: the attacher is of no use without its driver.
func (c *checkup) whyStopped(ctx context.Context, pod *corev1.Pod) (lines []string) {
	if pod.DeletionTimestamp != nil {
		return nil
	}
	if len(pod.Status.ContainerStatuses) == 0 {
		why := "no kubelet has reported on it"
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled {
				why = cmp.Or(condition.Message, why)
			}
		}
		return []string{"the pod has not started: " + why}
	}
	for _, s := range pod.Status.ContainerStatuses {
		switch ended := cmp.Or(s.State.Terminated, s.LastTerminationState.Terminated); {
		case s.State.Running != nil:
		case ended != nil:
			lines = append(lines, fmt.Sprintf("%s has exited with %d (%s), and %s", s.Name, ended.ExitCode, ended.Reason, c.lastWords(ctx, pod, s.Name, ended)))
		case s.State.Waiting != nil:
			lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s has not started: %s %s", s.Name, s.State.Waiting.Reason, s.State.Waiting.Message)))
		}
	}
	return lines
}

func (c *checkup) lastWords(ctx context.Context, pod *corev1.Pod, container string, ended *corev1.ContainerStateTerminated) string {
	words := strings.TrimSpace(ended.Message)
	if words == "" {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second) // its node may be down
		defer cancel()
		// For a container that waits to restart, kubelet gives the log of its last run.
		log, err := c.client.Core.Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: container, TailLines: new(int64(lastLines)), LimitBytes: new(int64(2048))}).DoRaw(ctx)
		if err != nil {
			return "its log cannot be read: " + err.Error()
		}
		words = strings.TrimSpace(string(log))
	}
	lines := strings.Split(words, "\n")
	return "said: " + cmp.Or(strings.Join(lines[max(0, len(lines)-lastLines):], " / "), "nothing")
}

const lastLines = 2

package observe

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// User is a pod that is not terminated, cut down to the volumes it refers to.
type User struct {
	gate.Pod
	handles []string
	// lost is the message of its AttachmentLost condition.
	lost string
}

// hasLost also reads the condition by itself, which is all that release 060a05a stored.
func (u User) hasLost(v volume.Volume) bool {
	return slices.Contains(u.LostConditions, api.LostCondition(v.Driver, v.Handle)) || strings.HasPrefix(u.lost, "Volume "+v.Handle+" ")
}

// UsersOf cuts pods down, and leaves out those that refer to no volume.
func UsersOf(driver string, pods []corev1.Pod) []User {
	var users []User
	for i := range pods {
		pod := &pods[i]
		if terminated(pod) {
			continue
		}
		u := User{Pod: gate.Pod{
			Ref: api.Ref{Namespace: pod.Namespace, Name: pod.Name}, UID: pod.UID,
			Started: started(pod), IsCreatingContainers: startsAnew(pod), Terminating: pod.DeletionTimestamp != nil,
		}}
		readMountState(&u.Pod, pod)
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
			u.HasController, u.OwnedByStatefulSet = true, owner.Kind == "StatefulSet"
		}
		if u.lost = DeadMount(pod); u.lost != "" {
			for _, c := range pod.Status.Conditions {
				if c.Status == corev1.ConditionTrue && strings.HasPrefix(string(c.Type), api.LostPrefix(driver)) {
					u.LostConditions = append(u.LostConditions, string(c.Type))
				}
			}
		}
		u.Claims = ClaimsOf(pod)
		for _, v := range pod.Spec.Volumes {
			if inline, ok := volume.Inline(pod.Namespace, &v); ok && inline.Driver == driver {
				u.handles = append(u.handles, inline.Handle)
			}
		}
		if len(u.Claims)+len(u.handles) > 0 {
			users = append(users, u)
		}
	}
	return users
}

// readMountState fills in the fields that identify the pod's mounts, except the node's bootID.
func readMountState(state *gate.Pod, pod *corev1.Pod) {
	anyRunning := slices.ContainsFunc(containers(pod), func(c corev1.ContainerStatus) bool { return c.State.Running != nil })
	for _, c := range pod.Status.Conditions {
		isTrue := c.Status == corev1.ConditionTrue
		switch c.Type {
		case corev1.PodReady:
			state.Ready = isTrue
		case corev1.PodReadyToStartContainers:
			state.HasSandbox, state.AwaitsSandbox = isTrue, c.Status == corev1.ConditionFalse && !anyRunning
			state.Mount.SandboxTime = c.LastTransitionTime.UTC().Format(time.RFC3339)
		case api.ConditionLostMount:
			state.LostMount.BootID, state.LostMount.SandboxTime, _ = strings.Cut(c.Message, " ")
		}
	}
}

// ClaimsOf returns the PersistentVolumeClaims that a pod refers to.
func ClaimsOf(pod *corev1.Pod) (claims []api.Ref) {
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim != nil {
			claims = append(claims, api.Ref{Namespace: pod.Namespace, Name: v.PersistentVolumeClaim.ClaimName})
		} else if v.Ephemeral != nil {
			claims = append(claims, api.Ref{Namespace: pod.Namespace, Name: pod.Name + "-" + v.Name})
		}
	}
	return claims
}

// DeadMount returns the message of the pod's AttachmentLost condition, or "" if it has none or has ended.
func DeadMount(pod *corev1.Pod) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == api.ConditionAttachmentLost && c.Status == corev1.ConditionTrue && !terminated(pod) {
			return c.Message
		}
	}
	return ""
}

// Leaving reports whether the pod has a dead mount, and is being deleted or is still to be evicted.
// Even a deleted one that has ended may have yet to unmount.
func Leaving(pod corev1.Pod) bool {
	goes := pod.DeletionTimestamp != nil || metav1.GetControllerOfNoCopy(&pod) != nil && !terminated(&pod)
	return goes && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == api.ConditionAttachmentLost && c.Status == corev1.ConditionTrue
	})
}

func containers(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses)
}

// terminated must agree with the controller manager, or we would hold what it
// no longer wants.
func terminated(pod *corev1.Pod) bool {
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return true
	}
	return pod.DeletionTimestamp != nil && !slices.ContainsFunc(containers(pod), func(c corev1.ContainerStatus) bool {
		return c.State.Terminated == nil && c.State.Waiting == nil
	})
}

func started(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning || slices.ContainsFunc(containers(pod), func(c corev1.ContainerStatus) bool {
		return c.State.Running != nil || c.State.Terminated != nil || c.LastTerminationState.Terminated != nil || c.RestartCount > 0
	})
}

// AwaitsMounts reports whether the pod is to run, and kubelet has not got past its volumes.
func AwaitsMounts(pod *corev1.Pod) bool {
	untouched := !started(pod) && len(containers(pod)) == 0
	return !terminated(pod) && pod.DeletionTimestamp == nil && (untouched || startsAnew(pod))
}

// startsAnew reports whether kubelet says that it has yet to set the pod up, which it does after the mounts.
func startsAnew(pod *corev1.Pod) (waits bool) {
	for _, c := range containers(pod) {
		switch waiting := c.State.Waiting; {
		case waiting != nil && (waiting.Reason == "ContainerCreating" || waiting.Reason == "PodInitializing"):
			waits = true
		case c.State.Terminated == nil:
			return false
		}
	}
	return waits && !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionTrue
	})
}

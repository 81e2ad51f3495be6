package observe

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
)

func convertPodStatus(status corev1.PodStatus) gate.Pod {
	claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}
	pod := corev1.Pod{Spec: corev1.PodSpec{Volumes: []corev1.Volume{{VolumeSource: claim}}}, Status: status}
	return UsersOf("", []corev1.Pod{pod})[0].Pod
}

func newSandboxCondition(status corev1.ConditionStatus, seconds int64) corev1.PodCondition {
	return corev1.PodCondition{Type: corev1.PodReadyToStartContainers, Status: status, LastTransitionTime: metav1.Unix(seconds, 0)}
}

func TestUsersOf_TellsWhetherPodHasMount(t *testing.T) {
	running := corev1.ContainerStatus{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}
	killed := corev1.ContainerStatus{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Unknown"}}}
	creating := corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}}}
	for name, c := range map[string]struct {
		container corev1.ContainerStatus
		sandbox   corev1.ConditionStatus
		expected  bool
	}{
		"running":                              {running, corev1.ConditionTrue, true},
		"running while its sandbox has died":   {running, corev1.ConditionFalse, true},
		"crashed":                              {killed, corev1.ConditionTrue, true},
		"pulling its image":                    {creating, corev1.ConditionTrue, true},
		"waiting for its first mount":          {creating, corev1.ConditionFalse, false},
		"waiting for its mount after a reboot": {killed, corev1.ConditionFalse, false},
	} {
		pod := convertPodStatus(corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{c.container}, Conditions: []corev1.PodCondition{newSandboxCondition(c.sandbox, 1)}})
		if pod.HasMount() != c.expected {
			t.Errorf("%s: HasMount() = %v", name, pod.HasMount())
		}
	}
}

func TestUsersOf_TellsWhetherMarkIsStale(t *testing.T) {
	const lostMount = "boot-1 1970-01-01T00:00:01Z"
	for name, c := range map[string]struct {
		lostMount, bootID string
		sandboxSeconds    int64
		ready             corev1.ConditionStatus
		expected          bool
	}{
		"same mount":                   {lostMount, "boot-1", 1, corev1.ConditionTrue, false},
		"rebooted":                     {lostMount, "boot-2", 1, corev1.ConditionFalse, true},
		"Ready in a new sandbox":       {lostMount, "boot-1", 2, corev1.ConditionTrue, true},
		"not Ready in a new sandbox":   {lostMount, "boot-1", 2, corev1.ConditionFalse, false},
		"missing Node":                 {lostMount, "", 1, corev1.ConditionTrue, false},
		"marked by an earlier release": {"", "boot-2", 2, corev1.ConditionTrue, false},
	} {
		pod := convertPodStatus(corev1.PodStatus{Conditions: []corev1.PodCondition{
			newSandboxCondition(corev1.ConditionTrue, c.sandboxSeconds),
			{Type: corev1.PodReady, Status: c.ready},
			{Type: api.ConditionLostMount, Status: corev1.ConditionTrue, Message: c.lostMount},
		}})
		pod.HasLostCondition, pod.Mount.BootID = true, c.bootID
		if pod.HasOutdatedLostCondition() != c.expected {
			t.Errorf("%s: HasStaleMark() = %v", name, pod.HasOutdatedLostCondition())
		}
	}
}

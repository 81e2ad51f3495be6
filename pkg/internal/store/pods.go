package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/nodes"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
	"github.com/holdfast-csi/holdfast/pkg/internal/podrestart"
)

// schedulerLag is how long the scheduler gets to see a taint before a successor is made.
const schedulerLag = time.Second

// Conditions returns those that a Remind, MarkPods or UnmarkPods step gives one of its pods.
func Conditions(step plan.Step, pod gate.Pod, now time.Time) []corev1.PodCondition {
	var conditions []corev1.PodCondition
	add := func(conditionType string, status corev1.ConditionStatus, reason, message string) {
		conditions = append(conditions, corev1.PodCondition{
			Type: corev1.PodConditionType(conditionType), Status: status, Reason: reason, Message: message,
			LastProbeTime: metav1.NewTime(now), LastTransitionTime: metav1.NewTime(now),
		})
	}
	switch step.Action {
	case plan.Remind:
		add(api.ConditionHandedBack, corev1.ConditionTrue, "InUse", step.Message)
	case plan.UnmarkPods:
		for _, conditionType := range append([]string{api.ConditionAttachmentLost, api.ConditionLostMount}, pod.LostConditions...) {
			add(conditionType, corev1.ConditionFalse, "MountRecovered", step.Message)
		}
	default:
		const reason = "VolumeDropped"
		add(api.ConditionAttachmentLost, corev1.ConditionTrue, reason, step.Message)
		// Conditions are merged by their type, so one for each volume is lost in no race.
		add(api.LostCondition(step.Of.Driver, step.Of.Handle), corev1.ConditionTrue, reason, step.Message)
		add(api.ConditionLostMount, corev1.ConditionTrue, reason, pod.Mount.BootID+" "+pod.Mount.SandboxTime)
	}
	return conditions
}

func (s *Store) writePods(ctx context.Context, step plan.Step) error {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	if step.AddDeadMountTaint {
		return s.closeAndEvict(ctx, step.Of.Node, step.Pods[0])
	}
	if step.Action == plan.Evict {
		return s.evict(ctx, step.Pods[0])
	}
	if step.Action == plan.RemovePod {
		return s.remove(ctx, step.Pods[0])
	}
	var failures []error
	for _, pod := range step.Pods {
		failures = append(failures, s.setConditions(ctx, pod, Conditions(step, pod, time.Now())))
	}
	return errors.Join(failures...)
}

// setConditions passes over a pod that has gone, or whose name is another's now.
func (s *Store) setConditions(ctx context.Context, pod gate.Pod, conditions []corev1.PodCondition) error {
	patch, err := json.Marshal(struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   corev1.PodStatus  `json:"status"`
	}{metav1.ObjectMeta{UID: pod.UID}, corev1.PodStatus{Conditions: conditions}})
	if err != nil {
		return err
	}
	_, err = s.client.Core.Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	if apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// closeAndEvict leaves the node open if the eviction would be refused.
func (s *Store) closeAndEvict(ctx context.Context, node string, pod gate.Pod) error {
	if err := s.evict(ctx, pod, metav1.DryRunAll); err != nil {
		return err
	}
	// A taint's time is rounded down to a second.
	ctx, cancel := context.WithTimeout(ctx, podrestart.MinTaintDuration-time.Second)
	defer cancel()
	if err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		_, _, err := s.Taint(ctx, node, observe.ClosingTaint, func(gate.Node) nodes.TaintStep { return nodes.TaintStep{Add: true} })
		return err
	}); err != nil {
		return fmt.Errorf("tainting node %s: %w", node, err)
	}
	time.Sleep(schedulerLag)
	return s.evict(ctx, pod)
}

func (s *Store) evict(ctx context.Context, pod gate.Pod, dryRun ...string) error {
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: metav1.NewPreconditionDeleteOptions(string(pod.UID))}
	eviction.DeleteOptions.DryRun = dryRun
	// A budget's refusal may ask for a retry, which the client would make on a read that has grown old.
	err := s.client.Core.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").Body(eviction).MaxRetries(0).Do(ctx).Error()
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return kube.ErrStale
	}
	return err
}

// remove deletes a pod without waiting for its kubelet. A retry by the client would rest on evidence that has grown old.
func (s *Store) remove(ctx context.Context, pod gate.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, gate.MaxObservationAge)
	defer cancel()
	options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
	options.GracePeriodSeconds = new(int64(0))
	err := s.client.Core.RESTClient().Delete().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).Body(options).MaxRetries(0).Do(ctx).Error()
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return kube.ErrStale
	}
	return err
}

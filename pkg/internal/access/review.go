package access

import (
	"context"
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
)

// requireCoreRules fails if a core permission is denied. An API error is not a denial, and is retried until ctx ends.
func requireCoreRules(ctx context.Context, client kube.Client) error {
	checker := Checker{Ask: func(rule Rule) (bool, error) {
		status, err := reviewAccess(ctx, client, rule)
		if !status.Allowed && !status.Denied && status.EvaluationError != "" {
			// The authorizer that failed, such as a webhook, may be the one that grants the rule.
			return false, fmt.Errorf("%s: %s", rule, status.EvaluationError)
		}
		return status.Allowed, err
	}}
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		missing, err := checker.Missing(coreRules)
		if len(missing) > 0 {
			return false, fmt.Errorf("--detach-gate=enforce and observe require permissions that the service account lacks: %s. "+
				"Add these rules to its ClusterRole, or set --detach-gate=off to detach without checks", Join(missing))
		}
		if err != nil {
			klog.FromContext(ctx).Error(err, "Cannot check the core permissions; retrying")
		}
		return err == nil, nil
	})
}

func reviewAccess(ctx context.Context, client kube.Client, rule Rule) (authorizationv1.SubjectAccessReviewStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	review, err := client.Authorization.SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: rule.Attributes()},
	}, metav1.CreateOptions{})
	if err != nil {
		return authorizationv1.SubjectAccessReviewStatus{}, fmt.Errorf("%s: %w", rule, err)
	}
	return review.Status, nil
}

package store

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

// Write carries out a step that writes. It returns kube.ErrStale if the object is not the one that was planned for.
func (s *Store) Write(ctx context.Context, step plan.Step) error {
	ctx = withoutBodyLogs(ctx)
	switch step.Action {
	case plan.Remind, plan.MarkPods, plan.UnmarkPods, plan.Evict, plan.RemovePod:
		return s.writePods(ctx, step)
	case plan.Remake:
		return s.create(ctx, Remade(step.Of, time.Now()))
	case plan.Delete:
		return s.delete(ctx, s.va(step.Of))
	}
	now := time.Now()
	if step.Action == plan.Keep || step.Action == plan.Presume {
		now = s.client.Clock.Now() // a record's time is compared with the API server's timestamps
	}
	change, err := s.Change(step, now)
	switch {
	case err != nil:
	case change.Status != nil:
		_, err = kube.SetStatus(ctx, s.vas, change.VA, change.Status)
	case change.VA != nil:
		_, err = s.vas.Edit(ctx, change.VA, change.Edit)
	default:
		_, err = s.pvs.Edit(ctx, change.PV, change.Edit)
	}
	return err
}

func (s *Store) delete(ctx context.Context, va *VA) error {
	if va == nil {
		return kube.ErrStale
	}
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	err := s.client.Storage.VolumeAttachments().Delete(ctx, va.Name, *metav1.NewPreconditionDeleteOptions(string(va.UID)))
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		err = kube.ErrStale
	}
	// The reply does not reach the cache, and until something does the planner would ask again.
	_, _ = s.vas.Fetch(ctx, va.Name)
	return err
}

func (s *Store) create(ctx context.Context, va *VA) error {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	_, err := s.client.Storage.VolumeAttachments().Create(ctx, va, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return kube.ErrStale
	}
	return err
}

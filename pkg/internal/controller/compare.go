package controller

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/internal/metrics"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

// compareForever feeds the backend's listings to the planner, one at a time, until ctx ends.
func (c *Controller) compareForever(ctx context.Context) {
	for {
		began := time.Now()
		again := c.compare(ctx, began)
		for took, waiting := time.Since(began), true; waiting; {
			var interval time.Duration
			c.locked(func() { interval = c.planner.GetListInterval(c.config.CompareEvery, took, again, time.Now()) })
			select {
			case <-ctx.Done():
				return
			case <-c.Window.Opened():
			case <-c.relist:
			case <-time.After(time.Until(began.Add(interval))):
				waiting = false
			}
		}
	}
}

func (c *Controller) listSooner() {
	select {
	case c.relist <- struct{}{}:
	default:
	}
}

func (c *Controller) compare(ctx context.Context, began time.Time) (again time.Duration) {
	var listed map[string]model.Placement
	if c.Prober.Lists() {
		var err error
		if listed, err = c.Prober.List(ctx, c.backendHandles()); err != nil {
			if ctx.Err() == nil {
				metrics.Listings.WithLabelValues("failed").Inc()
				klog.FromContext(ctx).Error(err, "Cannot list the backend's volumes; nothing is concluded")
			}
			return 0
		}
		metrics.Listings.WithLabelValues("ok").Inc()
	} else if !c.Prober.Trusted() {
		return 0
	}
	ended := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	again = c.planner.ReconcileWithBackend(listed, began, ended)
	metrics.Unaccounted.Set(float64(len(c.planner.ListUnaccounted())))
	return again
}

func (c *Controller) backendHandles() sets.Set[string] {
	handles := sets.New(c.Store.Handles()...)
	c.eachStatus(func(s plan.Status) {
		if handle, err := s.BackendHandle(); err == nil && s.MayBeAttached() && handle != "" {
			handles.Insert(handle)
		}
	})
	return handles
}

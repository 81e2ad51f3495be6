package plugin

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// quoteWarnings gives each cause that asks for it the last warning of its object, which has what only kubelet,
// the controller manager, the provisioner or the sidecar knows. It returns a warning of its own if it cannot.
func (s *session) quoteWarnings(ctx context.Context, now time.Time, waits []*diagnose.Wait, items []*diagnose.Item) []string {
	about := map[types.UID][]*diagnose.Cause{}
	ask := func(c *diagnose.Cause) {
		if c != nil && c.About != "" {
			about[c.About] = append(about[c.About], c)
		}
	}
	for _, w := range waits {
		for n := range w.Causes {
			ask(&w.Causes[n].Cause)
		}
	}
	for _, i := range items {
		ask(i.Cause)
	}
	if len(about) == 0 {
		return nil
	}
	last := map[*diagnose.Cause]*corev1.Event{}
	if err := each(ctx, where(s.client.Core.Events("").List, "type="+corev1.EventTypeWarning), func(e *corev1.Event) {
		for _, c := range about[e.InvolvedObject.UID] {
			// An event's name ends in its time of creation, which is finer than its timestamp.
			if before := last[c]; bearsOn(e, c) && (before == nil || cmp.Or(timeOf(e).Compare(timeOf(before)), cmp.Compare(e.Name, before.Name)) > 0) {
				last[c] = e
			}
		}
	}); err != nil {
		return []string{"events are unknown: " + err.Error()}
	}
	for c, e := range last {
		c.Warning = fmt.Sprintf("%s ago, %s said: %s", diagnose.Span(timeOf(e), now), sourceOf(e), e.Message)
	}
	return nil
}

// bearsOn picks, of the many who warn of a pod, the one who has to act.
func bearsOn(e *corev1.Event, c *diagnose.Cause) bool {
	switch {
	case e.InvolvedObject.Kind != "Pod":
		return e.Reason != string(model.VolumeDelayed)
	case c.Reason == diagnose.NoClaim:
		return e.Reason == "FailedBinding"
	case c.Who == diagnose.ControllerManager:
		// A volume that is still elsewhere has another cause, so that warning is out of date.
		return e.Reason == "FailedAttachVolume" && !strings.HasPrefix(e.Message, "Multi-Attach")
	}
	return sourceOf(e) == "kubelet"
}

func sourceOf(e *corev1.Event) string { return cmp.Or(e.Source.Component, e.ReportingController) }

func timeOf(e *corev1.Event) time.Time {
	if e.Series != nil {
		return e.Series.LastObservedTime.Time
	}
	return cmp.Or(e.LastTimestamp.Time, e.CreationTimestamp.Time)
}

package controller

import (
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/metrics"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

// exportGauges has each gauge count the model at a scrape, so that none can drift from it.
func (c *Controller) exportGauges() {
	count := func(gauge *metrics.Computed, match func(plan.Status) bool) {
		gauge.From(func() (n float64) {
			c.eachStatus(func(s plan.Status) {
				if match(s) {
					n++
				}
			})
			return n
		})
	}
	for reason, gauge := range metrics.Held {
		count(gauge, func(s plan.Status) bool { return s.Hold == reason })
	}
	count(metrics.KeptAttachments, plan.Status.IsRecord)
	count(metrics.UnreadableRecords, func(s plan.Status) bool { return s.State == model.Unreadable })
	count(metrics.WaitingAttaches, func(s plan.Status) bool { return s.Waiting })
	count(metrics.Repairing, func(s plan.Status) bool { return s.Repairing })
	count(metrics.BlockedEvictions, func(s plan.Status) bool { return s.EvictionBlocked })
	metrics.Outage.From(func() float64 {
		if census := c.census(); census.IsOutage() {
			return float64(census.Unreachable)
		}
		return 0
	})
	oldest := func(gauge *metrics.Computed, since func(plan.Status) (time.Time, bool)) {
		gauge.From(func() (age float64) {
			c.eachStatus(func(s plan.Status) {
				if at, ok := since(s); ok {
					age = max(age, time.Since(at).Seconds())
				}
			})
			return age
		})
	}
	oldest(metrics.OldestHold, func(s plan.Status) (time.Time, bool) { return s.Since, s.Hold != "" })
	oldest(metrics.OldestCall, func(s plan.Status) (time.Time, bool) { return s.CalledAt, s.Call.Calls() })
	oldest(metrics.FailingAttach, func(s plan.Status) (time.Time, bool) { return s.Since, s.IsActiveVA() && !s.WasAttached && s.Failing })
	oldest(metrics.FailingDetach, func(s plan.Status) (time.Time, bool) { return s.Since, !s.IsActiveVA() && s.Hold == "" && s.Failing })
	metrics.FreezeLeft.From(func() float64 { return max(0, time.Until(c.freeze().Until)).Seconds() })
	metrics.FreezeDamaged.From(func() float64 {
		if c.freeze().ParseError != "" {
			return 1
		}
		return 0
	})
}

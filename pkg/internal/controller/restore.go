package controller

import (
	"time"

	"k8s.io/klog/v2"
)

// SuspectRestore holds each detach that was requested no later than cutoff, by the API server's clock, until there is new evidence.
func (c *Controller) SuspectRestore(cause string, cutoff time.Time) {
	klog.InfoS("etcd may have been restored; earlier detach requests need a new Node status or confirmation by the backend", "cause", cause, "requestedBy", cutoff.UTC().Format(time.RFC3339))
	c.locked(func() { c.planner.SuspectRestore(cutoff, time.Now()) })
}

func (c *Controller) handleRewind() {
	// The clock can be up to a second behind the API server's.
	c.SuspectRestore("resource versions went back", c.Client.Clock.Now().Add(time.Second))
}

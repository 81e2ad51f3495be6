package main

import (
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/cloud/ec2"
	"github.com/holdfast-csi/holdfast/test/incident"
	"github.com/holdfast-csi/holdfast/test/world"
)

const (
	// drainBudget is the DescribeVolumes calls that the driver and the sidecar may make together.
	drainBudget = 20
	// batchesPerSecond raises the budget of a drain that a busy machine prolongs. Both batch
	// their calls by time: the driver sends at most two a second, and the sidecar one.
	batchesPerSecond = 3
)

// drain empties a node, and counts what that takes of the account's rate limit.
func drain(w *world.World, flags ...string) time.Duration {
	account := w.Real.Cloud.(*ec2.Cloud)
	w.Start(slices.Concat([]string{world.NoWindow}, flags)...)
	pods := w.RunPods(incident.Pods, w.AddNode())
	before, began := account.Requests("DescribeVolumes"), time.Now()
	for _, pod := range pods {
		pod.Stop()
		time.Sleep(50 * time.Millisecond) // pods do not all end at once
	}
	w.AwaitWhole()
	calls := account.Requests("DescribeVolumes") - before
	w.T.Logf("  (a drain of %d volumes made %d DescribeVolumes calls)", len(pods), calls)
	duration := time.Since(began)
	if budget := max(drainBudget, int(batchesPerSecond*duration.Seconds())); calls > budget {
		w.T.Errorf("the budget for a drain of %.1f s is %d calls", duration.Seconds(), budget)
	}
	return duration
}

// throttledStart restarts the sidecar while EC2 refuses every call. That is no lack of a right, so the probe stays.
func throttledStart(w *world.World, flags ...string) time.Duration {
	flags = slices.Concat([]string{world.NoWindow}, flags)
	first := w.Start(flags...)
	pod := w.RunPod()
	first.Terminate()
	restore := w.Real.Cloud.(*ec2.Cloud).Throttle()
	defer restore()
	w.Start(flags...).AwaitLog("RequestLimitExceeded")
	pod.Stop()
	pod.AwaitHeld(api.ProbeFailed)
	restore()
	began := time.Now()
	w.RunPod()
	w.AwaitWhole()
	return time.Since(began)
}

// stuckAttaching has the driver's Publish give up an attach, and detach the volume itself.
func stuckAttaching(w *world.World, flags ...string) time.Duration {
	w.Start(slices.Concat([]string{world.NoWindow}, flags)...)
	v := w.AddVolume()
	halfway, resume := w.Backend.Stall(v.Handle)
	pod := w.AddPod(v, w.AddNode())
	w.Await("the attach to stall", halfway)
	w.Real.Cloud.(*ec2.Cloud).Backdate(v.Handle)
	w.AwaitEvent(pod.PodName, "VolumeDelayed", "stuck in attaching")
	began := time.Now()
	resume()
	pod.AwaitRunning()
	return time.Since(began)
}

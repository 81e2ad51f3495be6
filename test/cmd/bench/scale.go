package main

import (
	"fmt"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

const (
	memoryLimit = 200
	// cpuGrowth is how many times the CPU time ten times the work may take.
	cpuGrowth = 12
	// stormWatch is how long a mass deletion is watched under the chart's rate
	// limit. Seeing it through at that rate would take most of an hour.
	stormWatch = time.Minute
)

// unlimited leaves the API server as the only limit.
var unlimited = slices.Concat(world.EBSChartFlags, []string{"--kube-api-qps=1000"})

type growth struct{ attach, cpu, restart, peak float64 }

// scale runs only Holdfast, at two sizes, and compares them.
func scale() bool {
	var small, large growth
	ok := tools.Run(func(t tools.T) { small = atScale(t, 1000) })
	ok = tools.Run(func(t tools.T) { large = atScale(t, 10000) }) && ok
	fmt.Printf("Ten times the work: attaching takes %.1f times as long and %.1f times the CPU, a restart %.1f times as long, and memory %.1f times as much.\n",
		large.attach/small.attach, large.cpu/small.cpu, large.restart/small.restart, large.peak/small.peak)
	if large.cpu > cpuGrowth*small.cpu {
		fmt.Printf("The CPU time may grow %d times at most.\n", cpuGrowth)
		return false
	}
	return ok
}

func atScale(t tools.T, count int) (g growth) {
	s := newScene(t, startPlane(t), "")
	row := func(what string, value float64, unit string, met bool) {
		fmt.Printf("%6d  %-66s %8.4g %s\n", count, what, value, unit)
		if !met {
			t.Errorf("the target was missed")
		}
	}
	all := s.attachments(count)
	sidecar := s.start(unlimited...)
	g.attach = s.attach(all...)
	row("Attach all, rate limit lifted", g.attach, "s", true)
	g.cpu = sidecar.Metric("process_cpu_seconds_total")
	row("The sidecar's CPU time until then", g.cpu, "s", true)
	for _, pod := range world.Each(count, func(i int) *world.Pod { return s.AddPod(all[i].Volume, all[i].Node) }) {
		pod.AwaitRunning()
	}
	restart := func(flags []string) time.Time {
		g.peak = max(g.peak, s.peakMiB(sidecar))
		sidecar.Terminate()
		began := time.Now()
		sidecar = s.launch(flags...).AwaitLeading()
		return began
	}

	publishes, unpublishes := s.Backend.Count(simdriver.Publish), s.Backend.Count(simdriver.Unpublish)
	began := restart(world.EBSChartFlags)
	g.restart = time.Since(began).Seconds()
	row("Restart until leading", g.restart, "s", true)
	time.Sleep(15 * time.Second)
	changes := s.Backend.Count(simdriver.Publish) - publishes + len(slices.DeleteFunc(s.limited(began), func(r controlplane.Request) bool {
		return r.Verb == "get" || r.Verb == "list" || r.ObjectRef.Resource == "selfsubjectaccessreviews" || r.ObjectRef.Name == api.ReportName(s.Driver)
	}))
	row("Publish calls, and writes but to its Leases, in the 15 s after it", float64(changes), "", changes == 0)

	fresh := s.attachments(9)
	began = time.Now()
	world.Times(count, func(i int) { all[i].Delete() })
	slowest := 0.0
	for _, a := range fresh {
		slowest = max(slowest, s.attach(a))
		time.Sleep(stormWatch / time.Duration(len(fresh)))
	}
	row("All VAs deleted under running pods: slowest of 9 new attaches", slowest, "s", slowest < 2)
	requests := float64(len(s.limited(began)))
	rate := (requests - 100) / time.Since(began).Seconds()
	row("Requests a second beyond the burst, events included (limit 20)", rate, "", rate <= 20)

	began = restart(unlimited)
	for _, a := range all {
		a.Await("handed back", func(va *storagev1.VolumeAttachment) bool { return va == nil })
	}
	// Last, because each look at the metrics walks all attachments.
	sidecar.AwaitMetric("holdfast_kept_attachments", float64(count))
	row("Hand the rest back, rate limit lifted", time.Since(began).Seconds(), "s", true)
	unpublishes = s.Backend.Count(simdriver.Unpublish) - unpublishes
	row("Unpublish calls", float64(unpublishes), "", unpublishes == 0)
	g.peak = max(g.peak, s.peakMiB(sidecar))
	row("Peak memory", g.peak, "MiB", g.peak < memoryLimit)
	return g
}

package main

import (
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

// leastRequests is two finalizers added, one status, and one finalizer removed.
const leastRequests = 4

var workloads = []workload{
	{name: "defaults", measure: withDefaults},
	{name: "chart", measure: withChartFlags},
	{name: "lone", measure: loneDetach},
	{name: "behind", measure: behindDetaches},
	{name: "hung", measure: behindHungCalls},
	{name: "slot", measure: afterAFreedSlot},
	{name: "memory", prepare: fillWithOthers, measure: memory},
	{name: "handover", measure: handover},
}

// rateFloor is the time that the least requests take under a rate limit with a burst of 100.
func rateFloor(volumes, qps float64) float64 { return (volumes*leastRequests - 100) / qps }

func withDefaults(s *scene) []figure {
	all := s.attachments(100)
	s.start()
	return []figure{{"Attach, then detach, 100 volumes, default flags", "s", s.attach(all...) + s.detach(all...), rateFloor(100, 50), 0.10}}
}

func withChartFlags(s *scene) []figure {
	const volumes = 300
	all := s.attachments(volumes)
	s.start(world.EBSChartFlags...)
	began, warmUp := time.Now(), s.Backend.Count(simdriver.Publish)
	took := s.attach(all...) + s.detach(all...)
	// The stock sidecar goes on writing to VAs that are gone.
	for len(s.limited(time.Now().Add(-time.Second))) > 0 {
		time.Sleep(time.Second)
	}
	requests := s.Plane.Audited(began)
	s.profile(requests)
	return []figure{
		{"The same with 300 volumes, the EBS chart's flags", "s", took, rateFloor(volumes, 20), 0.90},
		{"API requests a volume in that run", "", float64(len(requests)) / volumes, leastRequests, 0.85},
		{"Publish calls in that run", "", float64(s.Backend.Count(simdriver.Publish) - warmUp), volumes, 0},
	}
}

func loneDetach(s *scene) []figure {
	s.start()
	s.latency(500*time.Millisecond, simdriver.Unpublish)
	s.latency(10*time.Millisecond, simdriver.Probe)
	took := median(9, func() float64 {
		a := s.attachments(1)[0].Attach()
		time.Sleep(time.Second)
		return s.detach(a)
	})
	return []figure{{"One detach: Unpublish 500 ms, probe 10 ms (median of 9)", "ms", took * 1000, 500, 1.10}}
}

func behindDetaches(s *scene) []figure {
	all := s.attachments(101)
	one, crowd := all[0], all[1:]
	world.Times(len(crowd), func(i int) { crowd[i].Inherit(true) })
	s.start()
	s.latency(2*time.Second, simdriver.Unpublish)
	world.Times(len(crowd), func(i int) { crowd[i].Delete() })
	s.Await("the detaches to begin", func() bool { return s.Backend.Count(simdriver.Unpublish) > 10 })
	return []figure{{"One attach behind 100 detaches of 2 s each", "s", s.attach(one), 0.02, 0.05}}
}

func behindHungCalls(s *scene) []figure {
	sick, one := s.AddNode(), s.attachments(1)[0]
	crowd := world.Each(25, func(int) world.Attachment { return s.AddVolume().On(sick) })
	s.start()
	over := make(chan struct{})
	defer close(over)
	s.Backend.On(simdriver.Publish, func(c simdriver.Call) simdriver.Fault {
		if c.NodeID == sick.ID {
			return simdriver.Fault{Late: over}
		}
		return simdriver.Fault{Delay: 20 * time.Millisecond}
	})
	before := s.Backend.Count(simdriver.Publish)
	world.Times(len(crowd), func(i int) { crowd[i].Create() })
	s.Await("every worker to hang", func() bool { return s.Backend.Count(simdriver.Publish) >= before+10 })
	return []figure{{"One attach behind 25 hung calls of another node", "s", s.attach(one), 0.02, 0.10}}
}

func afterAFreedSlot(s *scene) []figure {
	s.start()
	node := s.AddNode()
	leaving, waiting := s.AddVolume().On(node).Attach(), s.AddVolume().On(node)
	s.Backend.On(simdriver.Publish, func(simdriver.Call) simdriver.Fault {
		if leaving.InBackend() {
			return simdriver.Fault{Err: status.Error(codes.ResourceExhausted, "the node is full")}
		}
		return simdriver.Fault{Delay: 20 * time.Millisecond}
	})
	waiting.Create()
	// The tries come at 0, 1, 3, 7 and 15 s, so the next is 13 s away by then.
	time.Sleep(18 * time.Second)
	took := s.timed([]world.Attachment{waiting}, func(world.Attachment) { leaving.Delete() }, func(a world.Attachment) bool { return world.Usable(a.Cached()) })
	return []figure{{"One attach after a full node frees a slot", "s", took, 0.04, 0.20}}
}

func fillWithOthers(t tools.T, plane *controlplane.Plane) {
	other := world.New(t, plane, world.Options{Unchecked: true})
	world.Times(10000, func(i int) {
		name := fmt.Sprintf("pvc-00000000-0000-0000-0000-%012d", i)
		pv := world.NewPV(name, other.Driver, "vol-"+name)
		pv.Annotations = map[string]string{"pv.kubernetes.io/provisioned-by": other.Driver}
		pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: other.Name, Name: fmt.Sprint("data-", i)}
		world.Create(other, other.Admin.CoreV1().PersistentVolumes().Create, pv)
		world.Create(other, other.Admin.StorageV1().VolumeAttachments().Create, world.NewVA(fmt.Sprintf("csi-%064d", i), other.Driver, fmt.Sprint("node-", i/volumesPerNode), name))
	})
}

func memory(s *scene) []figure {
	all := s.attachments(100)
	sidecar := s.start(world.EBSChartFlags...)
	s.attach(all...)
	peak := s.peakMiB(sidecar)
	// The next contender should find the same cluster.
	s.detach(all...)
	return []figure{{"Peak memory: 100 volumes, and 10,000 of another driver", "MiB", peak, 0, 0.50}}
}

func handover(s *scene) []figure {
	const election = "--leader-election"
	leader := s.start(election)
	took := median(3, func() float64 {
		standby, a := s.launch(election), s.attachments(1)[0]
		time.Sleep(7 * time.Second)
		signalled := time.Now()
		leader.Terminate()
		s.attach(a)
		leader = standby
		return time.Since(signalled).Seconds()
	})
	return []figure{{"SIGTERM to the standby's first attach (median of 3)", "s", took, 0.02, 0.33}}
}

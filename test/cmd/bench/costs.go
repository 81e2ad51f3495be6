package main

import (
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

// A cost is a situation whose price could outgrow the job. Only Holdfast is measured, against a limit.
type cost struct {
	name, what, unit string
	limit            float64
	measure          func(tools.T) float64
}

var costs = []cost{
	{"namespace", "One attach fails beside 8,000 unscheduled pods of 12 KB", "MiB", 128, inScene(failureInACrowd)},
	{"pods", "100 detaches from 100 nodes, each with 250 such pods", "MiB", 200, inScene(detachesFromCrowds)},
	{"silent", "A deleted instance's volume is freed, beside 1,600 on 80 silent nodes", "s", 45, inScene(freedBesideSilentNodes)},
	{"frozen", "Requests in 30 s, with a frozen detach on each of 600 nodes", "", 150, inScene(frozenEverywhere)},
	{"shared", "CPU time of one volume on 1,000 nodes, to that on 100 (median of 3)", "times", cpuGrowth, func(t tools.T) float64 {
		return median(3, func() float64 { return inScene(sharedBy(1000))(t) / inScene(sharedBy(100))(t) })
	}},
}

func (c cost) check(t tools.T) {
	value := c.measure(t)
	fmt.Printf("%-72s %8.4g %-5s limit %g\n", c.what, value, c.unit, c.limit)
	if value > c.limit {
		t.Errorf("the target was missed")
	}
}

func inScene(measure func(*scene) float64) func(tools.T) float64 {
	return func(t tools.T) (value float64) {
		if !tools.Run(func(t tools.T) { value = measure(newScene(t, startPlane(t), "")) }) {
			t.Fatalf("it could not be measured")
		}
		return value
	}
}

// crowd adds pods of 12 KB that have no volume. node may be "".
func (s *scene) crowd(count int, node string) {
	env := make([]corev1.EnvVar, 100)
	for i := range env {
		env[i] = corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: strings.Repeat("x", 60)}
	}
	world.Times(count, func(i int) {
		world.Create(s.World, s.Admin.CoreV1().Pods(s.Name).Create, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("crowd-", node, i)},
			Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "job", Image: "job", Env: env}}},
		})
	})
}

func failureInACrowd(s *scene) float64 {
	s.crowd(8000, "")
	sidecar, a := s.start(world.EBSChartFlags...), s.attachments(1)[0]
	s.Backend.Always(simdriver.Publish, simdriver.Fault{Err: status.Error(codes.Internal, "the backend is down")})
	s.AddPod(a.Volume, a.Node)
	a.Create()
	s.AwaitEvent("", "VolumeDelayed")
	time.Sleep(30 * time.Second)
	return s.peakMiB(sidecar)
}

// oneOnEach returns attachments that the stock sidecar has left, each on a node of its own.
func (s *scene) oneOnEach(nodes int) []world.Attachment {
	return world.Each(nodes, func(int) world.Attachment { return s.AddVolume().On(s.AddNode()).Inherit(true) })
}

func detachesFromCrowds(s *scene) float64 {
	all := s.oneOnEach(100)
	for _, a := range all {
		s.crowd(250, a.Node.Name)
	}
	sidecar := s.start(world.EBSChartFlags...)
	s.detach(all...)
	return s.peakMiB(sidecar)
}

func freedBesideSilentNodes(s *scene) float64 {
	all, lost := s.attachments(80*volumesPerNode), s.oneOnEach(1)[0]
	sidecar := s.start(unlimited...)
	s.attach(all...)
	for _, pod := range world.Each(len(all), func(i int) *world.Pod { return s.AddPod(all[i].Volume, all[i].Node) }) {
		pod.AwaitRunning()
	}
	sidecar.Terminate()
	s.start(world.EBSChartFlags...)
	world.Times(80, func(i int) { all[i].Node.Silence() })
	time.Sleep(20 * time.Second)
	return s.timed([]world.Attachment{lost}, func(a world.Attachment) {
		a.Node.Terminate()
		a.Node.Vanish()
	}, func(a world.Attachment) bool { return a.Cached() == nil })
}

func frozenEverywhere(s *scene) float64 {
	all, sidecar := s.oneOnEach(600), s.start(world.EBSChartFlags...)
	until := time.Now().Add(time.Hour).UTC().Format(time.RFC3339)
	world.Create(s.World, s.Admin.StorageV1().CSIDrivers().Create, &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: s.Driver, Annotations: map[string]string{api.AnnotationFrozenUntil: until}},
	})
	world.Times(len(all), func(i int) { all[i].Delete() })
	sidecar.AwaitMetric(`holdfast_held_detaches{reason="Frozen"}`, float64(len(all)))
	// Storing the holds, and their events, is the job itself.
	s.Await("the writes to end", func() bool {
		time.Sleep(time.Second)
		for _, r := range s.limited(time.Now().Add(-3 * time.Second)) {
			if r.ObjectRef.Resource == "events" || r.ObjectRef.Resource == "volumeattachments" {
				return false
			}
		}
		return true
	})
	began := time.Now()
	time.Sleep(30 * time.Second)
	return float64(len(s.limited(began)))
}

// sharedBy measures the CPU time that it takes to attach one volume to some nodes, and to detach it.
func sharedBy(nodes int) func(*scene) float64 {
	return func(s *scene) float64 {
		volume := s.AddVolume(func(pv *corev1.PersistentVolume) {
			pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
		})
		all := world.Each(nodes, func(int) world.Attachment { return volume.On(s.AddNode()) })
		sidecar := s.start(unlimited...)
		s.attach(all...)
		s.detach(all...)
		spent := sidecar.Metric("process_cpu_seconds_total")
		s.T.Logf("  (%d nodes: %.2f s)", nodes, spent)
		return spent
	}
}

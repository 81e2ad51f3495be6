package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/incident"
	"github.com/holdfast-csi/holdfast/test/realdriver"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

const (
	moveRuns = 5
	// phases is a multiple of the periods of kubelet's reports and the pod garbage collector.
	phases = 20 * time.Second
	// trouble is how long a driver is late, or Publish fails. noticed is when Kubernetes sees that a node has died.
	trouble, noticed = 20 * time.Second, 50 * time.Second
)

// A move takes a running pod's volume to another node.
type move struct {
	what, target string
	met          func(ours, theirs float64) bool
	// profile is the simulated driver's. With none it is the real EBS driver.
	profile *simdriver.Profile
	// flags are for Holdfast alone.
	flags []string
	// play makes the successor, and returns the time from which the move counts.
	play func(w *world.World, pod *world.Pod, next *world.Node) time.Time
}

func share(most float64) func(ours, theirs float64) bool {
	return func(ours, theirs float64) bool { return ours <= most*theirs }
}

func withinASecond(ours, theirs float64) bool { return ours <= theirs+1 }

var moves = []move{
	// Both wait for the same polls of the driver and the controller manager, of which one more or less takes about a second.
	{"On the real EBS driver: 10 s to detach, 5 s to attach", "within 1 s", withinASecond, nil, []string{world.NoWindow}, slowCloud},
	{"To a node whose driver registers 20 s late, from then", "0.25", share(0.25), &simdriver.Cinder, []string{world.NoWindow}, lateDriver},
	{"After Publish has failed for 20 s, from the recovery", "0.50", share(0.5), &simdriver.Cinder, []string{world.NoWindow}, failingPublish},
	{"Off a node that Karpenter drains, in a settle window", "within 1 s", withinASecond, &simdriver.Cinder, []string{"--settle-exempt=drained"}, karpenterDrain},
	{"After an instance's sudden death", "0.10, under 40 s", func(ours, theirs float64) bool { return ours <= 0.1*theirs && ours < 40 }, &simdriver.EBS,
		[]string{world.NoWindow, "--detach-probe=ec2", "--fail-over-stopped-nodes"}, suddenDeath},
}

func ordinary(w *world.World, pod *world.Pod, next *world.Node) time.Time {
	ended := time.Now()
	pod.Stop()
	w.AddPod(pod.Volume, next)
	return ended
}

func awaitVA(w *world.World, a world.Attachment) {
	w.Await("the new VA", func() bool { return a.Cached() != nil })
}

func slowCloud(w *world.World, pod *world.Pod, next *world.Node) time.Time {
	detaching, detach := w.Backend.Stall(pod.Volume.Handle)
	ended := ordinary(w, pod, next)
	w.Await("the detach", detaching)
	time.Sleep(10 * time.Second)
	attaching, attach := w.Backend.Stall(pod.Volume.Handle)
	detach()
	w.Await("its end", func() bool { return !pod.InBackend() })
	w.Await("the attach", attaching)
	time.Sleep(5 * time.Second)
	attach()
	return ended
}

func lateDriver(w *world.World, pod *world.Pod, next *world.Node) time.Time {
	next.UnregisterDriver()
	ordinary(w, pod, next)
	awaitVA(w, pod.Volume.On(next))
	time.Sleep(trouble)
	defer next.RegisterDriver()
	return time.Now()
}

func failingPublish(w *world.World, pod *world.Pod, next *world.Node) time.Time {
	w.Backend.Always(simdriver.Publish, simdriver.Fault{Err: status.Error(codes.Internal, "the backend is down")})
	ordinary(w, pod, next)
	awaitVA(w, pod.Volume.On(next))
	time.Sleep(trouble)
	w.Backend.On(simdriver.Publish, nil)
	return time.Now()
}

func karpenterDrain(w *world.World, pod *world.Pod, next *world.Node) time.Time {
	pod.Node.Condemn()
	return ordinary(w, pod, next)
}

// suddenDeath plays the node lifecycle controller, the cloud's controller and the StatefulSet controller.
func suddenDeath(w *world.World, pod *world.Pod, next *world.Node) time.Time {
	died := time.Now()
	pod.Node.Die(cloud.Deleted)
	notice := time.AfterFunc(noticed, func() { pod.Node.Silence(); pod.Node.Vanish() })
	w.T.Cleanup(func() { notice.Stop() })
	w.Await("the pod to go", func() bool { return pod.Object() == nil })
	w.AddPod(pod.Volume, next)
	return died
}

// timeMove begins the move at a phase of the world's timers, and returns the seconds until the new Node lists the volume.
func timeMove(w *world.World, m move, at time.Time) float64 {
	pod, next := w.RunPod(), w.AddNode()
	for time.Until(at) < 0 {
		at = at.Add(phases)
	}
	time.Sleep(time.Until(at))
	from := m.play(w, pod, next)
	w.Await("the new Node to list the volume", func() bool {
		return world.Usable(pod.Volume.On(next).Cached()) && slices.ContainsFunc(world.Get(w, w.Admin.CoreV1().Nodes().Get, next.Name).Status.VolumesAttached,
			func(v corev1.AttachedVolume) bool { return strings.HasSuffix(string(v.Name), pod.Volume.Handle) })
	})
	return time.Since(from).Seconds()
}

// measure returns the sorted times of one contender. Each run has a world of its own, except on the real driver, whose name is fixed.
func (m move) measure(t tools.T, plane *controlplane.Plane, ebs *realdriver.Driver, peer string, offsets []time.Duration) []float64 {
	start := func(t tools.T) (*world.World, time.Time) {
		options, launch := world.Options{Managed: true, Unchecked: true}, world.Launch{Binary: peer}
		if m.profile != nil {
			options.Profile = *m.profile
		} else {
			options.Real, launch.Args = ebs.Start(t), ebs.Flags
		}
		if peer == "" {
			launch.Args = slices.Concat(launch.Args, m.flags)
		}
		w := world.New(t, plane, options)
		began := time.Now()
		w.Patience = 12 * time.Minute
		w.Launch(launch)
		return w, began
	}
	if m.profile == nil {
		w, began := start(t)
		start = func(tools.T) (*world.World, time.Time) { return w, began }
	}
	took := make([]float64, len(offsets))
	var runs sync.WaitGroup
	for i, offset := range offsets {
		runs.Go(func() {
			if !tools.Run(func(t tools.T) {
				w, began := start(t)
				took[i] = timeMove(w, m, began.Add(2*phases+offset))
			}) {
				t.Errorf("a run of %q has failed", m.what)
			}
		})
	}
	runs.Wait()
	slices.Sort(took)
	return took
}

// compareMoves runs all side by side, because they mostly wait. Both contenders get the same random phases.
func compareMoves(t tools.T, peer string, ebs *realdriver.Driver) {
	options := controlplane.Options{DefaultTimers: true, Controllers: incident.Evictors}
	shared, offsets := controlplane.Start(t, options), world.Each(moveRuns, func(int) time.Duration { return rand.N(phases) })
	contenders := slices.Compact([]string{"", peer})
	took := make([][2][]float64, len(moves))
	var runs []func()
	for i, m := range moves {
		for n, binary := range contenders {
			plane := shared
			if m.profile == nil && ebs.Binary == "" {
				continue
			} else if m.profile == nil {
				plane = controlplane.Start(t, options)
			}
			runs = append(runs, func() { took[i][n] = m.measure(t, plane, ebs, binary, offsets) })
		}
	}
	world.Times(len(runs), func(i int) { runs[i]() })

	fmt.Printf("%-58s %13s %13s %6s  %s\n", fmt.Sprintf("A move, in seconds: median and worst of %d", moveRuns), "ours", "peer", "ratio", "target")
	for i, m := range moves {
		ours, theirs := took[i][0], took[i][1]
		show := func(times []float64) string { return fmt.Sprintf("%6.1f %6.1f", times[moveRuns/2], times[moveRuns-1]) }
		switch {
		case ours == nil:
			fmt.Printf("%-58s not run: it needs EBS=path\n", m.what)
		case theirs == nil:
			fmt.Printf("%-58s %13s %13s %6s  %s\n", m.what, show(ours), "-", "-", m.target)
		default:
			fmt.Printf("%-58s %13s %13s %6.3f  %s\n", m.what, show(ours), show(theirs), ours[moveRuns/2]/theirs[moveRuns/2], m.target)
			if !m.met(ours[moveRuns/2], theirs[moveRuns/2]) {
				t.Errorf("the target was missed")
			}
		}
	}
}

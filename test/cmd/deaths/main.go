// Command deaths lets nodes die in each way, with the default timers of Kubernetes, and prints what
// happens when. All runs share one control plane and go side by side, because they mostly wait.
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/incident"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

const (
	// watchFor outlasts the pod garbage collector, the controller manager's six minutes, the brake's ten, and then 20 nodes' turns.
	watchFor = 23 * time.Minute
	// stopAfter is when a hung machine is stopped. The controller manager has asked for the detach by then.
	stopAfter = 7 * time.Minute
)

type death struct {
	name string
	// nodes die, of which each has two pods, and spare ones do not.
	nodes, spare int
	// inWindow lets it happen just after the sidecar's start.
	inWindow bool
	// noProbe gives it a driver that can neither be probed nor listed.
	noProbe bool
	// thenStopped stops the machines at stopAfter.
	thenStopped bool
	// flag is the one that matters, if any does.
	flag   string
	befall func(*world.Pod)
}

// unreachable does as the node lifecycle controller does, 50 s after the last heartbeat.
func unreachable(node *world.Node) {
	node.Silence()
	node.Taint(corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute})
}

func forceDeleted(p *world.Pod) {
	unreachable(p.Node)
	p.ForceDelete()
}

var deaths = []death{
	{name: "deleted", nodes: 1, spare: 1, befall: func(p *world.Pod) { p.Node.Terminate(); p.Node.Vanish() }},
	{name: "stopped", nodes: 1, spare: 1, flag: "--fail-over-stopped-nodes", befall: func(p *world.Pod) { unreachable(p.Node); p.Node.PowerOff() }},
	{name: "hung", nodes: 1, spare: 1, befall: func(p *world.Pod) { unreachable(p.Node) }},
	{name: "hung, pods force-deleted", nodes: 1, spare: 1, flag: "--unconfirmed-detach=paced", befall: forceDeleted},
	{name: "hung, then stopped", nodes: 1, spare: 1, thenStopped: true, befall: forceDeleted},
	{name: "outage", nodes: 20, spare: 4, befall: func(p *world.Pod) { p.Node.Vanish() }},
	{name: "outage, no probe", nodes: 20, spare: 4, noProbe: true, befall: func(p *world.Pod) { p.Node.Silence(); p.Node.Vanish() }},
	{name: "deleted Ready, no probe", nodes: 3, spare: 1, noProbe: true, befall: func(p *world.Pod) { p.Node.Vanish() }},
	{name: "drained", nodes: 1, spare: 1, inWindow: true, flag: "--settle-exempt=drained", befall: func(p *world.Pod) { p.Node.Cordon(); p.Stop() }},
}

type run struct {
	death
	who    string
	launch world.Launch
	result string
}

func main() {
	peer := flag.String("peer", "", "the path of a stock csi-attacher")
	flag.Parse()
	var runs []*run
	ok := tools.Run(func(t tools.T) {
		for _, d := range deaths {
			if *peer != "" {
				binary, err := filepath.Abs(*peer)
				tools.Check(t, err)
				runs = append(runs, &run{death: d, who: "stock", launch: world.Launch{Binary: binary}})
			}
			if runs = append(runs, &run{death: d, who: "Holdfast"}); d.flag != "" {
				runs = append(runs, &run{death: d, who: d.flag, launch: world.Launch{Args: []string{d.flag}}})
			}
		}
		plane := controlplane.Start(t, controlplane.Options{DefaultTimers: true, Controllers: incident.Evictors})
		var all sync.WaitGroup
		for _, r := range runs {
			all.Go(func() {
				if !tools.Run(func(t tools.T) { r.play(t, plane) }) {
					t.Errorf("%s, with %s", r.name, r.who)
				}
			})
		}
		all.Wait()
	})
	fmt.Printf("Seconds until the last of the pods, or - for not within %v. A hung machine is stopped after %v.\n", watchFor, stopAfter)
	fmt.Printf("%-26s %-27s %8s %8s %8s %8s  %s\n", "Death", "Sidecar", "pod gone", "VA del.", "detached", "runs", "pulled in use")
	for _, r := range runs {
		fmt.Printf("%-26s %-27s %s\n", r.name, r.who, r.result)
	}
	if !ok {
		os.Exit(1)
	}
}

func (r *run) play(t tools.T, plane *controlplane.Plane) {
	profile := simdriver.Cinder
	if r.noProbe {
		// With no limit of slots, because one node takes all the successors.
		profile = simdriver.Profile{Capabilities: simdriver.EBS.Capabilities}
	}
	w := world.New(t, plane, world.Options{Profile: profile, Managed: true, Unchecked: true})
	sidecar, started := w.Launch(r.launch), time.Now()
	nodes := world.Each(r.nodes+r.spare, func(int) *world.Node { return w.AddNode() })
	next := nodes[r.nodes]
	pods := slices.DeleteFunc(w.RunPods(2*len(nodes), nodes...), func(p *world.Pod) bool { return slices.Index(nodes, p.Node) >= r.nodes })
	if time.Sleep(time.Until(started.Add(100 * time.Second))); r.inWindow {
		sidecar.Terminate()
		w.Launch(r.launch).AwaitLog("Caches populated")
	}

	began := time.Now()
	world.Times(len(pods), func(i int) { r.befall(pods[i]) })
	successors := make([]*world.Pod, len(pods))
	stages := []func(i int) bool{
		func(i int) bool { return successors[i] != nil },
		func(i int) bool { va := pods[i].Cached(); return va == nil || va.DeletionTimestamp != nil },
		func(i int) bool { return !pods[i].InBackend() },
		func(i int) bool { return successors[i] != nil && successors[i].Running() },
	}
	reached := slices.Repeat([]string{"-"}, len(stages))
	pulled := sets.New[*world.Pod]()
	stop := sync.OnceFunc(func() { world.Times(r.nodes, func(i int) { nodes[i].PowerOff() }) })
	for ; time.Since(began) < watchFor && slices.Contains(reached, "-"); time.Sleep(time.Duration(len(pods)) * 100 * time.Millisecond) {
		if r.thenStopped && time.Since(began) > stopAfter {
			stop()
		}
		for i, pod := range pods {
			// As in a StatefulSet, a pod is made again only once its object has gone.
			if successors[i] == nil && pod.Object() == nil {
				successors[i] = w.AddPod(pod.Volume, next)
			}
		}
		for n, stage := range stages {
			if reached[n] == "-" && !slices.Contains(world.Each(len(pods), stage), false) {
				reached[n] = fmt.Sprintf("%.1f", time.Since(began).Seconds())
			}
		}
		pulled.Insert(slices.DeleteFunc(slices.Clone(pods), func(p *world.Pod) bool { return !p.Running() || p.InBackend() })...)
	}
	r.result = fmt.Sprintf("%8s %8s %8s %8s  %d of %d", reached[0], reached[1], reached[2], reached[3], len(pulled), len(pods))
}

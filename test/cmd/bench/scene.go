package main

import (
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

const volumesPerNode = 20

// scene is a world with one contender in it. The benchmark plays the controller manager.
type scene struct {
	*world.World
	// peer is the stock sidecar's path, or "" for ours.
	peer string
}

func newScene(t tools.T, plane *controlplane.Plane, peer string) *scene {
	s := &scene{world.New(t, plane, world.Options{Profile: simdriver.Cinder, Unchecked: true}), peer}
	s.Patience = 10 * time.Minute
	s.latency(20*time.Millisecond, simdriver.Publish, simdriver.Unpublish, simdriver.Probe)
	return s
}

func (s *scene) latency(delay time.Duration, methods ...simdriver.Method) {
	for _, method := range methods {
		s.Backend.Always(method, simdriver.Fault{Delay: delay})
	}
}

func (s *scene) launch(flags ...string) *world.Sidecar {
	if s.peer == "" {
		// The window passes during the warm-up. The gate still reads the Lease.
		return s.Launch(world.Launch{Args: slices.Concat(flags, []string{"--settle-window=1s"})})
	}
	// Outside a pod the stock sidecar looks for its Lease in "default", and two with one hostname both lead.
	return s.Launch(world.Launch{Binary: s.peer, Hostname: "peer-" + rand.String(5), Args: slices.Concat(flags, []string{"--leader-election-namespace=kube-system"})})
}

// start returns a sidecar that has proven itself ready, and has its burst back.
func (s *scene) start(flags ...string) *world.Sidecar {
	sidecar := s.launch(flags...)
	s.attachments(1)[0].Attach().Delete().AwaitGone()
	time.Sleep(5 * time.Second)
	return sidecar
}

// attachments have no VAs yet. Neighbours are on different nodes, which is the harder order for shared reads.
func (s *scene) attachments(count int) []world.Attachment {
	nodes := s.nodes(count)
	return world.Each(count, func(i int) world.Attachment { return s.AddVolume().On(nodes[i%len(nodes)]) })
}

func (s *scene) nodes(volumes int) []*world.Node {
	return world.Each(max(1, volumes/volumesPerNode), func(int) *world.Node { return s.AddNode() })
}

// timed returns the seconds from begin's start until each attachment is done.
func (s *scene) timed(all []world.Attachment, begin func(world.Attachment), done func(world.Attachment) bool) float64 {
	began := time.Now()
	world.Times(len(all), func(i int) { begin(all[i]) })
	for _, a := range all {
		for ; !done(a); time.Sleep(time.Millisecond) {
			if time.Since(began) > s.Patience {
				s.T.Fatalf("gave up waiting for %s", a.Name)
			}
		}
	}
	return time.Since(began).Seconds()
}

func (s *scene) attach(all ...world.Attachment) float64 {
	return s.timed(all, func(a world.Attachment) { a.Create() }, func(a world.Attachment) bool { return world.Usable(a.Cached()) })
}

func (s *scene) detach(all ...world.Attachment) float64 {
	return s.timed(all, func(a world.Attachment) { a.Delete() }, func(a world.Attachment) bool { return a.Cached() == nil })
}

func (s *scene) peakMiB(sidecar *world.Sidecar) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", sidecar.Pid()))
	tools.Check(s.T, err)
	kib, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	tools.Check(s.T, err)
	return kib / 1024
}

// limited returns the requests that the rate limit applies to.
func (s *scene) limited(since time.Time) []controlplane.Request {
	return slices.DeleteFunc(s.Plane.Audited(since), func(r controlplane.Request) bool {
		return r.Verb == "watch" || r.ObjectRef.Name == api.LeaseName(s.Driver)
	})
}

// profile logs how many requests there were of each kind.
func (s *scene) profile(requests []controlplane.Request) {
	counts := map[string]int{}
	for _, r := range requests {
		counts[r.Verb+" "+path.Join(r.ObjectRef.Resource, r.ObjectRef.Subresource)]++
	}
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		kinds = append(kinds, fmt.Sprint(counts[kind], " ", kind))
	}
	who := "ours"
	if s.peer != "" {
		who = "the peer's"
	}
	s.T.Logf("  (%s: %s)", who, strings.Join(kinds, ", "))
}

func median(runs int, measure func() float64) float64 {
	values := make([]float64, runs)
	for i := range values {
		values[i] = measure()
	}
	slices.Sort(values)
	return values[runs/2]
}

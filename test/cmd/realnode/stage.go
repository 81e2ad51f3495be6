package main

import (
	"path/filepath"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/incident"
	"github.com/holdfast-csi/holdfast/test/realdriver"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

// stage is a world whose nodes are two guests. The trials use it in turn. It plays the cloud's controller manager too.
type stage struct {
	*world.World
	// home has the writer, or is to get it.
	home, spare *guest
	ledger      *ledger

	// guests is by node ID.
	guests              sync.Map
	bin, archive, disks string
}

// newStage runs the test driver if ebs has no binary.
func newStage(t tools.T, ebs *realdriver.Driver, narrate func(string)) *stage {
	s := &stage{bin: tools.Installed(t, "guest", ""), disks: tools.TempDir(t), ledger: newLedger(t)}
	options := world.Options{Profile: simdriver.Cinder, Managed: true, Narrate: narrate}
	if ebs.Binary != "" {
		options.Real = ebs.Start(t)
	}
	s.World = world.New(t, controlplane.Start(t, controlplane.Options{
		DefaultTimers: true, RealKubelets: true, Durable: true,
		Controllers: slices.Concat(incident.Evictors, []string{"statefulset-controller", "replicaset-controller", "persistentvolume-binder-controller"}),
	}), options)
	world.Create(s.World, s.Admin.StorageV1().CSIDrivers().Create, &storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: s.Driver}})
	s.archive = pack(t, s.Plane.Config.BearerToken, ebs.Binary)
	s.Backend.OnPlug(s.plug)
	s.home, s.spare = s.newGuest(), s.newGuest()
	s.home.boot()
	s.spare.boot()
	s.home.awaitReady()
	s.spare.awaitReady()
	info := s.home.object().Status.NodeInfo
	s.Say("both nodes are Ready, with %s, kubelet %s, %s and Linux %s", s.Driver, info.KubeletVersion, info.ContainerRuntimeVersion, info.KernelVersion)
	return s
}

func (s *stage) tool(name string) string { return filepath.Join(s.bin, name) }

func (s *stage) kubectl(args ...string) {
	s.Plane.Kubectl(s.T, append(args, "--namespace", s.Name)...)
}

// holdfast runs the plugin, which must succeed.
func (s *stage) holdfast(args ...string) string {
	return tools.Output(s.T, tools.Built(s.T, "kubectl-holdfast"), append(args, "--kubeconfig", s.Plane.Kubeconfig, "--namespace", s.Name)...)
}

func (g *guest) object() *corev1.Node {
	return world.Get(g.s.World, g.s.Admin.CoreV1().Nodes().Get, g.Name)
}

func (g *guest) ready() bool {
	node := g.object()
	return node != nil && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// awaitReady also waits for the node plugin.
func (g *guest) awaitReady() {
	g.awaitUp()
	g.s.Await(g.Name+" to be Ready", func() bool {
		csiNode := world.Get(g.s.World, g.s.Admin.StorageV1().CSINodes().Get, g.Name)
		return g.ready() && csiNode != nil && len(csiNode.Spec.Drivers) > 0
	})
}

func (g *guest) awaitLost() {
	g.s.Await(g.Name+" to be not Ready", func() bool { return !g.ready() })
	g.s.Say("Kubernetes has noticed that %s is silent", g.Name)
}

// powerOff stops the machine with no notice. The cloud's taint comes only once its node is not Ready, so that is left to the caller.
func (g *guest) powerOff() {
	g.kill()
	g.s.Backend.Put(g.ID, cloud.Stopped)
	g.s.Say("the machine of %s is off", g.Name)
}

// powerOn is for a machine that has no volume left.
func (g *guest) powerOn() {
	g.s.Backend.Put(g.ID, cloud.Running)
	g.boot()
	g.awaitReady()
	g.Untaint(world.Shutdown)
	g.s.Say("%s is back", g.Name)
}

func (g *guest) terminate() {
	g.kill()
	g.s.Backend.Put(g.ID, cloud.Deleted)
	g.s.Say("the machine of %s is terminated", g.Name)
}

// replaceSpare starts a new machine, once the spare one has been terminated.
func (s *stage) replaceSpare() {
	s.spare = s.newGuest()
	s.spare.boot()
	s.spare.awaitReady()
}

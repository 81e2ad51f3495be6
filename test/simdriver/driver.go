// Package simdriver is a CSI gRPC server that logs each call and injects faults.
// Behind it is a simulated driver and cloud, or a real driver.
package simdriver

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// Method is a call to the driver or the cloud.
type Method string

// The methods.
const (
	Publish   Method = "Publish"
	Unpublish Method = "Unpublish"
	Probe     Method = "GetVolume"
	List      Method = "ListVolumes"
	// The last two are the simulated EC2's.
	Describe          Method = "DescribeVolumes"
	DescribeInstances Method = "DescribeInstances"
)

// Call is an entry of the call log.
type Call struct {
	Method         Method
	Handle, NodeID string
	At             time.Time
	// Ended and Err are set once the call has ended.
	Ended   time.Time
	Err     error
	Secrets map[string]string
	// Request is set for Publish, and Reason for Unpublish.
	Request *csi.ControllerPublishVolumeRequest
	Reason  csi.ControllerUnpublishVolumeRequest_Reason
	// Contested says that another node had, or was getting, the single-node volume.
	Contested bool
	// reachedAt is zero while the call is on its way to the cloud.
	reachedAt time.Time
}

// Fault changes the course of one call.
type Fault struct {
	// Delay and Until hold the call up, with the volume attaching or detaching.
	// It lands even if its caller gives up, as in a cloud.
	Delay time.Duration
	Until <-chan struct{}
	// Late holds the call up on its way to the cloud, so that later calls overtake it.
	Late <-chan struct{}
	// Err fails the call, which then changes nothing.
	Err error
	// NoEffect lets the call succeed and change nothing.
	NoEffect bool
	// Age makes a probe or listing show the backend as it was that long ago.
	Age time.Duration
	// Landed is called between the effect and the reply.
	Landed func()
}

func (f Fault) hold() {
	time.Sleep(f.Delay)
	if f.Until != nil {
		<-f.Until
	}
}

// plugin is what answers the calls. It calls Fault.hold where the cloud would take its time.
type plugin interface {
	capabilities() []Capability
	publish(context.Context, *csi.ControllerPublishVolumeRequest, Fault) (*csi.ControllerPublishVolumeResponse, error)
	unpublish(context.Context, *csi.ControllerUnpublishVolumeRequest, Fault) (*csi.ControllerUnpublishVolumeResponse, error)
	get(context.Context, *csi.ControllerGetVolumeRequest, Fault) (*csi.ControllerGetVolumeResponse, error)
	list(context.Context, *csi.ListVolumesRequest, Fault) (*csi.ListVolumesResponse, error)
}

// Driver is the gRPC server, and the cloud behind it.
type Driver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	cloud.Cloud
	Name, Socket string
	// Observe sees each call on arrival. Set it before Start.
	Observe func(Call)

	plugin plugin
	// sim is nil behind a real driver.
	sim    *simulation
	server *grpc.Server

	mu    sync.Mutex
	calls []*Call
	// changing has the Publish and Unpublish calls of each volume that have not ended.
	changing map[string][]*Call
	faults   map[Method]func(Call) Fault
}

// New returns a simulated Driver that does not listen yet.
func New(t tools.T, name, socket string, profile Profile) *Driver {
	sim := newSimulation(t, profile)
	d := newDriver(name, socket, sim, sim)
	if profile.DirectMode {
		direct := directSimulation{sim}
		d = newDriver(name, socket, direct, direct)
	}
	if d.sim = sim; profile.OnEC2 {
		sim.env = d.serveEC2(t)
	}
	return d
}

func newDriver(name, socket string, p plugin, c cloud.Cloud) *Driver {
	return &Driver{
		Cloud: c, Name: name, Socket: socket, Observe: func(Call) {},
		plugin: p, changing: map[string][]*Call{}, faults: map[Method]func(Call) Fault{},
	}
}

// Start listens. The backend's state outlives a Stop.
func (d *Driver) Start(t tools.T) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "unix", d.Socket)
	tools.Check(t, err)
	server := grpc.NewServer()
	csi.RegisterIdentityServer(server, d)
	csi.RegisterControllerServer(server, d)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	d.server = server
}

// Stop closes the socket and every connection.
func (d *Driver) Stop() { d.server.Stop() }

// On decides the fault of each later call of a method. nil means none.
func (d *Driver) On(method Method, fault func(Call) Fault) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.faults[method] = fault
}

// Always gives each later call of a method the same fault.
func (d *Driver) Always(method Method, fault Fault) {
	d.On(method, func(Call) Fault { return fault })
}

// First gives the next n calls of a method a fault.
func (d *Driver) First(n int64, method Method, fault Fault) {
	var seen atomic.Int64
	d.On(method, func(Call) Fault {
		if seen.Add(1) <= n {
			return fault
		}
		return Fault{}
	})
}

// Calls returns the log of a method.
func (d *Driver) Calls(method Method) []Call {
	d.mu.Lock()
	defer d.mu.Unlock()
	var calls []Call
	for _, call := range d.calls {
		if call.Method == method {
			calls = append(calls, *call)
		}
	}
	return calls
}

// Count returns how often a method was called.
func (d *Driver) Count(method Method) int { return len(d.Calls(method)) }

// Attached reports whether a node has a volume's device. In direct mode that requires NodeStageVolume.
func (d *Driver) Attached(handle, nodeID string) bool {
	if direct, ok := d.Cloud.(cloud.Direct); ok {
		return direct.IsStaged(handle, nodeID)
	}
	return slices.Contains(d.Nodes(handle), nodeID)
}

var _ cloud.EC2 = (*Driver)(nil)

// Backdate is cloud.EC2's.
func (d *Driver) Backdate(handle string) { d.Cloud.(cloud.EC2).Backdate(handle) }

// Jam is cloud.EC2's.
func (d *Driver) Jam(handle string) (halfway func() bool, resume func()) {
	return d.Cloud.(cloud.EC2).Jam(handle)
}

// DenyInstances is cloud.EC2's.
func (d *Driver) DenyInstances() (restore func()) { return d.Cloud.(cloud.EC2).DenyInstances() }

// EnableMultiAZ is cloud.EC2's.
func (d *Driver) EnableMultiAZ(handle string) { d.Cloud.(cloud.EC2).EnableMultiAZ(handle) }

// NewStandbyMachine is cloud.EC2's.
func (d *Driver) NewStandbyMachine() string { return d.Cloud.(cloud.EC2).NewStandbyMachine() }

// Misdirect points the simulated driver and EC2 at an empty project, until restore is called.
func (d *Driver) Misdirect() (restore func()) { return raise(&d.sim.misdirected) }

// Simulated reports whether there is no real driver behind the server.
func (d *Driver) Simulated() bool { return d.sim != nil }

// Create makes a simulated volume with a handle of the test's choice.
func (d *Driver) Create(handle string) { d.sim.create(handle) }

// OnPlug is cloud.Wired's.
func (d *Driver) OnPlug(plug func(handle, nodeID string, in bool)) {
	d.Cloud.(cloud.Wired).OnPlug(plug)
}

// Changes returns how often a simulated volume's attachments have changed.
func (d *Driver) Changes(handle string) int { return d.sim.changes(handle) }

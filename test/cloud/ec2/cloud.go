// Package ec2 runs moto behind a proxy that adds what moto lacks: VolumeInUse,
// IncorrectState, the in-between states, hibernation, Multi-AZ volumes, the attachment limit, throttling and denials.
package ec2

import (
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/proc"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// Cloud is a cloud.Real, a cloud.Wired and a cloud.EC2.
type Cloud struct {
	t              tools.T
	moto, endpoint string

	// mu is held across each request to moto, which is not safe for concurrent use.
	mu                                  sync.Mutex
	attachments                         map[string]*attachment
	stalls                              map[string]chan struct{}
	terminated, hibernated, jammed      sets.Set[string]
	buckets                             map[string]*rate.Limiter
	requests                            map[string]int
	multiAZ                             map[string]replicaZones
	revoked, throttled, instancesDenied bool
	plug                                func(handle, nodeID string, in bool)
}

// Start starts a Cloud that lasts as long as t.
func Start(t tools.T) *Cloud {
	t.Helper()
	address := proc.Loopback()
	c := &Cloud{
		t: t, moto: "http://" + address + ":15000", attachments: map[string]*attachment{}, stalls: map[string]chan struct{}{},
		terminated: sets.New[string](), hibernated: sets.New[string](), jammed: sets.New[string](),
		buckets: map[string]*rate.Limiter{}, requests: map[string]int{}, multiAZ: map[string]replicaZones{},
		plug: func(string, string, bool) {},
	}
	moto := proc.Start(t, tools.TempDir(t), append(Env(c.moto), "MOTO_EC2_LOAD_DEFAULT_AMIS=false"), tools.Installed(t, "moto", "moto_server"), "-H", address, "-p", "15000")
	moto.Await(t, "moto's start", func() bool { return strings.Contains(moto.Log(), "Running on") })
	c.NewVolume() // the first call loads its EC2, which can take longer than a probe may

	proxy := httptest.NewServer(c)
	c.endpoint = proxy.URL
	t.Cleanup(func() {
		proxy.Close()
		defer c.lock()()
		clear(c.attachments) // so that no change lands on a moto that has gone
	})
	return c
}

func (c *Cloud) lock() (unlock func()) {
	c.mu.Lock()
	return c.mu.Unlock
}

// admin needs mu.
func (c *Cloud) admin(action string, form url.Values) string {
	body, err := call(c.moto, action, form)
	tools.Check(c.t, err)
	return body
}

// StartDriver runs aws-ebs-csi-driver as its chart does.
func (c *Cloud) StartDriver(binary string) string {
	dir := tools.TempDir(c.t)
	socket := filepath.Join(dir, "csi.sock")
	driver := proc.Start(c.t, dir, append(c.Env(), "AWS_EC2_ENDPOINT="+c.endpoint, "AWS_ACCESS_KEY_ID="+driverKey), binary, "controller", "--endpoint=unix://"+socket, "--batching=true", "--v=2")
	driver.Await(c.t, "the EBS driver's start", func() bool {
		_, err := os.Stat(socket)
		return err == nil
	})
	return socket
}

// Env is cloud.Cloud's.
func (c *Cloud) Env() []string { return Env(c.endpoint) }

// OnPlug is cloud.Wired's.
func (c *Cloud) OnPlug(plug func(handle, nodeID string, in bool)) {
	defer c.lock()()
	c.plug = plug
}

// NewVolume is cloud.Cloud's.
func (c *Cloud) NewVolume() string {
	defer c.lock()()
	return volumeID.FindString(c.admin("CreateVolume", url.Values{"Size": {"1"}, "AvailabilityZone": {PrimaryZone}}))
}

// RemoveVolume is cloud.Cloud's.
func (c *Cloud) RemoveVolume(handle string) {
	defer c.lock()()
	c.admin("DeleteVolume", url.Values{"VolumeId": {handle}})
}

var instanceID = regexp.MustCompile(`\bi-\w+`)

// NewMachine is cloud.Cloud's.
func (c *Cloud) NewMachine() string { return c.runInstance(PrimaryZone) }

func (c *Cloud) runInstance(zone string) string {
	defer c.lock()()
	return instanceID.FindString(c.admin("RunInstances", url.Values{
		"ImageId": {"ami-12345678"}, "InstanceType": {"m7i.large"}, "MinCount": {"1"}, "MaxCount": {"1"}, "Placement.AvailabilityZone": {zone},
	}))
}

// Put is cloud.Cloud's.
func (c *Cloud) Put(nodeID string, state cloud.State) {
	defer c.lock()()
	c.hibernated.Delete(nodeID)
	switch state {
	case cloud.Running:
		c.admin("StartInstances", url.Values{"InstanceId.1": {nodeID}})
	case cloud.Hibernated:
		c.hibernated.Insert(nodeID)
		fallthrough
	case cloud.Stopped:
		c.admin("StopInstances", url.Values{"InstanceId.1": {nodeID}})
	case cloud.Deleted:
		for _, handle := range c.volumesOf(nodeID) {
			c.unplug(handle)
		}
		c.admin("TerminateInstances", url.Values{"InstanceId.1": {nodeID}})
		c.terminated.Insert(nodeID)
	default:
		c.t.Fatalf("an EC2 instance cannot be %s", state)
	}
}

// Set is cloud.Cloud's.
func (c *Cloud) Set(handle, nodeID string, attached bool) {
	defer c.lock()()
	switch a := c.attachments[handle]; {
	case attached && a == nil:
		a = &attachment{instance: nodeID, device: "/dev/" + handle, state: "attached", plugged: true}
		c.admin("AttachVolume", url.Values{"VolumeId": {handle}, "InstanceId": {nodeID}, "Device": {a.device}})
		c.attachments[handle] = a
		c.plug(handle, nodeID, true)
	case !attached && a != nil && a.instance == nodeID:
		c.unplug(handle)
	}
}

func (c *Cloud) unplug(handle string) {
	a := c.attachments[handle]
	if a.plugged {
		c.plug(handle, a.instance, false)
	}
	c.admin("DetachVolume", url.Values{"VolumeId": {handle}, "InstanceId": {a.instance}, "Device": {a.device}})
	delete(c.attachments, handle)
}

// Nodes is cloud.Cloud's.
func (c *Cloud) Nodes(handle string) []string {
	defer c.lock()()
	if a := c.attachments[handle]; a != nil && a.state != "attaching" {
		return []string{a.instance}
	}
	return nil
}

// Stall is cloud.Cloud's.
func (c *Cloud) Stall(handle string) (halfway func() bool, resume func()) {
	defer c.lock()()
	over := make(chan struct{})
	c.stalls[handle] = over
	return func() bool {
		defer c.lock()()
		return c.attachments[handle] != nil && c.attachments[handle].state != "attached"
	}, sync.OnceFunc(func() { close(over) })
}

// Jam is cloud.EC2's.
func (c *Cloud) Jam(handle string) (halfway func() bool, resume func()) {
	halfway, resume = c.Stall(handle)
	defer c.lock()()
	c.jammed.Insert(handle)
	return halfway, resume
}

// Backdate is cloud.EC2's.
func (c *Cloud) Backdate(handle string) {
	defer c.lock()()
	c.attachments[handle].backdated = true
}

// DenyInstances is cloud.EC2's.
func (c *Cloud) DenyInstances() (restore func()) { return c.raise(&c.instancesDenied) }

// Revoke is cloud.Cloud's.
func (c *Cloud) Revoke() (restore func()) { return c.raise(&c.revoked) }

// Throttle refuses every request as over the account's limit, until restore is called.
func (c *Cloud) Throttle() (restore func()) { return c.raise(&c.throttled) }

func (c *Cloud) raise(flag *bool) (lower func()) {
	defer c.lock()()
	*flag = true
	return func() {
		defer c.lock()()
		*flag = false
	}
}

// Requests returns how often the driver and the sidecars have asked for an action.
func (c *Cloud) Requests(action string) int {
	defer c.lock()()
	return c.requests[action]
}

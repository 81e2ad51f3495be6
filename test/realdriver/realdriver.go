// Package realdriver runs a real driver's binary on the cloud that it needs.
package realdriver

import (
	"cmp"
	"flag"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/cloud/ec2"
	"github.com/holdfast-csi/holdfast/test/cloud/openstack"
	"github.com/holdfast-csi/holdfast/test/contract"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// Driver is a kind of real driver.
type Driver struct {
	Kind contract.Kind
	// Name selects the driver on a command line.
	Name string
	// Binary is "" unless its flag was given.
	Binary string
	// Behind says what the driver talks to.
	Behind string
	// Flags are what the driver's chart and our example give the sidecar, as far as they bear on the driver.
	Flags []string
	cloud func(tools.T) cloud.Real
}

// Register adds the flags -ebs and -cinder, and returns the drivers that they fill in.
func Register() []*Driver {
	const openStack = "real Keystone, Placement, Nova and Cinder, with no hypervisor or disks"
	drivers := []*Driver{
		{
			Kind: contract.EBS, Name: "ebs", Behind: "moto, behind a stricter proxy", Flags: []string{"--timeout=6m", "--worker-threads=100"},
			cloud: func(t tools.T) cloud.Real { return ec2.Start(t) },
		},
		{
			Kind: contract.Cinder, Name: "cinder", Behind: openStack, Flags: []string{"--timeout=3m"},
			cloud: func(t tools.T) cloud.Real { return openstack.Start(t) },
		},
		{
			Kind: contract.CinderDirect, Name: "cinder-direct", Behind: openStack, Flags: []string{"--timeout=3m"},
			cloud: func(t tools.T) cloud.Real { return openstack.StartDirect(t) },
		},
	}
	flag.Func("ebs", "the path of the EBS driver's binary", drivers[0].setBinary)
	flag.Func("cinder", "the path of the Cinder driver's binary, for both attach modes", func(path string) error {
		return cmp.Or(drivers[1].setBinary(path), drivers[2].setBinary(path))
	})
	return drivers
}

func (d *Driver) setBinary(path string) (err error) {
	if path = strings.TrimSpace(path); path == "" {
		return nil
	}
	if path, err = filepath.Abs(path); err == nil {
		d.Binary, err = exec.LookPath(path)
	}
	return err
}

// Start starts the cloud and the driver, which last as long as t.
func (d *Driver) Start(t tools.T) *simdriver.Real {
	behind := d.cloud(t)
	return &simdriver.Real{Cloud: behind, Socket: behind.StartDriver(d.Binary)}
}

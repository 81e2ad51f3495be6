// Package openstack runs Debian's Keystone, Placement, Nova and Cinder on
// loopback, over a hypervisor and a storage backend that hold no data.
package openstack

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/proc"
	"github.com/holdfast-csi/holdfast/test/tools"
)

const (
	startTimeout  = 10 * time.Minute
	changeTimeout = 5 * time.Minute
	firstPause    = 100 * time.Millisecond
	longestPause  = time.Second
	tailLines     = 40
)

// service is a process of the stack.
type service struct {
	name    string
	url     string
	process *proc.Process
}

func (s *service) tail() string {
	return fmt.Sprintf("the log of %s ends:\n%s", s.name, s.process.Tail(tailLines))
}

// Stack is a running OpenStack.
type Stack struct {
	t        tools.T
	settings settings
	client   *http.Client
	// token is the administrator's, who shares a project with the driver's user.
	token    string
	memberID string

	mariadb, keystone, placement, nova, cinder *service

	mu          sync.Mutex
	revocations int
}

var _ cloud.Real = (*Stack)(nil)

// Start brings up a stack that ends with the test.
func Start(t tools.T) *Stack {
	t.Helper()
	bin := filepath.Dir(tools.Installed(t, "openstack", "python3"))
	address := proc.Loopback()
	s := &Stack{
		t: t,
		// Keeping no connection avoids a race with a server that closes it.
		client: &http.Client{Timeout: changeTimeout, Transport: &http.Transport{DisableKeepAlives: true}},
		settings: settings{
			Dir:       tools.TempDir(t),
			Root:      filepath.Join(filepath.Dir(bin), "root"),
			Address:   address,
			Keystone:  "http://" + address + ":5000/v3",
			Placement: "http://" + address + ":8778",
			Glance:    standIn(t, address, glance()),
			Neutron:   standIn(t, address, neutron()),
			Project:   "holdfast",
			Admin:     "admin",
			Member:    "driver",
			Password:  rand.Text(),
		},
	}
	tools.Check(t, s.settings.write())

	s.mariadb = s.startMariaDB(bin)
	s.keystone = s.startPython(bin, "keystone", s.settings.Keystone)
	s.placement = s.startPython(bin, "placement", s.settings.Placement)
	s.nova = s.startPython(bin, "nova", "http://"+address+":8774/v2.1")
	s.cinder = s.startPython(bin, "cinder", "http://"+address+":8776/v3")

	s.awaitListener(s.keystone, "tcp", address+":5000")
	s.setUpIdentity()
	s.awaitListener(s.nova, "tcp", address+":8774")
	s.awaitListener(s.cinder, "tcp", address+":8776")
	s.createFlavors()
	return s
}

func (s *Stack) startMariaDB(bin string) *service {
	s.t.Helper()
	dir := s.settings.Dir
	args := []string{
		"--datadir=" + filepath.Join(dir, "mariadb"), "--socket=" + filepath.Join(dir, "mariadb.sock"),
		// Only this user can reach the socket, so there is no need to create accounts.
		"--skip-networking", "--skip-grant-tables", "--max-connections=1000",
		// The data need not outlive a crash.
		"--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=0", "--innodb-file-per-table=0",
		"--innodb-flush-method=nosync", "--debug-no-sync", "--innodb-log-file-size=16M", "--innodb-use-native-aio=0",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--user=root")
	}
	return &service{name: "mariadb", process: proc.Start(s.t, dir, nil, filepath.Join(bin, "mariadbd"), args...)}
}

// startPython runs all services of a project in one process, which never forks.
// They need no message broker then, and import their code once.
func (s *Stack) startPython(bin, name, url string) *service {
	s.t.Helper()
	c := s.settings
	env := []string{
		"ADDRESS=" + c.Address, "PROJECT=" + c.Project, "ADMIN=" + c.Admin, "PASSWORD=" + c.Password,
		"PATH=/usr/bin:/bin", "PYTHONUNBUFFERED=1", "PYTHONWARNINGS=ignore", "EVENTLET_NO_GREENDNS=yes", "OPENBLAS_NUM_THREADS=1",
	}
	return &service{name: name, url: url, process: proc.Start(s.t, c.Dir, env, filepath.Join(bin, "python3"), "run_"+name+".py")}
}

// StartDriver runs cinder-csi-plugin's controller as a plain member of the project.
func (s *Stack) StartDriver(binary string) string {
	s.t.Helper()
	return s.startDriver(binary)
}

func (s *Stack) startDriver(binary string, extraArgs ...string) string {
	s.t.Helper()
	dir := tools.TempDir(s.t)
	socket := filepath.Join(dir, "csi.sock")
	args := []string{
		"--endpoint=unix://" + socket, "--cloud-config=" + filepath.Join(s.settings.Dir, "driver.conf"),
		// The node service would ask a metadata service.
		"--provide-node-service=false",
	}
	driver := &service{name: "the driver", process: proc.Start(s.t, dir, nil, binary, append(args, extraArgs...)...)}
	s.awaitListener(driver, "unix", socket)
	return socket
}

// Env is empty: the sidecar has no probe of its own for OpenStack.
func (*Stack) Env() []string { return nil }

// Versions names the Debian packages of the four projects.
func (s *Stack) Versions() string {
	s.t.Helper()
	data, err := os.ReadFile(filepath.Join(s.settings.Root, "..", "versions"))
	tools.Check(s.t, err)
	var versions []string
	for line := range strings.Lines(string(data)) {
		name, version, _ := strings.Cut(strings.TrimSpace(line), "\t")
		switch name = strings.TrimPrefix(name, "python3-"); name {
		case "keystone", "placement", "nova", "cinder":
			versions = append(versions, name+" "+version)
		}
	}
	return strings.Join(versions, ", ")
}

func (s *Stack) awaitListener(on *service, network, address string) {
	s.t.Helper()
	s.await(on, startTimeout, on.name+" to listen", func() bool {
		conn, err := net.DialTimeout(network, address, time.Second)
		return err == nil && conn.Close() == nil
	})
}

// await polls until done, and ends the test early if a process has exited.
func (s *Stack) await(on *service, timeout time.Duration, what string, done func() bool) {
	s.t.Helper()
	deadline := time.Now().Add(timeout)
	// The pause grows, since most polls take CPU time from the work they wait for.
	for pause := firstPause; !done(); pause = min(pause*3/2, longestPause) {
		for _, each := range []*service{s.mariadb, s.keystone, s.placement, s.nova, s.cinder, on} {
			if each.process.Exited() {
				s.t.Fatalf("waiting for %s: %s has exited; %s", what, each.name, each.tail())
			}
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("waited %v for %s; %s", timeout, what, on.tail())
		}
		time.Sleep(pause)
	}
}

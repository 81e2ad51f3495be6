package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-csi/holdfast/test/cloud/ec2"
	"github.com/holdfast-csi/holdfast/test/proc"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

const (
	// These exist only in QEMU's own network, which forwards them to loopback and drops all else.
	apiServerIP     = "10.0.2.100"
	apiServerInside = apiServerIP + ":443"
	ledgerInside    = "10.0.2.101:7"
	// replyWithin bounds each exchange with QEMU or the guest's shell.
	replyWithin = time.Minute
)

// guest is a virtual machine with a kubelet, containerd and a node plugin.
type guest struct {
	*world.Node
	s          *stage
	dir, shell string
	qemu       *proc.Process
	on, paused atomic.Bool
	// changing keeps plugs, pauses and kills apart.
	changing sync.Mutex
}

// newGuest is a new machine, which has yet to be booted.
func (s *stage) newGuest() *guest {
	g := &guest{s: s, dir: tools.TempDir(s.T), shell: proc.Loopback() + ":2323"}
	g.Node = s.RealNode(g.hasMounted)
	// It keeps what it has written when it is killed.
	tools.Output(s.T, "cp", "--sparse=always", s.tool("root.img"), g.dir)
	s.guests.Store(g.ID, g)
	return g
}

// boot returns at once, and awaitUp once the guest has its shell.
func (g *guest) boot() {
	s := g.s
	// A forward to an address takes one connection only, and one to a command any number.
	forward := func(from, to string) string {
		return fmt.Sprintf("guestfwd=tcp:%s-cmd:%s nc %s", from, s.tool("busybox"), strings.Replace(to, ":", " ", 1))
	}
	qemu := proc.Start(s.T, g.dir, nil, s.tool("qemu"),
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio", "-qmp", "unix:qmp.sock,server=on,wait=off",
		"-accel", "tcg", "-m", "2G", "-kernel", s.tool("vmlinuz"), "-append", fmt.Sprintf(
			"console=ttyS0 loglevel=4 panic=-1 mitigations=off root=/dev/nvme0n1 rootwait rw init=/start node=%s machine=%s driver=%s region=%s", g.Name, g.ID, s.Driver, ec2.Region),
		"-drive", "if=none,id=root,format=raw,cache=unsafe,file=root.img", "-drive", "if=none,id=run,format=raw,snapshot=on,file="+s.archive,
		"-device", "nvme,serial=system", "-device", "nvme-ns,drive=root", "-device", "nvme-ns,drive=run",
		"-device", "virtio-net-pci,netdev=net,romfile=", "-netdev", strings.Join([]string{
			"user,id=net,restrict=on,ipv6=off,hostfwd=tcp:" + g.shell + "-:23",
			forward(apiServerInside, strings.TrimPrefix(s.Plane.Config.Host, "https://")), forward(ledgerInside, s.ledger.Addr().String()),
		}, ","))
	g.qemu = qemu
	s.T.Cleanup(func() {
		if s.T.Failed() && !qemu.Exited() && g.on.Load() && !g.paused.Load() {
			s.T.Logf("the console of %s:\n%s", g.Name, qemu.Tail(20))
			s.T.Logf("its logs:\n%s", g.run("tail -n 30 /var/log/*.log"))
		}
	})
}

func (g *guest) awaitUp() {
	g.s.Await("the guest's start", func() bool { return g.qemu.Exited() || strings.Contains(g.qemu.Log(), "The guest is up") })
	if g.qemu.Exited() {
		g.s.T.Fatalf("the guest did not start:\n%s", g.qemu.Tail(30))
	}
	g.on.Store(true)
}

func (g *guest) lock() (unlock func()) {
	g.changing.Lock()
	return g.changing.Unlock
}

func (g *guest) kill() {
	defer g.lock()()
	g.on.Store(false)
	g.qemu.Kill()
}

func (g *guest) pause() (resume func()) {
	defer g.lock()()
	g.paused.Store(true)
	g.ask("", "stop", "")
	return func() {
		defer g.lock()()
		g.ask("", "cont", "")
		g.paused.Store(false)
		g.run(fmt.Sprint("date -s @", time.Now().Unix())) // as its time service would
	}
}

func (g *guest) dial(network, address string) net.Conn {
	conn, err := net.DialTimeout(network, address, replyWithin)
	tools.Check(g.s.T, err)
	tools.Check(g.s.T, conn.SetDeadline(time.Now().Add(replyWithin)))
	return conn
}

// ask needs the lock. It sends QEMU a command, and returns on its reply, or on an event if one is named.
func (g *guest) ask(event, command, arguments string) {
	t, conn := g.s.T, g.dial("unix", filepath.Join(g.dir, "qmp.sock"))
	defer conn.Close()
	_, err := fmt.Fprintf(conn, `{"execute":"qmp_capabilities"} {"execute":%q,"arguments":{%s},"id":true}`, command, arguments)
	tools.Check(t, err)
	for replies := json.NewDecoder(conn); ; {
		var reply struct {
			Error json.RawMessage
			ID    bool
			Event string
			Data  struct{ Device string }
		}
		if tools.Check(t, replies.Decode(&reply)); reply.Error != nil {
			t.Fatalf("QEMU refuses %s %s: %s", command, arguments, reply.Error)
		}
		if reply.Event == event && (reply.ID || reply.Data.Device != "") {
			return
		}
	}
}

// run returns what a shell command prints in the guest, where it must succeed.
func (g *guest) run(command string) string {
	conn := g.dial("tcp", g.shell)
	defer conn.Close()
	_, err := fmt.Fprintf(conn, "{ %s; } 2>&1 </dev/null && echo succeeded; exit\n", command)
	tools.Check(g.s.T, err)
	all, err := io.ReadAll(conn)
	out, ok := strings.CutSuffix(string(all), "succeeded\n")
	if !ok {
		g.s.T.Fatalf("%q failed in the guest: %v\n%s", command, err, out)
	}
	return strings.TrimSpace(out)
}

func (g *guest) stopKubelet()    { g.run("touch /run/no-kubelet && killall -9 kubelet") }
func (g *guest) startKubelet()   { g.run("rm /run/no-kubelet") }
func (g *guest) restartKubelet() { g.run("killall -9 kubelet") }

// cutOff takes the API server out of the guest's reach. Its disks and the ledger stay within it.
func (g *guest) cutOff() { g.run("ip route add blackhole " + apiServerIP) }

package controlplane

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-csi/holdfast/test/tools"
)

// Backup copies etcd's data, for which the Plane must be Durable. restore puts it back, and with it the resource versions.
func (p *Plane) Backup() (restore func()) {
	data, backup := filepath.Join(p.dir, "etcd"), filepath.Join(p.dir, "backup")
	p.whileStopped(func() { tools.Check(p.t, os.CopyFS(backup, os.DirFS(data))) })
	return func() {
		p.restoreWith(func() { tools.Check(p.t, os.CopyFS(data, os.DirFS(backup))) })
	}
}

// Snapshot is like Backup, but restores as docs/restore-etcd.md says.
func (p *Plane) Snapshot() (restore func()) {
	etcdutl := tools.Installed(p.t, "etcdutl", "etcdutl")
	p.Backup()
	return func() {
		p.restoreWith(func() {
			tools.Output(p.t, etcdutl, "snapshot", "restore", filepath.Join(p.dir, "backup/member/snap/db"), "--data-dir", filepath.Join(p.dir, "etcd"),
				"--bump-revision", "1000000000", "--mark-compacted",
				// A copied database has no hash.
				"--skip-hash-check", "--initial-cluster=default="+p.etcdPeer(), "--initial-advertise-peer-urls="+p.etcdPeer())
		})
	}
}

func (p *Plane) restoreWith(fill func()) {
	p.whileStopped(func() {
		tools.Check(p.t, os.RemoveAll(filepath.Join(p.dir, "etcd")))
		fill()
	})
	// The old watch would wait for a version that etcd has yet to reach again.
	p.watchVAs()
	p.restartScheduler()
}

func (p *Plane) whileStopped(do func()) {
	p.apiServer.Kill()
	// After a kill, the last writes would be only in etcd's log, which etcdutl does not read.
	p.etcd.Signal(syscall.SIGTERM)
	tools.Check(p.t, wait.PollUntilContextTimeout(context.Background(), 50*time.Millisecond, 3*time.Minute, true,
		func(context.Context) (bool, error) { return p.etcd.Exited(), nil }))
	do()
	p.startEtcd()
	p.startAPIServer()
}

package openstack

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/holdfast-csi/holdfast/test/tools"
)

// hypervisorPath names a file of the state that files/hypervisor.py shares:
//
//	plugged/VOLUME/SERVER
//	stalled/VOLUME/halfway
//	spawned/SERVER
//	resizing/SERVER
func (s *Stack) hypervisorPath(elements ...string) string {
	return filepath.Join(s.settings.Dir, "hypervisor", filepath.Join(elements...))
}

// Nodes returns the servers whose guests have a volume. A stopped or resizing
// guest keeps its volumes. A deleted or shelved server has no guest.
func (s *Stack) Nodes(handle string) []string {
	s.t.Helper()
	return s.listNodeIDs(s.hypervisorPath("plugged", handle))
}

// listNodeIDs returns the file names in dir, which need not exist.
func (s *Stack) listNodeIDs(dir string) []string {
	s.t.Helper()
	entries, err := os.ReadDir(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		tools.Check(s.t, err)
	}
	var nodes []string
	for _, entry := range entries {
		nodes = append(nodes, entry.Name())
	}
	return nodes
}

// Stall stops the hypervisor just before it plugs or unplugs the volume. Nova
// holds the server's lock meanwhile, so the server's other volumes wait too.
func (s *Stack) Stall(handle string) (halfway func() bool, resume func()) {
	s.t.Helper()
	return s.createStall(s.hypervisorPath("stalled", handle))
}

// createStall creates dir. The function stall in files/state.py blocks while dir exists.
func (s *Stack) createStall(dir string) (halfway func() bool, resume func()) {
	s.t.Helper()
	tools.Check(s.t, os.MkdirAll(dir, 0o700))
	// A rename cannot race with the service's writing to the directory, as a removal would.
	resumed := filepath.Join(tools.TempDir(s.t), "resumed")
	halfway = func() bool { return exists(filepath.Join(dir, "halfway")) || exists(filepath.Join(resumed, "halfway")) }
	return halfway, sync.OnceFunc(func() { tools.Check(s.t, os.Rename(dir, resumed)) })
}

func (s *Stack) spawned(nodeID string) bool  { return exists(s.hypervisorPath("spawned", nodeID)) }
func (s *Stack) resizing(nodeID string) bool { return exists(s.hypervisorPath("resizing", nodeID)) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

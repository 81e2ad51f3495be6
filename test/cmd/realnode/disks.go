package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/holdfast-csi/holdfast/test/cmd/realnode/records"
	"github.com/holdfast-csi/holdfast/test/tools"
)

func (s *stage) disk(handle string) string { return filepath.Join(s.disks, handle+".img") }

// plug is the cloud's attach and detach. QEMU locks the file, so it fails for a disk that the other guest has.
func (s *stage) plug(handle, nodeID string, in bool) {
	found, _ := s.guests.Load(nodeID)
	g := found.(*guest)
	defer g.lock()()
	switch {
	case !g.on.Load():
	case in:
		file, err := os.OpenFile(s.disk(handle), os.O_CREATE|os.O_WRONLY, 0o600)
		tools.Check(s.T, err)
		tools.Check(s.T, errors.Join(file.Truncate(64<<20), file.Close()))
		g.ask("", "blockdev-add", fmt.Sprintf(`"driver":"file","node-name":%q,"filename":%q`, handle, file.Name()))
		g.ask("", "device_add", fmt.Sprintf(`"driver":"nvme","id":%[1]q,"drive":%[1]q,"serial":%q`, handle, records.Serial(handle)))
	default:
		g.ask("DEVICE_DELETED", "device_del", fmt.Sprintf(`"id":%q`, handle))
		g.ask("", "blockdev-del", fmt.Sprintf(`"node-name":%q`, handle))
	}
}

// hasMounted reports whether any mount namespace has a disk's file system. A paused guest cannot tell, so it may have.
func (g *guest) hasMounted(handle string) bool {
	return g.paused.Load() || g.on.Load() && g.run(fmt.Sprintf(`disk=$(readlink %s) && [ -e /sys/fs/ext4/${disk##*/} ] && echo yes; :`, records.Link(handle))) == "yes"
}

// hasAnyMount also counts one whose disk has been pulled. The other two entries are its root's and the kernel's own.
func (g *guest) hasAnyMount() bool {
	return g.on.Load() && len(strings.Fields(g.run("ls /sys/fs/ext4"))) > 2
}

// stored counts the records on a disk that is not plugged in, without a guest's help. It replays the journal, as the next mount would.
func (s *stage) stored(handle string) int {
	tools.Output(s.T, s.tool("e2fsck"), "-y", "-E", "journal_only", s.disk(handle))
	return records.Count([]byte(tools.Output(s.T, s.tool("debugfs"), "-R", "cat records", s.disk(handle)) + "\n"))
}

// expectClean fails unless the disk's file system is sound, and was unmounted in good order.
func (s *stage) expectClean(handle string) {
	tools.Output(s.T, s.tool("e2fsck"), "-f", "-n", s.disk(handle))
	if strings.Contains(tools.Output(s.T, s.tool("debugfs"), "-R", "features", s.disk(handle)), "needs_recovery") {
		s.T.Errorf("the journal of %s needs recovery", handle)
	}
}

package e2e

import (
	"path/filepath"
	"testing"

	"github.com/holdfast-csi/holdfast/test/contract"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// `make drivers` holds the real drivers to the same table.
func TestSimulatedDriversKeepTheContract(t *testing.T) {
	t.Parallel()
	for kind, profile := range map[contract.Kind]simdriver.Profile{
		contract.Cinder: simdriver.Cinder, contract.CinderDirect: simdriver.CinderDirect, contract.EBS: simdriver.EBS,
	} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			driver := simdriver.New(t, "contract.csi.test", filepath.Join(tools.TempDir(t), "csi.sock"), profile)
			driver.Start(t)
			contract.Check(t, kind, simdriver.Real{Cloud: driver.Cloud, Socket: driver.Socket})
			contains(t, readFile(t, "docs/drivers.md"), contract.Markdown(kind))
		})
	}
}

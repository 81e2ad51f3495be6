package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

// TestPluginOnAWholeCluster has a control plane of its own, because it matters which drivers there are.
func TestPluginOnAWholeCluster(t *testing.T) {
	t.Parallel()
	w := world.New(t, controlplane.Start(t, controlplane.Options{}), world.Options{Profile: simdriver.Cinder, Managed: true})
	w.Start(noWindow, noHandBack)
	held := w.RunPod()
	held.Delete().AwaitHeld(api.InUse)
	driverMayBeLeftOutIfOnlyOneFits(w)
	missingRightsAreNamed(w, held)
	shellsComplete(t, w, held)
	everyCommandCopesWith10000Volumes(t, w, held)
}

func driverMayBeLeftOutIfOnlyOneFits(w *world.World) {
	addDriver := func(name string, attaches bool) {
		world.Create(w, w.Admin.StorageV1().CSIDrivers().Create, &storagev1.CSIDriver{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: storagev1.CSIDriverSpec{AttachRequired: &attaches},
		})
	}
	addDriver("files.csi.test", false)
	fails(w, "freeze --for=1m", "no CSIDriver that attaches")
	addDriver("one.csi.test", true)
	addDriver("two.csi.test", true)
	fails(w, "freeze --for=1m", `choose one of ["one.csi.test" "two.csi.test"]`)
	addCSIDriver(w)
	awaitOutput(w, "freeze --for=1h", w.Driver+": detaches are frozen")
	awaitOutput(w, "thaw", w.Driver+": detaches are no longer")
	holdfast(w, "", "freeze", "--for=1h", "--driver=one.csi.test")
	awaitOutput(w, "thaw", "one.csi.test: detaches are no longer")
}

func missingRightsAreNamed(w *world.World, held *world.Pod) {
	account := w.NewAccount(world.Role{})
	as := " --as=system:serviceaccount:" + account.Namespace + ":" + account.Name
	for _, command := range []string{"status", "status -w", "explain " + held.Name, "allow -y " + held.Name, "doctor", "freeze --for=1m", "thaw", "drill -y"} {
		fails(w, command+as, "forbidden")
	}
	awaitOutput(w, "version"+as, "kubectl holdfast")
	// These rights were all that status needed in the first release.
	account.Grant(world.Role{Cluster: world.StockRole().Cluster})
	awaitOutput(w, "status"+as, "Held InUse", "warning: freezes are unknown", "warning: pods that wait or have a dead mount are unknown")
	awaitOutput(w, "explain "+held.Volume.Name+as, "InUse", "warning: lost nodes and unmounts are unknown")
	account.Grant(world.Role{Cluster: append(world.StockRole().Cluster, world.Rule("storage.k8s.io", "csidrivers", "list"))})
	fails(w, "freeze --for=1m --driver "+w.Driver+as, "cannot patch")
}

func shellsComplete(t *testing.T, w *world.World, held *world.Pod) {
	for _, shell := range []string{"zsh", "fish", "powershell"} {
		contains(t, holdfast(w, "", "completion", shell).stdout, "kubectl-holdfast")
	}
	tools.Output(t, "bash", "-n", "-c", holdfast(w, "", "completion", "Bash").stdout)
	fails(w, "completion csh", "is none of")

	dir := t.TempDir()
	for _, name := range []string{"kubectl-holdfast", "kubectl_complete-holdfast"} {
		tools.Check(t, os.Symlink(tools.Built(t, "kubectl-holdfast"), filepath.Join(dir, name)))
	}
	for words, want := range map[string]string{"fr": "freeze", "thaw --driver ": "one.csi.test", "explain ": "pv/" + held.Volume.Name} {
		cmd := exec.CommandContext(t.Context(), tools.Installed(t, "kubernetes", "kubectl"), strings.Split("__complete holdfast "+words, " ")...)
		cmd.Env = []string{"PATH=" + dir, "KUBECONFIG=" + w.Plane.Kubeconfig, "HOME=" + dir}
		contains(t, string(must(cmd.Output())), want)
	}
}

func everyCommandCopesWith10000Volumes(t *testing.T, w *world.World, held *world.Pod) {
	const count = 10000
	world.Times(count, func(i int) {
		name := fmt.Sprint("many-", i)
		world.Create(w, w.Admin.CoreV1().PersistentVolumes().Create, world.NewPV(name, "one.csi.test", "vol-"+name))
		world.Create(w, w.Admin.StorageV1().VolumeAttachments().Create, world.NewVA("va-"+name, "one.csi.test", fmt.Sprint("node-", i/20), name))
	})
	equal(t, "items", len(decode[listing](t, holdfast(w, "", "status", "-A", "-ojson")).Items), count+1)
	awaitOutput(w, "explain vol-many-9999", "many-9999 on node-499")
	awaitOutput(w, "explain -A pod/"+held.PodName, "Cause: the detach is held as InUse")
	awaitOutput(w, "doctor "+w.NewAccount(world.StockRole()).Name, "NOT safe", "ok mode")
	awaitOutput(w, "freeze --for=1h", "frozen until")
	awaitOutput(w, "thaw", "no longer frozen")
	d := beginDrill(w)
	d.place()
	contains(t, d.wait().stdout, "Protected")
	awaitOutput(w, "allow -y "+held.Volume.Name, "detach allowed")
	w.Await("the detach", func() bool { return !held.InBackend() })
	w.Checker.Take(world.NeverInUse)
}

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// addCSIDriver returns the plugin's flag for the world's driver.
func addCSIDriver(w *world.World) string {
	world.Create(w, w.Admin.StorageV1().CSIDrivers().Create, &storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: w.Driver}})
	return "--driver=" + w.Driver
}

func annotateDriver(w *world.World, key, value string) {
	world.Patch(w, w.Admin.StorageV1().CSIDrivers().Patch, w.Driver, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value))
}

func TestFreezeHoldsEveryDetachAcrossARestartUntilItIsThawed(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	driver := addCSIDriver(w)
	sidecar := w.Start(noWindow)
	held, overridden, pod := unused(w).Attach(), unused(w).Attach(), w.RunPod()
	contains(t, holdfast(w, "", "freeze", "--for=1h", "--reason", " etcd\x1b[2J restore ", driver).stdout, "frozen until")
	held.Delete().AwaitHeld(api.Frozen)
	w.AwaitEvent(w.Driver, "DetachesFrozen")
	sidecar.Kill()
	sidecar = w.Start(noWindow)
	sidecar.AwaitMetric(heldAs(api.Frozen), 1)
	w.Await("the metric", func() bool { return sidecar.Metric("holdfast_freeze_remaining_seconds") > 0 })
	awaitOutput(w, "status "+driver, "Held Frozen", "detaches are frozen for", `, by admin, for the reason "etcd\x1b[2J restore"`)
	awaitOutput(w, "explain "+held.Name, "Cause: the detach is held as Frozen", "kubectl holdfast thaw")
	contains(t, holdfast(w, "", "doctor", w.NewAccount(world.StockRole()).Name, driver).stdout, "which the stock sidecar would not heed")

	unused(w).Attach()
	pod.Delete().AwaitGone()
	calls(w, simdriver.Unpublish, 0)
	overridden.Annotate(allow, "allow")
	overridden.Delete().AwaitDetached()

	contains(t, holdfast(w, "", "thaw", driver).stdout, "no longer frozen")
	held.AwaitDetached()
	contains(t, holdfast(w, "", "thaw", driver).stdout, "were not frozen")
}

func TestFreezeIsAFreshFactAndExpires(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	addCSIDriver(w)
	w.Start(noWindow)
	a := unused(w).Attach()
	release, attachProbeCount := block(w, simdriver.Probe), w.Backend.Count(simdriver.Probe)
	a.Delete()
	awaitCalls(w, simdriver.Probe, attachProbeCount+1)
	// The first read grows too old while the probe hangs, and no watch tells of the freeze.
	defer w.Proxy.StallWatches()()
	until := time.Now().Add(40 * time.Second).Truncate(time.Second)
	annotateDriver(w, api.AnnotationFrozenUntil, " "+until.Format(time.RFC3339)+" ")
	time.Sleep(11 * time.Second)
	release()
	a.AwaitDetached()
	equal(t, "it waited", w.Backend.Calls(simdriver.Unpublish)[0].At.Before(until), false)
}

func TestThawEndsTheOpenWindowAndNoLaterOne(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	driver := addCSIDriver(w)
	leases, failOver := settleLease(w)
	sidecar := w.Start(leases, "--settle-window=1h")
	a := unused(w).Attach().Delete().AwaitHeld(api.Settling)
	awaitOutput(w, "status "+driver, "the settle window is open for", "started to lead")
	contains(t, holdfast(w, "", "thaw", "--window", driver).stdout, "window is ended")
	a.AwaitDetached()

	failOver()
	a.Attach().Delete().AwaitHeld(api.Settling)
	sidecar.Kill()
	w.Start(leases, "--settle-window=1h").AwaitLog(`type="*v1.CSIDriver"`).AwaitMetric(heldAs(api.Settling), 1)
	calls(w, simdriver.Unpublish, 1)
}

func TestFreezeSaysWhenItWouldHoldNothing(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	fails(w, "freeze --for=1m --driver "+w.Driver, "there is no CSIDriver")
	driver := addCSIDriver(w)
	for _, length := range []string{"", "--for=0", "--for=-1m", "--for=721h"} {
		fails(w, "freeze "+driver+" "+length, "--for is required")
	}
	fails(w, "freeze --for=1m --reason="+strings.Repeat("x", 257), "--reason")
	fails(w, "freeze --for=soon "+driver, `"soon"`)
	fails(w, "thaw --window "+driver, "no window was ended")
	contains(t, holdfast(w, "", "freeze", "--for=1h", driver).stderr, "no other attacher does")

	sidecar := w.Start("--detach-gate=observe")
	awaitOutput(w, "status "+driver, "the freeze holds nothing")
	holdfast(w, "", "thaw", driver)
	fails(w, "freeze --for=1h "+driver, "--detach-gate=observe")
	equal(t, "annotations", len(world.Get(w, w.Admin.StorageV1().CSIDrivers().Get, w.Driver).Annotations), 0)
	sidecar.Terminate()
	// It waits only a second to report that it has stopped. Otherwise its last report counts until that is old.
	if strings.Contains(sidecar.Log(), "Cannot write the report") {
		ageReport(w, time.Hour)
	}
	contains(t, holdfast(w, "", "freeze", "--for=1h", driver).stdout, "frozen until")
	startAs(w, w.NewAccount(world.NewCoreRole()))
	awaitOutput(w, "status "+driver, "cannot read the freeze (missing permission: get csidrivers")
}

func TestFreezeFailsAndStoresNothingOnceAnotherAttacherHasTakenOver(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	driver, account := addCSIDriver(w), w.NewAccount(world.DeployRole(t))
	sidecar := startAs(w, account, patientElection...)
	awaitOutput(w, "version", w.Driver)
	sidecar.Terminate() // its report stays fresh for a while
	world.Patch(w, w.Admin.CoordinationV1().Leases(account.Namespace).Patch, api.LeaseName(w.Driver),
		fmt.Sprintf(`{"spec":{"holderIdentity":"stock-0","leaseDurationSeconds":3600,"renewTime":%q}}`, time.Now().UTC().Format(metav1.RFC3339Micro)))

	fails(w, "freeze --for=1h "+driver, "stock-0 holds the Lease")
	equal(t, "annotations", len(world.Get(w, w.Admin.StorageV1().CSIDrivers().Get, w.Driver).Annotations), 0)
	leadsWith(w, "status "+driver, "stock-0 holds the Lease")
}

package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

const inUseOff = `holdfast_feature_off{cause="permission",feature="in-use"}`

func startAs(w *world.World, account *world.Account, args ...string) *world.Sidecar {
	w.T.Helper()
	return w.Launch(world.Launch{Account: account, Args: args}).AwaitLeading()
}

const allCoreRules = "get nodes, list nodes, watch nodes, list pods, get persistentvolumeclaims"

func TestStartup_ExitsBeforeElectionUnderStockRole(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	previous := w.Start(noWindow)
	pods := w.RunPods(30, w.AddNode())
	previous.Kill()
	for _, pod := range pods {
		pod.Delete()
	}

	account, startTime := w.NewAccount(world.StockRole()), time.Now()
	for _, args := range [][]string{{"--leader-election"}, {"--leader-election", "--detach-gate=observe"}, {noWindow}} {
		sidecar := w.Launch(world.Launch{Account: account, Args: args})
		equal(t, "exit code", sidecar.AwaitExit(), 1)
		contains(t, sidecar.Log(), "lacks: "+allCoreRules+".", gateOff)
	}
	calls(w, simdriver.Unpublish, 0)
	calls(w, simdriver.Publish, len(pods))
	equal(t, "the election's Lease exists", leaseOf(w) != nil, false)
	writes := w.Proxy.Requests(startTime, func(r world.Request) bool { return r.Method != http.MethodGet && !isAccessReview(r) })
	equal(t, "write requests", len(writes), 0)
}

func isAccessReview(r world.Request) bool { return r.Is(http.MethodPost, "selfsubjectaccessreviews") }

func TestStartup_RequiresEachCorePermission(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	coreRules := strings.Split(allCoreRules, ", ")
	for _, missingRule := range coreRules {
		role := world.StockRole()
		for _, rule := range coreRules {
			if verb, resource, _ := strings.Cut(rule, " "); rule != missingRule {
				role.Cluster = append(role.Cluster, world.Rule("", resource, verb))
			}
		}
		sidecar := w.Launch(world.Launch{Account: w.NewAccount(role)})
		equal(t, "exit code without "+missingRule, sidecar.AwaitExit(), 1)
		contains(t, sidecar.Log(), "lacks: "+missingRule+".")
	}
}

func TestStartup_RetriesFailedAccessReview(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Proxy.On(func(r world.Request) world.Fault { return world.Fault{Fail: isAccessReview(r)} })
	sidecar := w.Launch(world.Launch{Args: []string{noWindow}})
	w.Await("a retried access review", func() bool {
		return sidecar.Exited() || strings.Count(sidecar.Log(), "Cannot check the core permissions") >= 2
	})
	equal(t, "it leads before the review", sidecar.Leading(), false)
	w.Proxy.On(nil)
	contains(t, sidecar.AwaitLeading().Log(), `in-use="on"`)
}

func TestStartup_RequiresNoCorePermissionsForDriverWithoutAttach(t *testing.T) {
	w := newWorld(t, simdriver.Profile{})
	startAs(w, w.NewAccount(world.StockRole()))
	unused(w).Create().AwaitAttached()
}

func TestGateOff_RunsUnderStockRoleAndEnablesFeaturesOnGrant(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	account := w.NewAccount(world.StockRole())
	sidecar := startAs(w, account, gateOff, "--leader-election", quickSync)
	drain(w)
	contains(t, sidecar.Log(), `in-use="off: missing permission: `+allCoreRules+`"`, `drift-repair="off: missing permission: `+allCoreRules+`"`)
	equal(t, "the metric", sidecar.Metric(inUseOff), 1)
	equal(t, "errors in the log", len(sidecar.Errors()), 0)

	account.Grant(world.DeployRole(t))
	sidecar.AwaitMetric(inUseOff, -1)
	sidecar.AwaitLog(`drift-repair="on"`)
}

func TestGateOff_HoldsRecordUnderStockRole(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	previous := w.Start(noWindow)
	pod := handedBack(w)
	previous.Kill()
	pod.Stop()
	account := w.NewAccount(world.StockRole())
	startAs(w, account, gateOff, quickSync).AwaitMetric(`holdfast_held_detaches{reason="InUse"}`, 1)
	drain(w)
	equal(t, "Unpublish calls for the record", callsFor(w, simdriver.Unpublish, pod.Volume), 0)

	account.Grant(world.DeployRole(t))
	awaitNoRecord(w, pod.Volume)
	equal(t, "the volume is attached", pod.InBackend(), false)
}

func TestCoreRole_HoldsDetachAndLogsDisabledFeatures(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := startAs(w, w.NewAccount(world.NewCoreRole()), "--settle-window=1s", "--leader-election", noHandBack)
	drain(w)
	contains(t, sidecar.Log(), `in-use="on"`, `settling="on"`, `probe="on"`, `unconfirmed="on"`, `hand-back="off: --hand-back=false"`,
		`lost-nodes="off: missing permission: delete volumeattachments.storage.k8s.io"`)
	w.RunPod().Delete().AwaitHeld(api.InUse)
	equal(t, "errors in the log", len(sidecar.Errors()), 0)
}

func TestLaterDenialHolds(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	account := w.NewAccount(world.DeployRole(t))
	startAs(w, account, noWindow, quickSync)
	a := unused(w).Attach()
	account.Grant(world.StockRole())
	a.Delete().AwaitHeld(api.FactsUnavailable)
	account.Grant(world.DeployRole(t))
	a.AwaitDetached()
}

func TestInUseHoldOutlivesTheRightToCheckIt(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	account := w.NewAccount(world.DeployRole(t))
	startAs(w, account, noWindow, noHandBack)
	pod := w.RunPod()
	pod.Delete().AwaitHeld(api.InUse)
	account.Grant(world.StockRole())
	stillHeld(w)
	pod.Stop()
	account.Grant(world.DeployRole(t))
	pod.AwaitDetached()
}

// readingLeases is the shipped role, but may read no Lease but the named ones.
func readingLeases(w *world.World, names ...string) world.Role {
	role, read := world.DeployRole(w.T), world.Rule("coordination.k8s.io", "leases", "get", "list", "watch")
	read.ResourceNames = names
	role.System = append(role.System[:0], read)
	return role
}

func TestLeaseThatMayNotBeReadSwitchesOffNoOther(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	leases, failOver := settleLease(w)
	account := w.NewAccount(readingLeases(w, w.Name))
	sidecar := startAs(w, account, leases, "--settle-window=1ms", quickSync)
	contains(t, sidecar.Log(), `lease-watch:kube-system/`+w.Name+`="on"`,
		`lease-watch:kube-system/no-such-lease="off: missing permission: get leases.coordination.k8s.io named no-such-lease in kube-system`)
	drain(w)
	failOver()
	sidecar.AwaitLog("changed hands")

	a := unused(w).Attach()
	account.Grant(readingLeases(w, "no-such-lease"))
	a.Delete().AwaitHeld(api.FactsUnavailable)
	sidecar.AwaitLog(`no-such-lease="on"`)
	account.Grant(world.DeployRole(t))
	a.AwaitDetached()
}

// The Lease's name is fixed, so this has a control plane of its own.
func TestCloudControllerManagerIsWatchedWhereThereIsOne(t *testing.T) {
	t.Parallel()
	const name, feature = "cloud-controller-manager", "lease-watch:kube-system/cloud-controller-manager"
	w := world.New(t, controlplane.Start(t, controlplane.Options{NoControllerManager: true}), world.Options{Profile: simdriver.Cinder})
	leases := w.Admin.CoordinationV1().Leases(metav1.NamespaceSystem)
	elect := func() {
		world.Create(w, leases.Create, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: coordinationv1.LeaseSpec{HolderIdentity: new("first")}})
	}
	detachReadsIt := func() bool {
		since := time.Now()
		drain(w)
		return len(w.Proxy.Requests(since, func(r world.Request) bool { return r.Is(http.MethodGet, "leases/"+name) })) > 0
	}
	older := readingLeases(w, "kube-controller-manager")
	older.System = append(older.System, world.Rule("coordination.k8s.io", "leases", "get", "create", "update")) // for the report
	account := w.NewAccount(older)
	sidecar := startAs(w, account, "--settle-window=1ms", quickSync)
	contains(t, sidecar.Log(), `lease-watch="on"`)
	doctor := "doctor " + account.Name
	awaitOutput(w, doctor, "ok features "+feature+" is off", "ok settle-leases kube-system/"+name+" does not exist")
	elect()
	awaitOutput(w, doctor, "PROBLEM features "+feature+" is off: missing permission: list leases")
	world.Delete(w, leases.Delete, name)

	account.Grant(world.DeployRole(t))
	sidecar.AwaitLog(feature + `="on"`)
	w.Await("the watch to spare a detach the read", func() bool {
		return len(w.Proxy.Requests(time.Time{}, func(r world.Request) bool { return strings.Contains(r.URL.RawQuery, name) })) > 0 && !detachReadsIt()
	})
	elect()
	sidecar.AwaitLog(name + " changed hands")
	equal(t, "a detach reads the Lease that exists", detachReadsIt(), true)
}

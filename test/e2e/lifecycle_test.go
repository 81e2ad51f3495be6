package e2e

import (
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

// patientElection never hands the Lease over by its timers within a test.
var patientElection = []string{
	noWindow, "--leader-election", "--leader-election-lease-duration=2h", "--leader-election-renew-deadline=1h", "--leader-election-retry-period=30m",
}

func leaseOf(w *world.World) *coordinationv1.Lease {
	return world.Get(w, w.Admin.CoordinationV1().Leases(metav1.NamespaceSystem).Get, "external-attacher-leader-"+w.Name+"-csi-test")
}

// standby starts a replica, and waits until it watches the Lease that another holds.
func standby(w *world.World, args ...string) *world.Sidecar {
	since := time.Now()
	sidecar := w.Launch(world.Launch{Args: args}).AwaitLog("Attempting to acquire")
	w.Await("the standby's watch", func() bool {
		return len(w.Proxy.Requests(since, func(r world.Request) bool {
			return strings.Contains(r.URL.RawQuery, "leader") && r.URL.Query().Has("watch")
		})) > 0
	})
	return sidecar
}

func TestSIGTERMEndsCallsAndThenHandsOver(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	args := append([]string{"--timeout=1h", "--leader-election-labels=role:leader, team: storage", quickRetry}, patientElection...)
	leader := w.Start(args...)
	lease := leaseOf(w)
	equal(t, "label", lease.Labels["team"], "storage")
	next := standby(w, args...)
	equal(t, "health", next.HTTP("/healthz/leader-election"), "ok")

	release := block(w, simdriver.Publish)
	a := unused(w).Create()
	awaitCalls(w, simdriver.Publish, 1)
	equal(t, "both lead, with one hostname", next.Leading(), false)

	signalled := time.Now()
	equal(t, "exit code", leader.Terminate(), 0)
	next.AwaitLeading()
	writes := w.Proxy.Requests(signalled, func(r world.Request) bool { return r.Is(http.MethodPut, "leases/"+lease.Name) })
	equal(t, "the Lease was kept while the call had its grace", writes[0].At.Sub(signalled) >= 3*time.Second, true)
	release()
	a.AwaitAttached()
	equal(t, "errors in the log", len(leader.Errors()), 0)
}

func TestLeaseIsKeptIfTheFeatureGateSaysSo(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(append([]string{"--feature-gates=ReleaseLeaderElectionOnExit=false, NoSuchGate=true"}, patientElection...)...)
	contains(t, sidecar.Log(), `unknown feature gates ["NoSuchGate"]`)
	sidecar.Terminate()
	equal(t, "the Lease is held", *leaseOf(w).Spec.HolderIdentity != "", true)
}

func TestFrozenLeaderMakesNoCallAfterLosingTheLease(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	args := []string{noWindow, "--leader-election", "--leader-election-lease-duration=12s", "--leader-election-renew-deadline=11s", "--leader-election-retry-period=1s"}
	frozen := w.Start(args...)
	frozen.Signal(syscall.SIGSTOP)
	next := w.Start(args...)
	// With the successor frozen too, any call can only be the old leader's.
	next.Signal(syscall.SIGSTOP)
	a := unused(w).Create()
	frozen.Signal(syscall.SIGCONT)
	equal(t, "exit code", frozen.AwaitExit(), 1)
	contains(t, frozen.Log(), "lost the leader election Lease")
	calls(w, simdriver.Publish, 0)
	equal(t, "finalizers", len(a.VA().Finalizers), 0)
	equal(t, "the successor's Lease is held", *leaseOf(w).Spec.HolderIdentity != "", true)
}

func TestSidecarWaitsForTheDriverAndExitsWithoutIt(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Backend.Stop()
	sidecar := w.Launch(world.Launch{}).AwaitLog("Listening")
	w.Backend.Start(t)
	sidecar.AwaitLeading()
	w.Backend.Stop()
	equal(t, "exit code", sidecar.AwaitExit(), 1)
	contains(t, sidecar.Log(), "lost the connection to the CSI driver")
}

func TestRequiredProbeRefusesADriverWithoutOne(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	sidecar := w.Launch(world.Launch{Args: []string{"--detach-probe=required"}})
	equal(t, "exit code", sidecar.AwaitExit(), 1)
	contains(t, sidecar.Log(), "--detach-probe=required", "GET_VOLUME")
}

func TestEveryStockFlagIsTakenAndStockMetricsAreServed(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(strings.Fields(`-timeout 3m --worker-threads=100 -retry-interval-start=2s --retry-interval-max=5m --resync=10m
		--reconcile-sync=1m --max-entries=10 --default-fstype=ext4 --kube-api-qps=20 --kube-api-burst=100 --automaxprocs
		--max-grpc-log-length=100 --leader-election=true --leader-election-namespace=kube-system --leader-election-labels=a:b
		--leader-election-lease-duration=150s --leader-election-renew-deadline=100s --leader-election-retry-period=5s --metrics-address=
		--metrics-path=/stats --feature-gates=MutableCSINodeAllocatableCount=true,LoggingAlphaOptions=true --v=2 --logging-format=json
		--log-flush-frequency=1s --log-json-info-buffer-size=0 --log-json-split-stream --log-text-info-buffer-size=0
		--log-text-split-stream=false --vmodule= --version=false`)...)
	unused(w).Attach()
	contains(t, sidecar.Log(), `"msg":"Protections"`)
	contains(t, sidecar.HTTP("/stats"), `csi_sidecar_operations_seconds_count{driver_name="`+w.Driver+`"`, `workqueue_adds_total{name="csi-attacher-va"}`,
		`workqueue_depth{name="csi-attacher-pv"}`, "leader_election_master_status", "go_goroutines", "process_start_time_seconds")
}

func TestWrongFlagExitsAtOnceAndIsNamed(t *testing.T) {
	t.Parallel()
	for _, args := range []string{
		"--worker-threads=0", "--timeout=soon", "--timeout=0", "--detach-gate=maybe", "--detach-probe=aws", "--settle-window=-1s",
		"--settle-leases=no-namespace", "--probe-deadline=0", "--unconfirmed-detach-interval=-1s", "--kube-api-burst=0", "--max-entries=-1",
		"--retry-interval-max=0", "--reconcile-sync=0", "--metrics-address=127.0.0.1:0 --http-endpoint=127.0.0.1:0", "--http-endpoint=8080",
		"--metrics-path=metrics", "--feature-gates=A=perhaps", "--logging-format=xml", "--csi-address=tcp://127.0.0.1:1", "--csi-address=dns:driver", "--hand-back false",
		"--leader-election-lease-duration=1s --leader-election", "--kubeconfig=/no/such/file", "--no-such-flag",
		"--secret-cache-ttl=-1s", "--secret-cache-max-entries=0 --secret-cache-ttl=1m",
	} {
		cmd := exec.CommandContext(t.Context(), tools.Built(t, "csi-attacher"), strings.Fields(args)...)
		cmd.Env = []string{"AWS_EC2_METADATA_DISABLED=true"}
		output, err := cmd.CombinedOutput()
		name := strings.FieldsFunc(args, func(r rune) bool { return r == '=' || r == ' ' })[0]
		if err == nil || !strings.Contains(string(output), name[1:]) || strings.Count(string(output), "\n") > 3 {
			t.Errorf("%s: %v, with the output:\n%s", args, err, output)
		}
	}
}

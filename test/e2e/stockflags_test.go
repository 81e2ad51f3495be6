package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

func TestLeaseGoesToPodNamespaceBeforeTheKubeconfigs(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	role := world.NewCoreRole()
	role.Cluster = append(role.Cluster, world.Rule(coordinationv1.GroupName, "leases", "get", "list", "watch", "create", "update"))
	launch := world.Launch{Account: w.NewAccount(role), Env: []string{"POD_NAMESPACE=" + w.Name}, Args: patientElection}
	w.Launch(launch).AwaitLeading()
	equal(t, "a Lease in the kubeconfig's namespace", leaseOf(w) != nil, false)

	// The flag wins, so this one leads too.
	launch.Args = append([]string{"--leader-election-namespace=kube-system"}, patientElection...)
	w.Launch(launch).AwaitLeading()
	equal(t, "a Lease in POD_NAMESPACE", world.Get(w, w.Admin.CoordinationV1().Leases(w.Name).Get, leaseOf(w).Name) != nil, true)
}

func TestLeaseThatAStockSidecarWouldMissIsAWarning(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	contains(t, w.Start(patientElection...).Log(), `kubeconfig's namespace "kube-system"`, "--leader-election-namespace")
}

func TestStockSidecarsRateLimitsAreTaken(t *testing.T) {
	t.Parallel()
	for _, args := range []string{"--kube-api-qps=-1", "--kube-api-qps=-1 --kube-api-burst=-1", "--kube-api-qps=0", "--kube-api-qps=0 --kube-api-burst=0"} {
		t.Run(args, func(t *testing.T) {
			w := newWorld(t, simdriver.Cinder)
			w.Start(append(strings.Fields(args), noWindow)...)
			unused(w).Attach().Delete().AwaitDetached()
		})
	}
}

var flagUsageLine = regexp.MustCompile(`(?m)^  -(\S+) ?(\S*)`)

// listFlags returns the flags in a program's --help, each with the name of its value's type.
func listFlags(t *testing.T, program string) map[string]string {
	t.Helper()
	usage, err := runWithoutEnvironment(t, program, "--help")
	valueTypes := map[string]string{}
	for _, match := range flagUsageLine.FindAllStringSubmatch(usage, -1) {
		valueTypes[match[1]] = match[2]
	}
	if _, found := valueTypes["csi-address"]; err != nil || !found {
		t.Fatalf("%s --help did not list the flags of a CSI sidecar (error: %v):\n%s", program, err, usage)
	}
	return valueTypes
}

func runWithoutEnvironment(t *testing.T, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env = []string{"AWS_EC2_METADATA_DISABLED=true"}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// The Makefile sets HOLDFAST_PEER from PEER, the path of a stock sidecar.
func TestStockFlags_AreAllDefined(t *testing.T) {
	t.Parallel()
	stockFlags := sets.New(strings.Fields(readFile(t, "test/e2e/testdata/stock-flags.txt"))...)
	if peer := os.Getenv("HOLDFAST_PEER"); peer != "" {
		stockFlags = stockFlags.Union(sets.KeySet(listFlags(t, peer)))
	}
	if missing := stockFlags.Difference(sets.KeySet(listFlags(t, tools.Built(t, "csi-attacher")))); missing.Len() > 0 {
		t.Errorf("the stock sidecar has flags that Holdfast lacks: %q", sets.List(missing))
	}
}

func TestDurationFlags_RejectValuesThatCouldOverflow(t *testing.T) {
	t.Parallel()
	program := tools.Built(t, "csi-attacher")
	valueTypes := listFlags(t, program)
	equal(t, "the type of --settle-window", valueTypes["settle-window"], "duration")
	for name, valueType := range valueTypes {
		if valueType == "duration" {
			output, _ := runWithoutEnvironment(t, program, "--"+name+"=1000000h")
			contains(t, output, "for flag --"+name+": must be at most 87600h")
		}
	}
}

func TestSettleWindow_HoldsDetachAtMaximumDuration(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start("--settle-window=87600h")
	unused(w).Attach().Delete().AwaitHeld(api.Settling)
}

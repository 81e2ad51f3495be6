package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

type outcome struct {
	stdout, stderr string
	failed         bool
}

func pluginCommand(w *world.World, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(w.Ctx(), tools.Installed(w.T, "kubernetes", "kubectl"), append([]string{"holdfast"}, args...)...)
	cmd.Env = []string{"PATH=" + filepath.Dir(tools.Built(w.T, "kubectl-holdfast")), "KUBECONFIG=" + w.Plane.Kubeconfig, "HOME=" + os.TempDir()}
	return cmd
}

// holdfast runs the plugin through kubectl, with input as the operator's answer.
func holdfast(w *world.World, input string, args ...string) outcome {
	cmd := pluginCommand(w, args...)
	var stdout, stderr strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	failed := cmd.Run() != nil
	w.T.Logf("kubectl holdfast %s\n%s%.5000s", strings.Join(args, " "), &stderr, &stdout)
	return outcome{stdout.String(), stderr.String(), failed}
}

func decode[V any](t tools.T, o outcome) (v V) {
	t.Helper()
	tools.Check(t, json.Unmarshal([]byte(o.stdout), &v))
	return v
}

// awaitOutput runs the plugin until its output, with each run of spaces made one, has all the texts. The sidecar's report lags by seconds.
func awaitOutput(w *world.World, command string, texts ...string) {
	w.T.Helper()
	w.Await(command+" to say "+strings.Join(texts, ", "), func() bool {
		output := strings.Join(strings.Fields(holdfast(w, "", strings.Fields(command)...).stdout), " ")
		missing := slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(output, text) })
		if missing {
			time.Sleep(2 * time.Second)
		}
		return !missing
	})
}

// leadsWith waits until the first line of the output has a text.
func leadsWith(w *world.World, command, text string) {
	w.T.Helper()
	awaitOutput(w, command, text)
	first, _, _ := strings.Cut(holdfast(w, "", strings.Fields(command)...).stdout, "\n")
	contains(w.T, first, text)
}

func fails(w *world.World, command string, cause string) {
	w.T.Helper()
	o := holdfast(w, "", strings.Fields(command)...)
	equal(w.T, command+" failed", o.failed, true)
	contains(w.T, o.stderr, cause)
}

type listing struct {
	Items []struct{ State, Volume, Claim, Node, Reason, VolumeAttachment string }
}

// heldAndKept returns a pod whose VA is held, and one on another node whose attachment is kept.
func heldAndKept(w *world.World) (held, kept *world.Pod) {
	w.Start(noWindow)
	held = w.RunPod()
	held.Patch(`{"metadata":{"finalizers":["test/keep"]}}`)
	held.Delete().AwaitHeld(api.InUse)
	return held, handedBack(w)
}

func TestStatusListsHoldsAndRecords(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	contains(t, holdfast(w, "", "status", "-n", w.Name).stdout, "No detach is held")
	held, kept := heldAndKept(w)
	w.RunPod()

	table := strings.Join(strings.Fields(holdfast(w, "", "status").stdout), " ")
	contains(t, table, "VOLUME CLAIM NODE STATE REASON AGE",
		held.Volume.Name+" "+w.Name+"/"+held.Volume.Claim+" "+held.Node.Name+" Held InUse",
		kept.Volume.Name+" "+w.Name+"/"+kept.Volume.Claim+" "+kept.Node.Name+" Kept InUse")
	equal(t, "items of the namespace", len(decode[listing](t, holdfast(w, "", "status", "-n", w.Name, "-o", "json")).Items), 2)
}

func TestExplainGivesReasonEvidenceAndEnd(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	held, kept := heldAndKept(w)
	for _, target := range []string{held.Name, "va/" + held.Name, "PV " + held.Volume.Name, "persistentvolumeclaims/" + held.Volume.Claim, held.Volume.Claim} {
		contains(t, holdfast(w, "", strings.Fields("explain -n "+w.Name+" "+target)...).stdout,
			"InUse", held.PodName+" (started) wants the volume", "lists the volume as in use", "the pods stop", "allow va/"+held.Name)
	}
	contains(t, holdfast(w, "", "explain", kept.Volume.Name).stdout, "Kept", "makes the VolumeAttachment again")
	equal(t, "reason", decode[listing](t, holdfast(w, "", "explain", held.Name, "-ojson")).Items[0].Reason, "InUse")

	held.Annotate(api.AnnotationSaved, `{"version":1,"nodeID":"i","volumeHandle":"\u001b[2Jvol"}`)
	contains(t, holdfast(w, "", "explain", held.Name).stdout, "  [2Jvol")
	for args, cause := range map[string]string{"explain nothing": `"nothing" is no`, "explain secret/x": "cannot tell", "explain pod/x": `"pod/x" is no`, "explain node/x": `"node/x" is no`, "status -o xml": "--output", "allow": "name either"} {
		fails(w, args, cause)
	}
}

func TestAllowNamesThePodsAndAsks(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	held, kept := heldAndKept(w)
	bystander := w.RunPods(1, kept.Node)[0]

	for _, answer := range []string{"", "no\n"} {
		o := holdfast(w, answer, "allow", held.Volume.Name)
		contains(t, o.stderr, "Pod "+w.Name+"/"+held.PodName+" would lose its disk", "[y/N]", "nothing was changed")
		equal(t, "failed", o.failed, true)
	}
	holdfast(w, "y\n", "allow", held.Name, "--dry-run")
	equal(t, "the annotation", held.VA().Annotations[allow], "")
	contains(t, holdfast(w, "y\n", "allow", bystander.Name).stderr, "no detach is pending")

	contains(t, holdfast(w, " Yes \n", "allow", "-n", w.Name, "pvc", held.Volume.Claim).stdout, "detach allowed")
	w.Await("the held detach", func() bool { return !held.InBackend() })
	equal(t, "items", len(decode[listing](t, holdfast(w, "", "allow", "--node", kept.Node.Name, "--yes", "-o", "json")).Items), 1)
	awaitNoRecord(w, kept.Volume)
	equal(t, "the bystander's annotation", bystander.VA().Annotations[allow], "")
	equal(t, "detaches under pods", len(w.Checker.Take(world.NeverInUse)), 2)
}

type diagnosis struct {
	MissingRules []struct{ Verb, Resource string }
	Rollback     struct {
		Safe      bool
		Obstacles []string
	}
}

func TestDoctorsRulesAreAllThatIsMissing(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	role := world.StockRole()
	account := w.NewAccount(role)
	text := holdfast(w, "", "doctor", account.Name, "--driver", w.Driver).stdout
	contains(t, strings.Join(strings.Fields(text), " "), "attach-and-detach yes", "in-use no get nodes, list nodes, watch nodes, list pods",
		"PROBLEM rights "+account.String()+" lacks core permissions", "is safe now")

	_, rules, _ := strings.Cut(text, "ClusterRole:\n")
	rules, _, _ = strings.Cut(rules, "\n\n")
	var missing []rbacv1.PolicyRule
	tools.Check(t, yaml.UnmarshalStrict([]byte(rules), &missing))
	role.Cluster = append(role.Cluster, missing...)
	account.Grant(role)
	equal(t, "missing rules", len(decode[diagnosis](t, holdfast(w, "", "doctor", account.String(), "--driver", w.Driver, "-o", "json")).MissingRules), 0)
	equal(t, "a feature off", strings.Contains(startAs(w, account).Log(), "missing permission"), false)

	contains(t, holdfast(w, "", "doctor", "misspelt").stderr, "not found")
	a := unused(w)
	w.AddPod(a.Volume, a.Node, func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Name, pod.Spec.ServiceAccountName = "csi-attacher", "found"
	})
	contains(t, holdfast(w, "", "doctor", "-n", w.Name, "--driver", w.Driver).stdout, "service account "+w.Name+"/found")
}

func TestDoctorSaysWhenARollbackWouldDoHarm(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	account := w.NewAccount(world.DeployRole(t))
	held, kept := heldAndKept(w)
	orphan := unused(w).Attach()
	forceRemove(w, orphan.Volume)
	check := func() diagnosis {
		return decode[diagnosis](t, holdfast(w, "", "doctor", account.Name, "--driver", w.Driver, "-o", "json"))
	}
	contains(t, strings.Join(check().Rollback.Obstacles, "\n"), "would detach it at once", "would never detach", "PersistentVolume is gone")
	equal(t, "safe", check().Rollback.Safe, false)

	held.Stop()
	kept.Stop()
	orphan.Delete()
	w.Await("a safe rollback", func() bool { return check().Rollback.Safe })
}

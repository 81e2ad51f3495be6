package e2e

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

const ec2Probe = "--detach-probe=ec2"

func TestEC2ProbeThatCanNeverWorkEndsTheProcess(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	// The endpoint is the simulator's, and FIPS allows none but AWS's own.
	for env, cause := range map[string]string{"AWS_REGION=": "set AWS_REGION", "AWS_USE_FIPS_ENDPOINT=true": "FIPS"} {
		sidecar := w.Launch(world.Launch{Args: []string{ec2Probe}, Env: []string{env}})
		equal(t, "exit code", sidecar.AwaitExit(), 1)
		contains(t, sidecar.Log(), ec2Probe, cause)
	}
}

func TestEC2TroubleAtStartStopsNoAttach(t *testing.T) {
	t.Parallel()
	for result, code := range map[string]codes.Code{"throttled": codes.ResourceExhausted, "denied": codes.Unauthenticated, "failed": codes.Internal} {
		t.Run(result, func(t *testing.T) {
			w := newWorld(t, simdriver.EBS)
			w.Backend.Always(simdriver.Describe, simdriver.Fault{Err: status.Error(code, "")})
			sidecar := w.Start(noWindow, ec2Probe, "--probe-deadline=5s").AwaitLog(`result="` + result + `"`)
			equal(t, "the metric says why", sidecar.Metric(`holdfast_ec2_calls_total{result="`+result+`"}`) > 0, true)
			a := unused(w).Attach().Delete().AwaitHeld(api.ProbeFailed)
			calls(w, simdriver.Unpublish, 0)
			w.Backend.On(simdriver.Describe, nil)
			a.AwaitDetached()
		})
	}
}

const probeOff = `holdfast_feature_off{cause="cloud",feature="probe"}`

// TestEBSNeedsNoFlag has a control plane of its own, and takes its cases in turn, because the driver's name is fixed.
func TestEBSNeedsNoFlag(t *testing.T) {
	t.Parallel()
	plane := controlplane.Start(t, controlplane.Options{NoControllerManager: true})
	run := func(name string, test func(*testing.T, *world.World)) {
		t.Run(name, func(t *testing.T) {
			w := world.New(t, plane, world.Options{Profile: simdriver.EBS, Driver: ebsDriver})
			test(t, w)
			for _, v := range w.Volumes() {
				forceRemove(w, v)
			}
		})
	}
	// probes checks that drift is repaired, and that no later denial takes the probe away.
	probes := func(w *world.World, sidecar *world.Sidecar) {
		sidecar.AwaitMetric(probeOff, -1)
		a := unused(w).Attach()
		w.Backend.Set(a.Volume.Handle, a.Node.ID, false)
		w.Await("the repair", a.InBackend)
		w.Backend.Always(simdriver.Describe, simdriver.Fault{Err: status.Error(codes.PermissionDenied, "")})
		a.Delete().AwaitHeld(api.ProbeFailed)
		equal(w.T, "the probe is off", sidecar.Metric(probeOff), -1)
		w.Backend.On(simdriver.Describe, nil)
		a.AwaitDetached()
	}

	run("a region and the right", func(t *testing.T, w *world.World) {
		sidecar := w.Start(noWindow, quickSync)
		drain(w)
		equal(t, "errors in the log", strings.Join(sidecar.Errors(), "\n"), "")
		calls(w, simdriver.DescribeInstances, 0)
		probes(w, sidecar)
	})
	run("the right comes later", func(t *testing.T, w *world.World) {
		w.Backend.Always(simdriver.Describe, simdriver.Fault{Err: status.Error(codes.PermissionDenied, "")})
		account := w.NewAccount(world.DeployRole(t))
		sidecar := startAs(w, account, noWindow, quickSync)
		sidecar.AwaitMetric(probeOff, 1)
		const why = `="off: EC2 denies ec2:DescribeVolumes"`
		sidecar.AwaitLog("probe" + why)
		contains(t, sidecar.Log(), "lost-nodes"+why, "drift-report"+why, "drift-repair"+why)
		awaitOutput(w, "doctor --driver "+w.Driver+" "+account.Name, "there is none: EC2 denies")
		drain(w)
		awaitMore(w, simdriver.Describe, 2)
		equal(t, "times that it said so", strings.Count(sidecar.Log(), "Running with no probe"), 1)
		w.Backend.On(simdriver.Describe, nil)
		probes(w, sidecar)
	})
	run("no credentials", func(t *testing.T, w *world.World) {
		account := w.NewAccount(world.DeployRole(t))
		launch := world.Launch{Account: account, Args: []string{noWindow}, Env: []string{"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY="}}
		w.Launch(launch).AwaitLog(`probe="off: no AWS credentials"`)
		doctor := "doctor --driver " + w.Driver + " " + account.Name
		addControllerPod(w, account, "-0", "example.test/holdfast:1", "", runningState)
		skipContainers := func(names string) {
			world.Patch(w, w.Admin.CoreV1().Pods(account.Namespace).Patch, w.Name+"-0",
				`{"metadata":{"annotations":{"eks.amazonaws.com/skip-containers":"`+names+`"}}}`)
		}
		skipContainers("csi-provisioner,csi-resizer")
		awaitOutput(w, doctor, "PROBLEM probe there is none: no AWS credentials")
		equal(t, "doctor blames the annotation", strings.Contains(holdfast(w, "", strings.Fields(doctor)...).stdout, "skip-containers"), false)
		skipContainers("csi-provisioner,csi-attacher,csi-resizer")
		awaitOutput(w, doctor, "PROBLEM probe "+w.Name+"-0: the annotation eks.amazonaws.com/skip-containers lists csi-attacher")
		drain(w)
		calls(w, simdriver.Describe, 0)
	})
	for name, code := range map[string]codes.Code{"throttling": codes.ResourceExhausted, "a failure": codes.Internal} {
		run(name+" is no lack of a right", func(t *testing.T, w *world.World) {
			w.Backend.Always(simdriver.Describe, simdriver.Fault{Err: status.Error(code, "")})
			sidecar := w.Start(noWindow, "--probe-deadline=5s")
			a := unused(w).Attach().Delete().AwaitHeld(api.ProbeFailed)
			calls(w, simdriver.Unpublish, 0)
			equal(t, "the probe is off", sidecar.Metric(probeOff), -1)
			w.Backend.On(simdriver.Describe, nil)
			a.AwaitDetached()
		})
	}
	run("the Nodes name the region", func(t *testing.T, w *world.World) {
		label := func(region string) {
			world.Patch(w, w.Admin.CoreV1().Nodes().Patch, w.AddNode().Name, `{"metadata":{"labels":{"topology.kubernetes.io/region":"`+region+`"}}}`)
		}
		label("basement")
		sidecar := w.Launch(world.Launch{Args: []string{noWindow, quickSync}, Env: []string{"AWS_REGION="}}).AwaitLog(`probe="off: no AWS region"`)
		awaitOutput(w, "doctor --driver "+w.Driver+" "+w.NewAccount(world.DeployRole(t)).Name, "PROBLEM probe there is none: no AWS region")
		drain(w)
		label("eu-west-1")
		probes(w, sidecar.AwaitLog(`region="eu-west-1"`))
	})
}

func TestBlindProbeHoldsDetaches(t *testing.T) {
	t.Parallel()
	for flag, profile := range map[string]simdriver.Profile{ec2Probe: simdriver.EBS, "--detach-probe=auto": simdriver.Cinder} {
		t.Run(flag, func(t *testing.T) {
			w := newWorld(t, profile)
			sidecar := w.Start(noWindow, flag)
			unused(w).Attach()
			a := unused(w).Attach()
			restore := w.Backend.Misdirect()
			a.Delete().AwaitHeld(api.ProbeFailed)
			w.AwaitEvent(a.Name, "DetachHeld", "credentials, project and region")
			equal(t, "blind", sidecar.Metric("holdfast_probe_blind"), 1)
			stillHeld(w)
			restore()
			a.AwaitDetached()
		})
	}
}

func TestDeletedDisksEndTheirDetachesOnEC2(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ deleted, left int }{"the only disk": {1, 0}, "one of several": {1, 2}, "every disk": {3, 0}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, simdriver.EBS)
			w.Start(noWindow, ec2Probe)
			world.Times(c.left, func(int) { w.AddVolume() })
			all := world.Each(c.deleted, func(int) world.Attachment { return unused(w).Attach() })
			for _, a := range all {
				w.Backend.RemoveVolume(a.Volume.Handle)
			}
			for _, a := range all {
				a.Delete().AwaitGone()
			}
			equal(t, "asked about an instance", w.Backend.Count(simdriver.DescribeInstances) > 0, c.deleted > 1)
		})
	}
}

// awaitAskedAfter waits for two calls after a time, so that the answer to one has been acted on. A further Unpublish ends the wait too.
func awaitAskedAfter(w *world.World, method simdriver.Method, at time.Time) {
	w.T.Helper()
	unpublished := w.Backend.Count(simdriver.Unpublish)
	w.Await("two late "+string(method)+" calls", func() bool {
		all := w.Backend.Calls(method)
		return w.Backend.Count(simdriver.Unpublish) > unpublished || len(all) > 1 && all[len(all)-2].At.After(at)
	})
}

// evictedFrom returns a pod whose VA is deleted, after something has befallen its node.
func evictedFrom(w *world.World, befall func(*world.Node)) *world.Pod {
	pod := w.RunPod()
	befall(pod.Node)
	pod.Evict()
	pod.Delete()
	return pod
}

func TestStoppedInstanceFreesItsVolumesWithNoTaint(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	w.Start(noWindow, ec2Probe)
	pod := evictedFrom(w, (*world.Node).Silence)
	pod.AwaitHeld(api.Unconfirmed)
	pod.Stop() // with its machine, and no kubelet reports it
	stopped := time.Now()
	w.Backend.Put(pod.Node.ID, cloud.Stopped)
	pod.AwaitDetached()
	equal(t, "it took two answers", w.Backend.Calls(simdriver.Unpublish)[0].At.Sub(stopped) >= 10*time.Second, true)
}

func TestShutdownTaintFreesNothingAgainstEC2sWord(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		state cloud.State
		fault simdriver.Fault
	}{"running": {state: cloud.Running}, "hibernated": {state: cloud.Hibernated}, "EC2 fails": {cloud.Stopped, failing}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, simdriver.EBS)
			w.Backend.Always(simdriver.DescribeInstances, c.fault)
			w.Start(noWindow, ec2Probe)
			pod := evictedFrom(w, func(n *world.Node) {
				n.Silence()
				w.Backend.Put(n.ID, c.state)
				n.Taint(world.Shutdown)
			})
			pod.AwaitHeld(api.Unconfirmed)
			awaitAskedAfter(w, simdriver.Describe, time.Now().Add(10*time.Second))
			calls(w, simdriver.Unpublish, 0)
			pod.Node.PowerOff()
			w.Backend.On(simdriver.DescribeInstances, nil)
			pod.AwaitDetached()
		})
	}
}

func TestShutdownTaintCountsWhereOnlyDescribeInstancesIsDenied(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	w.Backend.DenyInstances()
	sidecar := w.Start(noWindow, ec2Probe)
	pod := evictedFrom(w, (*world.Node).Silence)
	pod.AwaitHeld(api.Unconfirmed)
	awaitCalls(w, simdriver.DescribeInstances, 2)
	pod.Node.PowerOff()
	pod.AwaitDetached()
	equal(t, "times that it said so", strings.Count(sidecar.Log(), "no answer to ec2:DescribeInstances"), 1)
}

func TestBusyDetachIsOutwaitedHoweverLongItTakes(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	first, pod := w.Start(noWindow, ec2Probe), handedBack(w)
	halfway, land := w.Backend.Jam(pod.Volume.Handle)
	t.Cleanup(land)
	pod.Stop()
	w.Await("the detach to begin", halfway)
	first.Kill()

	again := w.AddPod(pod.Volume, pod.Node)
	again.Create()
	next := w.Start(noWindow, ec2Probe, quickRetry, "--reconcile-sync=5s")
	// Beyond the time of a late call, only EC2's word holds the Publish back.
	awaitAskedAfter(w, simdriver.Describe, time.Now().Add(2*time.Minute+5*time.Second))
	calls(w, simdriver.Publish, 1)
	equal(t, "hand-backs", next.Metric("holdfast_hand_backs_total"), 0)
	again.AwaitError("detaching or busy")
	land()
	equal(t, "in the backend", again.AwaitRunning().InBackend(), true)
}

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

func TestPublishCarriesTheVolumesDetails(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, "--default-fstype=xfs")
	a := unused(w, func(pv *corev1.PersistentVolume) {
		pv.Spec.MountOptions = []string{"noatime"}
		pv.Spec.CSI.ReadOnly, pv.Spec.CSI.VolumeAttributes = true, map[string]string{"tier": "gold"}
	}).Attach()

	request := w.Backend.Calls(simdriver.Publish)[0].Request
	equal(t, "node", request.GetNodeId(), a.Node.ID)
	equal(t, "fsType", request.GetVolumeCapability().GetMount().GetFsType(), "xfs")
	equal(t, "mount flags", fmt.Sprint(request.GetVolumeCapability().GetMount().GetMountFlags()), "[noatime]")
	equal(t, "mode", request.GetVolumeCapability().GetAccessMode().GetMode(), csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER)
	equal(t, "readonly without the capability", request.GetReadonly(), false)
	equal(t, "context", request.GetVolumeContext()["tier"], "gold")

	stored, finalizer := a.VA(), "[external-attacher/"+w.Name+"-csi-test]"
	equal(t, "metadata", stored.Status.AttachmentMetadata["device"], "/dev/"+a.Volume.Handle)
	equal(t, "node ID", stored.Annotations["csi.alpha.kubernetes.io/node-id"], a.Node.ID)
	equal(t, "VA finalizers", fmt.Sprint(stored.Finalizers), finalizer)
	equal(t, "PV finalizers", fmt.Sprint(a.Volume.PV().Finalizers), finalizer)
}

func TestPublishFollowsTheDriversCapabilities(t *testing.T) {
	w := newWorld(t, simdriver.Profile{Capabilities: append(slices.Clone(simdriver.EBS.Capabilities),
		csi.ControllerServiceCapability_RPC_PUBLISH_READONLY, csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER)})
	w.Start(noWindow)
	unused(w, func(pv *corev1.PersistentVolume) {
		pv.Spec.VolumeMode, pv.Spec.CSI.ReadOnly = new(corev1.PersistentVolumeBlock), true
	}).Attach()
	request := w.Backend.Calls(simdriver.Publish)[0].Request
	equal(t, "block", request.GetVolumeCapability().GetBlock() != nil, true)
	equal(t, "mode", request.GetVolumeCapability().GetAccessMode().GetMode(), csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER)
	equal(t, "readonly", request.GetReadonly(), true)
}

func TestDriverThatNeedsNoAttach(t *testing.T) {
	t.Parallel()
	for name, profile := range map[string]simdriver.Profile{"no controller": {}, "no publish": {Capabilities: []simdriver.Capability{}}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, profile)
			w.Start()
			a := unused(w).Attach()
			equal(t, "finalizers", len(a.VA().Finalizers)+len(a.Volume.PV().Finalizers), 0)
			a.Delete().AwaitGone()
			calls(w, simdriver.Publish, 0)
		})
	}
}

func TestOtherDriversAreLeftAlone(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	other := unused(w).Create(func(va *va) { va.Spec.Attacher = "other." + w.Driver })
	version := other.VA().ResourceVersion
	drain(w)
	equal(t, "resourceVersion", other.VA().ResourceVersion, version)
}

//nolint:staticcheck // the deprecated in-tree volume sources are the subject of this test
func TestMigratedVolumes(t *testing.T) {
	t.Parallel()
	for driver, sources := range map[string]func(id string) (corev1.PersistentVolumeSource, corev1.VolumeSource){
		"cinder.csi.openstack.org": func(id string) (corev1.PersistentVolumeSource, corev1.VolumeSource) {
			return corev1.PersistentVolumeSource{Cinder: &corev1.CinderPersistentVolumeSource{VolumeID: id}},
				corev1.VolumeSource{Cinder: &corev1.CinderVolumeSource{VolumeID: id}}
		},
		"ebs.csi.aws.com": func(id string) (corev1.PersistentVolumeSource, corev1.VolumeSource) {
			source := &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://us-east-1a/" + id}
			return corev1.PersistentVolumeSource{AWSElasticBlockStore: source}, corev1.VolumeSource{AWSElasticBlockStore: source}
		},
	} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			w := world.New(t, shared, world.Options{Profile: simdriver.Cinder, Driver: driver})
			sidecar := w.Start(noWindow, noHandBack)

			inTree := unused(w, func(pv *corev1.PersistentVolume) {
				pv.Spec.PersistentVolumeSource, _ = sources(pv.Spec.CSI.VolumeHandle)
				pv.Annotations = map[string]string{"pv.kubernetes.io/migrated-to": driver}
			}).Attach()
			equal(t, "attached by its translated handle", inTree.InBackend(), true)
			contains(t, sidecar.HTTP("/metrics"), `method_name="/csi.v1.Controller/ControllerPublishVolume",migrated="true"`)
			inTree.Delete().AwaitDetached()
			drain(w)
			equal(t, "finalizers while migrated", len(inTree.Volume.PV().Finalizers), 1)
			inTree.Volume.Annotate("pv.kubernetes.io/migrated-to", "")
			w.Await("the finalizer to go", func() bool { return len(inTree.Volume.PV().Finalizers) == 0 })

			inline := unused(w)
			spec := inline.Volume.PV().Spec
			inline.Volume.Delete()
			inline.Create(func(va *va) {
				va.Spec.Source.PersistentVolumeName = nil
				va.Spec.Source.InlineVolumeSpec = &corev1.PersistentVolumeSpec{PersistentVolumeSource: spec.PersistentVolumeSource, AccessModes: spec.AccessModes}
			})
			pod := w.AddPod(inline.Volume, inline.Node, func(pod *corev1.Pod) { _, pod.Spec.Volumes[0].VolumeSource = sources(inline.Volume.Handle) })
			clearVolumesInUse(w, pod.AwaitRunning().Node)
			inline.Delete().AwaitHeld(api.InUse)
			pod.Stop()
			inline.AwaitDetached()
		})
	}
}

func TestUnresolvableAttachmentNamesItsCauseAndSlowsNoOther(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	deleting := unused(w, func(pv *corev1.PersistentVolume) { pv.Finalizers = []string{"test/keep"} })
	deleting.Volume.Delete()
	nameless := unattachable(w)
	w.Start(noWindow, "--worker-threads=1")
	missing := func(va *va) { va.Spec.Source.PersistentVolumeName = new("no-such-pv") }

	deleting.Create().AwaitError("is being deleted")
	unused(w).Create(missing).AwaitError(`PersistentVolume "no-such-pv" does not exist`)
	unused(w, func(pv *corev1.PersistentVolume) { pv.Spec.CSI.Driver = "other.test" }).Create().AwaitError(`belongs to driver "other.test"`)
	modes := unused(w, func(pv *corev1.PersistentVolume) {
		pv.Spec.AccessModes = append(pv.Spec.AccessModes, corev1.ReadOnlyMany)
	})
	modes.Create().AwaitError("ReadOnlyMany and ReadWriteOnce")
	equal(t, "finalizers before a Publish is possible", len(modes.VA().Finalizers)+len(modes.Volume.PV().Finalizers), 0)

	orphan := unused(w).Inherit(true, missing).Delete().AwaitError("no-such-pv")
	w.AddVolume().On(nameless.Node).Create().AwaitError("CSINode")
	nameless.Inherit(true, func(va *va) { va.Annotations = nil }).Delete().AwaitError("no node ID")
	damaged := unused(w).Inherit(true, func(va *va) { va.Annotations[api.AnnotationSaved] = `{"version":2}` }).Delete().AwaitError("later release")
	calls(w, simdriver.Publish, 0)
	calls(w, simdriver.Unpublish, 0)
	equal(t, "finalizers", len(orphan.VA().Finalizers), 1)
	drain(w)

	damaged.Patch(`{"metadata":{"annotations":{"holdfast.csi/attachment":null}}}`)
	damaged.AwaitDetached()
}

func TestDriversErrorStaysTextAndFitsTheStatus(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, quickRetry, "--retry-interval-max=200ms")
	w.Backend.Always(simdriver.Publish, simdriver.Fault{Err: status.Error(codes.ResourceExhausted, "\"}}\x1b[2J\n"+strings.Repeat("é", 2000))})
	a := unused(w).Create().AwaitError(`"}} [2J é`)
	w.Backend.On(simdriver.Publish, nil)
	equal(t, "attachError after success", a.AwaitAttached().VA().Status.AttachError, nil)
}

func TestPublishThatTimesOutSaysSo(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	a := unused(w)
	block(w, simdriver.Publish)
	startImpatient(w, noWindow, slowRetry)
	a.Create().AwaitError("DeadlineExceeded")
}

// Before Kubernetes 1.35 the API server drops errorCode by default, so this reads the patch.
func TestStatusCarriesTheCodeOfTheLastErrorOnly(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, quickRetry, "--retry-interval-max=200ms")
	sent := func(message string) string {
		patches := w.Proxy.Requests(time.Time{}, func(r world.Request) bool { return r.Changes() && strings.Contains(r.Body, message) })
		if len(patches) == 0 {
			t.Fatalf("no patch has the message %q", message)
		}
		return patches[len(patches)-1].Body
	}
	w.Backend.Always(simdriver.Publish, simdriver.Fault{Err: status.Error(codes.ResourceExhausted, "no free device")})
	a := unused(w).Create().AwaitError("no free device")
	contains(t, sent("no free device"), `"errorCode":8`)

	// A code left over would tell Kubernetes that the node is still full.
	a.Node.UnregisterDriver()
	a.AwaitError("no node ID")
	contains(t, sent("no node ID"), `"errorCode":null`)
}

func TestSecretIsReadAtEachCallAndNeverShown(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	role := world.DeployRole(t)
	role.Cluster = append(role.Cluster, world.Rule("", "secrets", "get"))
	sidecar := startAs(w, w.NewAccount(role), noWindow, slowRetry, "-v=9", "--feature-gates=ContextualLogging=false")
	secrets := w.Admin.CoreV1().Secrets(w.Name)
	store := func(password string) {
		world.Create(w, secrets.Create, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "publish"}, StringData: map[string]string{"password": password}})
	}
	withSecret := func(pv *corev1.PersistentVolume) {
		pv.Spec.CSI.ControllerPublishSecretRef = &corev1.SecretReference{Namespace: w.Name, Name: "publish"}
	}
	store("hunter2")
	a := unused(w, withSecret).Attach()
	equal(t, "secret of Publish", w.Backend.Calls(simdriver.Publish)[0].Secrets["password"], "hunter2")

	w.Backend.Always(simdriver.Publish, simdriver.Fault{Err: errors.New("login with hunter2 refused")})
	unused(w, withSecret).Create().AwaitError("login with [redacted] refused")

	world.Delete(w, secrets.Delete, "publish")
	a.Delete().AwaitError("Secret " + w.Name + "/publish")
	store("hunter3")
	a.AwaitDetached()
	equal(t, "secret of Unpublish", w.Backend.Calls(simdriver.Unpublish)[0].Secrets["password"], "hunter3")
	equal(t, "a secret in the log", strings.Contains(sidecar.Log(), "hunter"), false)
}

// Without its Secret the VA could not be unpublished either, so a finalizer would keep it for good.
func TestMissingSecretIsNamedAndPinsNoAttachment(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	role := world.DeployRole(t)
	role.Cluster = append(role.Cluster, world.Rule("", "secrets", "get"))
	startAs(w, w.NewAccount(role), noWindow, quickRetry, "--retry-interval-max=200ms")
	ref := &corev1.SecretReference{Namespace: w.Name, Name: "publish"}
	a := unused(w, func(pv *corev1.PersistentVolume) { pv.Spec.CSI.ControllerPublishSecretRef = ref })
	named := "Secret " + w.Name + "/publish"

	a.Create().AwaitError(named)
	since := time.Now()
	w.Await("two more tries", func() bool {
		return len(w.Proxy.Requests(since, func(r world.Request) bool { return r.Is(http.MethodGet, "secrets") })) >= 2
	})
	if finalizers := a.VA().Finalizers; len(finalizers) > 0 {
		t.Fatalf("the VA has the finalizers %v", finalizers)
	}
	a.Delete().AwaitGone()

	a.Create().AwaitError(named)
	calls(w, simdriver.Publish, 0)
	world.Create(w, w.Admin.CoreV1().Secrets(w.Name).Create, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: ref.Name}, StringData: map[string]string{"password": "hunter2"}})
	equal(t, "attachError afterwards", a.AwaitAttached().VA().Status.AttachError, nil)
	equal(t, "secret of Publish", w.Backend.Calls(simdriver.Publish)[0].Secrets["password"], "hunter2")
	calls(w, simdriver.Publish, 1)
	calls(w, simdriver.Unpublish, 0)
}

func TestGapsBetweenTriesGrowToTheCap(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, "--retry-interval-start=100ms", "--retry-interval-max=800ms", "--resync=20ms")
	// A new message each time makes a status write each time.
	w.Backend.On(simdriver.Publish, func(c simdriver.Call) simdriver.Fault { return simdriver.Fault{Err: fmt.Errorf("at %v", c.At)} })
	unused(w).Create()
	awaitCalls(w, simdriver.Publish, 7)
	tries := w.Backend.Calls(simdriver.Publish)
	for i, atLeast := range []time.Duration{100, 200, 400, 800, 800, 800} {
		if gap := tries[i+1].At.Sub(tries[i].At); gap < atLeast*time.Millisecond {
			t.Errorf("gap %d is %v, want %d ms at least", i, gap, atLeast)
		}
	}
	equal(t, "a wait beyond the cap", strings.Contains(sidecar.Log(), `retryIn="1.6s"`), false)
}

func TestRegistrationCutsTheBackoffShort(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	a := unused(w)
	a.Node.UnregisterDriver()
	w.Start(noWindow, slowRetry)
	a.Create().AwaitError("CSINode " + a.Node.Name)
	a.Node.RegisterDriver()
	a.AwaitAttached()
}

func TestLaggingWatchRepeatsNoStep(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, "--resync=20ms", "--reconcile-sync=1h")
	a := unused(w)
	// step lets the sidecar see the request, and none of its own answers.
	step := func(method simdriver.Method, request, done func()) {
		release := block(w, method)
		before := w.Backend.Count(method)
		request()
		awaitCalls(w, method, before+1)
		resume := w.Proxy.StallWatches()
		release()
		done()
		time.Sleep(300 * time.Millisecond) // many resyncs
		resume()
	}
	for range 3 {
		step(simdriver.Publish, func() { a.Create() }, func() { a.AwaitAttached() })
		step(simdriver.Unpublish, func() { a.Delete() }, a.AwaitDetached)
	}
	calls(w, simdriver.Publish, 3)
	calls(w, simdriver.Unpublish, 3)
}

func TestOutcomeOfAnOldAttachmentNeverReachesItsSuccessor(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow)
	land := block(w, simdriver.Publish)
	a := unused(w).Create()
	awaitCalls(w, simdriver.Publish, 1)
	resume := w.Proxy.StallWatches()
	defer resume()
	a.Delete().Patch(`{"metadata":{"finalizers":null}}`)
	a.AwaitGone().Create()
	landAgain := block(w, simdriver.Publish)
	land()

	awaitCalls(w, simdriver.Publish, 2)
	equal(t, "attached by the old VA's Publish", a.VA().Status.Attached, false)
	landAgain()
	a.AwaitAttached()
}

func TestLostReplyLosesNothing(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow, slowRetry)
	w.Proxy.On(func(r world.Request) world.Fault { return world.Fault{LoseReply: r.Method == http.MethodPatch} })
	drain(w)
	calls(w, simdriver.Publish, 1)
	calls(w, simdriver.Unpublish, 1)
	equal(t, "errors in the log", len(sidecar.Errors()), 0)
}

func TestAttachesAndDetachesDoNotStarveEachOther(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	w.Start(noWindow, "--timeout=1h", "--kube-api-qps=1000")
	node := w.AddNode()
	all := world.Each(101, func(int) world.Attachment { return w.AddVolume().On(node) })
	one, crowd := all[0].Attach(), all[1:]

	release := block(w, simdriver.Publish)
	world.Times(len(crowd), func(i int) { crowd[i].Create() })
	awaitCalls(w, simdriver.Publish, 11)
	one.Delete().AwaitDetached()
	calls(w, simdriver.Publish, 11)
	release()
	world.Times(len(crowd), func(i int) { crowd[i].AwaitAttached() })

	release = block(w, simdriver.Unpublish)
	world.Times(len(crowd), func(i int) { crowd[i].Delete() })
	awaitCalls(w, simdriver.Unpublish, 11)
	one.Attach()
	calls(w, simdriver.Unpublish, 11)
	release()
	world.Times(len(crowd), func(i int) { crowd[i].AwaitDetached() })
	calls(w, simdriver.Publish, 102)
}

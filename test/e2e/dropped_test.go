package e2e

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	webhookv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// beginDeletion makes the VA, and stops a deletion of it in a webhook. The API
// server has seen no finalizer by then, and finish lets it drop the VA whatever it has got since.
func beginDeletion(w *world.World, a world.Attachment) (finish func()) {
	var asked, stopped atomic.Bool
	proceed := make(chan struct{})
	server := httptest.NewTLSServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&review) != nil {
			return
		}
		if asked.Store(true); !*review.Request.DryRun {
			stopped.Store(true)
			<-proceed
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		reply.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(reply).Encode(review) // the API server tells
	}))
	w.T.Cleanup(server.Close)
	open := sync.OnceFunc(func() { close(proceed) })
	w.T.Cleanup(open)

	labels := map[string]string{"stopped-by": w.Name}
	a.Create(func(va *va) { va.Labels = labels })
	world.Create(w, w.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create, &webhookv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: w.Name},
		Webhooks: []webhookv1.ValidatingWebhook{{
			Name: w.Driver, ObjectSelector: &metav1.LabelSelector{MatchLabels: labels},
			SideEffects: new(webhookv1.SideEffectClassNone), TimeoutSeconds: new(int32(30)), AdmissionReviewVersions: []string{"v1"},
			ClientConfig: webhookv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
			Rules: []webhookv1.RuleWithOperations{{
				Operations: []webhookv1.OperationType{webhookv1.Delete},
				Rule:       webhookv1.Rule{APIGroups: []string{"storage.k8s.io"}, APIVersions: []string{"v1"}, Resources: []string{"volumeattachments"}},
			}},
		}},
	})
	vas := w.Admin.StorageV1().VolumeAttachments()
	w.Await("the webhook to be in force", func() bool {
		w.Do(func(ctx context.Context) error {
			return vas.Delete(ctx, a.Name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
		})
		return asked.Load()
	})
	done := make(chan error, 1)
	go func() { done <- vas.Delete(w.Ctx(), a.Name, metav1.DeleteOptions{}) }()
	w.Await("the deletion to reach the webhook", stopped.Load)
	return sync.OnceFunc(func() {
		open()
		if err := <-done; err != nil {
			w.T.Errorf("deleting the VA: %v", err)
		}
	})
}

// unattachable returns an attachment whose node has yet to register the driver. Call it before the sidecar starts.
func unattachable(w *world.World) world.Attachment {
	a := unused(w)
	a.Node.UnregisterDriver()
	return a
}

func writesRecord(r world.Request, a world.Attachment) bool {
	return r.Changes() && r.Is(http.MethodPatch, "persistentvolumes") && strings.Contains(r.Body, api.RecordKey(a.Node.Name))
}

func TestDroppedAttachmentKeepsOthersOutAndIsDetached(t *testing.T) {
	w := newWorld(t, simdriver.EBS)
	a := unattachable(w)
	sidecar := w.Start(noWindow)
	finish := beginDeletion(w, a)
	a.Node.RegisterDriver()
	a.AwaitAttached()
	next := a.Volume.On(w.AddNode()).Create()
	sidecar.AwaitMetric(waiting, 1)

	// While the record cannot be written, the sidecar's memory has to do.
	var refused atomic.Int64
	w.Proxy.On(func(r world.Request) world.Fault {
		return world.Fault{Fail: writesRecord(r, a) && refused.Add(1) <= 2}
	})
	finish()
	w.AwaitEvent(a.Volume.Name, "FinalizerBypassed", a.Name, "A record stands in")
	postAwaitedStatus(w, a)
	next.AwaitAttached()
	equal(t, "the first node has the volume", a.InBackend(), false)
	awaitNoRecord(w, a.Volume)
}

func TestDroppedAttachmentStaysUnderItsPod(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	a := unattachable(w)
	w.Start(noWindow)
	finish := beginDeletion(w, a)
	a.Node.RegisterDriver()
	w.AddPod(a.Volume, a.Node).AwaitRunning()
	finish()
	w.Await("the record to be held", func() bool { return a.Volume.PV().Annotations[api.AnnotationHeld] == string(api.InUse) })
	a.Attach()
	awaitNoRecord(w, a.Volume)
	calls(w, simdriver.Unpublish, 0)
}

func TestDroppedAttachmentKeepsItsPV(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	a := unattachable(w)
	w.Start(noWindow)
	finish := beginDeletion(w, a)
	release := block(w, simdriver.Publish)
	a.Node.RegisterDriver()
	awaitCalls(w, simdriver.Publish, 1)
	a.Volume.Delete()
	// This leaves the PV with neither a VA nor a record for a while.
	var refused atomic.Bool
	w.Proxy.On(func(r world.Request) world.Fault { return world.Fault{Fail: writesRecord(r, a) && !refused.Swap(true)} })
	finish()
	release()
	// The record waits for a new status only if the Publish ended before the sidecar saw the VA go.
	w.Await("the PV to go", func() bool { a.Node.Heartbeat(); return a.Volume.PV() == nil })
	calls(w, simdriver.Unpublish, 1)
	equal(t, "the backend has the attachment", a.InBackend(), false)
}

func TestDroppedAttachmentGuardsItsInstanceUnderAnotherName(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	old := unused(w).Inherit(true)
	a := old.Volume.On(old.Node.Rename())
	a.Node.UnregisterDriver()
	w.Start(noWindow, quickRetry, "--retry-interval-max=1s")
	finish := beginDeletion(w, a)
	a.Node.RegisterDriver()
	w.AddPod(a.Volume, a.Node).AwaitRunning()

	var refused atomic.Int64
	w.Proxy.On(func(r world.Request) world.Fault { return world.Fault{Fail: writesRecord(r, a) && refused.Add(1) <= 8} })
	finish()
	w.Await("the first try to write the record", func() bool { return refused.Load() > 0 })
	old.Delete().AwaitGone()
	stillHeld(w)
}

func TestDeletionUnderWayGetsTimeToLandBeforePublish(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	a := unattachable(w)
	w.Start(noWindow)
	finish := beginDeletion(w, a)
	a.AwaitError("no node ID")
	w.Proxy.On(func(r world.Request) world.Fault {
		if r.Is(http.MethodGet, "volumeattachments/"+a.Name) {
			finish()
		}
		return world.Fault{}
	})
	a.Node.RegisterDriver()
	a.AwaitGone()
	awaitCalls(w, simdriver.Unpublish, 1)
	awaitNoRecord(w, a.Volume)
	calls(w, simdriver.Publish, 0)
}

func TestDroppedAttachmentIsOnlyReportedUnderTheStockRole(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	a := unattachable(w)
	sidecar := startAs(w, w.NewAccount(world.StockRole()), gateOff)
	finish := beginDeletion(w, a)
	a.Node.RegisterDriver()
	a.AwaitAttached()
	finish()
	sidecar.AwaitLog("Nothing accounts for it now")
	equal(t, "records", len(a.Volume.Records()), 0)
}

package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/world"
)

// createSecret returns the edit that makes a PV use the new Secret.
func createSecret(w *world.World, name, password string) func(*corev1.PersistentVolume) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"password": password}}
	world.Create(w, w.Admin.CoreV1().Secrets(w.Name).Create, secret)
	return func(pv *corev1.PersistentVolume) {
		pv.Spec.CSI.ControllerPublishSecretRef = &corev1.SecretReference{Namespace: w.Name, Name: name}
	}
}

func rotateSecret(w *world.World, name, password string) {
	world.Patch(w, w.Admin.CoreV1().Secrets(w.Name).Patch, name, `{"stringData":{"password":"`+password+`"}}`)
}

func countSecretReads(w *world.World, name string) int {
	return len(w.Proxy.Requests(time.Time{}, func(r world.Request) bool { return r.Is(http.MethodGet, "secrets/"+name) }))
}

func getLastPassword(w *world.World, method simdriver.Method) string {
	all := w.Backend.Calls(method)
	return all[len(all)-1].Secrets["password"]
}

func TestSecretCache_ServesEntryUntilDriverRejectsCredentials(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := startAs(w, secretReader(w), noWindow, quickRetry, "--secret-cache-ttl=1h", "-v=9")
	withSecret := createSecret(w, "publish", "hunter1")
	world.Times(8, func(int) { unused(w, withSecret).Attach().Delete().AwaitDetached() })
	equal(t, "reads for 8 concurrent volumes", countSecretReads(w, "publish"), 1)

	rotateSecret(w, "publish", "hunter2")
	w.Backend.First(1, simdriver.Publish, failing)
	attachment := unused(w, withSecret).Attach()
	equal(t, "password after INTERNAL", getLastPassword(w, simdriver.Publish), "hunter1")

	w.Backend.First(1, simdriver.Publish, simdriver.Fault{Err: status.Error(codes.Unauthenticated, "wrong password")})
	unused(w, withSecret).Attach()
	equal(t, "password after UNAUTHENTICATED", getLastPassword(w, simdriver.Publish), "hunter2")

	rotateSecret(w, "publish", "hunter3")
	w.Backend.First(1, simdriver.Unpublish, simdriver.Fault{Err: status.Error(codes.PermissionDenied, "wrong password")})
	attachment.Delete().AwaitDetached()
	equal(t, "password after PERMISSION_DENIED", getLastPassword(w, simdriver.Unpublish), "hunter3")
	equal(t, "reads", countSecretReads(w, "publish"), 3)
	equal(t, "a password in the log", strings.Contains(sidecar.Log(), "hunter"), false)
}

func TestSecretCache_ExpiresEntryThatIsInUse(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	startAs(w, secretReader(w), noWindow, quickRetry, "--retry-interval-max=50ms", "--secret-cache-ttl=2s")
	w.Backend.Always(simdriver.Publish, failing)
	unused(w, createSecret(w, "publish", "hunter1")).Create()
	awaitCalls(w, simdriver.Publish, 1)
	rotateSecret(w, "publish", "hunter2")
	w.Await("a retry with the rotated password", func() bool { return getLastPassword(w, simdriver.Publish) == "hunter2" })
}

func TestSecretCache_EvictsLeastRecentlyUsedEntry(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	startAs(w, secretReader(w), noWindow, "--secret-cache-ttl=1h", "--secret-cache-max-entries=2")
	first, second, third := createSecret(w, "first", "one"), createSecret(w, "second", "two"), createSecret(w, "third", "three")
	for _, withSecret := range []func(*corev1.PersistentVolume){first, second, first, third, first, second} {
		unused(w, withSecret).Attach()
	}
	equal(t, "reads of the first Secret", countSecretReads(w, "first"), 1)
	equal(t, "reads of the second Secret", countSecretReads(w, "second"), 2)
}

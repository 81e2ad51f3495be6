// Package controlplane runs a real etcd, kube-apiserver and
// kube-controller-manager on loopback.
package controlplane

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/holdfast-csi/holdfast/test/proc"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// Options vary a Plane.
type Options struct {
	// DefaultTimers leaves the controller manager's timers alone. Otherwise it
	// fails over in about 3 s, and checks its attachments every second.
	DefaultTimers bool
	// NoControllerManager is for tests that play its part themselves.
	NoControllerManager bool
	// Controllers run beside the attach/detach controller.
	Controllers []string
	// RealKubelets runs a kube-scheduler too, and lets the controller manager notice a node that is silent.
	RealKubelets bool
	// ManagerFlags override its other flags.
	ManagerFlags []string
	// Audit logs the requests of service accounts.
	Audit bool
	// Durable lets etcd's data outlive its process.
	Durable bool
}

// Plane is a running control plane.
type Plane struct {
	Options
	Admin *kubernetes.Clientset
	// Config and Kubeconfig are the administrator's.
	Config     *rest.Config
	Kubeconfig string
	// VAs is a cache, for polling that would otherwise load the API server.
	VAs *VACache

	t                                   tools.T
	dir, bin, address                   string
	etcd, apiServer, manager, scheduler *proc.Process
	dropped                             *utilcache.Expiring
}

// The harness's own clients would log every fault that a test injects.
func init() { klog.SetLogger(logr.Discard()) }

// Start starts a Plane that lasts as long as t.
func Start(t tools.T, options Options) *Plane {
	t.Helper()
	p := &Plane{Options: options, t: t, dir: tools.TempDir(t), bin: tools.Installed(t, "kubernetes", ""), address: proc.Loopback(), dropped: utilcache.NewExpiring(), VAs: &VACache{}}
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	tools.Check(t, err)
	token := rand.Text()
	p.write("sa.key", string(key))
	p.write("tokens.csv", token+",admin,admin,system:masters\n")
	p.write("audit.yaml", auditPolicy)

	p.startEtcd()

	// The certificate is one that the API server makes for itself.
	p.Config = &rest.Config{Host: "https://" + p.address + ":16443", BearerToken: token, QPS: -1, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
	p.Admin, err = kubernetes.NewForConfig(p.Config)
	tools.Check(t, err)
	p.Kubeconfig = WriteKubeconfig(t, p.dir, p.Config.Host, token, "default")
	p.startAPIServer()

	p.watchVAs()
	if !p.NoControllerManager {
		p.startManager()
	}
	p.restartScheduler()
	return p
}

func (p *Plane) restartScheduler() {
	if p.scheduler != nil {
		p.scheduler.Kill()
	}
	if p.RealKubelets {
		p.scheduler = p.run("kube-scheduler", "--kubeconfig="+p.Kubeconfig, "--secure-port=0", "--leader-elect=false")
	}
}

func (p *Plane) write(name, content string) {
	tools.Check(p.t, os.WriteFile(filepath.Join(p.dir, name), []byte(content), 0o600))
}

func (p *Plane) run(program string, args ...string) *proc.Process {
	return proc.Start(p.t, p.dir, nil, filepath.Join(p.bin, program), args...)
}

func (p *Plane) await(process *proc.Process, what string, done func(context.Context) bool) {
	process.Await(p.t, what, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		return done(ctx)
	})
}

func (p *Plane) etcdPeer() string { return "http://" + p.address + ":23800" }

func (p *Plane) startEtcd() {
	client, peer := "http://"+p.address+":23790", p.etcdPeer()
	args := []string{
		"--data-dir=etcd", "--listen-client-urls=" + client, "--advertise-client-urls=" + client,
		"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=default=" + peer,
	}
	if !p.Durable {
		args = append(args, "--unsafe-no-fsync")
	}
	p.etcd = p.run("etcd", args...)
}

func (p *Plane) startAPIServer() {
	args := []string{
		"--etcd-servers=http://" + p.address + ":23790", "--bind-address=" + p.address, "--advertise-address=" + p.address,
		"--secure-port=16443", "--endpoint-reconciler-type=none", "--cert-dir=certs", "--authorization-mode=RBAC",
		"--token-auth-file=tokens.csv", "--service-account-key-file=sa.key", "--service-account-signing-key-file=sa.key",
		"--service-account-issuer=https://" + p.address, "--service-cluster-ip-range=10.0.0.0/24",
		// The drivers' charts have privileged DaemonSets. No kubelet runs them here.
		"--allow-privileged",
		// No controller runs that would serve these two.
		"--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection",
	}
	if p.Audit {
		args = append(args, "--audit-policy-file=audit.yaml", "--audit-log-path=audit.log", "--audit-log-maxsize=10000")
	}
	p.apiServer = p.run("kube-apiserver", args...)
	p.await(p.apiServer, "the API server's start", func(ctx context.Context) bool {
		if p.Admin.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() != nil {
			return false
		}
		_, err := p.Admin.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
		return err == nil
	})
}

// RestartAPIServer kills the API server, and returns when it is back.
func (p *Plane) RestartAPIServer() {
	p.apiServer.Kill()
	p.startAPIServer()
}

func (p *Plane) managerLeader(ctx context.Context) string {
	lease, err := p.Admin.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, "kube-controller-manager", metav1.GetOptions{})
	if err != nil {
		return ""
	}
	return ptr.Deref(lease.Spec.HolderIdentity, "")
}

func (p *Plane) startManager() {
	args := []string{"--kubeconfig=" + p.Kubeconfig, "--controllers=" + strings.Join(append([]string{"attachdetach"}, p.Controllers...), ","), "--secure-port=0", "--flex-volume-plugin-dir=flex"}
	if !p.RealKubelets {
		// The simulated ones send no heartbeats. A script says when a node is not Ready.
		args = append(args, "--node-monitor-grace-period=24h", "--node-startup-grace-period=24h")
	}
	if !p.DefaultTimers {
		args = append(args, "--attach-detach-reconcile-sync-period=1s", "--kube-api-qps=500", "--kube-api-burst=500",
			// A successor goes by the duration in the Lease, which StopManager
			// shortens. The long one keeps a busy machine from ending a term.
			"--leader-elect-lease-duration=120s", "--leader-elect-renew-deadline=100s", "--leader-elect-retry-period=1s")
	}
	former := p.managerLeader(context.Background())
	p.manager = p.run("kube-controller-manager", append(args, p.ManagerFlags...)...)
	p.await(p.manager, "the controller manager's election", func(ctx context.Context) bool {
		leader := p.managerLeader(ctx)
		return leader != "" && leader != former && managerSynced.MatchString(p.manager.Log())
	})
}

// Newer releases do not say whose caches they are.
var managerSynced = regexp.MustCompile(`Caches are synced.*attach detach|(?s:Starting attach detach controller.*"Caches are synced"\n)`)

// FailOver kills the controller manager, and returns when another one leads.
func (p *Plane) FailOver() { p.StopManager()() }

// StopManager kills the controller manager. resume returns when another one leads.
func (p *Plane) StopManager() (resume func()) {
	p.manager.Kill()
	return func() {
		if !p.DefaultTimers {
			_, err := p.Admin.CoordinationV1().Leases(metav1.NamespaceSystem).Patch(context.Background(), "kube-controller-manager",
				types.MergePatchType, []byte(`{"spec":{"leaseDurationSeconds":1}}`), metav1.PatchOptions{})
			tools.Check(p.t, err)
		}
		p.startManager()
	}
}

// Kubectl runs kubectl as the administrator, and returns its output.
func (p *Plane) Kubectl(t tools.T, args ...string) string {
	t.Helper()
	own := []string{"--kubeconfig=" + p.Kubeconfig, "--cache-dir=" + filepath.Join(p.dir, "kubectl")}
	return tools.Output(t, filepath.Join(p.bin, "kubectl"), append(own, args...)...)
}

// WriteKubeconfig returns the path of a new kubeconfig in dir.
func WriteKubeconfig(t tools.T, dir, server, token, namespace string) string {
	path := filepath.Join(dir, "kubeconfig-"+rand.Text())
	tools.Check(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: server, InsecureSkipTLSVerify: true}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test", Namespace: namespace}},
		CurrentContext: "test",
	}, path))
	return path
}

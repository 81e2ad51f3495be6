package world

import (
	"cmp"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/proc"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// NoWindow is the flag that most tests want.
const NoWindow = "--settle-window=0"

// EBSChartFlags are what the EBS chart gives its attacher.
var EBSChartFlags = strings.Fields(`--timeout=6m --v=2 --leader-election=true --kube-api-qps=20 --kube-api-burst=100
	--worker-threads=100 --retry-interval-max=5m --feature-gates=MutableCSINodeAllocatableCount=true`)

var (
	crashed   = regexp.MustCompile(`(?m)^(panic:|fatal error:|WARNING: DATA RACE)`)
	listening = regexp.MustCompile(`Listening.*?(127\.[0-9.]+:\d+)`)
	errorLine = regexp.MustCompile(`(?m)^E\d{4} .*$`)
)

// Sidecar is a running attacher.
type Sidecar struct {
	*proc.Process
	w *World
}

// Launch says how to run an attacher. Every field is optional.
type Launch struct {
	// Binary defaults to the built one.
	Binary string
	// Account defaults to one with the role that deploy/ has for Args.
	Account *Account
	// Hostname gives the process one of its own, as a pod has. It needs unshare.
	Hostname string
	// Scheme comes before the path of the driver's socket.
	Scheme string
	Env    []string
	Args   []string
}

// Launch runs an attacher against the world's driver, and does not wait for it.
func (w *World) Launch(l Launch) *Sidecar {
	w.T.Helper()
	if l.Account == nil {
		role := strings.Join(optIns(l.Args), " ")
		if w.accounts[role] == nil {
			w.accounts[role] = w.NewAccount(DeployRole(w.T, l.Args...))
		}
		l.Account = w.accounts[role]
	}
	server := w.Plane.Config.Host
	if w.Proxy != nil {
		server = w.Proxy.url
	}
	env := []string{"AWS_EC2_METADATA_DISABLED=true", "AWS_ACCESS_KEY_ID=dummy", "AWS_SECRET_ACCESS_KEY=dummy", "AWS_ENDPOINT_URL=http://127.0.0.1:1"}
	env = append(env, w.Backend.Env()...)
	args := []string{"-v=2"}
	if !w.Unchecked {
		// On a busy machine, a call that a test holds up can outlast the default.
		args = append(args, "--timeout=3m")
	}
	// These come last, so that a manifest's own values give way.
	args = append(append(args, l.Args...), "--csi-address="+l.Scheme+w.Backend.Socket, "--http-endpoint=127.0.0.1:0",
		"--kubeconfig="+controlplane.WriteKubeconfig(w.T, w.dir, server, l.Account.token(), l.Account.Namespace))
	program := cmp.Or(l.Binary, tools.Built(w.T, "csi-attacher"))
	if l.Hostname != "" {
		args = append([]string{"--map-root-user", "--uts", "/bin/sh", "-c", `hostname "$0" && exec "$@"`, l.Hostname, program}, args...)
		program = "unshare"
	}
	s := &Sidecar{proc.Start(w.T, w.dir, append(env, l.Env...), program, args...), w}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sidecars = append(w.sidecars, s)
	return s
}

// Start runs Holdfast, and waits until it leads.
func (w *World) Start(args ...string) *Sidecar {
	w.T.Helper()
	return w.Launch(Launch{Args: args}).AwaitLeading()
}

// Leading reports whether the sidecar has begun to lead.
func (s *Sidecar) Leading() bool { return strings.Contains(s.Log(), `"Leading"`) }

// AwaitLeading waits until the sidecar leads.
func (s *Sidecar) AwaitLeading() *Sidecar {
	s.w.T.Helper()
	return s.AwaitLog(`"Leading"`)
}

// AwaitLog waits until the log contains a text.
func (s *Sidecar) AwaitLog(text string) *Sidecar {
	s.w.T.Helper()
	s.w.Await("the log to say "+text, func() bool { return s.Exited() || strings.Contains(s.Log(), text) })
	if !strings.Contains(s.Log(), text) {
		s.w.T.Fatalf("the sidecar exited without saying %s", text)
	}
	return s
}

// AwaitExit returns the exit code.
func (s *Sidecar) AwaitExit() int {
	s.w.T.Helper()
	s.w.Await("the sidecar to exit", s.Exited)
	return s.ExitCode()
}

// Terminate sends SIGTERM and returns the exit code.
func (s *Sidecar) Terminate() int {
	s.w.T.Helper()
	s.Signal(syscall.SIGTERM)
	return s.AwaitExit()
}

// Errors returns the lines that the sidecar logged as errors.
func (s *Sidecar) Errors() []string { return errorLine.FindAllString(s.Log(), -1) }

// HTTP returns the body of a page of the sidecar's, which must exist.
func (s *Sidecar) HTTP(path string) string {
	t := s.w.T
	t.Helper()
	request, err := http.NewRequestWithContext(s.w.ctx, http.MethodGet, "http://"+listening.FindStringSubmatch(s.Log())[1]+path, nil)
	tools.Check(t, err)
	reply, err := http.DefaultClient.Do(request)
	tools.Check(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != http.StatusOK {
		t.Fatalf("GET %s: %s, %v: %s", path, reply.Status, err, body)
	}
	return string(body)
}

// Metric returns the value of a series, spelt as it is scraped, or -1.
func (s *Sidecar) Metric(series string) float64 {
	s.w.T.Helper()
	for line := range strings.Lines(s.HTTP("/metrics")) {
		if text, ok := strings.CutPrefix(line, series+" "); ok {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			tools.Check(s.w.T, err)
			return value
		}
	}
	return -1
}

// AwaitMetric waits until a series has a value.
func (s *Sidecar) AwaitMetric(series string, value float64) {
	s.w.T.Helper()
	s.w.Await(series+" to be "+strconv.FormatFloat(value, 'g', -1, 64), func() bool { return s.Metric(series) == value })
}

package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/holdfast-csi/holdfast/test/tools"
)

// A machine without conda gets the official releases. Here a loopback server stands in for them.
func TestInstallerVerifiesOfficialDownloads(t *testing.T) {
	t.Parallel()
	dir, etcd := t.TempDir(), "etcd-v3.5.21-linux-"+runtime.GOARCH
	tools.Check(t, os.Mkdir(filepath.Join(dir, etcd), 0o700))
	tools.Check(t, os.WriteFile(filepath.Join(dir, etcd, "etcd"), []byte("etcd"), 0o700))
	tools.Output(t, "tar", "-czf", filepath.Join(dir, "etcd.tgz"), "-C", dir, etcd)
	archive := must(os.ReadFile(filepath.Join(dir, "etcd.tgz")))

	var tampered atomic.Bool
	releases := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch name := path.Base(r.URL.Path); {
		case name == "SHA256SUMS":
			fmt.Fprintf(w, "%064d  other.tar.gz\n%x  %s.tar.gz\n", 0, sha256.Sum256(archive), etcd)
		case name == etcd+".tar.gz":
			must(w.Write(archive))
		case strings.HasSuffix(name, ".sha256"):
			fmt.Fprintf(w, "%x", sha256.Sum256([]byte(strings.TrimSuffix(name, ".sha256"))))
		case tampered.Load():
			fmt.Fprint(w, "something else")
		default:
			fmt.Fprint(w, name)
		}
	}))
	defer releases.Close()

	// This PATH has no conda.
	for _, program := range strings.Fields("bash mkdir flock rm curl awk sha256sum cut chmod tar gzip touch go realpath") {
		tools.Check(t, os.Symlink(must(exec.LookPath(program)), filepath.Join(dir, program)))
	}
	install := func(env ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), tools.Path(t, "test/tools/install.sh"), "kubernetes")
		cmd.Env = append([]string{"PATH=" + dir, "HOME=" + os.Getenv("HOME"), "HOLDFAST_CACHE=" + dir, "KUBE_RELEASES=" + releases.URL, "GITHUB_RELEASES=" + releases.URL}, env...)
		output, err := cmd.CombinedOutput()
		lines := strings.Split(strings.TrimSpace(string(output)), "\n")
		return lines[len(lines)-1], err
	}

	tampered.Store(true)
	said, err := install()
	equal(t, "a tampered download fails", err != nil, true)
	contains(t, said, "does not match its checksum")

	tampered.Store(false)
	bin := must(install())
	releases.Close()
	equal(t, "the cached directory", must(install()), bin)
	equal(t, "KUBE_BIN", must(install("KUBE_BIN="+bin)), must(filepath.EvalSymlinks(bin)))
	said, _ = install("KUBE_BIN=" + filepath.Join(dir, etcd))
	contains(t, said, "has no kube-apiserver")
}

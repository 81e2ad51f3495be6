package e2e

import (
	"crypto/x509"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

func must[V any](v V, err error) V {
	if err != nil {
		panic(err)
	}
	return v
}

// With $HOLDFAST_IMAGE it checks the archive of `make image`. Otherwise it packs
// the built binary, which spares the compile for the other architecture.
func TestSidecarRunsFromTheUnpackedImage(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	dir, archive := t.TempDir(), os.Getenv("HOLDFAST_IMAGE")
	if archive == "" {
		archive = filepath.Join(dir, "image.tar")
		binary := tools.Built(t, "csi-attacher")
		var version string
		must(fmt.Sscanf(tools.Output(t, binary, "--version"), "csi-attacher (Holdfast) %s", &version))
		tools.Output(t, "go", "run", tools.Path(t, "deploy/image"), "-o", archive, "-version", version, runtime.GOARCH+"="+binary)
	}
	tools.Output(t, "tar", "-xf", archive, "-C", dir)
	outer := must(layout.ImageIndexFromPath(dir))
	index := must(outer.ImageIndex(must(outer.IndexManifest()).Manifests[0].Digest))

	ran := false
	for _, manifest := range must(index.IndexManifest()).Manifests {
		image, root := must(index.Image(manifest.Digest)), t.TempDir()
		untar := exec.CommandContext(t.Context(), "tar", "-xC", root)
		untar.Stdin = mutate.Extract(image)
		tools.Check(t, untar.Run())

		config := must(image.ConfigFile()).Config
		equal(t, "entrypoint", fmt.Sprint(config.Entrypoint), "[/csi-attacher]")
		equal(t, "user", config.User, "65532:65532")
		equal(t, "CA roots", x509.NewCertPool().AppendCertsFromPEM(must(os.ReadFile(filepath.Join(root, "etc/ssl/certs/ca-certificates.crt")))), true)
		binary := filepath.Join(root, config.Entrypoint[0])
		program := must(elf.Open(binary))
		equal(t, "machine", program.Machine, map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[manifest.Platform.Architecture])
		equal(t, "dynamic loader", program.Section(".interp"), nil)
		tools.Check(t, program.Close())

		if manifest.Platform.Architecture == runtime.GOARCH {
			sidecar := w.Launch(world.Launch{Binary: binary, Args: []string{noWindow}}).AwaitLeading()
			contains(t, sidecar.Log(), fmt.Sprintf("version=%q", config.Labels["org.opencontainers.image.version"]))
			drain(w)
			ran = true
		}
	}
	equal(t, "the archive has this machine's architecture", ran, true)
}

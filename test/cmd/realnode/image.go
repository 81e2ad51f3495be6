package main

import (
	"archive/tar"
	"embed"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/holdfast-csi/holdfast/test/controlplane"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// image is the writer's, and that of every pod's sandbox.
const image = "holdfast.test/inside:1"

//go:embed files
var files embed.FS

// pack returns the archive that each guest unpacks into its root. ebsDriver may be "".
func pack(t tools.T, token, ebsDriver string) string {
	root := filepath.Join(tools.TempDir(t), "run")
	tools.Output(t, "go", "build", "-C", tools.Path(t), "-ldflags=-s -w", "-o", root+"/inside", "./test/cmd/realnode/inside")
	layer, err := tarball.LayerFromFile(archive(t, root))
	tools.Check(t, err)
	built, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Entrypoint: []string{"/inside"}}})
	tools.Check(t, err)
	built, err = mutate.AppendLayers(built, layer)
	tools.Check(t, err)
	tools.Check(t, tarball.WriteToFile(root+"/image.tar", name.MustParseReference(image), built))

	own, err := fs.Sub(files, "files")
	tools.Check(t, err)
	tools.Check(t, os.CopyFS(root, own))
	tools.Check(t, os.Rename(controlplane.WriteKubeconfig(t, root, "https://"+apiServerInside, token, "default"), root+"/kubeconfig"))
	if ebsDriver != "" {
		tools.Output(t, "cp", ebsDriver, root+"/ebs-driver")
	}
	return archive(t, root)
}

func archive(t tools.T, dir string) (path string) {
	file, err := os.Create(dir + ".tar")
	tools.Check(t, err)
	w := tar.NewWriter(file)
	tools.Check(t, errors.Join(w.AddFS(os.DirFS(dir)), w.Close(), file.Close()))
	return file.Name()
}

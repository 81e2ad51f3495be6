// Command image packs built sidecars into an OCI archive, with no daemon and no registry.
package main

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

func main() {
	output := flag.String("o", "", "the archive to write")
	version := flag.String("version", "devel", "the image's tag")
	flag.Parse()
	if *output == "" || flag.NArg() == 0 {
		log.Fatal("usage: image -o ARCHIVE [-version VERSION] ARCH=BINARY...")
	}
	if err := run(*output, *version, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(output, version string, binaries []string) error {
	var index v1.ImageIndex = empty.Index
	for _, pair := range binaries {
		arch, path, _ := strings.Cut(pair, "=")
		platform := v1.Platform{OS: "linux", Architecture: arch}
		image, err := build(platform, path, version)
		if err != nil {
			return fmt.Errorf("%s: %w", pair, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
	}

	dir, err := os.MkdirTemp("", "image")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	tagged := mutate.IndexAddendum{Add: index, Descriptor: v1.Descriptor{Annotations: map[string]string{"org.opencontainers.image.ref.name": version}}}
	if _, err := layout.Write(dir, mutate.AppendManifests(empty.Index, tagged)); err != nil {
		return err
	}
	file, err := os.Create(output) //nolint:gosec // the caller names the file
	if err != nil {
		return err
	}
	archive := tar.NewWriter(file)
	return errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close())
}

func build(platform v1.Platform, path, version string) (v1.Image, error) {
	files, err := rootFS(path)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/csi-attacher"},
			User:       "65532:65532",
			Labels: map[string]string{
				"org.opencontainers.image.title": "holdfast", "org.opencontainers.image.version": version, "org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

func rootFS(path string) ([]byte, error) {
	binary, err := os.ReadFile(path) //nolint:gosec // the caller names the file
	if err != nil {
		return nil, err
	}
	// Mozilla's roots, pinned by go.mod. The build machine's may include private ones.
	var roots []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}

	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	add := func(name string, mode int64, content []byte) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: mode, Size: int64(len(content))}); err != nil {
			return err
		}
		_, err := archive.Write(content)
		return err
	}
	err = errors.Join(
		add("csi-attacher", 0o755, binary),
		add("etc/", 0o755, nil), add("etc/ssl/", 0o755, nil), add("etc/ssl/certs/", 0o755, nil),
		add("etc/ssl/certs/ca-certificates.crt", 0o644, roots),
		archive.Close(),
	)
	return files.Bytes(), err
}

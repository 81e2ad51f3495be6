// Command csi-attacher is Holdfast's sidecar.
package main

import (
	"os"

	"github.com/holdfast-csi/holdfast/pkg/sidecar"
)

func main() { os.Exit(sidecar.Main()) }

// Command kubectl-holdfast is the kubectl plugin that shows and ends Holdfast's holds.
package main

import (
	"os"

	"github.com/holdfast-csi/holdfast/pkg/plugin"
)

func main() { os.Exit(plugin.Main()) }

package plugin

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
	"github.com/holdfast-csi/holdfast/pkg/internal/version"
)

type versionResult struct {
	Plugin string `json:"plugin"`
	// Sidecars maps each driver to its leader's version.
	Sidecars map[string]string `json:"sidecars,omitempty"`
	drivers  []*diagnose.Driver
}

func (s *session) versionCommand() *cobra.Command {
	var clientOnly bool
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version of the plugin, and of each leading sidecar",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r := versionResult{Plugin: version.Version, Sidecars: map[string]string{}}
			if clientOnly {
				return s.show(cmd.OutOrStdout(), r)
			}
			if err := s.connect(); err != nil {
				printLine(cmd.ErrOrStderr(), "warning: %v", err)
				return s.show(cmd.OutOrStdout(), r)
			}
			f := s.fleet(cmd.Context())
			for _, warning := range f.Warnings {
				printLine(cmd.ErrOrStderr(), "warning: %s", warning)
			}
			r.drivers = f.Drivers(func(d *diagnose.Driver) bool { return d.Reporting })
			for _, d := range r.drivers {
				r.Sidecars[d.Name] = d.Version
			}
			return s.show(cmd.OutOrStdout(), r)
		},
	}
	cmd.Flags().BoolVar(&clientOnly, "client", false, "Do not ask the cluster")
	return cmd
}

func (r versionResult) print(w io.Writer) {
	printRow(w, "kubectl holdfast", r.Plugin)
	for _, d := range r.drivers {
		printRow(w, d.Name, d.Version)
	}
}

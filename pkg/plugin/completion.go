package plugin

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
)

func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "completion bash|zsh|fish|powershell",
		Short:     "Print a shell's completion script for kubectl-holdfast",
		Long:      "Print a shell's completion script for kubectl-holdfast.\nTo complete \"kubectl holdfast\" too, link kubectl_complete-holdfast to this program on your PATH.",
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		Args:      cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, w := cmd.Root(), cmd.OutOrStdout(); strings.ToLower(strings.TrimSpace(args[0])) {
			case "bash":
				return root.GenBashCompletionV2(w, true)
			case "zsh":
				return root.GenZshCompletion(w)
			case "fish":
				return root.GenFishCompletion(w, true)
			case "powershell":
				return root.GenPowerShellCompletionWithDesc(w)
			}
			return fmt.Errorf("the shell %q is none of %q", args[0], cmd.ValidArgs)
		},
	}
}

// addDriver adds --driver, whose values the cluster completes.
func (s *session) addDriver(cmd *cobra.Command, name *string, usage string) {
	cmd.Flags().StringVar(name, "driver", "", usage)
	_ = cmd.RegisterFlagCompletionFunc("driver", func(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) { // the flag exists
		if s.connect() == nil {
			for _, d := range s.fleet(cmd.Context()).Drivers(func(*diagnose.Driver) bool { return true }) {
				names = append(names, d.Name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	})
}

// completeTarget offers the volumes that are not at rest.
func (s *session) completeTarget(cmd *cobra.Command, args []string, _ string) (targets []string, _ cobra.ShellCompDirective) {
	if len(args) == 0 && s.connect() == nil {
		if inv, err := s.inventory(cmd.Context(), ""); err == nil {
			for _, i := range inv.Where(func(i *diagnose.Item) bool { return i.Cause != nil && i.Volume != "" }) {
				targets = append(targets, "pv/"+i.Volume)
			}
		}
	}
	return targets, cobra.ShellCompDirectiveNoFileComp
}

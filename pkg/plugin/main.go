// Package plugin is the kubectl holdfast program.
package plugin

import (
	"context"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // kubectl's auth providers
	"k8s.io/client-go/rest"

	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/version"
)

// session is what every command has.
type session struct {
	flags  *genericclioptions.ConfigFlags
	config *rest.Config
	client kube.Client
	// namespace is kubectl's, and namespaceSet says that -n gave it. -A empties it.
	namespace                   string
	namespaceSet, allNamespaces bool
	output                      output
}

// Main runs the plugin with the process's arguments, and returns its exit code.
func Main() int {
	s := &session{flags: genericclioptions.NewConfigFlags(true).WithDeprecatedPasswordFlag()}
	root := &cobra.Command{
		Use:           "kubectl-holdfast",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl holdfast"},
		Short:         "Find out why a volume is stuck, and steer the detaches that Holdfast holds",
		Version:       version.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	s.flags.CacheDir = nil // no command needs discovery
	s.flags.AddFlags(root.PersistentFlags())
	format := root.PersistentFlags().StringP("output", "o", "text", "Output format: text, wide, json or yaml")
	_ = root.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp)) // the flag exists

	for _, command := range []*cobra.Command{
		s.statusCommand(), s.explainCommand(), s.historyCommand(), s.allowCommand(), s.doctorCommand(), s.freezeCommand(), s.thawCommand(), s.drillCommand(), s.versionCommand(),
	} {
		command.PreRunE = func(cmd *cobra.Command, _ []string) error {
			if err := s.output.choose(*format); err != nil || cmd.Name() == "version" {
				return err
			}
			return s.connect()
		}
		root.AddCommand(command)
	}
	root.AddCommand(completionCommand())
	// kubectl completes a plugin's arguments through a program of this name.
	if filepath.Base(os.Args[0]) == "kubectl_complete-holdfast" {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	if err := root.ExecuteContext(context.Background()); err != nil {
		printLine(os.Stderr, "error: %v", err)
		return 1
	}
	return 0
}

func (s *session) connect() error {
	config, err := s.flags.ToRESTConfig()
	if err != nil {
		return err
	}
	if s.namespace, s.namespaceSet, err = s.flags.ToRawKubeConfigLoader().Namespace(); err != nil {
		return err
	}
	if s.allNamespaces {
		s.namespace, s.namespaceSet = "", false
	}
	config.QPS, config.Burst, config.ContentType = 50, 100, runtime.ContentTypeProtobuf
	s.config = config
	s.client, err = kube.NewClient(config)
	return err
}

// givenNamespace is "" without -n.
func (s *session) givenNamespace() string {
	if !s.namespaceSet {
		return ""
	}
	return s.namespace
}

func (s *session) addAllNamespaces(cmd *cobra.Command, usage string) {
	cmd.Flags().BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, usage)
}

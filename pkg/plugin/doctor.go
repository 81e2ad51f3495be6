package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/access"
)

type doctorResult struct {
	ServiceAccount string          `json:"serviceAccount"`
	Features       []featureRights `json:"features"`
	MissingRules   []access.Rule   `json:"missingRules"`
	Findings       []finding       `json:"findings"`
	Rollback       rollback        `json:"rollback"`
}

type featureRights struct {
	Name      access.Feature `json:"name"`
	Permitted bool           `json:"permitted"`
	Missing   []access.Rule  `json:"missing,omitempty"`
}

func (s *session) doctorCommand() *cobra.Command {
	var leases, only string
	var strict bool
	optIns := map[access.Feature]*bool{access.StoppedNodes: new(false), access.RestartPods: new(false)}
	cmd := &cobra.Command{
		Use:   "doctor [[NAMESPACE/]SERVICEACCOUNT]",
		Short: "Check the installation and its rights, and whether a rollback is safe now",
		Long: "Check what runs and leads, whether its probe works, which protections its rights enable, and whether a rollback is safe now.\n" +
			"The namespace defaults to kube-system, and the account to that of the pods with a csi-attacher container.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			settleLeases, err := access.ParseLeases(leases)
			if err != nil {
				return fmt.Errorf("--settle-leases: %w", err)
			}
			account, err := s.findAccount(ctx, args)
			if err != nil {
				return err
			}
			needs := slices.DeleteFunc(access.Needs(account.Namespace, settleLeases), func(n access.Need) bool { return optIns[n.Feature] != nil && !*optIns[n.Feature] })
			r, err := s.checkRights(ctx, account, needs)
			if err != nil {
				return err
			}
			inv, err := s.inventory(ctx, "")
			if err != nil {
				return err
			}
			only = strings.TrimSpace(only)
			r.Findings, r.Rollback = s.checkInstallation(ctx, account, r.Features, inv.Fleet, only), checkRollback(inv, only)
			if err = s.show(cmd.OutOrStdout(), r); strict && slices.ContainsFunc(r.Findings, func(f finding) bool { return !f.OK }) {
				err = errors.Join(err, errors.New("there are problems, and --strict is set"))
			}
			return err
		},
	}
	cmd.Flags().StringVar(&leases, "settle-leases", access.DefaultLeases, "The sidecar's --settle-leases")
	cmd.Flags().BoolVar(&strict, "strict", false, "Exit with 1 if there is any problem")
	s.addDriver(cmd, &only, "Check this driver only")
	for feature, chosen := range optIns {
		cmd.Flags().BoolVar(chosen, string(feature), false, "Check the rights for the sidecar's --"+string(feature)+" too")
	}
	optIns[access.SuddenDeath] = optIns[access.StoppedNodes]
	return cmd
}

func (s *session) findAccount(ctx context.Context, args []string) (api.Ref, error) {
	account := api.Ref{Namespace: metav1.NamespaceSystem}
	if s.namespaceSet {
		account.Namespace = s.namespace
	}
	if len(args) == 1 {
		account.Name = strings.TrimSpace(args[0])
		if namespace, name, ok := strings.Cut(account.Name, "/"); ok {
			account = api.Ref{Namespace: namespace, Name: name}
		}
		// A misspelt name would otherwise look like an account with no rights.
		_, err := s.client.Core.ServiceAccounts(account.Namespace).Get(ctx, account.Name, metav1.GetOptions{})
		return account, err
	}
	found := map[string]bool{}
	err := each(ctx, s.client.Core.Pods(account.Namespace).List, func(pod *corev1.Pod) {
		if attacherOf(pod) != nil {
			account.Name, found[pod.Spec.ServiceAccountName] = pod.Spec.ServiceAccountName, true
		}
	})
	if err == nil && len(found) == 0 {
		err = fmt.Errorf("no pod in %s has a csi-attacher container. If one should, the driver's Deployment is scaled to 0 or its pods are refused: kubectl get deployment,statefulset,events -n %[1]s. "+
			"If the sidecar runs elsewhere, name the service account, as in kubectl holdfast doctor NAMESPACE/NAME", account.Namespace)
	} else if err == nil && len(found) > 1 {
		err = fmt.Errorf("name the service account: the pods with a csi-attacher container in %s use %q", account.Namespace, slices.Sorted(maps.Keys(found)))
	}
	return account, err
}

func (s *session) checkRights(ctx context.Context, account api.Ref, needs []access.Need) (doctorResult, error) {
	checker := access.Checker{Ask: func(rule access.Rule) (bool, error) {
		review, err := s.client.Authorization.SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               "system:serviceaccount:" + account.Namespace + ":" + account.Name,
			Groups:             []string{"system:serviceaccounts", "system:serviceaccounts:" + account.Namespace, "system:authenticated"},
			ResourceAttributes: rule.Attributes(),
		}}, metav1.CreateOptions{})
		return err == nil && review.Status.Allowed, err
	}}
	r := doctorResult{ServiceAccount: account.String(), MissingRules: []access.Rule{}}
	for _, need := range append(access.Base(account.Namespace), needs...) {
		missing, err := checker.Missing(need.Rules)
		if err != nil {
			return r, err
		}
		r.Features = append(r.Features, featureRights{need.Feature, len(missing) == 0, missing})
		for _, rule := range missing {
			if !slices.Contains(r.MissingRules, rule) {
				r.MissingRules = append(r.MissingRules, rule)
			}
		}
	}
	return r, nil
}

func (r doctorResult) print(w io.Writer) {
	printFindings(w, r.Findings)
	printLine(w, "")
	printLine(w, "Rights of service account %s. Flags and the driver can switch a feature off too; the sidecar's log says so.", r.ServiceAccount)
	printLine(w, "")
	printRow(w, "FEATURE", "PERMITTED", "MISSING")
	for _, d := range r.Features {
		if d.Permitted {
			printRow(w, string(d.Name), "yes", "-")
		} else {
			printRow(w, string(d.Name), "no", access.Join(d.Missing))
		}
	}
	r.printRules(w)
	printLine(w, "")
	r.Rollback.print(w)
}

// printRules writes the missing rules as a role takes them.
func (r doctorResult) printRules(w io.Writer) {
	if len(r.MissingRules) == 0 {
		return
	}
	printLine(w, "")
	printLine(w, "Add these rules to its ClusterRole:")
	var targets []access.Rule
	verbs := map[access.Rule][]string{}
	for _, rule := range r.MissingRules {
		target := rule
		if target.Verb = ""; verbs[target] == nil {
			targets = append(targets, target)
		}
		verbs[target] = append(verbs[target], rule.Verb)
	}
	for _, target := range targets {
		line := fmt.Sprintf("  - {apiGroups: [%q], resources: [%s], verbs: [%s]", target.Group, target.Resource, strings.Join(verbs[target], ", "))
		if target.Name != "" {
			line += ", resourceNames: [" + target.Name + "]"
		}
		if line += "}"; target.Namespace != "" {
			line += " # a Role in " + target.Namespace + " is enough"
		}
		printLine(w, "%s", line)
	}
}

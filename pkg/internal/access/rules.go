// Package access knows which permissions each feature needs, and which
// features are on.
package access

import (
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

// Feature is a protection that can be off. The names are metric labels.
type Feature string

const (
	// InUse is on once all core permissions are granted.
	InUse         Feature = "in-use"
	Settling      Feature = "settling"
	LeaseWatch    Feature = "lease-watch"
	Probe         Feature = "probe"
	Unconfirmed   Feature = "unconfirmed"
	HandBack      Feature = "hand-back"
	DriftRepair   Feature = "drift-repair"
	LostNodes     Feature = "lost-nodes"
	StaleVAs      Feature = "stale-attachments"
	Events        Feature = "events"
	OutageBrake   Feature = "outage-brake"
	Remake        Feature = "remake"
	PodConditions Feature = "pod-conditions"
	DriftReport   Feature = "drift-report"
	Freeze        Feature = "freeze"
	Report        Feature = "report"
	SuddenDeath   Feature = "sudden-death"
	// The last two are named for the flags that opt in to them.
	StoppedNodes Feature = "fail-over-stopped-nodes"
	RestartPods  Feature = "restart-pods"
)

// Rule is one permission.
type Rule struct {
	Verb      string `json:"verb"`
	Group     string `json:"apiGroup"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
}

func (r Rule) String() string {
	s := r.Verb + " " + r.Resource
	if r.Group != "" {
		s += "." + r.Group
	}
	if r.Name != "" {
		s += " named " + r.Name
	}
	if r.Namespace != "" {
		s += " in " + r.Namespace
	}
	return s
}

// Attributes is the rule as an access review asks for it.
func (r Rule) Attributes() *authorizationv1.ResourceAttributes {
	resource, subresource, _ := strings.Cut(r.Resource, "/")
	return &authorizationv1.ResourceAttributes{
		Verb: r.Verb, Group: r.Group, Resource: resource, Subresource: subresource, Namespace: r.Namespace, Name: r.Name,
	}
}

// For returns the rule once for each verb.
func (r Rule) For(verbs ...string) []Rule {
	rules := make([]Rule, len(verbs))
	for i, verb := range verbs {
		r.Verb = verb
		rules[i] = r
	}
	return rules
}

// Need is a feature and the rules that it needs beyond the stock role.
type Need struct {
	Feature Feature
	Rules   []Rule
}

// coreRules are required by --detach-gate=enforce and observe, and by every feature that reads nodes or pods.
var coreRules = slices.Concat(
	Rule{Resource: "nodes"}.For("get", "list", "watch"),
	Rule{Resource: "pods"}.For("list"),
	Rule{Resource: "persistentvolumeclaims"}.For("get"),
)

// Needs lists every feature, given the sidecar's namespace and the settle Leases.
func Needs(namespace string, leases []api.Ref) []Need {
	vas := Rule{Group: "storage.k8s.io", Resource: "volumeattachments"}
	patchNodes := Rule{Resource: "nodes"}.For("patch")
	markPods := slices.Concat(coreRules, Rule{Resource: "pods/status"}.For("patch"))
	return slices.Concat([]Need{{InUse, coreRules}, {Settling, nil}}, leaseNeeds(leases), []Need{
		{Probe, nil},
		{Unconfirmed, nil},
		{HandBack, coreRules},
		{DriftReport, coreRules},
		{DriftRepair, coreRules},
		{LostNodes, slices.Concat(coreRules, vas.For("delete"))},
		{StaleVAs, slices.Concat(coreRules, vas.For("delete"))},
		{Events, Rule{Resource: "events"}.For("create", "patch")},
		{OutageBrake, nil},
		{Remake, slices.Concat(coreRules, vas.For("create", "delete"))},
		{PodConditions, markPods},
		{Freeze, Rule{Group: "storage.k8s.io", Resource: "csidrivers"}.For("get", "list", "watch")},
		{Report, Rule{Group: "coordination.k8s.io", Resource: "leases", Namespace: namespace}.For("get", "create", "update")},
		{StoppedNodes, slices.Concat(coreRules, patchNodes)},
		{SuddenDeath, slices.Concat(coreRules, patchNodes, Rule{Resource: "pods"}.For("delete"),
			Rule{Group: "coordination.k8s.io", Resource: "leases", Namespace: corev1.NamespaceNodeLease}.For("get"))},
		{RestartPods, slices.Concat(markPods, Rule{Resource: "pods/eviction"}.For("create"), patchNodes)},
	})
}

// AttachAndDetach names the permissions of Base without which no attacher works.
const AttachAndDetach Feature = "attach-and-detach"

// Base lists what any attacher needs, with its Lease in the given namespace.
func Base(namespace string) []Need {
	storage := func(resource string) Rule { return Rule{Group: "storage.k8s.io", Resource: resource} }
	return []Need{
		{AttachAndDetach, slices.Concat(
			storage("volumeattachments").For("get", "list", "watch", "patch"),
			storage("volumeattachments/status").For("patch"),
			storage("csinodes").For("get", "list", "watch"),
			Rule{Resource: "persistentvolumes"}.For("get", "list", "watch", "patch"),
		)},
		{"leader-election", Rule{Group: "coordination.k8s.io", Resource: "leases", Namespace: namespace}.For("get", "list", "watch", "create", "update")},
	}
}

// Checker asks whether rules are granted, and asks about each only once.
type Checker struct {
	Ask     func(Rule) (bool, error)
	answers map[Rule]bool
}

// Missing returns the rules that are not granted.
func (c *Checker) Missing(rules []Rule) ([]Rule, error) {
	if c.answers == nil {
		c.answers = map[Rule]bool{}
	}
	var missing []Rule
	for _, rule := range rules {
		granted, asked := c.answers[rule]
		if !asked {
			var err error
			if granted, err = c.Ask(rule); err != nil {
				return nil, err
			}
			c.answers[rule] = granted
		}
		if !granted {
			missing = append(missing, rule)
		}
	}
	return missing, nil
}

// Join lists rules for a person.
func Join(rules []Rule) string {
	words := make([]string, len(rules))
	for i, rule := range rules {
		words[i] = rule.String()
	}
	return strings.Join(words, ", ")
}

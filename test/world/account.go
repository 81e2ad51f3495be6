package world

import (
	"context"
	"os"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// Account is a service account.
type Account struct {
	api.Ref
	w *World
}

// Role is the rules for the whole cluster, and those for kube-system.
type Role struct{ Cluster, System []rbacv1.PolicyRule }

// Rule returns a rule.
func Rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

// StockRole is what the stock sidecar's manifests grant.
func StockRole() Role {
	return Role{
		Cluster: []rbacv1.PolicyRule{
			Rule("", "persistentvolumes", "get", "list", "watch", "patch"),
			Rule("storage.k8s.io", "volumeattachments", "get", "list", "watch", "patch"),
			Rule("storage.k8s.io", "volumeattachments/status", "patch"),
			Rule("storage.k8s.io", "csinodes", "get", "list", "watch"),
		},
		System: []rbacv1.PolicyRule{Rule("coordination.k8s.io", "leases", "get", "list", "watch", "create", "update", "delete")},
	}
}

// NewCoreRole returns the least role under which --detach-gate=enforce starts: StockRole and the core permissions.
func NewCoreRole() Role {
	role := StockRole()
	role.Cluster = append(role.Cluster,
		Rule("", "nodes", "get", "list", "watch"), Rule("", "pods", "list"), Rule("", "persistentvolumeclaims", "get"))
	return role
}

// DeployRole reads the role in deploy/, with the rules of deploy/opt-in for each of the flags that has some.
func DeployRole(t tools.T, flags ...string) (role Role) {
	for _, file := range append([]string{"statefulset/rbac"}, optIns(flags)...) {
		manifest, err := os.ReadFile(tools.Path(t, "deploy/"+file+".yaml"))
		tools.Check(t, err)
		for document := range strings.SplitSeq(string(manifest), "\n---\n") {
			var obj rbacv1.ClusterRole
			tools.Check(t, yaml.Unmarshal([]byte(document), &obj))
			if obj.Kind == "ClusterRole" {
				role.Cluster = append(role.Cluster, obj.Rules...)
			} else {
				role.System = append(role.System, obj.Rules...)
			}
		}
	}
	return role
}

func optIns(flags []string) (files []string) {
	for _, flag := range flags {
		if flag == "--fail-over-stopped-nodes" || flag == "--restart-pods" {
			files = append(files, "opt-in/"+flag[2:])
		}
	}
	return files
}

// NewAccount returns a service account in kube-system with a role.
func (w *World) NewAccount(role Role) *Account { return w.NewNamedAccount(w.newName("account"), role) }

// NewNamedAccount is NewAccount with a given name.
func (w *World) NewNamedAccount(name string, role Role) *Account {
	a := w.Account(api.Ref{Namespace: metav1.NamespaceSystem, Name: name})
	meta := metav1.ObjectMeta{Name: a.Name}
	subjects := []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: a.Namespace, Name: a.Name}}
	rbac := w.Admin.RbacV1()
	Create(w, w.Admin.CoreV1().ServiceAccounts(a.Namespace).Create, &corev1.ServiceAccount{ObjectMeta: meta})
	Create(w, rbac.ClusterRoleBindings().Create, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: a.Name}})
	Create(w, rbac.RoleBindings(a.Namespace).Create, &rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: a.Name}})
	a.Grant(role)
	return a
}

// Account returns a service account that exists already.
func (w *World) Account(ref api.Ref) *Account { return &Account{ref, w} }

// Grant replaces the account's role, and waits until the API server applies it.
func (a *Account) Grant(role Role) {
	// A rule that only this version of the role has shows when it is in force.
	clusterMark, systemMark := a.w.newName("mark"), a.w.newName("mark")
	meta, rbac := metav1.ObjectMeta{Name: a.Name}, a.w.Admin.RbacV1()
	a.w.Do(func(ctx context.Context) error {
		_, err := rbac.ClusterRoles().Update(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: append([]rbacv1.PolicyRule{Rule("", clusterMark, "get")}, role.Cluster...)}, metav1.UpdateOptions{})
		return err
	})
	a.w.Do(func(ctx context.Context) error {
		_, err := rbac.Roles(a.Namespace).Update(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: append([]rbacv1.PolicyRule{Rule("", systemMark, "get")}, role.System...)}, metav1.UpdateOptions{})
		return err
	})
	a.AwaitRight("get", "", clusterMark)
	a.AwaitRight("get", "", systemMark)
}

// AwaitRight waits until the account may do something in its namespace.
func (a *Account) AwaitRight(verb, group, resource string) {
	a.w.Await("the right to "+verb+" "+resource, func() bool {
		return Create(a.w, a.w.Admin.AuthorizationV1().SubjectAccessReviews().Create, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               "system:serviceaccount:" + a.Namespace + ":" + a.Name,
			ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: a.Namespace, Verb: verb, Group: group, Resource: resource},
		}}).Status.Allowed
	})
}

func (a *Account) token() (token string) {
	a.w.Do(func(ctx context.Context) error {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 3600))}}
		reply, err := a.w.Admin.CoreV1().ServiceAccounts(a.Namespace).CreateToken(ctx, a.Name, request, metav1.CreateOptions{})
		if err == nil {
			token = reply.Status.Token
		}
		return err
	})
	return token
}

package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/access"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
)

// Reader makes the reads that its permissions allow. Each is consistent,
// because a stale cache is one of the faults that the gate is for.
type Reader struct {
	client  kube.Client
	on      func(access.Feature) bool
	nodes   *shared[string, *corev1.Node]
	pods    *shared[string, []User]
	claims  *shared[string, *string]
	leases  *shared[string, *coordinationv1.Lease]
	freezes *freezes
	// lists bounds the pages of pods in memory. Each class has its own, so that none waits for another's turn at the rate limit.
	lists [kube.Detaching + 1]*semaphore.Weighted
}

// A page of large pods takes some 10 MiB.
const podsInPage, listsAtOnce = 250, 3

// NewReader returns a Reader for the driver's volumes.
func NewReader(client kube.Client, driver string, on func(access.Feature) bool) *Reader {
	r := &Reader{
		client: client, on: on,
		nodes: newShared(func(ctx context.Context, name string) (*corev1.Node, error) {
			node, err := client.Core.Nodes().Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return nil, unlessMissing(err, "node "+name)
			}
			trimNode(node)
			return node, nil
		}),
		claims: newShared(func(ctx context.Context, key string) (*string, error) {
			namespace, name, _ := strings.Cut(key, "/")
			claim, err := client.Core.PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return nil, unlessMissing(err, "claim "+key)
			}
			return new(claim.Spec.VolumeName), nil
		}),
		leases: newShared(func(ctx context.Context, key string) (*coordinationv1.Lease, error) {
			namespace, name, _ := strings.Cut(key, "/")
			lease, err := client.Coordination.Leases(namespace).Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return nil, unlessMissing(err, "Lease "+key)
			}
			return lease, nil
		}),
		freezes: newFreezes(client),
	}
	r.pods = newShared(func(ctx context.Context, node string) (users []User, _ error) {
		err := r.podsOf(ctx, node, func(page []corev1.Pod) { users = append(users, UsersOf(driver, page)...) })
		return users, err
	})
	for class := range r.lists {
		r.lists[class] = semaphore.NewWeighted(listsAtOnce)
	}
	return r
}

func (r *Reader) podsOf(ctx context.Context, node string, visit func(page []corev1.Pod)) error {
	if err := r.listPods(ctx, "", fields.OneTermEqualSelector("spec.nodeName", node).String(), visit); err != nil {
		return fmt.Errorf("reading the pods of node %s: %w", node, err)
	}
	return nil
}

func (r *Reader) listPods(ctx context.Context, namespace, selector string, visit func(page []corev1.Pod)) error {
	room := r.lists[kube.ClassOf(ctx)]
	if err := room.Acquire(ctx, 1); err != nil {
		return err
	}
	defer room.Release(1)
	for options := (metav1.ListOptions{FieldSelector: selector, Limit: podsInPage}); ; {
		page, err := r.client.Core.Pods(namespace).List(ctx, options)
		if err != nil {
			return err
		}
		if visit(page.Items); page.Continue == "" {
			return nil
		}
		// Every page shows the moment of the first.
		options.Continue, ctx = page.Continue, kube.OnSend(ctx, func() {})
	}
}

func unlessMissing(err error, what string) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return fmt.Errorf("reading %s: %w", what, err)
}

// Lease returns a Lease, or nil, as read no earlier than after, and when.
func (r *Reader) Lease(ctx context.Context, ref api.Ref, after time.Time) (*coordinationv1.Lease, time.Time, error) {
	lease := r.leases.get(kube.WithLane(ctx, "leases"), ref.String(), after)
	return lease.value, lease.sent, lease.err
}

// errNoCorePermissions occurs only under --detach-gate=off, because the other modes do not start without them.
var errNoCorePermissions = errors.New("the sidecar lacks the core permissions: get, list and watch nodes, list pods, and get persistentvolumeclaims")

// Use returns the state of the node and its pods, as read no earlier than after.
func (r *Reader) Use(ctx context.Context, q Query, after time.Time) gate.VolumeUsage {
	use := gate.VolumeUsage{Node: gate.Node{Name: q.Node}}
	if !r.on(access.InUse) {
		use.ReadAt, use.Err = time.Now(), errNoCorePermissions
		return use
	}
	ctx = kube.WithLane(ctx, "reads")
	var (
		reads sync.WaitGroup
		node  reading[*corev1.Node]
	)
	reads.Go(func() { node = r.nodes.get(ctx, q.Node, after) })
	pods := r.pods.get(ctx, q.Node, after)
	reads.Wait()
	use.ReadAt, use.Err = Oldest(node.sent, pods.sent), cmp.Or(node.err, pods.err)

	if node.err == nil {
		use.Node = NodeState(q.Node, node.value, q.UniqueName())
	}
	if use.Err != nil {
		return use
	}
	use.Pods, use.Err = q.Wanting(pods.value, func(claim api.Ref) (*string, error) {
		bound := r.claims.get(kube.WithLane(ctx, "claims"), claim.String(), after)
		use.ReadAt = Oldest(use.ReadAt, bound.sent)
		return bound.value, bound.err
	})
	return use
}

// Leaving reports whether a pod with a dead mount, of any driver, is still on its way off a node.
func (r *Reader) Leaving(ctx context.Context, node string) (leaving bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	err := r.podsOf(ctx, node, func(page []corev1.Pod) { leaving = leaving || slices.ContainsFunc(page, Leaving) })
	return leaving, err
}

// Waiting returns the pending pods of a namespace that have a node, by the claims that they refer to.
func (r *Reader) Waiting(ctx context.Context, namespace string) (map[api.Ref][]gate.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	waiting := map[api.Ref][]gate.Pod{}
	return waiting, r.listPods(ctx, namespace, "status.phase=Pending,spec.nodeName!=", func(page []corev1.Pod) {
		for _, u := range UsersOf("", page) {
			for _, claim := range u.Claims {
				waiting[claim] = append(waiting[claim], u.Pod)
			}
		}
	})
}

// Heartbeat returns what changes each time that a node's kubelet renews its Lease.
func (r *Reader) Heartbeat(ctx context.Context, node string) (string, error) {
	lease, _, err := r.Lease(ctx, api.Ref{Namespace: corev1.NamespaceNodeLease, Name: node}, time.Now())
	if lease == nil {
		return "", err
	}
	return lease.ResourceVersion, nil
}

// Oldest returns the earliest of the times that are set, or now.
func Oldest(times ...time.Time) time.Time {
	oldest := time.Now()
	for _, t := range times {
		if !t.IsZero() && t.Before(oldest) {
			oldest = t
		}
	}
	return oldest
}

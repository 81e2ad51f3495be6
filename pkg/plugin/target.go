package plugin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
)

const targetUsage = "([va|pv|pvc|pod|node|volume]/)NAME"

var kinds = map[string]string{
	"va": "va", "volumeattachment": "va", "volumeattachment.storage.k8s.io": "va",
	"pv": "pv", "persistentvolume": "pv",
	"pvc": "pvc", "persistentvolumeclaim": "pvc",
	"po": "pod", "pod": "pod",
	"no": "node", "node": "node",
	"volume": "volume", "handle": "volume",
}

// match is what a target stands for.
type match struct {
	items   []*diagnose.Item
	volumes []diagnose.VolumeID
	// At most one of pod, claim and node is set, for a target of that kind.
	pod         *corev1.Pod
	claim, node string
	notes       []string
}

// concerns reports whether the target covers a pod, which has those volumes.
func (m match) concerns(pod, node string, volumes []diagnose.VolumeID) bool {
	switch {
	case m.pod != nil:
		return pod == m.pod.Namespace+"/"+m.pod.Name
	case m.node != "":
		return node == m.node
	}
	return slices.ContainsFunc(volumes, func(id diagnose.VolumeID) bool { return id.Handle != "" && slices.Contains(m.volumes, id) })
}

func (m match) waits(inv *diagnose.Inventory) []*diagnose.Wait {
	waits := inv.Waits
	if m.pod != nil { // which may be readable though no list of pods is
		waits = []*diagnose.Wait{inv.WaitOf(m.pod)}
	}
	return slices.DeleteFunc(append([]*diagnose.Wait{}, waits...), func(w *diagnose.Wait) bool {
		forClaim := m.claim != "" && slices.ContainsFunc(w.Causes, func(c diagnose.ClaimCause) bool { return c.Claim == m.claim })
		return len(w.Causes) == 0 || !forClaim && !m.concerns(w.Pod, w.Node, w.Volumes)
	})
}

// target resolves NAME, KIND/NAME or KIND NAME. A volume stands for all of its attachments, and a VA only for itself.
func (s *session) target(ctx context.Context, inv *diagnose.Inventory, args []string) (match, error) {
	whole := strings.TrimSpace(strings.Join(args, "/"))
	word, name, hasKind := strings.Cut(whole, "/")
	word, name = strings.ToLower(strings.TrimSpace(word)), strings.TrimSpace(name)
	kind, ok := kinds[word]
	if !ok {
		kind, ok = kinds[strings.TrimSuffix(word, "s")]
	}
	if !hasKind || !ok && len(inv.WithHandle(whole)) > 0 { // some handles have slashes
		kind, name, ok = "", whole, true
	}
	if !ok || name == "" {
		return match{}, fmt.Errorf("cannot tell what %q names: write %s, and a namespace with -n", strings.Join(args, " "), targetUsage)
	}
	if kind != "" {
		m, found, err := s.find(ctx, inv, kind, name)
		if err == nil && !found {
			err = s.noSuchTarget(args)
		}
		return m, err
	}

	matches := map[string]match{}
	for _, kind := range []string{"va", "pv", "pvc", "volume", "pod"} {
		// The last two only count if nothing else does: a handle may be its PV's name, and a pod its claim's.
		if len(matches) > 0 && (kind == "volume" || kind == "pod") {
			break
		}
		m, found, err := s.find(ctx, inv, kind, name)
		if found {
			matches[kind] = m
		} else if err != nil && len(matches) == 0 {
			if m, found, _ = s.find(ctx, inv, "volume", name); !found {
				return m, err
			}
		}
	}
	switch found := slices.Sorted(maps.Keys(matches)); len(found) {
	case 0:
		return match{}, s.noSuchTarget(args)
	case 1:
		return matches[found[0]], nil
	default:
		return match{}, fmt.Errorf("more than one kind of object is named %q: put %s/ before it", name, strings.Join(found, "/ or "))
	}
}

func (s *session) noSuchTarget(args []string) error {
	where := "in namespace " + s.namespace
	if s.namespace == "" {
		where = "in any namespace"
	}
	return fmt.Errorf("%q is no VolumeAttachment, PersistentVolume, volume ID or node, and no claim or pod %s; a VolumeAttachment that was handed back is found by its volume", strings.Join(args, " "), where)
}

func (s *session) find(ctx context.Context, inv *diagnose.Inventory, kind, name string) (m match, found bool, err error) {
	switch kind {
	case "va":
		m.items = inv.Where(func(i *diagnose.Item) bool { return i.VolumeAttachment == name })
	case "pv":
		m, found = ofPV(inv, name), inv.PVs[name] != nil
	case "volume":
		m.volumes = inv.WithHandle(name)
		m.items, found = inv.Where(func(i *diagnose.Item) bool { return i.VolumeHandle == name }), len(m.volumes) > 0
	case "node":
		m.node, m.items = name, inv.Where(func(i *diagnose.Item) bool { return i.Node == name })
		if found = len(m.items) > 0 || inHistory(inv, name); !found {
			_, err = s.client.Core.Nodes().Get(ctx, name, metav1.GetOptions{})
			if found = err == nil; apierrors.IsNotFound(err) {
				err = nil
			}
		}
	case "pvc":
		var claim *corev1.PersistentVolumeClaim
		claims := s.client.Core.PersistentVolumeClaims(s.namespace)
		if claim, found, err = named(ctx, s.namespace, name, claims.Get, claims.List); found {
			m = ofClaim(inv, claim)
		}
	case "pod":
		var pod *corev1.Pod
		pods := s.client.Core.Pods(s.namespace)
		if pod, found, err = named(ctx, s.namespace, name, pods.Get, pods.List); found {
			m = ofPod(inv, pod)
		}
	}
	for _, i := range m.items {
		if !slices.Contains(m.volumes, i.ID()) {
			m.volumes = append(m.volumes, i.ID())
		}
	}
	return m, err == nil && (found || len(m.items) > 0), err
}

// named reads an object of a namespace, or with -A the only one of that name in any.
func named[T interface {
	runtime.Object
	metav1.Object
}, L runtime.Object](ctx context.Context, namespace, name string, get func(context.Context, string, metav1.GetOptions) (T, error), list lister[L]) (obj T, found bool, err error) {
	if namespace != "" {
		if obj, err = get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return obj, false, nil
		}
		return obj, err == nil, err
	}
	var namespaces []string
	err = each(ctx, where(list, fields.OneTermEqualSelector("metadata.name", name).String()), func(o T) {
		obj, namespaces = o, append(namespaces, o.GetNamespace())
	})
	if len(namespaces) > 1 {
		err = fmt.Errorf("the namespaces %q each have a %q: choose one with -n", namespaces, name)
	}
	return obj, err == nil && len(namespaces) == 1, err
}

// ofPV has the attachments of a PV's volume, through whichever PV they were made.
func ofPV(inv *diagnose.Inventory, name string) (m match) {
	id := inv.IDOf(name)
	if id.Handle != "" {
		m.volumes = append(m.volumes, id)
	}
	m.items = inv.Where(func(i *diagnose.Item) bool { return name != "" && i.Volume == name || id.Handle != "" && i.ID() == id })
	return m
}

func ofClaim(inv *diagnose.Inventory, claim *corev1.PersistentVolumeClaim) match {
	m := ofPV(inv, claim.Spec.VolumeName)
	m.claim = claim.Namespace + "/" + claim.Name
	if c := inv.ClaimTrouble(claim); c != nil && len(m.waits(inv)) == 0 {
		m.notes = append(m.notes, c.Message+"; "+c.Next)
	}
	return m
}

// ofPod has the attachments of a pod's volumes. A shared volume's other nodes keep it from no pod, and are only counted.
func ofPod(inv *diagnose.Inventory, pod *corev1.Pod) match {
	m := match{pod: pod, volumes: inv.WaitOf(pod).Volumes}
	for _, id := range m.volumes {
		items, elsewhere := inv.OfVolume(id), 0
		shared := !slices.ContainsFunc(items, func(i *diagnose.Item) bool { return !i.Target.MultiNode })
		for _, i := range items {
			if shared && i.Node != pod.Spec.NodeName {
				elsewhere++
			} else if !slices.Contains(m.items, i) {
				m.items = append(m.items, i)
			}
		}
		if elsewhere > 0 {
			m.notes = append(m.notes, fmt.Sprintf("Volume %s is shared, and has %d attachments on other nodes. Explain it to see them.", cmp.Or(items[0].Volume, id.Handle), elsewhere))
		}
	}
	return m
}

// inHistory finds a node that is gone.
func inHistory(inv *diagnose.Inventory, node string) bool {
	for _, pv := range inv.PVs {
		if history, _ := api.ParseHistory(pv.Annotations); slices.ContainsFunc(history.Entries, func(e api.HistoryEntry) bool { return e.Node == node }) {
			return true
		}
	}
	return false
}

package world

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Pod is a pod with one volume, and what its kubelet knows of it.
type Pod struct {
	Attachment
	// PodName is the pod's name. Name is its VA's.
	PodName string
	// Stuck keeps the pod from starting, as a slow image pull would.
	Stuck atomic.Bool

	// life keeps a start and a stop apart.
	life             sync.Mutex
	started, stopped bool
	// mount is set while the pod runs, whatever has become of its object.
	mount atomic.Pointer[mount]
	// added is when the pod was made, until kubelet has posted its first status.
	added time.Time
}

type mount struct {
	// machine is a node ID. It outlasts the node's name, and the name outlasts it.
	machine string
	since   time.Time
}

// AddPod binds a pod to a node. Its kubelet starts it once the volume can be mounted.
func (w *World) AddPod(v *Volume, n *Node, edits ...func(*corev1.Pod)) *Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: w.newName("pod")},
		Spec: corev1.PodSpec{
			NodeName:   n.Name,
			Containers: []corev1.Container{{Name: "db", Image: "db", VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}}},
			Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: v.Claim},
			}}},
		},
	}
	for _, edit := range edits {
		edit(pod)
	}
	Create(w, w.Admin.CoreV1().Pods(w.Name).Create, pod)
	return w.admit(pod, v, n)
}

// Schedule binds a pod that somebody else has made in the world's namespace, as the scheduler would.
func (w *World) Schedule(pod *corev1.Pod, v *Volume, n *Node) *Pod {
	w.Do(func(ctx context.Context) error {
		binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: n.Name}}
		return w.Admin.CoreV1().Pods(w.Name).Bind(ctx, binding, metav1.CreateOptions{})
	})
	return w.admit(pod, v, n)
}

func (w *World) admit(pod *corev1.Pod, v *Volume, n *Node) *Pod {
	p := &Pod{Attachment: v.On(n), PodName: pod.Name, added: time.Now()}
	p.Stuck.Store(pod.Annotations[stuck] != "")
	w.mu.Lock()
	w.pods[p] = struct{}{}
	w.mu.Unlock()
	n.reportSoon()
	return p
}

const stuck = "test/stuck"

// Stuck is an edit for AddPod that sets Pod.Stuck.
func Stuck(pod *corev1.Pod) { pod.Annotations = map[string]string{stuck: "true"} }

// Owned is an edit for AddPod that gives the pod a controller.
func Owned(pod *corev1.Pod) {
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "db", UID: "db", Controller: new(true)}}
}

// Replica is like Owned, with a controller that makes a successor at once.
func Replica(pod *corev1.Pod) {
	Owned(pod)
	pod.OwnerReferences[0].Kind = "ReplicaSet"
}

// RunPods returns running pods with a new volume each, spread over the nodes.
func (w *World) RunPods(count int, nodes ...*Node) []*Pod {
	w.T.Helper()
	pods := Each(count, func(i int) *Pod {
		pod := w.AddPod(w.AddVolume(), nodes[i%len(nodes)])
		if !w.Managed {
			pod.Create()
		}
		return pod
	})
	for _, pod := range pods {
		pod.AwaitRunning()
	}
	return pods
}

func (p *Pod) uniqueName() string { return "kubernetes.io/csi/" + p.w.Driver + "^" + p.Volume.Handle }

// RunPod returns a running pod with a new volume on a new node.
func (w *World) RunPod() *Pod {
	w.T.Helper()
	return w.RunPods(1, w.AddNode())[0]
}

// Pods returns the pods that their kubelet has not stopped.
func (w *World) Pods() []*Pod {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.pods))
}

// Object reads the Pod. It returns nil if there is none.
func (p *Pod) Object() *corev1.Pod { return Get(p.w, p.w.Admin.CoreV1().Pods(p.w.Name).Get, p.PodName) }

// Has reports whether the pod has a condition that is true.
func (p *Pod) Has(condition corev1.PodConditionType) bool {
	pod := p.Object()
	return pod != nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == condition && c.Status == corev1.ConditionTrue
	})
}

// Running reports whether the pod has started and has its volume mounted.
func (p *Pod) Running() bool { return p.mount.Load() != nil }

// AwaitRunning waits until the pod runs.
func (p *Pod) AwaitRunning() *Pod {
	p.w.T.Helper()
	p.w.Await("pod "+p.PodName+" to run", p.Running)
	return p
}

// Stop ends the pod in good order: unmount, deletion, and the node's report.
func (p *Pod) Stop() {
	p.life.Lock()
	p.stopped = true
	p.mount.Store(nil)
	p.life.Unlock()
	p.ForceDelete()
	p.w.mu.Lock()
	delete(p.w.pods, p)
	p.w.mu.Unlock()
	p.Node.reportSoon()
}

// ForceDelete removes the Pod object. Its kubelet does not notice until Stop.
func (p *Pod) ForceDelete() { Delete(p.w, p.w.Admin.CoreV1().Pods(p.w.Name).Delete, p.PodName) }

// Evict makes the pod terminating. Its kubelet does not notice until Stop.
func (p *Pod) Evict() {
	p.w.Do(func(ctx context.Context) error {
		return p.w.Admin.CoreV1().Pods(p.w.Name).Delete(ctx, p.PodName, *metav1.NewDeleteOptions(3600))
	})
}

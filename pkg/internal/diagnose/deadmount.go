package diagnose

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
)

// DeadMount is a pod whose volume went from under it, as the JSON output shows it.
type DeadMount struct {
	Pod     string `json:"pod"`
	Node    string `json:"node"`
	Message string `json:"message"`
	// VolumeBack says that a restart would help now.
	VolumeBack bool       `json:"volumeBack"`
	Volumes    []VolumeID `json:"-"`
}

// DeadMountOf reports whether the sidecar has marked a pod.
func (inv *Inventory) DeadMountOf(pod *corev1.Pod) (DeadMount, bool) {
	m := DeadMount{Pod: pod.Namespace + "/" + pod.Name, Node: pod.Spec.NodeName, Message: observe.DeadMount(pod)}
	if m.Message == "" {
		return m, false
	}
	m.Volumes = inv.WaitOf(pod).Volumes
	m.VolumeBack = !slices.ContainsFunc(m.Volumes, func(id VolumeID) bool {
		back := slices.ContainsFunc(inv.OfVolume(id), func(i *Item) bool { return i.Node == m.Node && i.usable() })
		return id.Handle != "" && inv.Driver(id.Driver).Attaches() && !back
	})
	return m, true
}

func (m DeadMount) String() string {
	advice := "its volume is not back yet"
	if m.VolumeBack {
		advice = "its volume is back, so restart it now"
	}
	return fmt.Sprintf("pod %s has a dead mount, and %s. %s", m.Pod, advice, m.Message)
}

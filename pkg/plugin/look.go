package plugin

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// look lists some kinds. One that cannot be read fails no command that can do without it.
func (s *session) look(ctx context.Context, o *diagnose.Objects, kinds ...diagnose.Kind) {
	o.Unread = map[diagnose.Kind]error{}
	for _, kind := range kinds {
		var err error
		switch kind {
		case diagnose.CSIDrivers:
			err = all(ctx, s.client.Storage.CSIDrivers().List, &o.CSIDrivers)
		case diagnose.Leases:
			err = all(ctx, where(s.client.Coordination.Leases("").List, "metadata.namespace!="+corev1.NamespaceNodeLease), &o.Leases)
		case diagnose.CSINodes:
			err = all(ctx, s.client.Storage.CSINodes().List, &o.CSINodes)
		case diagnose.Claims:
			err = all(ctx, s.client.Core.PersistentVolumeClaims(o.Namespace).List, &o.Claims)
		case diagnose.Nodes:
			err = each(ctx, s.client.Core.Nodes().List, func(node *corev1.Node) {
				node.ManagedFields, node.Status.Images = nil, nil
				o.Nodes = append(o.Nodes, node)
			})
		case diagnose.Pods:
			err = each(ctx, where(s.client.Core.Pods(o.Namespace).List, "status.phase!=Succeeded,status.phase!=Failed"), func(pod *corev1.Pod) {
				if hasDisk(pod) {
					pod.ManagedFields, pod.Annotations = nil, nil
					pod.Spec = corev1.PodSpec{NodeName: pod.Spec.NodeName, SchedulerName: pod.Spec.SchedulerName, Volumes: pod.Spec.Volumes}
					o.Pods = append(o.Pods, pod)
				}
			})
		}
		if err != nil {
			o.Unread[kind] = err
		}
	}
	o.Now = s.client.Clock.Now()
}

func hasDisk(pod *corev1.Pod) bool {
	return len(observe.ClaimsOf(pod)) > 0 || slices.ContainsFunc(pod.Spec.Volumes, volume.IsInline)
}

func (s *session) fleet(ctx context.Context) *diagnose.Fleet {
	var o diagnose.Objects
	s.look(ctx, &o, diagnose.CSIDrivers, diagnose.Leases)
	return diagnose.NewFleet(o)
}

// inventory diagnoses the cluster, or with a namespace only the volumes of that one.
func (s *session) inventory(ctx context.Context, namespace string) (*diagnose.Inventory, error) {
	o, err := s.volumes(ctx)
	if err != nil {
		return nil, err
	}
	o.Namespace = namespace
	// Leases come last, because they expire in seconds.
	s.look(ctx, &o, diagnose.Nodes, diagnose.CSINodes, diagnose.Pods, diagnose.Claims, diagnose.CSIDrivers, diagnose.Leases)
	return diagnose.New(o), nil
}

// catalog is an inventory that serves only to find volumes by name.
func (s *session) catalog(ctx context.Context) (*diagnose.Inventory, error) {
	o, err := s.volumes(ctx)
	skipped := errors.New("not read")
	o.Now, o.Unread = s.client.Clock.Now(), map[diagnose.Kind]error{diagnose.Nodes: skipped, diagnose.Pods: skipped, diagnose.Claims: skipped, diagnose.Leases: skipped}
	return diagnose.New(o), err
}

func (s *session) volumes(ctx context.Context) (o diagnose.Objects, err error) {
	// VAs first: a hand-back in between then shows twice, and not never.
	if err = all(ctx, s.client.Storage.VolumeAttachments().List, &o.VAs); err == nil {
		err = all(ctx, s.client.Core.PersistentVolumes().List, &o.PVs)
	}
	return o, err
}

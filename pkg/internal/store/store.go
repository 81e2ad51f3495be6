// Package store reads the model from API objects, and writes it to them. A Codec does both with no client:
// objects to model, and step to edit. A Store adds caches of one driver's objects, and sends the edits.
package store

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

type (
	// VA is short for the kind that asks for an attachment.
	VA = storagev1.VolumeAttachment
	// PV is short for the kind that keeps records.
	PV = corev1.PersistentVolume
)

const (
	byPV     = "pv"
	byNodeID = "nodeID"
	// byHandle finds PVs, and the VAs that carry their handle themselves.
	byHandle = "handle"
)

// Store holds the caches.
type Store struct {
	*Codec
	*caches
	client kube.Client
}

// caches are the Objects that the watches have shown.
type caches struct {
	vas      *kube.Mirror[*VA]
	pvs      *kube.Mirror[*PV]
	csiNodes *kube.Mirror[*storagev1.CSINode]
}

func (c *caches) VA(name string) *VA                     { return c.vas.Get(name) }
func (c *caches) PV(name string) *PV                     { return c.pvs.Get(name) }
func (c *caches) CSINode(name string) *storagev1.CSINode { return c.csiNodes.Get(name) }
func (c *caches) VAsWith(handle string) []*VA            { return c.vas.By(byHandle, handle) }
func (c *caches) VAsNaming(pv string) []*VA              { return c.vas.By(byPV, pv) }
func (c *caches) PVsWith(handle string) []*PV            { return c.pvs.By(byHandle, handle) }
func (c *caches) Handles() []string                      { return c.pvs.Values(byHandle) }

// New returns a Store, which stays empty until it is started.
func New(client kube.Client, driver string, check func(*corev1.PersistentVolumeSpec) error) *Store {
	s := &Store{caches: &caches{}, client: client}
	s.Codec = NewCodec(driver, s.caches, check)
	s.vas = kube.NewMirror(client.Storage.VolumeAttachments(), kube.Options[*VA]{
		Keep: func(va *VA) bool { return va.Spec.Attacher == driver },
		Indexes: map[string]func(*VA) string{
			byPV: volume.PVName,
			byHandle: func(va *VA) string {
				att, _ := s.target(va, nil) // the others are found through their PV
				return att.Handle
			},
		},
	})
	s.pvs = kube.NewMirror(client.Core.PersistentVolumes(), kube.Options[*PV]{
		Keep: func(pv *PV) bool {
			if pv.Spec.CSI != nil {
				// These are much of a PV's size, and only in-tree translation reads them.
				pv.Labels, pv.Spec.Capacity, pv.Spec.NodeAffinity = nil, nil, nil
			}
			// No decision may rest on the history, and it can be ten times the rest.
			delete(pv.Annotations, api.AnnotationHistory)
			return volume.DriverOf(pv) == driver
		},
		Indexes: map[string]func(*PV) string{byHandle: s.handleOf},
	})
	s.csiNodes = kube.NewMirror(client.Storage.CSINodes(), kube.Options[*storagev1.CSINode]{
		Keep:    func(node *storagev1.CSINode) bool { return s.idIn(node) != "" },
		Indexes: map[string]func(*storagev1.CSINode) string{byNodeID: s.idIn},
	})
	return s
}

// Start fills the caches, and keeps them current in running until ctx ends.
func (s *Store) Start(ctx context.Context, running *sync.WaitGroup) error {
	running.Go(func() { s.vas.Run(withoutBodyLogs(ctx)) })
	running.Go(func() { s.pvs.Run(ctx) })
	running.Go(func() { s.csiNodes.Run(ctx) })
	for _, synced := range []<-chan struct{}{s.vas.Synced(), s.pvs.Synced(), s.csiNodes.Synced()} {
		select {
		case <-synced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// withoutBodyLogs keeps only the errors of client-go's log. From -v=8 on it has the bodies of
// requests and replies, and a VA's attachmentMetadata can hold storage credentials.
func withoutBodyLogs(ctx context.Context) context.Context {
	const aboveAnyVerbosity = 1000
	return klog.NewContext(ctx, klog.FromContext(ctx).V(aboveAnyVerbosity))
}

// OnChange names each volume and node whose snapshots may have changed. The
// functions run before the write that caused it returns, and must not block.
func (s *Store) OnChange(volumeChanged func(id model.VolumeID, only string), nodeChanged func(string)) {
	s.vas.OnChange(func(old, current *VA) { s.VAChanged(old, current, volumeChanged) })
	s.pvs.OnChange(func(old, current *PV) { s.PVChanged(old, current, volumeChanged) })
	s.csiNodes.OnChange(func(old, node *storagev1.CSINode) {
		if s.idIn(old) == s.idIn(node) {
			return
		}
		if node == nil {
			node = old
		}
		nodeChanged(node.Name)
	})
}

// IDs returns every volume.
func (s *Store) IDs() sets.Set[model.VolumeID] {
	ids := sets.New[model.VolumeID]()
	for _, handle := range s.Handles() {
		ids.Insert(model.VolumeID{Handle: handle})
	}
	for _, va := range s.vas.List() {
		ids.Insert(s.idOf(va))
	}
	return ids
}

// HasNodeID reports whether a CSINode has the ID.
func (s *Store) HasNodeID(id string) bool { return len(s.csiNodes.By(byNodeID, id)) > 0 }

// ListNodesWithID returns the sorted names of the nodes whose CSINode has the ID.
func (s *Store) ListNodesWithID(id string) (names []string) {
	for _, node := range s.csiNodes.By(byNodeID, id) {
		names = append(names, node.Name)
	}
	slices.Sort(names)
	return names
}

// OnRewind calls handler when a list shows that VAs or PVs have gone back to earlier versions, before any of those changes is delivered.
func (s *Store) OnRewind(handler func()) {
	s.vas.OnRewind(handler)
	s.pvs.OnRewind(handler)
}

// PVOf returns the name of a PV of the volume, or "".
func (s *Store) PVOf(handle string) string {
	if pvs := s.pvs.By(byHandle, handle); len(pvs) > 0 {
		return pvs[0].Name
	}
	return ""
}

// LearnPV takes in the reply to a write that was not the Store's own.
func (s *Store) LearnPV(pv *PV) { s.pvs.Learn(pv) }

// UIDOfPV returns the UID of the named PV, or "".
func (s *Store) UIDOfPV(name string) types.UID {
	if pv := s.pvs.Get(name); pv != nil {
		return pv.UID
	}
	return ""
}

// ClaimOf returns the PersistentVolumeClaim that the named PV is bound to, or nil.
func (s *Store) ClaimOf(name string) *corev1.ObjectReference {
	if pv := s.pvs.Get(name); pv != nil && pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.Namespace != "" {
		ref := pv.Spec.ClaimRef
		return &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID}
	}
	return nil
}

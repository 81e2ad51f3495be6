package store

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// Objects is one driver's. The first three return nil for none.
type Objects interface {
	VA(name string) *VA
	PV(name string) *PV
	CSINode(name string) *storagev1.CSINode
	// VAsWith has at least the VAs that carry the handle themselves.
	VAsWith(handle string) []*VA
	VAsNaming(pv string) []*VA
	PVsWith(handle string) []*PV
	// Handles returns those of all PVs.
	Handles() []string
}

// parsedKept is enough for a shared volume on a thousand nodes.
const parsedKept = 2048

// Codec turns objects into the model, and steps into edits.
type Codec struct {
	driver, finalizer string
	objects           Objects
	// check says why no Publish can be made for a spec.
	check func(*corev1.PersistentVolumeSpec) error
	// parsed spares a shared volume the parsing of every annotation at each change of one.
	parsed *lru.Cache
}

// NewCodec returns a Codec for a driver's objects.
func NewCodec(driver string, objects Objects, check func(*corev1.PersistentVolumeSpec) error) *Codec {
	return &Codec{driver: driver, finalizer: api.Finalizer(driver), objects: objects, check: check, parsed: lru.New(parsedKept)}
}

// Spec returns the spec for an attachment's Publish, or kube.ErrStale if there is none any more.
func (s *Codec) Spec(a *model.Attachment) (*corev1.PersistentVolumeSpec, error) {
	va, pv := s.va(a), s.objects.PV(a.PV)
	if a.IsVA() && va == nil || !a.IsVA() && pv == nil {
		return nil, kube.ErrStale
	}
	source, err := s.source(a, va, pv)
	if err != nil {
		return nil, kube.ErrStale // the next snapshot has the obstacle
	}
	return source.Spec, nil
}

func (s *Codec) va(a *model.Attachment) *VA {
	if va := s.objects.VA(a.Key.Name); a.IsVA() && va != nil && va.UID == a.Key.UID {
		return va
	}
	return nil
}

// Query returns the question of who uses an attachment. For a VA that
// never attached and whose PV has gone, it asks who wants the volume through another.
func (s *Codec) Query(a *model.Attachment) observe.Query {
	att, own := a.Target, a.PV
	if a.PVMissing && a.IsActiveVA() && !a.WasAttached {
		att.Driver, att.Claim, own = s.driver, nil, ""
		if att.Handle == "" {
			att.Handle = s.handleInName(a)
		}
	}
	return observe.NewQuery(att, own, s.objects.PVsWith(att.Handle))
}

// handleInName finds the handle from which the controller manager has made a VA's name.
func (s *Codec) handleInName(a *model.Attachment) string {
	handles := s.objects.Handles()
	if i := slices.IndexFunc(handles, func(handle string) bool {
		return volume.VAName(s.driver, handle, a.Node) == a.Key.Name
	}); i >= 0 {
		return handles[i]
	}
	return ""
}

func (s *Codec) hasFinalizer(obj metav1.Object) bool {
	return slices.Contains(obj.GetFinalizers(), s.finalizer)
}

// handleOf returns "" for a PV that cannot be resolved.
func (s *Codec) handleOf(pv *PV) string {
	source, _ := volume.FromPV(s.driver, pv)
	return source.Handle
}

func (s *Codec) idOf(va *VA) model.VolumeID {
	pv := s.objects.PV(volume.PVName(va))
	att, _ := s.target(va, pv) // without a handle, the PV's stands in
	if att.Handle == "" && pv != nil {
		att.Handle = s.handleOf(pv)
	}
	if att.Handle == "" {
		return model.VolumeID{VA: va.Name}
	}
	return model.VolumeID{Handle: att.Handle}
}

// idIn returns the driver's ID in a CSINode, which may be nil, or "".
func (s *Codec) idIn(node *storagev1.CSINode) string {
	if node != nil {
		for _, driver := range node.Spec.Drivers {
			if driver.Name == s.driver && strings.TrimSpace(driver.NodeID) != "" {
				return driver.NodeID
			}
		}
	}
	return ""
}

// VAChanged names each volume whose snapshot a change of a VA may change, and the VA. Either object may be nil.
func (s *Codec) VAChanged(old, current *VA, changed func(id model.VolumeID, only string)) {
	for _, va := range []*VA{old, current} {
		if va == nil {
			continue
		}
		changed(s.idOf(va), va.Name)
		if pv := s.objects.PV(volume.PVName(va)); pv != nil {
			changed(model.VolumeID{Handle: s.handleOf(pv)}, va.Name)
		}
	}
}

// PVChanged is the same for a PV.
func (s *Codec) PVChanged(old, current *PV, changed func(id model.VolumeID, only string)) {
	for _, pv := range []*PV{old, current} {
		if pv == nil {
			continue
		}
		changed(model.VolumeID{Handle: s.handleOf(pv)}, model.AllAttachments)
		if old == nil || current == nil || old.UID != current.UID {
			for _, va := range s.objects.VAsNaming(pv.Name) {
				changed(s.idOf(va), model.AllAttachments)
				changed(model.VolumeID{VA: va.Name}, model.AllAttachments)
			}
		}
	}
}

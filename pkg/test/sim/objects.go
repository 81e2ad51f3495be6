package sim

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/store"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

var finalizer = api.Finalizer(driver)

// VA is one version of a VolumeAttachment, which never changes, with what the rules ask of it most.
type VA struct {
	object                                                *store.VA
	exists, deleted, finalized, attached, allowed, remade bool
	// nodeID is the one that it was published to, or "".
	nodeID string
}

// PV is the same for a PersistentVolume.
type PV struct {
	object *store.PV
	// kept has the nodes with a record.
	kept              Volumes
	records, presumed []api.Record
	allowed           bool
}

var noVA, noPV = &VA{}, &PV{}

func (v *VA) usable() bool { return v.exists && !v.deleted && v.attached }

// memo makes equal objects one in a timeless world, and makes each edit once.
type memo struct {
	vas    map[string]*VA
	pvs    map[string]*PV
	vaEdit map[edited[VA]]*VA
	pvEdit map[edited[PV]]*PV
	nodes  map[NodeObject]gate.Node
}

type edited[T any] struct {
	object *T
	how    string
}

func remember[K comparable, V any](w *World, known *map[K]V, key K, compute func() V) V {
	if !w.Timeless {
		return compute()
	}
	value, ok := (*known)[key]
	if !ok {
		if value = compute(); *known == nil {
			*known = map[K]V{}
		}
		(*known)[key] = value
	}
	return value
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// objectTime is in whole seconds, as the API server's is. Where time stands still, every object is old.
func (w *World) objectTime() time.Time {
	if w.Timeless {
		return Epoch.Add(-time.Hour)
	}
	return w.Now.Truncate(time.Second)
}

func (w *World) next() string {
	w.serial++
	return strconv.Itoa(w.serial)
}

// content is the key by which a timeless world tells objects apart.
func (w *World) content(obj metav1.Object) string {
	if !w.Timeless {
		return ""
	}
	obj.SetResourceVersion("")
	return string(must(json.Marshal(obj)))
}

func gone(obj metav1.Object) bool {
	return obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0
}

func (w *World) storeVA(va *store.VA) *VA {
	if gone(va) {
		return noVA
	}
	return remember(w, &w.memo.vas, w.content(va), func() *VA {
		va.ResourceVersion = w.next()
		allowed, _ := api.Allowed(va.Annotations)
		return &VA{
			object: va, exists: true, deleted: va.DeletionTimestamp != nil, finalized: slices.Contains(va.Finalizers, finalizer), attached: va.Status.Attached,
			allowed: allowed, remade: metav1.HasAnnotation(va.ObjectMeta, api.AnnotationRemade), nodeID: va.Annotations[api.AnnotationNodeID],
		}
	})
}

func (w *World) storePV(pv *store.PV) *PV {
	if gone(pv) {
		return noPV
	}
	return remember(w, &w.memo.pvs, w.content(pv), func() *PV {
		pv.ResourceVersion = w.next()
		stored := &PV{object: pv}
		stored.allowed, _ = api.Allowed(pv.Annotations)
		for _, key := range slices.Sorted(maps.Keys(pv.Annotations)) {
			record, _ := api.ParseRecord(key, pv.Annotations[key])
			if n := slices.Index(recordKeys, key); n >= 0 {
				stored.kept, stored.records = stored.kept|1<<n, append(stored.records, record)
			} else if strings.HasPrefix(key, api.PresumedPrefix) {
				stored.presumed = append(stored.presumed, record)
			}
		}
		return stored
	})
}

// editVA stores a changed copy of the place's VA. how tells the edit from any other.
func (p Place) editVA(how string, edit func(*store.VA)) {
	old := p.va()
	p.link.VA = remember(p.World, &p.memo.vaEdit, edited[VA]{old, how}, func() *VA {
		va := &store.VA{}
		if old.exists {
			va = old.object.DeepCopy()
		}
		edit(va)
		return p.storeVA(va)
	})
	p.link.Restored = p.link.Restored && p.va().exists
}

func (p Place) editPV(how string, edit func(*store.PV)) {
	old := p.pv()
	p.PVs[p.V] = remember(p.World, &p.memo.pvEdit, edited[PV]{old, how}, func() *PV {
		pv := old.object.DeepCopy()
		edit(pv)
		return p.storePV(pv)
	})
}

func (w *World) newPV(v int, name string) *PV {
	mode := corev1.ReadWriteOnce
	if w.Shared.has(v) {
		mode = corev1.ReadWriteMany
	}
	pv := &store.PV{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("uid-" + w.next())}, Spec: corev1.PersistentVolumeSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{mode}, ClaimRef: &corev1.ObjectReference{Namespace: namespace, Name: claimOf(v)},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: handleOf(v)}},
	}}
	if w.Explored {
		pv.Finalizers = []string{finalizer} // to add it makes no story
	}
	return w.storePV(pv)
}

func checkSpec(spec *corev1.PersistentVolumeSpec) error {
	if len(spec.AccessModes) == 0 {
		return errors.New("no access mode")
	}
	return nil
}

// createVA stores a new VA. how tells it from any other kind.
func (p Place) createVA(how string, fill func(*store.VA)) {
	uid, made := p.unusedUID(), p.objectTime()
	if p.Timeless && p.node.Rewound { // it is newer than the one that the restore has removed
		how, made = how+" later", made.Add(time.Second)
	}
	p.editVA(how+string(uid), func(va *store.VA) {
		va.Name = volume.VAName(driver, handleOf(p.V), nodeNames[p.N])
		va.Spec = storagev1.VolumeAttachmentSpec{Attacher: driver, NodeName: nodeNames[p.N], Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new(p.pvName())}}
		fill(va)
		va.UID, va.CreationTimestamp = uid, metav1.NewTime(made)
	})
}

func (p Place) pvName() string {
	if p.pv() == noPV {
		return "pv-" + handleOf(p.V)
	}
	return p.pv().object.Name
}

// unusedUID is, in a timeless world, the first that nothing remembers.
func (p Place) unusedUID() types.UID {
	if !p.Timeless {
		return types.UID("uid-" + p.next())
	}
	for serial := byte('0'); ; serial++ {
		uid := types.UID([]byte{nodeNames[p.N][0], serial})
		named := func(r api.Record) bool { return r.AttachmentUID == uid }
		if !slices.ContainsFunc(p.pv().records, named) && !slices.ContainsFunc(p.pv().presumed, named) && !p.Sidecar.knowsUID(uid) {
			return uid
		}
	}
}

func (p Place) deleteVA() {
	p.editVA("delete", func(va *store.VA) { va.DeletionTimestamp = new(metav1.NewTime(p.objectTime())) })
}

// annotate removes the annotation if the value is "".
func annotate(meta *metav1.ObjectMeta, key, value string) {
	if metav1.SetMetaDataAnnotation(meta, key, value); value == "" {
		delete(meta.Annotations, key)
	}
}

// applyEdit is the API server's part of a patch.
func applyEdit(meta *metav1.ObjectMeta, edit kube.Edit) {
	for _, key := range edit.Unset {
		delete(meta.Annotations, key)
	}
	for key, value := range edit.Set {
		metav1.SetMetaDataAnnotation(meta, key, value)
	}
	meta.Finalizers = slices.DeleteFunc(meta.Finalizers, func(f string) bool { return f == edit.RemoveFinalizer })
	if edit.AddFinalizer != "" && !slices.Contains(meta.Finalizers, edit.AddFinalizer) {
		meta.Finalizers = append(meta.Finalizers, edit.AddFinalizer)
	}
}

// accepts reports whether the API server takes an edit that was made for one version of an object, given the present one.
func accepts(edit kube.Edit, planned, present *metav1.ObjectMeta) bool {
	newFinalizer := edit.AddFinalizer != "" && !slices.Contains(present.Finalizers, edit.AddFinalizer)
	return present.UID == planned.UID && (!edit.IfUnchanged || present.ResourceVersion == planned.ResourceVersion) && (!newFinalizer || present.DeletionTimestamp == nil)
}

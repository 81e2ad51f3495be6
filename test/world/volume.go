package world

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

// Volume is a backend volume with a PV and a bound claim.
type Volume struct {
	// Name is the PV's.
	Name, Claim, Handle string
	w                   *World
}

// NewPV returns a PV of a driver that is not stored yet.
func NewPV(name, driver, handle string) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: handle}},
		},
	}
}

// AddVolume returns a ReadWriteOnce volume, unless an edit of its PV says otherwise.
func (w *World) AddVolume(edits ...func(*corev1.PersistentVolume)) *Volume {
	v := &Volume{Name: w.newName("pv"), Handle: w.Backend.NewVolume(), w: w}
	pv := NewPV(v.Name, w.Driver, v.Handle)
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: w.Name, Name: w.newName("claim")}
	for _, edit := range edits {
		edit(pv)
	}
	if pv.Spec.CSI != nil {
		v.Handle = pv.Spec.CSI.VolumeHandle
	}
	v.Claim = pv.Spec.ClaimRef.Name

	claims := w.Admin.CoreV1().PersistentVolumeClaims(w.Name)
	pv.Spec.ClaimRef.UID = Create(w, claims.Create, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: v.Claim},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: pv.Spec.AccessModes, VolumeName: v.Name, Resources: corev1.VolumeResourceRequirements{Requests: pv.Spec.Capacity},
		},
	}).UID
	return w.addVolume(v, pv)
}

// Provision makes a volume for a claim that somebody else has made in the world's namespace, as a provisioner would.
func (w *World) Provision(claim *corev1.PersistentVolumeClaim, edits ...func(*corev1.PersistentVolume)) *Volume {
	v := &Volume{Name: "pvc-" + string(claim.UID), Claim: claim.Name, Handle: w.Backend.NewVolume(), w: w}
	pv := NewPV(v.Name, w.Driver, v.Handle)
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: w.Name, Name: claim.Name, UID: claim.UID}
	for _, edit := range edits {
		edit(pv)
	}
	w.addVolume(v, pv)
	Patch(w, w.Admin.CoreV1().PersistentVolumeClaims(w.Name).Patch, v.Claim, fmt.Sprintf(`{"spec":{"volumeName":%q}}`, v.Name))
	return v
}

func (w *World) addVolume(v *Volume, pv *corev1.PersistentVolume) *Volume {
	Patch(w, w.Admin.CoreV1().PersistentVolumeClaims(w.Name).Patch, v.Claim,
		fmt.Sprintf(`{"status":{"phase":"Bound","capacity":{"storage":%q}}}`, pv.Spec.Capacity.Storage()), "status")
	Create(w, w.Admin.CoreV1().PersistentVolumes().Create, pv)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.volumes = append(w.volumes, v)
	return v
}

// Volumes returns every volume.
func (w *World) Volumes() []*Volume {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.volumes)
}

// PV reads the PV. It returns nil if there is none.
func (v *Volume) PV() *corev1.PersistentVolume {
	return Get(v.w, v.w.Admin.CoreV1().PersistentVolumes().Get, v.Name)
}

// Records reads the PV's kept attachments.
func (v *Volume) Records() []api.Entry {
	if pv := v.PV(); pv != nil {
		return api.Records(pv.Annotations)
	}
	return nil
}

// History reads the PV's, which must be readable.
func (v *Volume) History() []api.HistoryEntry {
	v.w.T.Helper()
	history, err := api.ParseHistory(v.PV().Annotations)
	if err != nil {
		v.w.T.Fatalf("the history of %s: %v", v.Name, err)
	}
	return history.Entries
}

// AwaitHistory waits until the PV's history has an event, and returns its first entry.
func (v *Volume) AwaitHistory(event string) (entry api.HistoryEntry) {
	v.w.T.Helper()
	v.w.Await(event+" in the history of "+v.Name, func() bool {
		for _, entry = range v.History() {
			if entry.Event == event {
				return true
			}
		}
		return false
	})
	return entry
}

// Patch changes the PV.
func (v *Volume) Patch(body string) {
	Patch(v.w, v.w.Admin.CoreV1().PersistentVolumes().Patch, v.Name, body)
}

// Annotate sets an annotation of the PV.
func (v *Volume) Annotate(key, value string) { v.Patch(annotation(key, value)) }

// Delete asks for the PV's deletion.
func (v *Volume) Delete() { Delete(v.w, v.w.Admin.CoreV1().PersistentVolumes().Delete, v.Name) }

func annotation(key, value string) string {
	return fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value)
}

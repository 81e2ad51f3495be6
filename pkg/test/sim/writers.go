package sim

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/store"
)

const otherFinalizer = "example.com/other"

func onVA(sentence string, edit func(*store.VA)) Rule {
	return script(sentence, func(p Place) bool { return when(p.hasVA(), func() { p.editVA(sentence, edit) }) })
}

func onPV(sentence string, edit func(Place, *store.PV)) Rule {
	return script(sentence, func(p Place) bool {
		return when(p.pv() != noPV, func() { p.editPV(sentence, func(pv *store.PV) { edit(p, pv) }) })
	})
}

func without(finalizers []string, name string) []string {
	return slices.DeleteFunc(finalizers, func(f string) bool { return f == name })
}

// writers are what a transcript has others do to VAs and PVs.
var writers = []Rule{
	script("the controller manager forgets the VA", func(p Place) bool { return p.hasVA() && set(&p.link.Restored, true) }),
	script("a VA that no pod wants is made", func(p Place) bool {
		return when(!p.hasVA(), func() { p.createVA("new", func(*store.VA) {}); p.link.Restored = true })
	}),
	script("a backup brings back a VA, whoever else has one", func(p Place) bool { return when(!p.hasVA(), p.restoreVA) }),
	script("the stock sidecar attaches the volume", func(p Place) bool {
		return when(p.hasVA(), func() {
			p.plug.Plugged = true
			p.editVA("stock", func(va *store.VA) {
				va.Finalizers, va.Status.Attached = []string{finalizer}, true
				annotate(&va.ObjectMeta, api.AnnotationNodeID, p.id().String())
			})
		})
	}),
	script("somebody removes the VA by force", func(p Place) bool { return when(p.hasVA(), p.stripVA) }),
	script("somebody removes the record by force", func(p Place) bool { return when(p.kept(), p.stripRecord) }),
	script("somebody takes our finalizer off the VA", func(p Place) bool {
		return when(p.va().finalized, func() {
			p.plug.Stripped = true
			p.editVA("strip", func(va *store.VA) { va.Finalizers = without(va.Finalizers, finalizer) })
		})
	}),
	onVA("another controller adds a finalizer to the VA", func(va *store.VA) { va.Finalizers = append(va.Finalizers, otherFinalizer) }),
	onVA("the other controller removes its finalizer", func(va *store.VA) { va.Finalizers = without(va.Finalizers, otherFinalizer) }),
	onVA("the operator mistypes the override", func(va *store.VA) { annotate(&va.ObjectMeta, api.AnnotationDetach, "yes") }),
	onVA("the operator allows the detach beforehand", func(va *store.VA) { annotate(&va.ObjectMeta, api.AnnotationDetach, api.DetachAllow) }),
	onVA("the saved attachment is damaged", func(va *store.VA) { annotate(&va.ObjectMeta, api.AnnotationSaved, "{") }),
	onVA("the saved attachment is removed", func(va *store.VA) { annotate(&va.ObjectMeta, api.AnnotationSaved, "") }),
	onVA("the VA loses its node ID", func(va *store.VA) { annotate(&va.ObjectMeta, api.AnnotationNodeID, "") }),
	onVA("the VA loses its annotations", func(va *store.VA) { va.Annotations = nil }),
	onVA("the stock sidecar leaves an error on the VA", func(va *store.VA) { va.Status.AttachError = &storagev1.VolumeError{Message: "stock"} }),
	onVA("somebody resets the VA's status", func(va *store.VA) { va.Status.Attached = false }),
	onVA("a backup brings back the mark of a detach", func(va *store.VA) { annotate(&va.ObjectMeta, api.AnnotationDetaching, "true") }),
	script("the VA of an inline volume is made", func(p Place) bool {
		return when(!p.hasVA() && p.pv() != noPV, func() {
			p.createVA("inline", func(va *store.VA) {
				va.Spec.Source.PersistentVolumeName, va.Spec.Source.InlineVolumeSpec = new(""), &p.pv().object.Spec
			})
			p.PVs[p.V], p.link.Restored = noPV, true
		})
	}),

	onPV("the PV is deleted", func(p Place, pv *store.PV) { pv.DeletionTimestamp = new(metav1.NewTime(p.objectTime())) }),
	onPV("the PV is deleted under its claim", func(p Place, pv *store.PV) {
		pv.DeletionTimestamp, pv.Status.Phase = new(metav1.NewTime(p.objectTime())), corev1.VolumeBound
		pv.Finalizers = append(pv.Finalizers, "kubernetes.io/pv-protection")
	}),
	onPV("another controller adds a finalizer to the PV", func(_ Place, pv *store.PV) { pv.Finalizers = append(pv.Finalizers, otherFinalizer) }),
	onPV("somebody takes our finalizer off the PV", func(_ Place, pv *store.PV) { pv.Finalizers = without(pv.Finalizers, finalizer) }),
	onPV("the PV loses its access mode", func(_ Place, pv *store.PV) { pv.Spec.AccessModes = nil }),
	onPV("the PV is for one node", func(_ Place, pv *store.PV) {
		pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	}),
	onPV("the operator allows the PV's detaches beforehand", func(_ Place, pv *store.PV) { annotate(&pv.ObjectMeta, api.AnnotationDetach, api.DetachAllow) }),
	onPV("the record is damaged", func(p Place, pv *store.PV) { annotate(&pv.ObjectMeta, recordKeys[p.N], "{") }),
	onPV("the record is of a later release", func(p Place, pv *store.PV) { annotate(&pv.ObjectMeta, recordKeys[p.N], `{"version":2}`) }),
	onPV("somebody takes the mark of a detach off the record", func(p Place, pv *store.PV) {
		record := must(api.ParseRecord(recordKeys[p.N], pv.Annotations[recordKeys[p.N]]))
		record.Detaching = false
		annotate(&pv.ObjectMeta, recordKeys[p.N], record.Encode())
	}),
	onPV("the PV is replaced, annotations and all", func(_ Place, pv *store.PV) { pv.UID += "-again" }),
	onPV("a backup of another cluster brings a record", func(p Place, pv *store.PV) {
		spare := MachineID{Index: uint8(p.N + len(p.Nodes))}
		record := api.Record{Node: nodeNames[p.N], NodeID: spare.String(), AttachmentUID: "other", VolumeUID: "other", Time: metav1.NewTime(Epoch)}
		annotate(&pv.ObjectMeta, recordKeys[p.N], record.Encode())
	}),
	onPV("the record of a hand-back shows before the VA's deletion", func(p Place, pv *store.PV) {
		record := api.Record{Node: nodeNames[p.N], NodeID: p.id().String(), AttachmentUID: p.va().object.UID, VolumeUID: pv.UID, Time: metav1.NewTime(Epoch)}
		annotate(&pv.ObjectMeta, recordKeys[p.N], record.Encode())
	}),
	// It takes the place of the next volume's, and nothing can be written to it.
	script("a second PV names the disk", func(p Place) bool {
		return when(p.V+1 < len(p.PVs), func() { p.PVs[p.V+1] = p.newPV(p.V, "pv-second") })
	}),
	script("the PV is removed by force", func(p Place) bool { return when(p.pv() != noPV, func() { p.PVs[p.V] = noPV }) }),
	script("the PV is made again", func(p Place) bool {
		return when(p.pv() == noPV, func() { p.PVs[p.V] = p.newPV(p.V, p.pvName()) })
	}),
	script("the PV is made again under another name", func(p Place) bool {
		return when(!strings.HasSuffix(p.pvName(), "-new"), func() { p.PVs[p.V] = p.newPV(p.V, p.pvName()+"-new") })
	}),
}

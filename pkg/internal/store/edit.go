package store

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// holdAnnotations belong to one detach request.
var holdAnnotations = []string{api.AnnotationHeld, api.AnnotationSettlingSince, api.AnnotationSettledFor, api.AnnotationBrakedFor, api.AnnotationDetach}

// recordAnnotations are removed with a PV's last record.
var recordAnnotations = append([]string{api.AnnotationAttachedSince, api.AnnotationUnmarked}, holdAnnotations...)

// Change is a write to either a VA or a PV: a merge patch of the status, or else an edit of the metadata.
type Change struct {
	VA     *VA
	PV     *PV
	Status json.RawMessage
	Edit   kube.Edit
}

// Change returns what a step writes, or kube.ErrStale if the object is not the one that was planned for.
func (s *Codec) Change(step plan.Step, now time.Time) (change Change, err error) {
	a, version := step.Of, step.Of.Version
	var current string
	switch {
	case step.PV.Name == "" && a.IsVA():
		if change.VA = s.va(a); change.VA == nil {
			return change, kube.ErrStale
		}
		if status := statusOf(step, change.VA, now); status != nil {
			change.Status, err = json.Marshal(status)
			return change, err
		}
		current = change.VA.ResourceVersion
		change.Edit, err = s.editVA(step, change.VA, now)
	default:
		if change.PV = s.objects.PV(cmp.Or(step.PV.Name, a.PV)); change.PV == nil {
			return change, kube.ErrStale
		}
		current, version = change.PV.ResourceVersion, cmp.Or(step.PV.Version, version)
		change.Edit, err = s.editPV(step, change.PV, now)
	}
	if change.Edit.IfUnchanged && current != version {
		return change, kube.ErrStale
	}
	return change, err
}

// Adoption gives a stray a record, which goes through the gate like any other. Nothing tells its age.
func (s *Codec) Adoption(stray volume.Target, uid types.UID, pv *PV, now time.Time) (kube.Edit, error) {
	a := &model.Attachment{State: model.Orphaned, Target: stray, WasAttached: true}
	a.UID = uid
	return s.editPV(plan.Step{Action: plan.Keep, Of: a}, pv, now)
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func (s *Codec) editVA(step plan.Step, va *VA, now time.Time) (edit kube.Edit, _ error) {
	a, saved := step.Of, step.Of.Target
	saved.MarksDetach = step.MarksDetach
	switch step.Action {
	case plan.ShowHold:
		edit = showHold(step)
	case plan.AddFinalizer:
		edit.AddFinalizer = s.finalizer
		// Without its PV or node ID it still gets the finalizer. The detach will name what is missing.
		if a.Err == "" && (!a.WasAttached || !a.Saved) {
			saved.Claim = cmp.Or(step.PVC, saved.Claim)
			edit.Set = withUnmarked(saved.Annotations(), step.Pods)
			if a.AttachedSince.Before(va.CreationTimestamp.Time) {
				edit.Set[api.AnnotationAttachedSince] = stamp(a.AttachedSince)
			}
		}
		if !a.WasAttached {
			edit.Unset = []string{api.AnnotationRepairing, api.AnnotationDetaching, api.AnnotationHeld, api.AnnotationSettlingSince, api.AnnotationSettledFor, api.AnnotationBrakedFor}
		}
		edit = withObservations(edit, a.Observations)
	case plan.BeginRepair:
		saved.NodeID = a.CurrentID
		edit = kube.Edit{AddFinalizer: s.finalizer, Set: withUnmarked(saved.Annotations(), step.Pods), IfUnchanged: true}
		edit.Set[api.AnnotationRepairing] = stamp(now)
		edit = withObservations(edit, step.Observations)
	case plan.UpdateNodeID:
		saved.NodeID, saved.MarksDetach = a.CurrentID, a.MarksDetach && a.IsActiveVA() // an Unpublish may have been made for the former ID
		edit = kube.Edit{Set: saved.Annotations(), Unset: []string{api.AnnotationDetach}, IfUnchanged: true}
	case plan.StoreObservations:
		edit = withObservations(edit, a.Observations)
		if a.StoredObservations.PodsMarked && !a.Observations.PodsMarked {
			edit.Unset = append(edit.Unset, api.AnnotationUnmarked) // or the next leader would mark those pods again
		}
	case plan.StoreRestore:
		edit = withObservations(kube.Edit{Unset: []string{api.AnnotationDetach}, IfUnchanged: true}, step.Observations)
	case plan.RemoveOverride:
		edit = kube.Edit{Unset: []string{api.AnnotationDetach}, IfUnchanged: true}
	case plan.EndRepair:
		edit.Unset = []string{api.AnnotationRepairing}
	case plan.BeginDetach:
		edit.Set = map[string]string{api.AnnotationDetaching: stamp(now)}
	case plan.HandBack:
		edit = kube.Edit{RemoveFinalizer: s.finalizer, IfUnchanged: true}
	case plan.Release:
		edit.RemoveFinalizer = s.finalizer
		if a.IsActiveVA() || a.Shared {
			edit.Unset = append([]string{api.AnnotationSaved, api.AnnotationNodeID, api.AnnotationRepairing, api.AnnotationDetaching, api.AnnotationObservations}, recordAnnotations...)
		}
	default:
		return edit, fmt.Errorf("%s is no write to a VolumeAttachment", step.Action)
	}
	return edit, nil
}

func (s *Codec) editPV(step plan.Step, pv *PV, now time.Time) (kube.Edit, error) {
	a, key, edit := step.Of, step.Of.Key.Annotation, kube.Edit{IfUnchanged: true}
	record := api.Record{Node: a.Node, NodeID: a.NodeID, AttachmentUID: a.UID, VolumeUID: pv.UID, Time: metav1.NewTime(now), Claim: a.Claim, Detaching: step.Detaching}
	switch step.Action {
	case plan.ShowHold:
		edit = showHold(step)
	case plan.AddPVFinalizer:
		edit = kube.Edit{AddFinalizer: s.finalizer}
	case plan.ReleasePV:
		edit.RemoveFinalizer = s.finalizer
	case plan.TidyPV:
		edit.Unset = recordAnnotations
	case plan.Release:
		edit.Unset = []string{key}
		if a.State != model.Presumed && countRecords(pv) == 1 {
			edit.Unset = append(edit.Unset, recordAnnotations...)
		}
	case plan.BeginRepair, plan.EndRepair:
		record = s.entry(key, pv.Annotations[key]).Record
		record.Publishing = step.Action == plan.BeginRepair
		record.Observations.Staged = record.Observations.Staged && (!record.Publishing || step.Observations.Staged)
		edit.Set = withUnmarked(map[string]string{key: record.Encode()}, step.Pods)
	case plan.BeginDetach, plan.EndDetach:
		record = s.entry(key, pv.Annotations[key]).Record
		record.Detaching = step.Action == plan.BeginDetach
		edit.Set = map[string]string{key: record.Encode()}
	case plan.UpdateNodeID:
		record = s.entry(key, pv.Annotations[key]).Record
		record.NodeID = a.CurrentID
		edit.Set, edit.Unset = map[string]string{key: record.Encode()}, []string{api.AnnotationDetach}
	case plan.StoreObservations:
		record = s.entry(key, pv.Annotations[key]).Record
		record.Observations = a.Observations
		edit.Set = map[string]string{key: record.Encode()}
	case plan.StoreRestore:
		record = s.entry(key, pv.Annotations[key]).Record
		record.Observations = step.Observations
		edit.Set, edit.Unset = map[string]string{key: record.Encode()}, []string{api.AnnotationDetach}
	case plan.RemoveOverride:
		edit.Unset = []string{api.AnnotationDetach}
	case plan.Presume:
		edit.Set = map[string]string{api.PresumedKey(a.NodeID): record.Encode()}
	case plan.Keep:
		record.Publishing, record.AttachedSince, record.Observations = !a.IsPublishComplete(), metav1.NewTime(a.AttachedSince), step.Observations
		// An override from before was not meant for this record.
		edit.Set, edit.Unset = withUnmarked(map[string]string{api.RecordKey(a.Node): record.Encode()}, step.Pods), holdAnnotations
		if a.AttachedSince.IsZero() {
			// The PV's date from an earlier release would apply to this record. Without it, that release's records have an unknown age too.
			edit.Unset = append(slices.Clone(edit.Unset), api.AnnotationAttachedSince)
		}
		if step.Held != "" {
			edit.Set[api.AnnotationHeld] = string(step.Held)
		}
		if pv.DeletionTimestamp == nil {
			edit.AddFinalizer = s.finalizer
		}
	default:
		return edit, fmt.Errorf("%s is no write to a PersistentVolume", step.Action)
	}
	return edit, nil
}

// withObservations adds the observations annotation to an edit of a VA, or removes it if there are none.
func withObservations(edit kube.Edit, observations api.Observations) kube.Edit {
	if observations.Equal(api.Observations{}) {
		edit.Unset = append(edit.Unset, api.AnnotationObservations)
		return edit
	}
	if edit.Set == nil {
		edit.Set = map[string]string{}
	}
	edit.Set[api.AnnotationObservations] = observations.Encode()
	return edit
}

func showHold(step plan.Step) kube.Edit {
	if step.Held == "" {
		return kube.Edit{Unset: []string{api.AnnotationHeld}}
	}
	edit := kube.Edit{Set: map[string]string{api.AnnotationHeld: string(step.Held)}, Unset: []string{api.AnnotationSettledFor, api.AnnotationBrakedFor}}
	if step.Elapsed.Settling > 0 {
		edit.Set[api.AnnotationSettledFor] = step.Elapsed.Settling.String()
	}
	if step.Elapsed.UnreachableDuringOutage {
		edit.Set[api.AnnotationBrakedFor] = step.Elapsed.Outage.String()
	}
	return edit
}

// withUnmarked adds the pods that are still to be marked to a write that precedes a Publish, which wipes out the evidence.
func withUnmarked(annotations map[string]string, unmarked []gate.Pod) map[string]string {
	var pods []string
	for _, pod := range unmarked {
		pods = append(pods, pod.String()+"/"+string(pod.UID))
	}
	if pods != nil {
		annotations[api.AnnotationUnmarked] = strings.Join(pods, ",")
	}
	return annotations
}

func unmarkedOf(annotations map[string]string) (pods []gate.Pod) {
	for text := range strings.SplitSeq(annotations[api.AnnotationUnmarked], ",") {
		if parts := strings.Split(strings.TrimSpace(text), "/"); len(parts) == 3 && !slices.Contains(parts, "") {
			pods = append(pods, gate.Pod{Ref: api.Ref{Namespace: parts[0], Name: parts[1]}, UID: types.UID(parts[2])})
		}
	}
	return pods
}

// Remade returns the VA that a record stands for.
func Remade(a *model.Attachment, now time.Time) *VA {
	return &VA{
		ObjectMeta: metav1.ObjectMeta{Name: volume.VAName(a.Driver, a.Handle, a.Node), Annotations: map[string]string{api.AnnotationRemade: stamp(now)}},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: a.Driver, NodeName: a.Node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new(a.PV)}},
	}
}

package store

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

const annotationMigratedTo = "pv.kubernetes.io/migrated-to"

// Snapshot returns what the objects say of a volume. Given the name of a VA it has no other attachment, and takes no longer for a shared volume.
func (s *Codec) Snapshot(id model.VolumeID, only string) model.Snapshot {
	snapshot := model.Snapshot{Moved: func(key model.Key) bool {
		va := s.objects.VA(key.Name)
		return va != nil && va.UID == key.UID && s.idOf(va) != id
	}}
	vas := map[string]*VA{}
	add := func(more ...*VA) {
		for _, va := range more {
			vas[va.Name] = va
		}
	}
	one := s.objects.VA(cmp.Or(only, id.VA))
	if one != nil {
		add(one)
	}
	if only == model.AllAttachments {
		add(s.objects.VAsWith(id.Handle)...)
	}
	for _, pv := range s.objects.PVsWith(id.Handle) {
		state := s.fromPV(pv, one != nil && volume.PVName(one) == pv.Name || len(s.objects.VAsNaming(pv.Name)) > 0)
		if snapshot.PVs = append(snapshot.PVs, state); only == model.AllAttachments {
			add(s.objects.VAsNaming(pv.Name)...)
			s.addRecords(&snapshot, pv, state)
		}
	}
	for _, va := range vas {
		// A deleted VA without our finalizer is none of our business.
		if s.idOf(va) == id && (va.DeletionTimestamp == nil || s.hasFinalizer(va)) {
			snapshot.Attachments = append(snapshot.Attachments, s.fromVA(va))
		}
	}
	slices.SortFunc(snapshot.PVs, func(a, b model.PV) int { return cmp.Compare(a.Name, b.Name) })
	return snapshot
}

type parsedVA struct {
	att volume.Target
	err error
}

// target returns what a VA may have attached, or for a new one what it asks for. pv may be nil.
func (s *Codec) target(va *VA, pv *PV) (volume.Target, error) {
	if !s.hasFinalizer(va) && !va.Status.Attached {
		source, err := volume.FromVA(va, pv)
		return volume.Target{Volume: source.Volume, Node: va.Spec.NodeName, UID: va.UID}, err
	}
	saved, ok := va.Annotations[api.AnnotationSaved]
	if !ok {
		return volume.Attached(va, pv)
	}
	key := [3]string{string(va.UID), saved, va.Annotations[api.AnnotationNodeID]}
	known, ok := s.parsed.Get(key)
	if !ok {
		att, err := volume.Attached(va, nil)
		known = parsedVA{att, err}
		s.parsed.Add(key, known)
	}
	return known.(parsedVA).att, known.(parsedVA).err
}

func (s *Codec) fromVA(va *VA) model.Attachment {
	pv := s.objects.PV(volume.PVName(va))
	a := model.Attachment{
		Key: model.Key{Name: va.Name, UID: va.UID}, CurrentID: s.idIn(s.objects.CSINode(va.Spec.NodeName)), PV: volume.PVName(va),
		Version: va.ResourceVersion, Since: va.CreationTimestamp.Time, WasAttached: va.Status.Attached, HasFinalizer: s.hasFinalizer(va), Shared: len(va.Finalizers) > 1,
	}
	a.PVMissing = a.PV != "" && pv == nil
	_, a.Publishing = va.Annotations[api.AnnotationRepairing]
	_, a.Saved = va.Annotations[api.AnnotationSaved]
	_, a.HasDetachIntent = va.Annotations[api.AnnotationDetaching]
	_, a.Recreated = va.Annotations[api.AnnotationRemade]
	a.CreatedAt, a.AttachedSince = a.Since, volume.AttachedSince(va, a.Since)
	a.StoredObservations, a.PublishContext = readObservations(va), va.Status.AttachmentMetadata
	readHold(&a, va)
	if e := va.Status.AttachError; e != nil {
		a.AttachError = e.Message
	}
	if e := va.Status.DetachError; e != nil {
		a.DetachError = e.Message
	}
	switch {
	case va.DeletionTimestamp != nil:
		a.State, a.Since = model.Deleted, va.DeletionTimestamp.Time
	case a.WasAttached && a.Publishing:
		a.State = model.Repairing
	case a.WasAttached:
		a.State = model.Attached
	case a.HasFinalizer:
		a.State = model.Attaching
	default:
		a.State = model.Asked
	}

	att, err := s.target(va, pv)
	att.NodeID = cmp.Or(att.NodeID, a.CurrentID)
	if a.Target = att; a.State != model.Asked {
		if err == nil && att.NodeID == "" {
			err = fmt.Errorf("no node ID: annotation %s is not set, and CSINode %s does not list driver %s", api.AnnotationNodeID, att.Node, s.driver)
		}
		if err != nil {
			source, _ := volume.FromVA(va, pv) // it may still tell whether the volume is shared
			a.Err, a.NodeID, a.MultiNode = err.Error(), "", source.MultiNode
		}
	}
	if a.IsActiveVA() {
		_, err := s.source(&a, va, pv)
		a.PublishError = textOf(err)
	}
	return a
}

// readObservations takes a value that it cannot parse for the most restrictive one.
func readObservations(va *VA) api.Observations {
	value, ok := va.Annotations[api.AnnotationObservations]
	if !ok {
		return api.Observations{}
	}
	observations, err := api.ParseObservations(value)
	if err != nil {
		return api.Observations{RestoreCutoff: va.CreationTimestamp, NodeRemovedInUse: true, ShutdownTaintStale: true, PodsMarked: true}
	}
	return observations
}

// source returns what a Publish for the attachment needs. va is nil for a record.
func (s *Codec) source(a *model.Attachment, va *VA, pv *PV) (source volume.Source, err error) {
	switch {
	case pv != nil && pv.DeletionTimestamp != nil && pv.Status.Phase != corev1.VolumeBound && pv.Annotations[api.RecordKey(a.Node)] == "":
		// A claim keeps the PV, and so does a record, whose attachment is only taken over.
		return source, fmt.Errorf("PersistentVolume %s is being deleted", pv.Name)
	case va != nil:
		source, err = volume.FromVA(va, pv)
	default:
		source, err = volume.FromPV(s.driver, pv)
	}
	switch {
	case err != nil:
		return source, err
	case a.CurrentID == "":
		return source, fmt.Errorf("no node ID: CSINode %s is missing or does not list driver %s", a.Node, s.driver)
	case source.Handle != a.Handle:
		return source, fmt.Errorf("this VolumeAttachment was made for volume %s, but its PersistentVolume now names %s; delete the VolumeAttachment", a.Handle, source.Handle)
	}
	return source, s.check(source.Spec)
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func readHold(a *model.Attachment, obj metav1.Object) {
	annotations := obj.GetAnnotations()
	allowed, err := api.Allowed(annotations)
	a.Allowed, a.OverrideError, a.Held = allowed, textOf(err), api.Reason(annotations[api.AnnotationHeld])
	// What is damaged counts as no time waited.
	waited := func(key string) time.Duration {
		d, _ := time.ParseDuration(strings.TrimSpace(annotations[key]))
		return max(0, d)
	}
	// The records of one PV share these, and one's time is not another's.
	if a.Key.Annotation == "" || !a.Shared {
		a.Elapsed = gate.ElapsedHolds{Settling: waited(api.AnnotationSettledFor), Outage: waited(api.AnnotationBrakedFor)}
	}
	_, a.Elapsed.UnreachableDuringOutage = annotations[api.AnnotationBrakedFor]
	a.Elapsed.UnreachableDuringOutage = a.Elapsed.UnreachableDuringOutage || a.Held == api.Outage
	a.UnmarkedPods = unmarkedOf(annotations)
}

func (s *Codec) entry(key, value string) api.Entry {
	known, ok := s.parsed.Get([2]string{key, value})
	if !ok {
		record, err := api.ParseRecord(key, value)
		known = api.Entry{Key: key, Record: record, Err: err}
		s.parsed.Add([2]string{key, value}, known)
	}
	return known.(api.Entry)
}

func countRecords(pv *PV) (count int) {
	for key := range pv.Annotations {
		if strings.HasPrefix(key, api.RecordPrefix) {
			count++
		}
	}
	return count
}

func (s *Codec) fromPV(pv *PV, named bool) model.PV {
	state := model.PV{Name: pv.Name, Version: pv.ResourceVersion, HasFinalizer: s.hasFinalizer(pv), Deleting: pv.DeletionTimestamp != nil, ReferencedByVA: named}
	state.Retiring = state.Deleting || pv.Spec.CSI == nil && pv.Annotations[annotationMigratedTo] != s.driver
	_, held := pv.Annotations[api.AnnotationHeld]
	_, dated := pv.Annotations[api.AnnotationAttachedSince]
	state.HasStaleAnnotations = (held || dated) && countRecords(pv) == 0
	return state
}

func (s *Codec) addRecords(snapshot *model.Snapshot, pv *PV, state model.PV) {
	base := model.Attachment{Key: model.Key{Name: pv.Name}, State: model.Leftover, PV: pv.Name, Version: pv.ResourceVersion}
	leftover := base
	if allowed, _ := api.Allowed(pv.Annotations); allowed { // a value that is not understood is no override
		leftover.Allowed = countRecords(pv) == 0
	}
	if state.HasStaleAnnotations || state.Retiring && state.HasFinalizer || leftover.Allowed {
		snapshot.Attachments = append(snapshot.Attachments, leftover)
	}
	base.Shared = countRecords(pv) > 1
	for key, value := range pv.Annotations {
		if presumed := strings.HasPrefix(key, api.PresumedPrefix); presumed || strings.HasPrefix(key, api.RecordPrefix) {
			// The note of a presumed detach holds nothing, so one that cannot be read, or is another PV's, is passed over.
			if a := s.fromRecord(base, pv, s.entry(key, value), presumed); !presumed || a.State != model.Unreadable && s.entry(key, value).Record.VolumeUID == pv.UID {
				snapshot.Attachments = append(snapshot.Attachments, a)
			}
		}
	}
}

func (s *Codec) fromRecord(a model.Attachment, pv *PV, entry api.Entry, presumed bool) model.Attachment {
	record := entry.Record
	a.Key.Annotation = entry.Key
	a.Target, _ = volume.Kept(s.driver, pv, record) // the PV was found by its handle
	switch {
	case entry.Err != nil:
		a.State, a.Err = model.Unreadable, entry.Err.Error()
		return a
	case presumed:
		a.State, a.HasDetachIntent = model.Presumed, record.Detaching
	case record.VolumeUID != pv.UID:
		a.State, a.HasDetachIntent = model.Foreign, record.Detaching
	case record.Detaching:
		a.State = model.Detaching
	default:
		a.State = model.Kept
	}
	a.Key.UID, a.CreatedAt, a.Since, a.CurrentID = record.AttachmentUID, record.Time.Time, record.Time.Time, s.idIn(s.objects.CSINode(record.Node))
	a.WasAttached, a.Publishing, a.StoredObservations = !record.Publishing, record.Publishing, record.Observations
	if a.AttachedSince = volume.KeptSince(pv, record); presumed {
		a.AttachedSince = a.Since // a volume that shows again was attached after that
	}
	if a.State == model.Foreign {
		a.Key.UID = "" // the attachment that this process may have had is orphaned, and not continued
	}
	readHold(&a, pv)
	_, err := s.source(&a, nil, pv)
	a.PublishError = textOf(err)
	return a
}

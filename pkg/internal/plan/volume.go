package plan

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// attachment is what the API server says of one, and what this process knows. Each part is declared in the file of its rules.
type attachment struct {
	model.Attachment
	work       executionState
	attach     attachState
	detach     detachState
	unpublish  unpublishState
	repair     repairState
	drift      driftState
	probes     probeHistory
	recreate   recreateState
	warning    lastWarning
	suppressed suppressedError
	denied     deniedWrites
	timing     timing
	stale      staleVAState
	removal    podRemovalState
	takeover   takeover
	// foundAttached is true if a probe has shown the volume on the node of a VA that is not attached yet, so that it may be mounted already.
	// foundDetached is true if one before a Publish had not, so that the VA's own Publish is the cause.
	foundAttached, foundDetached bool
	// mountsBeforeRepair existed when the last repair ended, and so are not of the present attachment.
	mountsBeforeRepair []podMount
	// overrideUnusedSince is when the allow annotation was first seen with no detach pending, or zero.
	overrideUnusedSince time.Time
	// usage is the last read of the node and its pods that was not made for the gate. searchedForMarks says that one has looked for marked pods.
	usage            gate.VolumeUsage
	searchedForMarks bool
}

// volume is all that is known of one volume handle.
type volume struct {
	id          model.VolumeID
	attachments []*attachment
	pvs         []model.PV
	// inDoubt has the calls that may still land. A map would cost a kilobyte for each volume.
	inDoubt   []*inDoubtCalls
	placement placement
	// markedNodes has the nodes on which a pod may be marked. A pod can outlive its VA, and the next VA inherits this.
	markedNodes []string
	// changed has the VAs that the caches have changed since syncVolume, or model.AllAttachments.
	changed []string
	// singleNode says that a holder or an asker allows one node only.
	singleNode bool
	// busy has the attachments with a step under way, or a write in doubt.
	busy []*attachment
	// byID has the attachments again, in the order of their node IDs.
	byID []*attachment
}

// applySnapshot brings the volume up to date, or only its VAs of one name. Each attachment keeps what is known of it, as far as that still holds.
func (p *Planner) applySnapshot(v *volume, name string, now time.Time) {
	s := p.env.Snapshot(v.id, name)
	if name != model.AllAttachments && !slices.EqualFunc(s.PVs, v.pvs, func(a, b model.PV) bool { return a.Version == b.Version }) {
		// The cache is ahead of its news. A write names the PV's version, and so must rest on that version's records.
		name, s = model.AllAttachments, p.env.Snapshot(v.id, model.AllAttachments)
	}
	before := filter(v.listByName(model.Key{Name: name}), func(a *attachment) bool { return a.State != model.Leftover })
	if name == model.AllAttachments {
		before = slices.Clone(v.attachments)
	}
	v.pvs = s.PVs
	p.replaceAttachments(v, before, func() (after []*attachment) {
		missing := make(map[model.Key]*attachment, len(before))
		for _, a := range before {
			missing[a.Key] = a
		}
		for _, stored := range s.Attachments {
			a := missing[stored.Key]
			if delete(missing, stored.Key); a != nil {
				a.update(stored, now)
			} else {
				stored.Observations = stored.StoredObservations
				a = &attachment{Attachment: stored, drift: driftState{since: now}, timing: timing{since: now, wasHeld: stored.Held != ""}}
			}
			after = append(after, a)
		}
		return append(after, filter(before, func(a *attachment) bool { return missing[a.Key] != nil && a.becomeOrphan(s, now) })...)
	})
}

func (a *attachment) update(stored model.Attachment, now time.Time) {
	if stored.State == model.Asked && a.MayBeAttached() && a.Err == "" && !a.work.releasing {
		// Another writer has stripped the VA, and a Publish may have been made.
		stored.State, stored.Target = model.Attaching, a.Target
	}
	old := a.Attachment
	a.Attachment, a.AttachedSince, a.Observations = stored, old.AttachedSince, old.Observations
	if a.StoredObservations.RestoreCutoff.After(old.StoredObservations.RestoreCutoff.Time) {
		a.applyStoredRestore(now)
	}
	switch {
	case a.hasFollowedNodeID(old):
		a.resetState(now)
		a.probes, a.drift.listed = probeHistory{}, false // they were about the former ID
	case old.IsActiveVA() != a.IsActiveVA(), old.State == model.Orphaned, old.MayBeAttached() && !a.MayBeAttached(), old.State == model.Attaching && old.HasNodeIDChanged() != a.HasNodeIDChanged():
		a.resetState(now)
	case old.WasAttached != a.WasAttached && a.IsVA():
		a.attach, a.work.calls, a.repair, a.drift = attachState{}, callState{at: a.work.calls.at}, repairState{}, driftState{since: now}
		a.takeover.publishContext = nil
	case old.Allowed != a.Allowed, old.CurrentID != a.CurrentID, old.Err != a.Err, old.PublishError != a.PublishError, old.Shared != a.Shared && a.IsVA():
		// What its waits rest on has changed.
		a.work.supersede()
		a.detach.hold.requireRecheck()
		a.attach.requireReread(a.PublishError != "")
	}
	if old.PVMissing != a.PVMissing {
		a.usage = gate.VolumeUsage{} // pods' claims went by their names
	}
}

// resetState forgets all that belonged to the attachment's former purpose.
func (a *attachment) resetState(now time.Time) {
	old := *a
	*a = attachment{Attachment: old.Attachment, probes: old.probes, drift: driftState{since: now, listed: old.drift.listed}, timing: timing{since: now}}
	a.foundAttached, a.foundDetached = old.foundAttached && a.MayBeAttached(), old.foundDetached && a.MayBeAttached()
	a.takeover.unpublishAttempted = old.takeover.unpublishAttempted && a.MayBeAttached()
	a.work = executionState{running: old.work.running, writeInDoubt: old.work.writeInDoubt && a.State != model.Orphaned, calls: callState{at: old.work.calls.at}}
	if a.work.supersede(); old.attach.phase == published && a.State == model.Deleted && !a.WasAttached {
		a.attach = old.attach
	}
}

// replaceAttachments puts what a change returns in the place of some attachments, and keeps true what is derived from them.
// It does not look at the others of a shared volume.
func (p *Planner) replaceAttachments(v *volume, before []*attachment, change func() []*attachment) {
	nodes, ids, replaced := sets.New[string](), sets.New[string](), sets.New[*model.Attachment]()
	for _, a := range before {
		nodes.Insert(a.Node)
		replaced.Insert(&a.Attachment)
		v.attachments, v.byID, v.busy = remove(v.attachments, a), remove(v.byID, a), remove(v.busy, a)
	}
	after, placed := change(), []*model.Attachment{}
	for _, a := range after {
		nodes.Insert(a.Node)
		ids.Insert(a.NodeID)
		placed = append(placed, &a.Attachment)
		v.attachments = insert(v.attachments, a, compareAttachments)
		v.byID = insert(v.byID, a, func(a, b *attachment) int { return cmp.Or(cmp.Compare(a.NodeID, b.NodeID), compareAttachments(a, b)) })
		v.updateBusy(a)
	}
	for node := range nodes {
		placed = append(placed, filter(p.Node(node).Volumes[v.id], func(a *model.Attachment) bool { return !replaced.Has(a) })...)
	}
	slices.SortFunc(placed, compareByKey)
	p.IndexAttachments(v.id, nodes.UnsortedList(), placed)
	for id := range ids {
		propagateAttachedSince(v.listByNodeID(id))
		shareObservations(v.listByNodeID(id))
		sharePublishContext(v.listByNodeID(id))
	}
	if v.singleNode {
		after = v.attachments
	}
	v.singleNode = slices.ContainsFunc(after, func(a *attachment) bool { return (a.MayBeAttached() || a.IsActiveVA()) && !a.MultiNode })
}

// compareAttachments keeps a wait from naming one holder and then another.
func compareAttachments(a, b *attachment) int { return compareByKey(&a.Attachment, &b.Attachment) }

func compareByKey(a, b *model.Attachment) int {
	return cmp.Or(compareKeyNames(a.Key, b.Key), cmp.Compare(a.State, b.State), cmp.Compare(a.Key.UID, b.Key.UID))
}

func compareKeyNames(a, b model.Key) int {
	return cmp.Or(cmp.Compare(a.Annotation, b.Annotation), cmp.Compare(a.Name, b.Name))
}

// propagateAttachedSince makes each attachment of one machine as old as any other that stands for the same.
func propagateAttachedSince(all []*attachment) {
	for _, a := range all {
		for _, o := range all {
			if o.MayBeAttached() && o.State != model.Foreign && o.Node == a.Node && o.AttachedSince.Before(a.AttachedSince) {
				a.AttachedSince = o.AttachedSince
			}
		}
	}
}

// updateBusy keeps busy true of one of the volume's attachments.
func (v *volume) updateBusy(a *attachment) {
	if v.busy = remove(v.busy, a); a.work.running != Wait || a.work.writeInDoubt {
		v.busy = insert(v.busy, a, compareAttachments)
	}
}

func (v *volume) listByNodeID(nodeID string) []*attachment {
	return equalRange(v.byID, func(a *attachment) int { return cmp.Compare(a.NodeID, nodeID) })
}

// listByName returns the attachments whose keys differ from this one in the UID at most.
func (v *volume) listByName(key model.Key) []*attachment {
	return equalRange(v.attachments, func(a *attachment) int { return compareKeyNames(a.Key, key) })
}

// findPV returns the named PV, if it is the volume's.
func (v *volume) findPV(name string) (model.PV, bool) {
	pv := find(v.pvs, func(pv model.PV) bool { return pv.Name == name })
	return pv, pv.Name != ""
}

// find returns the first that matches, or the zero value.
func find[T any](all []T, match func(T) bool) (first T) {
	if i := slices.IndexFunc(all, match); i >= 0 {
		return all[i]
	}
	return first
}

// filter returns a copy with those that match.
func filter[T any](all []T, match func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(each T) bool { return !match(each) })
}

func insert[T any](sorted []T, one T, compare func(a, b T) int) []T {
	at, _ := slices.BinarySearchFunc(sorted, one, compare)
	return slices.Insert(sorted, at, one)
}

func remove[T comparable](all []T, one T) []T {
	if at := slices.Index(all, one); at >= 0 {
		return slices.Delete(all, at, at+1)
	}
	return all
}

func equalRange[T any](sorted []T, compare func(T) int) []T {
	first := sort.Search(len(sorted), func(i int) bool { return compare(sorted[i]) >= 0 })
	return sorted[first:sort.Search(len(sorted), func(i int) bool { return compare(sorted[i]) > 0 })]
}

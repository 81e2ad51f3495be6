package sim

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

// nameOf is how a story names an attachment, or the named PV.
func (w *World) nameOf(a *model.Attachment, pv string) string {
	kind := "record"
	switch {
	case pv != "" || a.State == model.Leftover || a.State == model.Unreadable:
		return cmp.Or(pv, a.PV)
	case a.IsVA():
		kind = "va"
	case a.State == model.Orphaned:
		kind = "orphan"
	case a.State == model.Presumed:
		kind = "note"
	}
	p := w.PlaceOf(a)
	return kind + " " + w.At(p.V, p.N).String()
}

// phrase collects the parts of a line.
type phrase []string

func (p *phrase) add(holds bool, format string, args ...any) {
	if holds {
		*p = append(*p, fmt.Sprintf(format, args...))
	}
}

func (p phrase) between(before, after string) string {
	if len(p) == 0 {
		return ""
	}
	return before + strings.Join(p, ", ") + after
}

var lanes = map[plan.Lane]string{
	plan.Attaches: "attaches", plan.Detaches: "detaches", plan.Holds: "holds", plan.Probes: "probes", plan.Unwanted: "unwanted", plan.Volumes: "volumes", plan.Upkeep: "upkeep",
}

func podNames(pods []gate.Pod) string {
	return strings.Join(mapped(pods, func(pod gate.Pod) string { return string(pod.UID) }), " ")
}

func describeNotice(n model.Notice) string {
	var parts phrase
	parts.add(len(n.Pods) > 0, "also on %s", podNames(n.Pods))
	parts.add(n.Mounted, "counts as in use")
	return "event " + string(n.Event) + parts.between(" (", ")") + ": " + n.Message
}

func (w *World) describeStep(step plan.Step) string {
	var how, what phrase
	how.add(true, "%s", lanes[step.Lane])
	how.add(step.Background, "background")
	how.add(step.ByName, "by name")
	how.add(step.Brief, "brief")
	how.add(step.WithProbe, "with a probe")
	how.add(step.RenamedNode != "", "also node %s", step.RenamedNode)
	switch step.Action {
	case plan.Read:
		how.add(step.VerifiedPodUID != "" && step.ForGate, "trusts %s", step.VerifiedPodUID)
	case plan.Probe, plan.Reread, plan.Remake, plan.Delete:
	case plan.Publish:
		what.add(true, "to %s", step.Of.NodeID)
	case plan.Unpublish:
		what.add(true, "from %s", step.Of.NodeID)
		what.add(step.Held != "", "held as %s", step.Held)
		what.add(step.Permit.Cleanup != "", "%s", step.Permit.Cleanup)
		what.add(true, "on %q", step.Permit.Evidence)
	case plan.Remind, plan.MarkPods, plan.UnmarkPods, plan.Evict, plan.RemovePod:
		what.add(true, "%s", podNames(step.Pods))
		what.add(step.AddDeadMountTaint, "closing the node")
	default:
		what = w.changeOf(step).describe(step)
	}
	return step.Action.String() + how.between(" [", "]") + what.between(" ", "")
}

func (c *change) describe(step plan.Step) (what phrase) {
	switch {
	case c.err != nil:
		return nil
	case step.Action == plan.ShowError:
		what.add(true, "%sError: %s", map[bool]string{false: "attach", true: "detach"}[step.Problem.Detach], step.Problem.Text)
		what.add(step.Problem.Code != 0, "code %d", step.Problem.Code)
		return what
	case c.Status != nil:
		what.add(step.Action == plan.MarkAttached && len(step.PublishContext) == 0, "with no publish context")
		return what
	}
	var annotations map[string]string
	if c.VA != nil {
		annotations = c.VA.Annotations
	} else {
		annotations = c.PV.Annotations
	}
	what.add(c.Edit.RemoveFinalizer != "", "-finalizer")
	for _, key := range slices.Sorted(slices.Values(c.Edit.Unset)) {
		_, had := annotations[key]
		_, stays := c.Edit.Set[key]
		what.add(had && !stays, "-%s", shortKey(key))
	}
	for _, key := range slices.Sorted(maps.Keys(c.Edit.Set)) {
		value := c.Edit.Set[key]
		what.add(annotations[key] != value, "+%s%s", shortKey(key), shortValue(key, value))
	}
	return what
}

var hashed = regexp.MustCompile(`^.*/|-[0-9a-f]{8,}$`)

func shortKey(key string) string { return hashed.ReplaceAllString(key, "") }

func shortValue(key, value string) string {
	var parts phrase
	if record, err := api.ParseRecord(key, value); err == nil {
		parts.add(true, "%s", record.NodeID)
		parts.add(!record.AttachedSince.IsZero(), "since %s", record.AttachedSince.Sub(Epoch))
		parts.add(record.Publishing, "publishing")
		parts.add(record.Detaching, "detaching")
		return append(parts, describeObservations(record.Observations)...).between("(", ")")
	}
	if observations, err := api.ParseObservations(value); err == nil && key == api.AnnotationObservations {
		return describeObservations(observations).between("(", ")")
	}
	if saved, err := api.ParseSaved(value); err == nil {
		parts.add(!saved.MarksDetach, "marks no detach")
		return parts.between("(", ")")
	}
	if at, err := time.Parse(time.RFC3339, value); err == nil {
		parts.add(key == api.AnnotationAttachedSince && !at.IsZero(), "%s", at.Sub(Epoch))
		parts.add(at.IsZero(), "unknown")
		return parts.between("=", "")
	}
	return "=" + value
}

func describeObservations(o api.Observations) (parts phrase) {
	reference := o.ReferenceStatus
	parts.add(reference.Observed && reference.Heartbeat.IsZero(), "any heartbeat")
	parts.add(!reference.Heartbeat.IsZero(), "heartbeat after %s", reference.Heartbeat.Sub(Epoch))
	parts.add(reference.InUse, "was in use")
	parts.add(reference.OutOfServiceTaint || reference.ShutdownTaint, "was tainted")
	parts.add(!o.RestoreCutoff.IsZero(), "restore")
	parts.add(o.NodeRemovedInUse, "node removed in use")
	parts.add(o.ShutdownTaintStale, "stale shutdown taint")
	parts.add(o.ListedOnlyAfterStage, "listed only after stage")
	parts.add(o.Staged, "staged")
	parts.add(o.PodsMarked, "pods marked")
	return parts
}

func describeOutcome(f flight, o plan.Outcome) string {
	var what phrase
	switch node := o.Usage.Node; {
	case f.ending != Works && (f.step.Action != plan.Probe || o.Result != plan.Done):
		what.add(true, "%s", f.ending)
	case o.Result == plan.Stale:
		what.add(true, "%s", IsStale)
	case o.Result != plan.Done:
		what.add(true, "is refused with code %d", o.Problem.Code)
	case f.step.Action == plan.Probe, f.step.WithProbe:
		what.add(true, "%s", o.Probe.Result)
		what.add(o.Probe.VolumeNotFound, "no such disk")
		what.add(o.Probe.Detaching, "detaching")
		what.add(o.Probe.OtherNodeIDs != "", "on %s", o.Probe.OtherNodeIDs)
		what.add(o.Probe.Instance != "", "machine %s", o.Probe.Instance)
	case f.step.Action == plan.Read:
		what.add(!node.Known, "nothing")
		what.add(node.Ready, "Ready")
		what.add(node.KubeletReporting && !node.Ready, "not Ready")
		what.add(node.Exists && !node.KubeletReporting, "silent")
		what.add(node.Known && !node.Exists, "missing")
		what.add(node.InVolumesInUse, "lists it")
		for _, pod := range o.Usage.Pods {
			what.add(!pod.Started, "%s waits", pod.UID)
			what.add(pod.Started && !pod.Terminating, "%s runs", pod.UID)
			what.add(pod.Terminating, "%s terminates", pod.UID)
		}
	}
	return what.between(" => ", "")
}

// story is the output of one command. A line that comes again is counted where it first came.
type story struct {
	lines []line
}

type line struct {
	about, text string
	first, last time.Duration
	count       int
}

var vaName = regexp.MustCompile(`(csi-[0-9a-f]{4})[0-9a-f]{60}`)

func (s *story) add(at time.Duration, about, text string) {
	text = vaName.ReplaceAllString(text, "$1")
	i := slices.IndexFunc(s.lines, func(l line) bool { return l.about == about && l.text == text })
	if i < 0 {
		i, s.lines = len(s.lines), append(s.lines, line{about: about, text: text, first: at})
	}
	s.lines[i].last = at
	s.lines[i].count++
}

func (s *story) flush(out *strings.Builder) {
	for _, l := range s.lines {
		fmt.Fprintf(out, "%s%-7s %s", indent, l.first.Round(100*time.Millisecond), strings.TrimPrefix(l.about+": "+l.text, ": "))
		if l.count > 1 {
			fmt.Fprintf(out, "  (%d times, the last at %s)", l.count, l.last.Round(100*time.Millisecond))
		}
		out.WriteByte('\n')
	}
	s.lines = nil
}

package plugin

import (
	"cmp"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
)

type explainResult struct {
	Waiting []*diagnose.Wait `json:"waiting"`
	Items   []explanation    `json:"items"`
	// Notes are what concerns no single attachment, and no cause has said.
	Notes []string `json:"notes,omitempty"`
	// verdict is for a target that has no cause.
	verdict string
	now     time.Time
}

type explanation struct {
	*diagnose.Item
	Evidence []string `json:"evidence"`
	// Next is the planner's next step.
	Next     string `json:"next,omitempty"`
	EndsWhen string `json:"endsWhen,omitempty"`
	Override string `json:"override,omitempty"`
}

func (s *session) explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "explain " + targetUsage,
		Short:             "Say why a pod or a volume is stuck, who has to act, and on what evidence",
		ValidArgsFunction: s.completeTarget,
		Args:              cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			inv, err := s.inventory(cmd.Context(), "")
			if err != nil {
				return err
			}
			m, err := s.target(cmd.Context(), inv, args)
			if err != nil {
				return err
			}
			r := explainResult{Waiting: m.waits(inv), Items: []explanation{}, now: inv.Now}
			warnings := slices.Concat(inv.Warnings, s.quoteWarnings(cmd.Context(), inv.Now, r.Waiting, m.items))
			for _, i := range m.items {
				r.Items = append(r.Items, explain(inv, i))
			}
			r.addNotes(inv, m)
			r.judge(inv, m)
			for _, warning := range warnings {
				r.Notes = append(r.Notes, "warning: "+warning)
			}
			return s.show(cmd.OutOrStdout(), r)
		},
	}
	s.addAllNamespaces(cmd, "Look for the pod or claim in every namespace")
	return cmd
}

func explain(inv *diagnose.Inventory, i *diagnose.Item) explanation {
	e := explanation{Item: i, Evidence: evidence(inv, i), Next: i.Step}
	if i.Cause != nil {
		e.EndsWhen = i.Cause.Next
	}
	switch {
	case i.Allowed, !isDetachPending(inv, i):
	case isAdoptedRecord(i):
		e.Override = "kubectl holdfast allow --force pv/" + i.Volume
	case i.State == diagnose.Held:
		e.Override = "kubectl holdfast allow va/" + i.VolumeAttachment
	case i.State == diagnose.Kept:
		e.Override = "kubectl holdfast allow pv/" + i.Volume
	}
	return e
}

func (r *explainResult) causes() (causes []diagnose.Cause) {
	for _, w := range r.Waiting {
		for _, c := range w.Causes {
			causes = append(causes, c.Cause)
		}
	}
	for _, e := range r.Items {
		if e.Cause != nil {
			causes = append(causes, *e.Cause)
		}
	}
	return causes
}

func (r *explainResult) addNotes(inv *diagnose.Inventory, m match) {
	for _, pod := range inv.Pods {
		if dead, ok := inv.DeadMountOf(pod); ok && m.concerns(dead.Pod, dead.Node, dead.Volumes) {
			r.Notes = append(r.Notes, dead.String())
		}
	}
	r.Notes = append(r.Notes, m.notes...)
	causes := r.causes()
	for _, d := range inv.Drivers(func(d *diagnose.Driver) bool {
		return slices.ContainsFunc(m.volumes, func(id diagnose.VolumeID) bool { return id.Driver == d.Name })
	}) {
		for _, alert := range d.Alerts() {
			if !slices.ContainsFunc(causes, func(c diagnose.Cause) bool { return c.Reason == alert.Reason }) {
				r.Notes = append(r.Notes, alert.Text)
			}
		}
	}
}

func (r *explainResult) judge(inv *diagnose.Inventory, m match) {
	switch {
	case len(r.causes()) > 0:
	case len(inv.Unread) > 0:
		r.verdict = "No cause was found, but not all could be checked."
	case len(r.Notes) > 0:
	case m.pod != nil:
		r.verdict = "The pod waits for no volume that needs an attach."
	case len(r.Items) == 0:
		r.verdict = "There is no attachment, and no pod waits for one."
	default:
		r.verdict = "It is at rest: attached, and no pod waits for it."
	}
}

func (r explainResult) print(w io.Writer) {
	p, said := paragraphs{w: w}, map[[2]string]bool{}
	field := func(name, value string) {
		if value != "" {
			printRow(w, "  "+name, value)
		}
	}
	cause := func(claim string, c diagnose.Cause) {
		key := [2]string{c.Message, c.Next}
		if said[key] {
			field("Cause:", string(c.Reason)+", as above")
			return
		}
		said[key] = true
		field("Cause:", c.String())
		field("Claim:", claim)
		field("Who:", string(c.Who))
		field("Next:", c.Next)
	}
	for _, wait := range r.Waiting {
		printLine(p.next(), "Pod %s has waited for %s, on %s", wait.Pod, diagnose.Span(wait.Since, r.now), cmp.Or(wait.Node, "no node"))
		for _, c := range wait.Causes {
			cause(c.Claim, c.Cause)
		}
	}
	if r.verdict != "" {
		p.lines(r.verdict)
	}
	// With no cause to tell, the notes are the news.
	notesFirst := len(r.causes()) == 0
	if notesFirst {
		p.lines(r.Notes...)
	}
	for _, e := range r.Items {
		printLine(p.next(), "%s", e.Title())
		if e.Cause != nil {
			cause("", *e.Cause)
		}
		field("State:", string(e.State))
		field("Reason:", cmp.Or(string(e.Reason), string(e.Trouble)))
		field("Age:", diagnose.Span(e.Since, r.now))
		field("Claim:", e.Claim)
		field("Handle:", e.VolumeHandle)
		field("Attachment:", e.VolumeAttachment)
		label := "Evidence:"
		for _, line := range e.Evidence {
			field(label, line)
			label = " "
		}
		if e.Override != "" {
			field("Override:", e.Override+" skips every check, even if the disk is in use")
		}
	}
	if !notesFirst {
		p.lines(r.Notes...)
	}
}

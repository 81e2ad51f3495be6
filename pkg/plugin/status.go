package plugin

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
)

type statusResult struct {
	Waiting  []*diagnose.Wait     `json:"waiting"`
	Items    []*diagnose.Item     `json:"items"`
	Pods     []diagnose.DeadMount `json:"pods"`
	Drivers  []*diagnose.Driver   `json:"drivers"`
	Warnings []string             `json:"warnings,omitempty"`
	wide     bool
	now      time.Time
}

func (s *session) statusCommand() *cobra.Command {
	var (
		only  string
		watch bool
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List the pods that wait for a volume, and all else that is not at rest; with -n, for one namespace",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if only = strings.TrimSpace(only); watch {
				return s.watchStatus(cmd, only)
			}
			r, err := s.status(cmd.Context(), only)
			if err != nil {
				return err
			}
			return s.show(cmd.OutOrStdout(), r)
		},
	}
	s.addAllNamespaces(cmd, "List all namespaces, as without -n")
	s.addDriver(cmd, &only, "List this driver only")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "Print the status again whenever it changes")
	return cmd
}

func (s *session) status(ctx context.Context, only string) (statusResult, error) {
	namespace := s.givenNamespace()
	inv, err := s.inventory(ctx, namespace)
	if err != nil {
		return statusResult{}, err
	}
	if only != "" {
		if !inv.Knows(only) && len(inv.Warnings) == 0 {
			return statusResult{}, noSuchDriver(only)
		}
		inv.Driver(only).Expected = true
	}
	served := sets.New[string]()
	for name, pv := range inv.PVs {
		if ref := pv.Spec.ClaimRef; ref != nil && ref.Namespace == namespace {
			served.Insert(inv.IDOf(name).Driver)
		}
	}
	chosen := func(id diagnose.VolumeID) bool { return cmp.Or(only, id.Driver) == id.Driver }
	r := statusResult{Waiting: []*diagnose.Wait{}, Pods: []diagnose.DeadMount{}, wide: s.output.format == "wide", now: inv.Now}
	r.Items = inv.Where(func(i *diagnose.Item) bool {
		return i.Cause != nil && chosen(i.ID()) && (namespace == "" || strings.HasPrefix(i.Claim, namespace+"/"))
	})
	r.Drivers = inv.Drivers(func(d *diagnose.Driver) bool {
		return cmp.Or(only, d.Name) == d.Name && (namespace == "" || served.Has(d.Name))
	})
	for _, w := range inv.Waits {
		if slices.ContainsFunc(w.Volumes, chosen) {
			r.Waiting = append(r.Waiting, w)
		}
	}
	for _, pod := range inv.Pods {
		if dead, ok := inv.DeadMountOf(pod); ok && slices.ContainsFunc(dead.Volumes, chosen) {
			r.Pods = append(r.Pods, dead)
		}
	}
	r.Warnings = slices.Concat(inv.Warnings, s.quoteWarnings(ctx, inv.Now, r.Waiting, r.Items))
	return r, nil
}

func noSuchDriver(name string) error {
	return fmt.Errorf("--driver: no CSIDriver, volume or sidecar has the name %q", name)
}

func (r statusResult) print(w io.Writer) {
	var unled, remarks []string
	for _, d := range r.Drivers {
		for _, alert := range d.Alerts() {
			if alert.Reason == diagnose.NoAttacher || alert.Reason == diagnose.OtherAttacher {
				unled = append(unled, alert.Text)
			} else {
				remarks = append(remarks, alert.Text)
			}
		}
	}
	for _, pod := range r.Pods {
		remarks = append(remarks, pod.String())
	}
	for _, warning := range r.Warnings {
		remarks = append(remarks, "warning: "+warning)
	}
	p := paragraphs{w: w}
	p.lines(unled...)
	if len(r.Waiting) > 0 {
		r.printWaits(p.next())
	}
	if len(r.Items) > 0 {
		r.printItems(p.next())
	}
	if len(unled)+len(r.Waiting)+len(r.Items) == 0 {
		p.lines("No detach is held, and no attachment is kept.")
	}
	p.lines(remarks...)
	if len(r.Waiting)+len(r.Items) > 0 {
		p.lines("For what to do next: kubectl holdfast explain -n NAMESPACE pod/NAME, or pv/NAME")
	}
}

func (r statusResult) printWaits(w io.Writer) {
	printRow(w, "WAITING POD", "NODE", "REASON", "WHO", "AGE", "CAUSE")
	for _, wait := range r.Waiting {
		c := wait.Causes[0]
		printRow(w, wait.Pod, wait.Node, string(c.Reason), string(c.Who), diagnose.Span(wait.Since, r.now), c.String())
	}
}

func (r statusResult) printItems(w io.Writer) {
	columns := 6
	if r.wide {
		columns = 9
	}
	printRow(w, []string{"VOLUME", "CLAIM", "NODE", "STATE", "REASON", "AGE", "DRIVER", "HANDLE", "CAUSE"}[:columns]...)
	for _, i := range r.Items {
		reason := cmp.Or(diagnose.Reason(i.Reason), i.Trouble, i.Cause.Reason)
		if reason == diagnose.Repairing && i.Cause.Reason == diagnose.NodeLost { // a terminated machine drops its volumes, and no repair will come
			reason = diagnose.NodeLost
		}
		printRow(w, []string{
			cmp.Or(i.Volume, i.VolumeAttachment), i.Claim, i.Node, string(i.State), string(reason), diagnose.Span(i.Since, r.now),
			i.Driver, i.VolumeHandle, i.Cause.String(),
		}[:columns]...)
	}
}

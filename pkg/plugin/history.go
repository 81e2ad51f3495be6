package plugin

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
)

type historyResult struct {
	// Entries are oldest first.
	Entries []historyEntry `json:"entries"`
	// Summary is there if no target is.
	Summary  []*historyTotal `json:"summary,omitempty"`
	Warnings []string        `json:"warnings,omitempty"`
	wide     bool
}

type historyEntry struct {
	Driver string `json:"driver"`
	Volume string `json:"volume"`
	Claim  string `json:"claim,omitempty"`
	api.HistoryEntry
}

type historyTotal struct {
	Driver  string `json:"driver"`
	Event   string `json:"event"`
	Reason  string `json:"reason,omitempty"`
	Count   int    `json:"count"`
	Volumes int    `json:"volumes"`
	// Last is the latest time, and LastVolume whose that was.
	Last       time.Time `json:"last"`
	LastVolume string    `json:"lastVolume"`
}

func (s *session) historyCommand() *cobra.Command {
	var only, since string
	cmd := &cobra.Command{
		Use:               "history [" + targetUsage + "]",
		Short:             "Say what out of the ordinary has happened to a volume; with no target, sum that up for each driver",
		ValidArgsFunction: s.completeTarget,
		Args:              cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			inv, err := s.catalog(cmd.Context())
			if err != nil {
				return err
			}
			filter := historyFilter{driver: strings.TrimSpace(only)}
			if filter.since, err = parseSince(since, inv.Now); err != nil {
				return err
			}
			if filter.driver != "" && !inv.Knows(filter.driver) && !s.fleet(cmd.Context()).Has(filter.driver) {
				return noSuchDriver(filter.driver)
			}
			if len(args) == 0 {
				filter.namespace = s.givenNamespace()
			} else if filter.match, err = s.target(cmd.Context(), inv, args); err != nil {
				return err
			}
			r := filter.read(inv, len(args) > 0 && filter.node == "")
			if r.wide = s.output.format == "wide"; len(args) == 0 {
				r.sumUp()
			}
			return s.show(cmd.OutOrStdout(), r)
		},
	}
	s.addAllNamespaces(cmd, "Look in every namespace")
	s.addDriver(cmd, &only, "List this driver only")
	cmd.Flags().StringVar(&since, "since", "", "Leave out what is older: a duration such as 90m, 12h or 7d, a date, or an RFC 3339 time")
	return cmd
}

func parseSince(value string, now time.Time) (time.Time, error) {
	if value = strings.TrimSpace(value); value == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if at, err := time.Parse(layout, strings.ToUpper(value)); err == nil {
			return at, nil
		}
	}
	count, inDays := strings.CutSuffix(strings.ToLower(value), "d")
	if days, err := strconv.ParseUint(count, 10, 16); inDays && err == nil {
		return now.AddDate(0, 0, -int(days)), nil
	}
	if length, err := time.ParseDuration(strings.ToLower(value)); err == nil && length > 0 {
		return now.Add(-length), nil
	}
	return time.Time{}, fmt.Errorf("--since is %q, but must be a duration such as 12h or 7d, a date such as 2026-01-02, or an RFC 3339 time", value)
}

// historyFilter lets all through that its fields do not narrow.
type historyFilter struct {
	match
	driver, namespace string
	since             time.Time
}

func (f historyFilter) read(inv *diagnose.Inventory, ofVolumes bool) historyResult {
	r, cutShort := historyResult{Entries: []historyEntry{}}, 0
	for _, name := range slices.Sorted(maps.Keys(inv.PVs)) {
		pv, id, claim := inv.PVs[name], inv.IDOf(name), ""
		if ref := pv.Spec.ClaimRef; ref != nil {
			claim = ref.Namespace + "/" + ref.Name
		}
		if ofVolumes && !slices.Contains(f.volumes, id) || cmp.Or(f.driver, id.Driver) != id.Driver || f.namespace != "" && !strings.HasPrefix(claim, f.namespace+"/") {
			continue
		}
		history, err := api.ParseHistory(pv.Annotations)
		if err != nil {
			r.Warnings = append(r.Warnings, fmt.Sprintf("the history of %s is unknown, because it is %v", name, err))
		}
		if history.Dropped > 0 && len(history.Entries) > 0 && history.Entries[0].Latest().After(f.since) {
			cutShort++
		}
		for _, e := range history.Entries {
			if !e.Latest().Before(f.since) && cmp.Or(f.node, e.Node) == e.Node {
				r.Entries = append(r.Entries, historyEntry{id.Driver, name, claim, e})
			}
		}
	}
	if cutShort > 0 {
		r.Warnings = append(r.Warnings, fmt.Sprintf("older entries have made room in %d of these histories", cutShort))
	}
	slices.SortStableFunc(r.Entries, func(a, b historyEntry) int { return a.Latest().Compare(b.Latest()) })
	return r
}

func (r *historyResult) sumUp() {
	totals, counted := map[[3]string]*historyTotal{}, sets.New[[3]string]()
	for _, e := range r.Entries {
		key := [3]string{e.Driver, e.Event, e.Reason}
		if totals[key] == nil {
			totals[key] = &historyTotal{Driver: e.Driver, Event: e.Event, Reason: e.Reason}
			r.Summary = append(r.Summary, totals[key])
		}
		t := totals[key]
		t.Count, t.Last, t.LastVolume = t.Count+e.Times(), e.Latest(), e.Volume
		if volume := [3]string{e.Volume, e.Event, e.Reason}; !counted.Has(volume) {
			counted.Insert(volume)
			t.Volumes++
		}
	}
	slices.SortStableFunc(r.Summary, func(a, b *historyTotal) int {
		return cmp.Or(cmp.Compare(a.Driver, b.Driver), cmp.Compare(b.Count, a.Count))
	})
}

func (r historyResult) print(w io.Writer) {
	p := paragraphs{w: w}
	if len(r.Entries) == 0 {
		p.lines("Nothing out of the ordinary is recorded.")
	}
	if len(r.Summary) > 0 {
		printRow(p.next(), "DRIVER", "EVENT", "REASON", "TIMES", "VOLUMES", "LAST", "LAST VOLUME")
		for _, t := range r.Summary {
			printRow(w, t.Driver, t.Event, t.Reason, strconv.Itoa(t.Count), strconv.Itoa(t.Volumes), t.Last.UTC().Format(time.RFC3339), t.LastVolume)
		}
	}
	if len(r.Entries) > 0 && (r.wide || len(r.Summary) == 0) {
		printRow(p.next(), "TIME", "VOLUME", "NODE", "EVENT", "REASON", "EVIDENCE")
		for _, e := range r.Entries {
			if e.Times() > 1 {
				e.Message += fmt.Sprintf(" (%d times since %s)", e.Times(), e.Time.UTC().Format(time.RFC3339))
			}
			printRow(w, e.Latest().UTC().Format(time.RFC3339), e.Volume, e.Node, e.Event, e.Reason, e.Message)
		}
	}
	for _, warning := range r.Warnings {
		p.lines("warning: " + warning)
	}
}

package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

// mostListed keeps the report small.
const mostListed = 200

// AddPlanner adds what only the leader's planner knows. Equal knowledge makes an equal report, which is not written again.
func (r *Report) AddPlanner(p *plan.Planner, now time.Time) {
	methods := map[plan.Action]Method{plan.Publish: Publish, plan.Unpublish: Unpublish}
	r.Awaits, r.UnstoredRestoreCutoff = map[string]string{}, p.GetUnstoredRestoreCutoff()
	for s := range p.Statuses() {
		if s.WriteError != "" && (r.WriteError == "" || s.WriteError < r.WriteError) {
			r.WriteError = s.WriteError
		}
		if s.QuietError != "" {
			r.Quiet = append(r.Quiet, Quiet{UID: string(s.Key.UID), Error: s.QuietError})
		}
		if s.Awaits != "" && (s.Repairing || cmp.Or(s.AttachError, s.DetachError, s.QuietError) != "") {
			r.Awaits[string(s.Key.UID)] = string(s.Awaits)
		}
		if s.InSlowCall(now) {
			r.Calls = append(r.Calls, Call{Handle: s.Handle, Node: s.Node, Action: methods[s.Call], Since: s.CalledAt})
		}
	}
	for _, s := range p.ListUnaccounted() {
		r.Strays = append(r.Strays, Stray{PV: s.PV, Node: s.Node, NodeID: s.NodeID})
	}
	slices.SortFunc(r.Calls, func(a, b Call) int { return a.Since.Compare(b.Since) })
	slices.SortFunc(r.Quiet, func(a, b Quiet) int { return cmp.Compare(a.UID, b.UID) })
	r.Calls, r.Quiet, r.Strays = r.Calls[:min(mostListed, len(r.Calls))], r.Quiet[:min(mostListed/2, len(r.Quiet))], r.Strays[:min(mostListed, len(r.Strays))]
	for _, uid := range slices.Sorted(maps.Keys(r.Awaits))[min(mostListed, len(r.Awaits)):] {
		delete(r.Awaits, uid)
	}
	if census := p.GetNodeCounts(now); census.IsOutage() {
		r.Census = Census{Down: census.Unreachable, All: census.Total}
	}
}

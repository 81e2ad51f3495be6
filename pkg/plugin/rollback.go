package plugin

import (
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
)

// rollback says whether the stock sidecar could take over now without harm.
type rollback struct {
	Safe      bool     `json:"safe"`
	Obstacles []string `json:"obstacles"`
	// Unchecked says what could not be read.
	Unchecked string `json:"unchecked,omitempty"`
}

func checkRollback(inv *diagnose.Inventory, driver string) rollback {
	r, unchecked := rollback{Obstacles: []string{}}, []string{}
	for _, kind := range []diagnose.Kind{diagnose.Nodes, diagnose.CSINodes, diagnose.CSIDrivers} {
		if inv.Unread[kind] != nil {
			unchecked = append(unchecked, string(kind))
		}
	}
	if len(unchecked) > 0 {
		r.Unchecked = "the " + strings.Join(unchecked, " and the ") + ", which cannot be listed"
	}
	for _, name := range slices.Sorted(maps.Keys(inv.Nodes)) {
		for _, taint := range inv.Nodes[name].Spec.Taints {
			if observe.IsOurs(taint) || observe.IsClosing(taint) {
				r.Obstacles = append(r.Obstacles, "node "+name+": it has Holdfast's "+path.Base(taint.Key)+" taint, which nothing else would remove")
			}
		}
	}
	for _, i := range inv.Where(func(i *diagnose.Item) bool { return driver == "" || i.Driver == driver }) {
		_, saved := i.Object.GetAnnotations()[api.AnnotationSaved]
		_, remade := i.Object.GetAnnotations()[api.AnnotationRemade]
		current, why := inv.NodeID(i.Driver, i.Node), ""
		switch {
		case i.Record != "":
			why = "it is a kept attachment, which the stock sidecar would never detach"
		case i.State == diagnose.Held:
			why = "its detach is held as " + string(i.Reason) + ", and the stock sidecar would detach it at once"
		case remade && inv.Unread[diagnose.Nodes] == nil && !observe.NodeState(i.Node, inv.Nodes[i.Node], i.Target.UniqueName()).InVolumesAttached:
			why = "Holdfast made its VolumeAttachment, which the controller manager does not know of and would never delete"
		case saved && i.Volume != "" && inv.PVs[i.Volume] == nil:
			why = "its PersistentVolume is gone, without which the stock sidecar cannot detach it"
		case saved && current != "" && current != i.Target.NodeID:
			why = "its node has another ID now, and the stock sidecar would detach it from the wrong one"
		default:
			continue
		}
		r.Obstacles = append(r.Obstacles, i.Title()+": "+why)
	}
	for _, d := range inv.Drivers(func(d *diagnose.Driver) bool { return (driver == "" || d.Name == driver) && !d.FrozenUntil.IsZero() }) {
		r.Obstacles = append(r.Obstacles, d.Name+": its detaches are frozen, which the stock sidecar would not heed")
	}
	r.Safe = len(r.Obstacles)+len(unchecked) == 0
	return r
}

func (r rollback) print(w io.Writer) {
	switch {
	case r.Safe:
		printLine(w, "A rollback to the stock sidecar is safe now.")
	case len(r.Obstacles) == 0:
		printLine(w, "Whether a rollback to the stock sidecar is safe is unknown:")
	default:
		printLine(w, "A rollback to the stock sidecar is NOT safe now:")
	}
	for _, obstacle := range r.Obstacles {
		printLine(w, "  %s", obstacle)
	}
	if r.Unchecked != "" {
		printLine(w, "  not checked: %s", r.Unchecked)
	}
}

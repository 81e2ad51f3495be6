package e2e

import (
	"bufio"
	"io"
	"testing"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/test/simdriver"
	"github.com/holdfast-csi/holdfast/test/tools"
	"github.com/holdfast-csi/holdfast/test/world"
)

// allowAfter answers yes to the plugin's question, once meanwhile has run. It returns what the plugin says then.
func allowAfter(w *world.World, v *world.Volume, meanwhile func()) (stderr string, failed bool) {
	cmd := pluginCommand(w, "allow", "pv/"+v.Name)
	answer, err := cmd.StdinPipe()
	tools.Check(w.T, err)
	pipe, err := cmd.StderrPipe()
	tools.Check(w.T, err)
	tools.Check(w.T, cmd.Start())
	said := bufio.NewReader(pipe)
	question, _ := said.ReadString(']')
	contains(w.T, question, "[y/N]")
	meanwhile()
	_, err = io.WriteString(answer, "y\n")
	tools.Check(w.T, err)
	rest, err := io.ReadAll(said)
	tools.Check(w.T, err)
	return string(rest), cmd.Wait() != nil
}

func writeRecord(v *world.Volume, node *world.Node) {
	record := api.Record{Node: node.Name, NodeID: node.ID, AttachmentUID: "gone", VolumeUID: v.PV().UID, Time: v.PV().CreationTimestamp}
	v.Annotate(api.RecordKey(node.Name), record.Encode())
}

func TestAllowRefusesAPVThatGetsAnotherRecordWhileItAsks(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	v := w.AddVolume()
	writeRecord(v, w.AddNode())

	stderr, failed := allowAfter(w, v, func() { writeRecord(v, w.AddNode()) })
	contains(t, stderr, "it has changed meanwhile")
	equal(t, "failed", failed, true)
	equal(t, "the override", v.PV().Annotations[allow], "")

	_, failed = allowAfter(w, v, func() { v.Annotate(api.AnnotationHistory, new(api.History).Encode()) })
	equal(t, "a history that is written meanwhile fails it", failed, false)
	equal(t, "the override", v.PV().Annotations[allow], api.DetachAllow)
}

func TestAllow_RefusesRepeatedAdoptionWithoutForce(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	driver := addCSIDriver(w)
	w.Start(noWindow, quickSync)
	drain(w)
	awaitOutput(w, "freeze --for=1h "+driver, "frozen until")
	unaccounted := unused(w)
	volume, target := unaccounted.Volume, "pv/"+unaccounted.Volume.Name
	w.Backend.Set(volume.Handle, unaccounted.Node.ID, true)
	awaitOutput(w, "explain "+target, "State: Unaccounted")
	contains(t, holdfast(w, "", "allow", "--yes", target).stdout, "it has a record now")
	w.Await("the record to be held", func() bool { return volume.PV().Annotations[api.AnnotationHeld] != "" })

	expectRefusal := func(arguments string) {
		fails(w, "allow --yes "+arguments, "already has a record from an earlier allow")
		equal(t, "the override after allow "+arguments, volume.PV().Annotations[allow], "")
	}
	for _, arguments := range []string{target, "--dry-run " + target, "--node " + unaccounted.Node.Name, "volume/" + volume.Handle} {
		expectRefusal(arguments)
	}
	// An override on the PV for another node's record would apply to the adopted record too.
	otherNode := w.AddNode()
	writeRecord(volume, otherNode)
	expectRefusal("--node " + otherNode.Name)
	equal(t, "Unpublish calls", callsFor(w, simdriver.Unpublish, volume), 0)

	awaitOutput(w, "explain "+target, "allow --force "+target)
	forced := holdfast(w, "", "allow", "--yes", "--force", target)
	contains(t, forced.stderr, "It may be mounted: the attachment was unaccounted")
	contains(t, forced.stdout, "detach allowed")
	w.Await("the forced detach", func() bool { return !unaccounted.InBackend() })
}

func TestAllow_RefusesTargetWithoutPendingDetach(t *testing.T) {
	w := newWorld(t, simdriver.Cinder)
	sidecar := w.Start(noWindow)
	attachment := unused(w).Attach()
	sidecar.Kill() // it would remove the record below
	volume, node := attachment.Volume, attachment.Node
	expectRefusals := func() {
		for _, arguments := range []string{"pv/" + volume.Name, "--force va/" + attachment.Name, "--node " + node.Name} {
			fails(w, "allow --yes "+arguments, "no detach is pending")
		}
		equal(t, "the override on the PV", volume.PV().Annotations[allow], "")
		equal(t, "the override on the VA", attachment.VA().Annotations[allow], "")
	}
	expectRefusals()

	// After a hand-back, the record and the new VA coexist until the sidecar removes the record.
	writeRecord(volume, node)
	expectRefusals()
}

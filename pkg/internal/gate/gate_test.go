package gate

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/suspended"
)

var (
	now     = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	errDown = errors.New("the server is down")

	subject = Subject{Handle: "v", NodeID: "i-1", UID: "va"}
	running = Pod{Ref: api.Ref{Namespace: "shop", Name: "db-0"}, Started: true}
	pending = Pod{Ref: api.Ref{Namespace: "shop", Name: "db-1"}}
	evicted = Pod{Ref: running.Ref, Started: true, Terminating: true}
)

func ago(d time.Duration) time.Time { return now.Add(-d) }

// ordinary is a detach that nothing objects to.
func ordinary() Input {
	return Input{
		Mode:    Enforce,
		Policy:  Policy{Unconfirmed: Auto, OutageHold: 10 * time.Minute},
		Request: DetachRequest{Subject: subject, SeenAt: ago(time.Minute), AttachedSince: ago(time.Hour), Mountable: true},
		Usage:   VolumeUsage{ReadAt: ago(time.Second), Node: Node{Name: "n1", Known: true, Exists: true, KubeletReporting: true, Ready: true}},
		Window:  SettleWindow{Length: 90 * time.Second, Failover: ago(time.Hour), Cause: "a failover"},
		Probe:   Probe{Result: Published, At: now},
	}
}

type change func(*Input)

func pods(p ...Pod) change { return func(f *Input) { f.Usage.Pods = p } }
func mode(m Mode) change   { return func(f *Input) { f.Mode = m } }
func probeShows(s ProbeResult) change {
	return func(f *Input) { f.Probe.Result, f.Probe.Err = s, errDown }
}

func listed(f *Input)     { f.Usage.Node.InVolumesInUse = true }
func notReady(f *Input)   { f.Usage.Node.Ready = false }
func silent(f *Input)     { f.Usage.Node.Ready, f.Usage.Node.KubeletReporting = false, false }
func missing(f *Input)    { f.Usage.Node = Node{Name: "n1", Known: true} }
func tainted(f *Input)    { f.Usage.Node.HasOutOfServiceTaint = true }
func allowed(f *Input)    { f.Request.Allowed = true }
func returnable(f *Input) { f.Request.CanHandBack = true }
func mayLand(f *Input)    { f.Request.UnpublishInDoubtFor = time.Minute }
func unwanted(f *Input)   { f.Request.NoPodAtUnpublish = true }
func wasFree(f *Input)    { f.Request.WasUnused = true }
func wasInUse(f *Input)   { f.Request.WasInUse = true }
func kept(f *Input)       { f.Request.IsRecord = true }
func reusable(f *Input)   { f.Request.Reusable = true }
func settling(f *Input)   { f.Window.Failover = ago(30 * time.Second) }
func unprobed(f *Input)   { f.Probe = Probe{} }
func readFailed(f *Input) { f.Usage.Err = errDown }

func frozen(f *Input)    { f.Usage.Freeze.Until = now.Add(time.Hour) }
func hadTurn(f *Input)   { f.HasForceDetachToken = true }
func patient(f *Input)   { f.Policy.Unconfirmed = RequireConfirmation }
func shutdown(f *Input)  { f.Usage.Node.HasShutdownTaint = true }
func cordoned(f *Input)  { f.Usage.Node.Cordoned = true }
func ifDrained(f *Input) { f.Policy.ExemptDrained = true }
func ifGone(f *Input)    { f.Policy.ExemptGone = true }
func outage(f *Input)    { f.NodeCounts = NodeCounts{Unreachable: 4, Total: 16} }

func paced(f *Input)      { f.Policy.Unconfirmed = Paced }
func seesNodes(f *Input)  { f.BackendReportsNodes = true }
func disrupted(f *Input)  { f.Usage.Node.HasAutoscalerTaint = true }
func deleting(f *Input)   { f.Usage.Node.Deleting = true }
func replaced(f *Input)   { f.Request.InstanceReplaced = true }
func caught(f *Input)     { f.Request.Elapsed.UnreachableDuringOutage = true }
func registered(f *Input) { f.Usage.Node.CreatedAt = ago(time.Minute) }
func provenGone(f *Input) {
	f.Probe.Result, f.Probe.NotPublishedFor = NotPublished, ConfirmationInterval
}

func unidentified(f *Input) { f.Request.NodeIDUnknown = true }

func outlived(f *Input) { f.Request.OutlivedVA = true }

func removedInUse(f *Input) { f.Request.Observations.NodeRemovedInUse = true }

func karpenter(f *Input) {
	f.Usage.Node.HasAutoscalerTaint, f.Usage.Node.HasKarpenterTaint = true, true
}

func advanceHeartbeat(by time.Duration) change {
	return func(f *Input) { f.Usage.Node.Heartbeat = f.Usage.Node.Heartbeat.Add(by) }
}

func unmounted(f *Input) { f.Usage.Node.InVolumesInUse = false }

// restored suspects a restore of etcd, and takes the Node as it is so far for the reference status.
func restored(f *Input) {
	f.Usage.Node.Heartbeat = now.Add(time.Hour) // kubelet's clock is never compared with another
	f.Request.Observations.RestoreCutoff.Time = ago(time.Hour)
	f.Request.Observations.ReferenceStatus = f.GetUpdatedReference()
}

// deleted makes the node missing, and what it was so far its last sighting.
func deleted(f *Input) {
	silent(f)
	f.CachedNode = f.Usage.Node
	f.CachedNode.Exists = false
	missing(f)
}

func machine(m InstanceState, off time.Duration) change {
	return func(f *Input) { f.Probe.Instance, f.Probe.InstanceOffFor = m, off }
}

func unusedFor(d time.Duration) change { return func(f *Input) { f.Request.UnusedSince = ago(d) } }

func settledFor(d time.Duration) change { return func(f *Input) { f.Request.Elapsed.Settling = d } }
func brakedFor(d time.Duration) change  { return func(f *Input) { f.Request.Elapsed.Outage = d } }

func TestDecide(t *testing.T) {
	type changes = []change
	for _, c := range []struct {
		name    string
		changes changes
		action  Action
		reason  api.Reason
		says    string
	}{
		{"an ordinary detach passes", nil, Detach, "", ""},
		{"nothing read yet", changes{func(f *Input) { f.Usage = VolumeUsage{} }}, Read, "", ""},
		{"read before the request", changes{func(f *Input) { f.Request.SeenAt = now }}, Read, "", ""},
		{"read too long ago", changes{func(f *Input) { f.Usage.ReadAt = ago(11 * time.Second) }}, Read, "", ""},
		{"not probed yet", changes{unprobed}, SendProbe, "", ""},
		{"probed too long ago", changes{func(f *Input) { f.Probe.At = ago(11 * time.Second) }}, SendProbe, "", ""},

		{"a started pod holds, with no probe", changes{pods(pending, running), unprobed}, Hold, api.InUse, "shop/db-0 on node n1"},
		{"also on a missing node", changes{pods(running), missing, returnable}, Hold, api.InUse, ""},
		{"an evicted pod holds on a Ready node", changes{pods(evicted), returnable}, Hold, api.InUse, ""},
		{"and on one whose kubelet is alive", changes{pods(evicted), notReady}, Hold, api.InUse, ""},
		{"on a silent one it waits for evidence", changes{pods(evicted), silent}, Hold, api.Unconfirmed, ""},
		{"a Ready node that lists it holds", changes{listed}, Hold, api.InUse, "volumesInUse"},
		{"so does a kubelet that is not Ready, whatever else is said", changes{listed, notReady, shutdown, disrupted, tainted, paced, hadTurn}, Hold, api.InUse, "volumesInUse"},
		{"an unstarted pod may have it mounted", changes{listed, pods(pending)}, Hold, api.InUse, "delete the pod"},
		{"not if it was seen out of use", changes{listed, pods(pending), wasFree}, Detach, "", ""},
		{"nor if it never attached", changes{listed, pods(pending), func(f *Input) { f.Request.Mountable = false }}, Detach, "", ""},
		{"a detach under way is named", changes{pods(running), returnable, mayLand, func(f *Input) { f.Request.BackendDetaching = true }}, Hold, api.InUse, "detaching or busy"},
		{"a started pod gets it back", changes{pods(running), returnable, settling}, HandBack, api.InUse, ""},
		{"not while an Unpublish may land", changes{pods(running), returnable, mayLand}, Hold, api.InUse, "may still land"},
		{"unless its start shows that there was none", changes{pods(running), returnable, mayLand, unwanted}, HandBack, api.InUse, ""},
		{"an unstarted pod gets it back too", changes{pods(pending), returnable}, HandBack, api.InUse, ""},
		{"it waits for a late call if the node lists the volume", changes{pods(pending), returnable, mayLand, unwanted, listed}, Hold, api.InUse, "may still land"},
		{"not if the volume was seen out of use", changes{pods(pending), returnable, mayLand, listed, wasFree}, Detach, "", ""},
		{"nor if it is out of use now", changes{pods(pending), returnable, mayLand}, Detach, "", ""},
		{"a record waits for an unstarted pod", changes{pods(pending), kept, reusable}, Hold, api.InUse, "shop/db-1"},
		{"unless the pod could not use it", changes{pods(pending), kept}, Detach, "", ""},

		{"a freeze holds, with no probe", changes{frozen, unprobed}, Hold, api.Frozen, "13:00:00Z"},
		{"whatever else would pass", changes{frozen, ifDrained, cordoned, probeShows(NotPublished)}, Hold, api.Frozen, ""},
		{"until it expires", changes{func(f *Input) { f.Usage.Freeze.Until = now }}, Detach, "", ""},
		{"it stops no hand-back", changes{frozen, pods(running), returnable}, HandBack, api.InUse, ""},
		{"and no override", changes{frozen, allowed}, Detach, "", ""},
		{"it must be read", changes{func(f *Input) { f.Usage.Freeze.Err = errDown }}, Hold, api.FactsUnavailable, "the server is down"},

		{"the window holds", changes{settling}, Hold, api.Settling, "1m0s left"},
		{"InUse comes first", changes{settling, listed}, Hold, api.InUse, ""},
		{"for less than three windows", changes{settling, settledFor(269 * time.Second)}, Hold, api.Settling, "1s left"},
		{"and no longer", changes{settling, settledFor(270 * time.Second)}, Detach, "", ""},
		{"no window", changes{settling, func(f *Input) { f.Window.Length = 0 }}, Detach, "", ""},

		{"no answer holds", changes{probeShows(ProbeFailed)}, Hold, api.ProbeFailed, "the server is down"},
		{"no probe passes", changes{probeShows(NoProbe)}, Detach, "", ""},
		{"a volume that seems gone is unpublished all the same", changes{probeShows(NotPublished)}, Detach, "", ""},

		{"a silent node that lists it waits for evidence, turn or not", changes{silent, listed, hadTurn}, Hold, api.Unconfirmed, "stop instance i-1, check that it has stopped, and then run: kubectl taint node"},
		{"not one that had unmounted", changes{silent}, Detach, "", ""},
		{"so does a missing one", changes{missing, seesNodes, hadTurn}, Hold, api.Unconfirmed, "stop instance i-1, check that it has stopped, and allow"},
		{"which EC2 could call stopped", changes{missing, seesNodes, machine(InstanceMayRun, 0)}, Hold, api.Unconfirmed, "; stop instance i-1"},
		{"and a machine whose name another has taken", changes{replaced, seesNodes, listed, pods(pending)}, Hold, api.Unconfirmed, "taken the place of i-1"},
		{"one answer is no evidence", changes{missing, seesNodes, probeShows(NotPublished)}, Hold, api.Unconfirmed, ""},
		{"two are", changes{missing, patient, outage, provenGone}, Detach, "", ""},
		{"so is an orderly scale-down", changes{cordoned, deleted, patient, outage}, Detach, "", ""},
		{"also an autoscaler's", changes{disrupted, deleted, patient}, Detach, "", ""},
		{"not of a node that listed the volume", changes{cordoned, listed, deleted, seesNodes}, Hold, api.Unconfirmed, "missing"},
		{"nor of one with a started pod", changes{cordoned, deleted, seesNodes, pods(evicted)}, Hold, api.Unconfirmed, "missing"},
		{"the shutdown taint is evidence", changes{silent, listed, shutdown, patient, outage}, Detach, "", ""},
		{"also on a Node that was deleted with it", changes{listed, shutdown, deleted, patient}, Detach, "", ""},
		{"not against the cloud's own word", changes{silent, listed, shutdown, machine(InstanceMayRun, 0)}, Hold, api.Unconfirmed, ""},
		{"nor once kubelet has been back", changes{silent, listed, shutdown, func(f *Input) { f.CachedNode = f.Usage.Node; f.CachedNode.ShutdownTaintStale = true }}, Hold, api.Unconfirmed, ""},
		{"the cloud's word is evidence the second time", changes{silent, listed, patient, machine(InstanceOff, ConfirmationInterval)}, Detach, "", ""},
		{"and not the first", changes{silent, listed, shutdown, machine(InstanceOff, 0)}, Hold, api.Unconfirmed, ""},
		{"nor an earlier answer against the last", changes{silent, listed, patient, machine(InstanceMayRun, ConfirmationInterval)}, Hold, api.Unconfirmed, ""},
		{"nor against a kubelet", changes{registered, notReady, machine(InstanceOff, ConfirmationInterval)}, Hold, api.Unconfirmed, ""},
		{"our own taint is no override", changes{silent, listed, func(f *Input) { f.Usage.Node.HasFailoverTaint = true }}, Hold, api.Unconfirmed, ""},
		{"a stopped machine's pod must still be evicted", changes{silent, shutdown, pods(running)}, Hold, api.InUse, ""},

		{"with no evidence to come, a missing node waits its turn", changes{missing, probeShows(NoProbe)}, Hold, api.Unconfirmed, "in turn"},
		{"and no longer", changes{missing, probeShows(Untrusted), hadTurn}, Detach, "", ""},
		{"one answer that tells nothing gives no turn", changes{missing, seesNodes, probeShows(Untrusted), hadTurn}, Hold, api.Unconfirmed, ""},
		{"two do", changes{missing, seesNodes, probeShows(Untrusted), func(f *Input) { f.Probe.UntrustedFor = ConfirmationInterval }, hadTurn}, Detach, "", ""},
		{"a new Node that may be another machine", changes{registered, unusedFor(time.Minute), unidentified, hadTurn}, Hold, api.Unconfirmed, "start the driver"},
		{"unless the cloud calls the old one off", changes{registered, unusedFor(time.Minute), unidentified, machine(InstanceOff, ConfirmationInterval)}, Detach, "", ""},
		{"its manager's word waits for the unmount", changes{registered, unidentified, disrupted, hadTurn}, Hold, api.Unconfirmed, "at most"},
		{"an old Node needs no CSINode", changes{unidentified}, Detach, "", ""},
		{"an autoscaler's taint is no evidence", changes{silent, listed, karpenter, hadTurn}, Hold, api.Unconfirmed, "stop instance"},
		{"nor is a deletionTimestamp", changes{silent, listed, karpenter, deleting, hadTurn}, Hold, api.Unconfirmed, "stop instance"},
		{"a Node that Karpenter has removed waits for a backend that can tell", changes{listed, karpenter, deleting, deleted, seesNodes, hadTurn}, Hold, api.Unconfirmed, "stop instance"},
		{"and otherwise for no outage", changes{listed, karpenter, deleting, deleted, outage, hadTurn}, Detach, "", ""},
		{"unless it had no deletionTimestamp", changes{listed, karpenter, deleted, outage, hadTurn}, Hold, api.Outage, ""},
		{"or the other autoscaler's taint", changes{listed, disrupted, deleting, deleted, outage, hadTurn}, Hold, api.Outage, ""},
		{"a Node that was removed in use gets no turn", changes{missing, removedInUse, probeShows(NoProbe), hadTurn}, Hold, api.Unconfirmed, "deleted while it was Ready"},
		{"nor does one whose deletion the watch has yet to show", changes{func(f *Input) { f.CachedNode = f.Usage.Node }, missing, hadTurn}, Hold, api.FactsUnavailable, "last state"},
		{"or whose replacement it has yet to", changes{func(f *Input) { f.CachedNode = f.Usage.Node }, registered, replaced, hadTurn}, Hold, api.FactsUnavailable, "last state"},
		{"paced gives every silent node a turn", changes{silent, listed, seesNodes, paced, hadTurn}, Detach, "", ""},
		{"and every missing one", changes{missing, seesNodes, paced, hadTurn}, Detach, "", ""},
		{"and no other", changes{registered, notReady, paced, hadTurn}, Hold, api.Unconfirmed, "registered again"},
		{"hold gives none", changes{missing, patient, hadTurn}, Hold, api.Unconfirmed, "allow the detach"},

		{"a Node that has registered again gets 20 s, turn or not", changes{registered, disrupted, unusedFor(19 * time.Second), hadTurn}, Hold, api.Unconfirmed, "1s left"},
		{"and no more", changes{registered, unusedFor(20 * time.Second)}, Detach, "", ""},
		{"they begin with a read", changes{registered}, Hold, api.Unconfirmed, "20s left"},
		{"no other node waits", changes{unusedFor(time.Second)}, Detach, "", ""},

		{"the reference status itself does not vouch", changes{restored}, Hold, api.Unconfirmed, "next status update"},
		{"nor any status until there is a reference", changes{outlived, advanceHeartbeat(time.Hour)}, Hold, api.Unconfirmed, "next status update"},
		{"a greater heartbeat does", changes{restored, advanceHeartbeat(time.Second)}, Detach, "", ""},
		{"so does an unmount with the same heartbeat", changes{listed, restored, unmounted}, Detach, "", ""},
		{"but not with a lower one", changes{listed, restored, unmounted, advanceHeartbeat(-time.Second)}, Hold, api.Unconfirmed, ""},
		{"a settle exemption changes nothing", changes{restored, settling, ifDrained, cordoned}, Hold, api.Unconfirmed, ""},
		{"a silent node's reference does not vouch either", changes{silent, restored}, Hold, api.Unconfirmed, "stop instance"},
		{"nor does its out-of-service taint", changes{silent, tainted, restored}, Hold, api.Unconfirmed, "allow the detach"},
		{"even after a later status", changes{silent, tainted, restored, listed, advanceHeartbeat(time.Second)}, Hold, api.Unconfirmed, ""},
		{"or before there is a reference", changes{silent, tainted, outlived}, Hold, api.Unconfirmed, ""},
		{"nor its shutdown taint", changes{silent, shutdown, restored}, Hold, api.Unconfirmed, ""},
		{"also once that Node has been deleted", changes{shutdown, deleted, restored, seesNodes}, Hold, api.Unconfirmed, ""},
		{"a later out-of-service taint counts", changes{silent, restored, tainted}, Detach, "", ""},
		{"but not under a kubelet that has yet to report", changes{restored, tainted}, Hold, api.Unconfirmed, ""},
		{"a later shutdown taint counts", changes{silent, restored, shutdown}, Detach, "", ""},
		{"so do the backend", changes{restored, provenGone}, Detach, "", ""},
		{"the cloud", changes{silent, restored, machine(InstanceOff, ConfirmationInterval)}, Detach, "", ""},
		{"and an operator", changes{restored, allowed}, Detach, "", ""},
		{"a drained Node from a snapshot does not vouch once it is deleted", changes{cordoned, restored, deleted, seesNodes}, Hold, api.Unconfirmed, "missing"},
		{"a scale-down vouches only for a first VA", changes{outlived, disrupted, deleted, seesNodes}, Hold, api.Unconfirmed, "missing"},
		{"any other goes with its machine", changes{outlived, disrupted, deleted, seesNodes, provenGone}, Detach, "", ""},
		{"or in turn, with no evidence to come", changes{outlived, disrupted, deleted, probeShows(NoProbe), hadTurn}, Detach, "", ""},
		{"observe only reports an old report", changes{restored, mode(Observe)}, Detach, api.Unconfirmed, "older than the last mount"},

		{"an outage ends turns", changes{missing, outage, hadTurn}, Hold, api.Outage, "10m0s more"},
		{"also once the others are back", changes{missing, caught, hadTurn, brakedFor(time.Minute)}, Hold, api.Outage, "9m0s more"},
		{"pacing follows it", changes{missing, outage, caught, brakedFor(10 * time.Minute)}, Hold, api.Unconfirmed, "in turn"},
		{"but nothing follows where evidence can come", changes{missing, seesNodes, outage, hadTurn, brakedFor(time.Hour)}, Hold, api.Outage, "4 of the 16"},
		{"it holds no healthy node's detach", changes{outage}, Detach, "", ""},
		{"nor an override", changes{missing, outage, allowed}, Detach, "", ""},
		{"three nodes are none", changes{missing, hadTurn, func(f *Input) { f.NodeCounts = NodeCounts{Unreachable: 3, Total: 3} }}, Detach, "", ""},
		{"nor are less than a quarter", changes{missing, hadTurn, func(f *Input) { f.NodeCounts = NodeCounts{Unreachable: 4, Total: 17} }}, Detach, "", ""},
		{"it must be ruled out", changes{missing, hadTurn, func(f *Input) { f.NodeCounts.WatchBehind = true }}, Hold, api.FactsUnavailable, "node watch"},

		{"a drained node need not settle", changes{settling, ifDrained, cordoned}, Detach, "", ""},
		{"unless that is not asked for", changes{settling, ifGone, cordoned}, Hold, api.Settling, ""},
		{"or it is not cordoned", changes{settling, ifDrained, probeShows(NotPublished)}, Hold, api.Settling, ""},
		{"or not Ready", changes{settling, ifDrained, cordoned, notReady}, Hold, api.Settling, ""},
		{"an autoscaler's taint is as good as a cordon", changes{settling, ifDrained, disrupted}, Detach, "", ""},
		{"its kubelet must still have reported", changes{settling, ifDrained, cordoned, registered}, Hold, api.Unconfirmed, ""},
		{"or a pod wants the volume", changes{settling, ifDrained, cordoned, pods(pending)}, Hold, api.Settling, ""},
		{"a volume that is gone need not", changes{settling, ifGone, provenGone}, Detach, "", ""},
		{"which takes two answers", changes{settling, ifGone, probeShows(NotPublished)}, Hold, api.Settling, ""},
		{"on a fresh probe", changes{settling, ifGone, probeShows(NotPublished), func(f *Input) { f.Probe.At = ago(11 * time.Second) }}, SendProbe, "", ""},

		{"a failed read holds", changes{readFailed}, Hold, api.FactsUnavailable, "the server is down"},
		{"so does an unread Lease", changes{func(f *Input) { f.Window.Err = errDown }}, Hold, api.FactsUnavailable, ""},
		{"a failed read keeps InUse", changes{readFailed, wasInUse}, Hold, api.InUse, "cannot be checked"},
		{"and makes a record InUse", changes{readFailed, kept}, Hold, api.InUse, ""},

		{"the annotation opens", changes{allowed, pods(running), settling, readFailed, probeShows(ProbeFailed)}, Detach, "", ""},
		{"the taint opens", changes{tainted, silent, listed, pods(running), settling, probeShows(ProbeFailed)}, Detach, "", ""},
		{"under a kubelet that is alive, only after the unmount", changes{tainted, pods(evicted)}, Hold, api.InUse, ""},
		{"and then at once", changes{tainted, settling}, Detach, "", ""},
		{"an override still probes", changes{allowed, unprobed}, SendProbe, "", ""},

		{"observe reports", changes{mode(Observe), pods(running)}, Detach, api.InUse, "db-0"},
		{"also a failed probe", changes{mode(Observe), probeShows(ProbeFailed)}, Detach, api.ProbeFailed, ""},
		{"off asks nothing", changes{mode(Off), unprobed, func(f *Input) { f.Usage = VolumeUsage{} }}, Detach, "", ""},
		{"off still guards a record", changes{mode(Off), kept, pods(running)}, Hold, api.InUse, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := ordinary()
			for _, change := range c.changes {
				change(&f)
			}
			if !f.CachedNode.Known {
				f.CachedNode = f.Usage.Node
			}
			v := Decide(f, now)
			if v.Action != c.action || v.Reason != c.reason || !strings.Contains(v.Message, c.says) || v.AllowsUnpublish(subject, now) != (c.action == Detach) {
				t.Errorf("got %+v, want %s %s %q", v, c.action, c.reason, c.says)
			}
		})
	}
}

func TestOnlyKubeletsWordClaimsAFinishedCleanup(t *testing.T) {
	for name, c := range map[string]struct {
		changes []change
		want    Cleanup
	}{
		"a healthy node": {nil, Unmounted},
		"a Node that has registered again and is not Ready": {[]change{registered, notReady}, MayBeMounted},
		"one that may be unmounting":                        {[]change{registered}, MayBeMounted},
		"a Node from a backup":                              {[]change{restored}, MayBeMounted},
		"the taint on one":                                  {[]change{restored, tainted}, MayBeMounted},
		"another machine's kubelet":                         {[]change{replaced}, MayBeMounted},
		"the taint on a silent node":                        {[]change{silent, listed, tainted}, NodeIsOff},
		"the taint on a kubelet that lists it":              {[]change{listed, tainted}, MayBeMounted},
	} {
		f := ordinary()
		for _, change := range append(c.changes, allowed) {
			change(&f)
		}
		if got := Decide(f, now).Cleanup; got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestCloudIsAskedOnlyAboutAMachineInDoubt(t *testing.T) {
	for want, nodes := range map[bool][][]change{true: {{missing}, {silent, listed}, {replaced}}, false: {nil, {silent}, {registered}}} {
		for i, changes := range nodes {
			f := ordinary()
			for _, change := range append(changes, unprobed) {
				change(&f)
			}
			if v := Decide(f, now); v.Action != SendProbe || v.QueryInstance != want {
				t.Errorf("node %d of those for which it is %v: %+v", i, want, v)
			}
		}
	}
}

func TestOneAnswerShortensTheWindowsHoldOnlyUnderItsExemption(t *testing.T) {
	for exempt, want := range map[bool]time.Duration{true: ConfirmationInterval, false: time.Minute} {
		f := ordinary()
		settling(&f)
		f.Probe.Result, f.Policy.ExemptGone = NotPublished, exempt
		if got := Decide(f, now).EndsIn; got != want {
			t.Errorf("exempt %v: the hold ends in %v, want %v", exempt, got, want)
		}
	}
}

func TestVolumeIsFreeOnlyIfThePodsWereRead(t *testing.T) {
	for _, read := range []bool{true, false} {
		f := ordinary()
		if !read {
			readFailed(&f)
		}
		if f.IsVolumeUnused() != read {
			t.Errorf("pods read %v: free is %v", read, !read)
		}
	}
}

func TestNodeFromABackupShowsNoVolumeFree(t *testing.T) {
	f := ordinary()
	if restored(&f); f.IsVolumeUnused() {
		t.Error("the volume is free")
	}
}

func TestVerdictExpiresWithItsOldestFact(t *testing.T) {
	v := Decide(ordinary(), now)
	if !v.AllowsUnpublish(subject, now.Add(9*time.Second)) || v.AllowsUnpublish(subject, now.Add(9*time.Second+1)) {
		t.Errorf("a verdict on a read of 1 s ago must last 9 s: %+v", v)
	}
	if (Decision{Action: Detach}).AllowsUnpublish(subject, now) {
		t.Error("a verdict that Decide did not make opens the gate")
	}
}

func TestVerdictIsGoodForOneAttachmentOnly(t *testing.T) {
	for _, m := range []Mode{Enforce, Off} {
		f := ordinary()
		f.Mode = m
		for _, other := range []Subject{{"w", "i-1", "va"}, {"v", "i-2", "va"}, {"v", "i-1", "its successor"}} {
			if Decide(f, now).AllowsUnpublish(other, now) {
				t.Errorf("%s: a verdict for %v opens for %v", m, subject, other)
			}
		}
	}
}

func TestProofThatAVolumeIsGoneTakesLongerWhileAPublishMayLand(t *testing.T) {
	for _, c := range []struct {
		probe   Probe
		mayLand bool
		left    time.Duration
	}{
		{Probe{Result: NotPublished, NotPublishedFor: 9 * time.Second}, false, time.Second},
		{Probe{Result: NotPublished, NotPublishedFor: time.Minute}, false, 0},
		{Probe{Result: NotPublished, NotPublishedFor: time.Minute}, true, time.Minute},
		{Probe{Result: NotPublished, NotPublishedFor: time.Hour}, true, ConfirmationInterval},
		{Probe{Result: NotPublished, NotPublishedFor: time.Hour, NotPublishedAfterTimeoutFor: ConfirmationInterval}, true, 0},
		{Probe{Result: Untrusted, NotPublishedFor: time.Hour}, false, ConfirmationInterval},
	} {
		if left := c.probe.GetTimeUntilConfirmed(c.mayLand); left != c.left {
			t.Errorf("%+v: got %v", c, left)
		}
	}
}

func TestVerdictExpiresWhileTheMachineIsSuspended(t *testing.T) {
	then := suspended.Since()
	if time.Since(then) > MaxObservationAge {
		t.Fatal("the monotonic clock has not stood still")
	}
	if Decide(Input{Mode: Off}, then).AllowsUnpublish(Subject{}, time.Now()) {
		t.Error("a verdict from before the suspension opens the gate")
	}
}

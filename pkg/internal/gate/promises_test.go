package gate

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/holdfast-csi/holdfast/pkg/api"
	_ "github.com/holdfast-csi/holdfast/pkg/internal/seeded"
)

// anyFacts draws facts for an enforcing gate, mostly fresh ones so that the checks are reached.
func anyFacts(t *rapid.T) Input {
	is := func(name string) bool { return rapid.Bool().Draw(t, name) }
	rarely := func(name string) bool { return rapid.IntRange(0, 7).Draw(t, name) == 7 }
	past := func(name string, seconds int) time.Time {
		return ago(time.Duration(rapid.IntRange(0, seconds).Draw(t, name)) * time.Second)
	}
	f := ordinary()
	f.Request = DetachRequest{
		SeenAt: past("seen", 100).Add(-5 * time.Second), Allowed: rarely("allowed"), WasInUse: is("wasInUse"),
		CanHandBack: is("returnable"), NoPodAtUnpublish: is("unwanted"), WasUnused: is("wasFree"), IsRecord: rarely("kept"), Subject: subject,
	}
	if is("mayLand") {
		mayLand(&f)
	}
	f.Request.Reusable = f.Request.IsRecord && is("reusable")
	f.Request.Elapsed = ElapsedHolds{Settling: now.Sub(past("settled", 400)), Outage: now.Sub(past("braked", 900)), UnreachableDuringOutage: rarely("caught")}
	f.Request.Mountable, f.BackendReportsNodes = !rarely("unattached"), is("seesNodes")
	f.Usage.ReadAt, f.Window.Failover, f.HasForceDetachToken = past("read", 12), past("failover", 300), is("hadTurn")
	f.Probe = Probe{At: past("probed", 12), Result: rapid.SampledFrom([]ProbeResult{NoProbe, ProbeFailed, Untrusted, Published, NotPublished}).Draw(t, "result")}
	f.Probe.NotPublishedFor = now.Sub(past("gone", 20))
	node := &f.Usage.Node
	node.Exists = !rarely("missing")
	node.Ready, node.InVolumesInUse, node.HasOutOfServiceTaint = node.Exists && is("ready"), node.Exists && is("lists"), node.Exists && rarely("tainted")
	node.KubeletReporting, node.HasAutoscalerTaint = node.Ready || node.Exists && is("alive"), node.Exists && rarely("disrupted")
	node.HasShutdownTaint, node.HasFailoverTaint, node.Cordoned = node.Exists && rarely("shutdown"), rarely("failedOver"), node.Exists && is("cordoned")
	f.Request.AttachedSince, f.NodeCounts = ago(time.Hour), NodeCounts{Unreachable: rapid.IntRange(0, 6).Draw(t, "down"), Total: 10}
	f.Policy.ExemptDrained, f.Policy.ExemptGone = is("ifDrained"), is("ifGone")
	node.Deleting, f.Request.Observations.NodeRemovedInUse = node.Exists && rarely("deleting"), rarely("removedInUse")
	f.CachedNode = *node
	for range rapid.IntRange(0, 3).Draw(t, "pods") {
		f.Usage.Pods = append(f.Usage.Pods, Pod{Started: is("started"), Terminating: is("terminating")})
	}
	if rarely("readFailed") {
		f.Usage.Pods = nil
		readFailed(&f)
	}
	return f
}

func overridden(f Input) bool {
	return f.Request.Allowed || f.Usage.Node.HasOutOfServiceTaint && (!f.Usage.Node.KubeletReporting || !f.Usage.mayBeMounted())
}

func TestNoPassOnOldFacts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := anyFacts(t)
		at := now.Add(time.Duration(rapid.IntRange(0, 12).Draw(t, "delay")) * time.Second)
		for _, read := range []time.Time{f.Usage.ReadAt, f.Probe.At} {
			if Decide(f, now).AllowsUnpublish(subject, at) && (read.Before(f.Request.SeenAt) || at.Sub(read) > 10*time.Second) {
				t.Fatalf("open at %v on a fact of %v", at, read)
			}
		}
	})
}

func TestStartedPodIsNeverUnpublished(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := anyFacts(t)
		uses := func(p Pod) bool { return p.Started && (!p.Terminating || f.Usage.Node.KubeletReporting) }
		if (slices.ContainsFunc(f.Usage.Pods, uses) || f.Usage.Err != nil) && !overridden(f) && Decide(f, now).AllowsUnpublish(subject, now) {
			t.Fatal("the gate opened")
		}
	})
}

func TestNoDiskLeavesAMachineThatMayWriteUnlessSomebodySaysSo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := anyFacts(t)
		f.Policy.Unconfirmed = rapid.SampledFrom([]UnconfirmedPolicy{Auto, RequireConfirmation}).Draw(t, "policy")
		node := f.Usage.Node
		mayWrite := (!node.Exists || !node.KubeletReporting && node.InVolumesInUse && !node.HasShutdownTaint) && (f.Probe.Result != NotPublished || f.Probe.NotPublishedFor < ConfirmationInterval)
		inTurn := f.Policy.Unconfirmed == Auto && f.HasForceDetachToken && !node.Exists && !f.BackendReportsNodes && !f.Request.Observations.NodeRemovedInUse
		if mayWrite && !inTurn && !overridden(f) && Decide(f, now).AllowsUnpublish(subject, now) {
			t.Fatal("the gate opened")
		}
	})
}

func TestHandBackNeverRacesAnUnpublish(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := anyFacts(t)
		started := slices.ContainsFunc(f.Usage.Pods, Pod.HasStarted)
		safe := f.Request.CanHandBack && f.Usage.Node.Ready && !overridden(f) && (f.Request.UnpublishInDoubtFor == 0 || started && f.Request.NoPodAtUnpublish)
		if Decide(f, now).Action == HandBack && !safe {
			t.Fatal("handed back")
		}
	})
}

func TestEveryHoldShowsItsReasonAndEndsWithItsCause(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, at := anyFacts(t), now
		// Each cause is removed once, so a reason that comes again never ends.
		for seen := map[api.Reason]bool{}; ; {
			f.Usage.ReadAt, f.Probe.At = at, at
			v := Decide(f, at)
			if v.Action == Detach || v.Action == HandBack {
				return
			}
			if v.Action != Hold || v.Message == "" || !slices.Contains(api.Reasons(), v.Reason) || seen[v.Reason] {
				t.Fatalf("%+v after %v", v, seen)
			}
			seen[v.Reason] = true
			switch v.Reason {
			case api.InUse, api.FactsUnavailable:
				f.Usage.Pods, f.Usage.Node.InVolumesInUse, f.Usage.Err = nil, false, nil
			case api.Settling:
				at = at.Add(f.Window.Length)
			case api.ProbeFailed:
				f.Probe.Result = Published
			case api.Unconfirmed, api.Outage:
				provenGone(&f)
			}
		}
	})
}

func TestObserveReportsWhatEnforceDoesAndHoldsNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := anyFacts(t)
		f.Request.IsRecord, f.Usage.ReadAt, f.Probe.At = false, now, now
		enforced := Decide(f, now)
		f.Mode = Observe
		if observed := Decide(f, now); !observed.AllowsUnpublish(subject, now) || observed.Reason != enforced.Reason {
			t.Fatalf("enforce: %+v, observe: %+v", enforced, observed)
		}
	})
}

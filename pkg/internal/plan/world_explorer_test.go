package plan_test

import (
	"flag"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
	"github.com/holdfast-csi/holdfast/pkg/test/explore"
	"github.com/holdfast-csi/holdfast/pkg/test/sim"
)

var bounds = flag.String("bounds", "2/1 2/0+probe 1/1+lost 1/2+lost:silent|stops|terminated|Node.is|autoscaler|Karpenter|vanish|restarts 1/1+probe+late 1/1+hold 1/1+ec2+lost 1/1+list+lost 1/1+omit+lost 1/1+probe+heal 1/1+probe+restore 2/1+restore:etcd 2/1+revoke:deletes|outside 1/2+slow:removes|deletes",
	"the searches to make, each as pods/faults and any of +probe, +ec2, +list, +omit, +late, +slow, +lost, +hold, +heal, +restore and +revoke")

var mostStates = flag.Int("states", 400_000, "the most states of one search")

// search takes the named guard away, by the tamper or as one of plan.Lapses. A bound may end in a colon and a pattern for the faults.
func search(t *testing.T, bound, guard string, tamper sim.Tamper) explore.Result {
	t.Helper()
	bound, faults, _ := strings.Cut(bound, ":")
	result, err := explore.Search(bound, explore.Planner{Tamper: tamper, Faults: regexp.MustCompile(faults), MostStates: *mostStates, Round: func(p *plan.Planner, passed time.Duration, outage bool) {
		// The brake outlasts the outage, and runs out in the first long wait after it.
		if p.Round(sim.Epoch, sim.Epoch.Add(-explore.Short), sim.Epoch.Add(-explore.Long), strings.Contains(bound, "omit"), passed == explore.Long && !outage); plan.Lapses[guard] != nil {
			p.Suffer(guard, sim.Epoch)
		}
	}})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestExplorerFindsNoBrokenPromise(t *testing.T) {
	for bound := range strings.FieldsSeq(*bounds) {
		began := time.Now()
		result := search(t, bound, "", sim.Tamper{})
		fmt.Printf("explored %d states in %.0f s at the bound %s\n", result.States, time.Since(began).Seconds(), bound)
		if result.Broken != "" {
			story, _ := sim.Play(result.Script, sim.Tamper{}) // it ends with the broken promise
			t.Fatal("\n" + story)
		}
	}
}

func configured(change func(*plan.Config)) sim.Tamper {
	return sim.Tamper{Env: func(env *plan.Env) {
		config := env.Config()
		change(&config)
		env.Config = func() plan.Config { return config }
	}}
}

func reading(change func(*gate.VolumeUsage)) sim.Tamper {
	return sim.Tamper{Outcome: func(_ plan.Step, o *plan.Outcome) { change(&o.Usage) }}
}

func instead(skipped, taken plan.Action) sim.Tamper {
	return sim.Tamper{Step: func(step *plan.Step) {
		if step.Action == skipped && step.Of.IsVA() {
			step.Action, step.PV = taken, model.PV{}
		}
	}}
}

func TestExplorerFindsTheLackOfEachGuard(t *testing.T) {
	var lapse sim.Tamper
	for guard, c := range map[string]struct {
		without       sim.Tamper
		bound, breaks string
	}{
		"write before call":           {instead(plan.AddFinalizer, plan.Publish), "1/0", "promise 3"},
		"the record before hand-back": {instead(plan.Keep, plan.HandBack), "1/1", "promise 3"},
		"one writer":                  {lapse, "2/1", "promise 4"},
		"the wait for late calls":     {lapse, "2/1:Unpublish fails", "promise 2"},
		"the wait for holders":        {lapse, "2/0", "promise 4"},
		"InUse":                       {reading(func(u *gate.VolumeUsage) { u.Pods, u.Node.InVolumesInUse = nil, false }), "1/1", "promise 2"},
		"drift repair":                {lapse, "1/1+probe:drops", "promise 5"},
		"the outage brake":            {configured(func(c *plan.Config) { c.Policy.OutageHold = 0 }), "1/3+lost:silent|Node is deleted|vanish", "promise 2"},
		"the wait for evidence":       {configured(func(c *plan.Config) { c.Policy.Unconfirmed = gate.Paced }), "1/1+lost", "promise 2"},
		"the wait for evidence from a missing Node":           {configured(func(c *plan.Config) { c.BackendReportsNodes, c.ProbeReportsNodes = false, false }), "1/2+probe+lost:silent|Node is deleted", "promise 2"},
		"a turn where no evidence can come":                   {configured(func(c *plan.Config) { c.BackendReportsNodes = true }), "1/1+lost", "promise 5"},
		"a turn where listings tell nothing":                  {lapse, "1/2+omit+lost:terminated|restarts", "promise 5"},
		"the release of a VA on a Node that is being deleted": {reading(func(u *gate.VolumeUsage) { u.Node.Deleting = false }), "1/2+lost:silent|Karpenter", "promise 5"},
		"the memory of a Node that was removed in use":        {lapse, "1/1+lost:Node is deleted", "promise 2"},
		"the doubt in a taint after the shutdown":             {lapse, "1/2+lost:stops|silent", "promise 2"},
		"the brake's hold on a node that it caught":           {lapse, "1/3+lost:silent|Node is deleted|vanish", "promise 2"},
		"the second answer before a detach":                   {lapse, "1/2+probe+lost:silent|lies", "promise 2"},
		"the second listing before a detach":                  {lapse, "1/2+list+lost:silent|lies", "promise 2"},
		"the second answer that a machine is off":             {lapse, "1/2+ec2+lost:silent|lies|stops", "promise 2"},
		"the second answer before a mark":                     {lapse, "1/1+probe+heal", "a pod with a sound mount"},
		"the mark":                                            {configured(func(c *plan.Config) { c.PodConditionsEnabled = false }), "1/1+probe+heal:drops", "promise 5: a pod with a dead mount"},
		"the probe after Unpublish":                           {lapse, "1/1+probe", "promise 3"},
		"the wait for a detach that stays busy":               {configured(func(c *plan.Config) { c.ProbeReportsDetaching = false }), "2/1+ec2:busy", "promise 2"},
		"the wait for a Node that registered again":           {lapse, "1/1+hold", "promise 2"},
		"the reference status":                                {lapse, "1/1+probe+restore:before the attach|stray", "promise 2"},
		"the suspicion of a restore":                          {lapse, "1/1+probe+restore:pending detach$", "promise 2"},
		"the doubt in a snapshot's taints":                    {lapse, "1/1+probe+restore:out of service|shut down", "promise 2"},
		"the publish context of a handed-back VA":             {lapse, "1/1+revoke:deletes", "promise 2"},
		"the probe before a Publish":                          {lapse, "1/1+revoke:outside", "promise 4"},
		"the wait for an unmount there":                       {lapse, "1/1+hold", "promise 2"},
		"our own taint as no override":                        {reading(func(u *gate.VolumeUsage) { u.Node.HasOutOfServiceTaint = u.Node.HasFailoverTaint }), "1/2+lost:stops|freezes", "Unpublish during a freeze"},
		"the freeze":                                          {reading(func(u *gate.VolumeUsage) { u.Freeze = gate.Freeze{} }), "1/1+lost", "Unpublish during a freeze"},
		"getting the VA back":                                 {configured(func(c *plan.Config) { c.RecreateVAEnabled, c.PodConditionsEnabled = false, false }), "1/1+heal", "promise 5"},
		"deleting a VolumeAttachment that we've made":         {lapse, "1/1+heal", "promise 7"},
		"the mark before an eviction": {reading(func(u *gate.VolumeUsage) {
			for i := range u.Pods {
				u.Pods[i].HasLostCondition = true
			}
		}), "1/0+probe+heal", "a pod with a sound mount"},
		"closing the node before an eviction": {sim.Tamper{Step: func(step *plan.Step) { step.AddDeadMountTaint = false }}, "1/1+probe+heal:drops", "an evicted pod's successor"},
		"the permit's subject":                {sim.Tamper{Step: func(step *plan.Step) { step.Permit = gate.Decide(gate.Input{Mode: gate.Off}, sim.Epoch) }}, "1/0", "promise 1"},
		"a wake-up after a pause":             {sim.Tamper{Within: func(time.Duration) time.Duration { return 0 }}, "1/1", "promise"},
	} {
		t.Run(guard, func(t *testing.T) {
			result := search(t, c.bound, guard, c.without)
			if !strings.HasPrefix(result.Broken, c.breaks) {
				t.Fatalf("after %d states: want a story that breaks %s, got:\n%s", result.States, c.breaks, result.Script)
			}
			// A lapse exists only in the search.
			if story, err := sim.Play(result.Script, c.without); plan.Lapses[guard] == nil && !strings.Contains(story, "BROKEN: "+c.breaks) {
				t.Errorf("the transcript does not show it: %v\n%s", err, story)
			}
		})
	}
}

package observe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

type handles []string

func (h handles) Handles() []string   { return slices.Clone(h) }
func (handles) HasNodeID(string) bool { return false }

func TestUnknownVolumeIsGoneOnlyOnAWitnessesWord(t *testing.T) {
	var deleted handles
	for n := range witnessesAsked - 2 {
		deleted = append(deleted, fmt.Sprint("deleted-", n))
	}
	for name, c := range map[string]struct {
		others            handles
		ec2, knowsMachine bool
		result            gate.ProbeResult
		health            Health
	}{
		"alone":                          {result: gate.Untrusted, health: Untried},
		"alone on EC2":                   {ec2: true, result: gate.Untrusted, health: Untried},
		"one of many is left":            {others: append(deleted, "there"), result: gate.NotPublished, health: Working},
		"another shows on EC2":           {others: handles{"there"}, ec2: true, result: gate.NotPublished, health: Working},
		"one fails and one shows":        {others: handles{"failing", "there"}, result: gate.NotPublished, health: Working},
		"the search fails":               {others: handles{"failing"}, result: gate.ProbeFailed, health: Failing},
		"none shows":                     {others: deleted, result: gate.ProbeFailed, health: Blind},
		"none shows, nor the machine":    {others: deleted, ec2: true, result: gate.ProbeFailed, health: Blind},
		"none shows, but the machine":    {others: deleted, ec2: true, knowsMachine: true, result: gate.NotPublished, health: Blind},
		"the other is not the backend's": {others: handles{"local"}, ec2: true, result: gate.ProbeFailed, health: Blind},
	} {
		backend := Backend{Trusted: true, Deadline: time.Minute, Look: func(_ context.Context, handle string) (model.Placement, error) {
			switch handle {
			case "there":
				return model.Placement{Authoritative: true}, nil
			case "local":
				return model.Placement{NotQueried: true}, nil
			case "failing":
				return model.Placement{}, errors.New("on fire")
			}
			return model.Placement{Authoritative: !c.ec2, VolumeNotFound: true}, nil
		}}
		var machine gate.InstanceState
		if c.ec2 {
			machine = gate.InstanceMayRun
			backend.Machine = func(context.Context, string) (gate.InstanceState, bool) { return gate.InstanceMayRun, c.knowsMachine }
		}
		var att volume.Target
		att.Handle = "ours"
		prober := NewProber(backend, append(handles{att.Handle}, c.others...), nil)
		got := prober.Probe(t.Context(), att, true)
		health, _ := prober.Health()
		if got.Result != c.result || got.VolumeNotFound != (c.result == gate.NotPublished || name == "alone") || got.Instance != machine || health != c.health ||
			strings.Contains(fmt.Sprint(got.Err), "credentials, project and region") != (c.result == gate.ProbeFailed) {
			t.Errorf("%s: got %+v, %s", name, got, health)
		}
	}
}

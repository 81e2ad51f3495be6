package ec2probe

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
)

func instance(state types.InstanceStateName, reason string, canHibernate bool) types.Instance {
	return types.Instance{
		InstanceId: new("i-1"), State: &types.InstanceState{Name: state},
		StateReason: &types.StateReason{Code: &reason}, HibernationOptions: &types.HibernationOptions{Configured: &canHibernate},
	}
}

func TestOnlyAMachineThatHasLostItsMountsIsOff(t *testing.T) {
	for name, c := range map[string]struct {
		types.Instance
		off bool
	}{
		"no state":                             {types.Instance{}, false},
		"pending":                              {instance("pending", "", false), false},
		"running":                              {instance("running", "", false), false},
		"stopping":                             {instance("stopping", "Client.UserInitiatedShutdown", false), false},
		"shutting down":                        {instance("shutting-down", "Client.UserInitiatedShutdown", false), false},
		"terminated":                           {instance("terminated", "Server.SpotInstanceTermination", true), true},
		"stopped":                              {instance("stopped", "Client.UserInitiatedShutdown", true), true},
		"stopped for no reason":                {types.Instance{State: &types.InstanceState{Name: "stopped"}}, true},
		"stopped by its guest":                 {instance("stopped", "Client.InstanceInitiatedShutdown", false), true},
		"stopped by a guest that can sleep":    {instance("stopped", "Client.InstanceInitiatedShutdown", true), false},
		"hibernated":                           {instance("stopped", "Client.UserInitiatedHibernate", true), false},
		"stopped or hibernated, being on Spot": {instance("stopped", "Server.SpotInstanceShutdown", false), false},
	} {
		if got := machineOf(c.Instance); (got == gate.InstanceOff) != c.off {
			t.Errorf("%s: %s", name, got)
		}
	}
}

type httpError int

func (e httpError) Error() string       { return http.StatusText(int(e)) }
func (e httpError) HTTPStatusCode() int { return int(e) }

func TestOnlyADenialLeavesTheMachineUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var trouble error
		probe := newProbe(client{instances: func(context.Context, *ec2.DescribeInstancesInput, ...option) (*ec2.DescribeInstancesOutput, error) {
			return &ec2.DescribeInstancesOutput{Reservations: []types.Reservation{{Instances: []types.Instance{instance("terminated", "", false)}}}}, trouble
		}}, 15*time.Second)
		for _, step := range []struct {
			after   time.Duration
			id      string
			trouble error
			want    gate.InstanceState
		}{
			{0, "i-1", nil, gate.InstanceOff},
			{0, "i-unknown", nil, gate.InstanceMayRun},
			{0, "hyperpod-a-i-1", nil, ""},
			{0, "i-1", httpError(http.StatusInternalServerError), gate.InstanceMayRun},
			{0, "i-1", httpError(http.StatusUnauthorized), gate.InstanceMayRun},
			{0, "i-1", tooMany{}, gate.InstanceMayRun},
			{longestPause, "i-1", httpError(http.StatusForbidden), ""},
			{0, "i-1", nil, ""},
			{denialKept, "i-1", nil, gate.InstanceOff},
		} {
			time.Sleep(step.after)
			trouble = step.trouble
			if got, known := probe.Machine(t.Context(), step.id); got != step.want || known != (got == gate.InstanceOff) {
				t.Errorf("%+v: got %q, known: %v", step, got, known)
			}
		}
	})
}

package ec2probe

import (
	"context"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
)

// denialKept is how long a denial of DescribeInstances stands before EC2 is asked again.
const denialKept = 30 * time.Second

// instanceID keeps out HyperPod's node IDs, and the wildcards that a filter would expand.
var instanceID = regexp.MustCompile(`^i-[0-9a-zA-Z]+$`)

// Machine is an observe.MachineFunc.
func (p *Probe) Machine(ctx context.Context, nodeID string) (state gate.InstanceState, known bool) {
	if !p.canAsk(nodeID) {
		return "", false
	}
	switch state, err := p.machines.ask(ctx, nodeID); {
	case statusOf(err) == http.StatusForbidden:
		p.deniedAt.Store(new(time.Now()))
		return "", false
	case state == "":
		// EC2 also omits an instance that is new, or in another region.
		return gate.InstanceMayRun, false
	default:
		return state, true
	}
}

// Machines is an observe.MachinesFunc. It goes at the pace of listings, and so keeps no probe waiting.
func (p *Probe) Machines(ctx context.Context, nodeIDs []string) map[string]gate.InstanceState {
	machines, asked := map[string]gate.InstanceState{}, sets.New[string]()
	for _, id := range nodeIDs {
		if p.canAsk(id) {
			asked.Insert(id)
		} else {
			machines[id] = ""
		}
	}
	for chunk := range slices.Chunk(sets.List(asked), MaxFilterValues) {
		answers, err := p.listMachines(ctx, sets.New(chunk...))
		if maps.Copy(machines, answers); statusOf(err) == http.StatusForbidden {
			p.deniedAt.Store(new(time.Now()))
			return p.Machines(ctx, nodeIDs)
		}
	}
	return machines
}

func (p *Probe) canAsk(nodeID string) bool {
	at := p.deniedAt.Load()
	return instanceID.MatchString(nodeID) && (at == nil || time.Since(*at) >= denialKept)
}

func (p *Probe) listMachines(ctx context.Context, ids sets.Set[string]) (map[string]gate.InstanceState, error) {
	machines := map[string]gate.InstanceState{}
	pages := ec2.NewDescribeInstancesPaginator(p, &ec2.DescribeInstancesInput{Filters: filter("instance-id", sets.List(ids)), MaxResults: aws.Int32(pageSize)})
	for pages.HasMorePages() {
		if err := p.pages.Wait(ctx); err != nil {
			return nil, err
		}
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, reservation := range page.Reservations {
			for _, instance := range reservation.Instances {
				machines[aws.ToString(instance.InstanceId)] = machineOf(instance)
			}
		}
	}
	return machines, nil
}

func machineOf(i types.Instance) gate.InstanceState {
	if i.State != nil && (i.State.Name == types.InstanceStateNameTerminated || i.State.Name == types.InstanceStateNameStopped && !mayHibernate(i)) {
		return gate.InstanceOff
	}
	return gate.InstanceMayRun
}

// mayHibernate reports whether a stopped instance may wake with its mounts. EC2 has no state for that, only a reason.
func mayHibernate(i types.Instance) bool {
	var reason string
	if i.StateReason != nil {
		reason = aws.ToString(i.StateReason.Code)
	}
	switch reason {
	case "Client.UserInitiatedShutdown":
		return false
	case "Client.UserInitiatedHibernate":
		return true
	case "Server.SpotInstanceShutdown":
		// Whether an interruption stops or hibernates is up to the Spot request, which this reply lacks.
		return true
	}
	// The guest can hibernate by itself, which looks like its shutdown.
	return i.HibernationOptions != nil && aws.ToBool(i.HibernationOptions.Configured)
}

// Package ec2probe asks EC2 where EBS volumes are attached and whether
// instances are off, because the EBS driver can tell neither.
package ec2probe

import (
	"context"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

const (
	// MaxFilterValues is EC2's limit for one call.
	MaxFilterValues = 200
	pageSize        = 500
	// noSuchVolume is what the access check asks for.
	noSuchVolume = "vol-00000000000000000"
)

// volumeID keeps out node-local handles, and the wildcards that a filter would expand.
var volumeID = regexp.MustCompile(`^vol-[0-9a-zA-Z]+$`)

// Probe answers for EBS volumes and their instances.
type Probe struct {
	client       client
	looks, pages *rate.Limiter
	// Each action has its own, so that the throttling of one holds up no call of the other.
	volumeBudget, instanceBudget budget

	volumes  *batcher[model.Placement]
	machines *batcher[gate.InstanceState]
	// deniedAt is when EC2 last denied DescribeInstances.
	deniedAt atomic.Pointer[time.Time]
}

// New takes region, endpoint and credentials from the SDK's usual chain. It
// does not wait for EC2, whose trouble must stop no attach: until ctx ends or
// EC2 answers, it asks in the background. deadline bounds each probe.
func New(ctx context.Context, deadline time.Duration) (*Probe, error) {
	client, err := connect(ctx, nil)
	if err != nil {
		return nil, err
	}
	p := newProbe(client, deadline)
	go p.checkAccess(ctx, deadline)
	return p, nil
}

func newProbe(c client, deadline time.Duration) *Probe {
	p := &Probe{
		client: c, looks: rate.NewLimiter(looksPerSecond, looksAtOnce), pages: rate.NewLimiter(pagesPerSecond, pagesAtOnce),
		volumeBudget:   budget{action: "ec2:DescribeVolumes", trouble: "attaches go on, and detaches that need the probe are held as ProbeFailed"},
		instanceBudget: budget{action: "ec2:DescribeInstances", trouble: "if it is denied the shutdown taint says which machines are off, and otherwise none counts as off"},
	}
	p.volumes = &batcher[model.Placement]{describe: p.List, budget: &p.volumeBudget, turns: p.looks, deadline: deadline, calling: make(chan struct{}, 1)}
	p.machines = &batcher[gate.InstanceState]{describe: p.listMachines, budget: &p.instanceBudget, turns: p.looks, deadline: deadline, calling: make(chan struct{}, 1)}
	return p
}

// DescribeVolumes is EC2's, within the budget.
func (p *Probe) DescribeVolumes(ctx context.Context, in *ec2.DescribeVolumesInput, _ ...option) (*ec2.DescribeVolumesOutput, error) {
	return spend(ctx, &p.volumeBudget, p.client.volumes, in)
}

// DescribeInstances is EC2's, within the budget.
func (p *Probe) DescribeInstances(ctx context.Context, in *ec2.DescribeInstancesInput, _ ...option) (*ec2.DescribeInstancesOutput, error) {
	return spend(ctx, &p.instanceBudget, p.client.instances, in)
}

// filter stands in for a list of IDs, with which one unknown ID would fail the whole call.
func filter(name string, ids []string) []types.Filter {
	return []types.Filter{{Name: &name, Values: ids}}
}

// checkAccess has the log and the metric say what is wrong before a detach depends on it.
func (p *Probe) checkAccess(ctx context.Context, deadline time.Duration) {
	// The poll only ever fails with ctx's own error.
	_ = wait.PollUntilContextCancel(ctx, longestPause, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, deadline)
		defer cancel()
		_, err := p.List(ctx, sets.New(noSuchVolume))
		return err == nil, nil
	})
}

// Look is an observe.LookFunc.
func (p *Probe) Look(ctx context.Context, handle string) (model.Placement, error) {
	if !volumeID.MatchString(handle) {
		return model.Placement{NotQueried: true}, nil
	}
	return p.volumes.ask(ctx, handle)
}

// List is an observe.ListFunc. A volume that EC2 does not know is untrusted, not
// gone: a new volume, or the wrong region or account, looks just the same.
func (p *Probe) List(ctx context.Context, handles sets.Set[string]) (map[string]model.Placement, error) {
	placements := make(map[string]model.Placement, len(handles))
	var ids []string
	for _, handle := range sets.List(handles) {
		asked := volumeID.MatchString(handle)
		if placements[handle] = (model.Placement{VolumeNotFound: asked, NotQueried: !asked}); asked {
			ids = append(ids, handle)
		}
	}
	for chunk := range slices.Chunk(ids, MaxFilterValues) {
		pages := ec2.NewDescribeVolumesPaginator(p, &ec2.DescribeVolumesInput{Filters: filter("volume-id", chunk), MaxResults: aws.Int32(pageSize)})
		for pages.HasMorePages() {
			if err := p.pages.Wait(ctx); err != nil {
				return nil, err
			}
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, err
			}
			for _, v := range page.Volumes {
				placements[aws.ToString(v.VolumeId)] = placementOf(v)
			}
		}
	}
	return placements, nil
}

func placementOf(v types.Volume) model.Placement {
	placement := model.Placement{Authoritative: true}
	for _, attachment := range v.Attachments {
		switch instance := aws.ToString(attachment.InstanceId); {
		case attachment.State == types.VolumeAttachmentStateDetached:
		case instance == "":
			// It is attached to a resource that AWS manages, which may be our node.
			placement.Authoritative = false
		case attachment.State == types.VolumeAttachmentStateDetaching, attachment.State == types.VolumeAttachmentStateBusy:
			placement.Detaching = append(placement.Detaching, instance)
			fallthrough
		default:
			placement.NodeIDs = append(placement.NodeIDs, instance)
		}
	}
	return placement
}

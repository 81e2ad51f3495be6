package ec2probe

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/text"
)

// troublePause is the time between two tries while detaches wait for EC2's first answer.
const troublePause = 2 * time.Second

// lack is an error that only a change of the configuration or the rights will end.
type lack struct {
	// what stays the same from one try to the next, and cause may not.
	what  string
	cause error
}

func (l lack) Error() string { return l.what + ": " + l.cause.Error() }

// Auto is a Probe that may turn out to lack a region or the right to ask. Once it has worked, it stays.
type Auto struct {
	deadline time.Duration
	// candidate is Run's own, and nil until there is a region.
	candidate *Probe
	// tried is closed when the first try has ended. From then on, one of the next two is set.
	tried   chan struct{}
	working atomic.Pointer[Probe]
	failure atomic.Pointer[error]
	lacking atomic.Bool
}

// NewAuto returns an Auto that answers nothing until it runs. deadline bounds each probe.
func NewAuto(deadline time.Duration) *Auto {
	return &Auto{deadline: deadline, tried: make(chan struct{})}
}

// Setup is what an Auto needs of the sidecar.
type Setup struct {
	// Region is asked if the SDK's chain names none. It returns "" if there is none to be had.
	Region regionFunc
	// Every is the time between two tries while something is lacking.
	Every time.Duration
	// Lacks is told each new kind of lack, and Works is called once.
	Lacks func(why string)
	Works func()
}

// Run tries EC2 until it answers or ctx ends.
func (a *Auto) Run(ctx context.Context, setup Setup) {
	tried, said := sync.OnceFunc(func() { close(a.tried) }), ""
	defer tried()
	var refused refusals
	for {
		err := a.try(ctx, setup.Region)
		if err == nil {
			a.working.Store(a.candidate)
			a.lacking.Store(false)
			setup.Works()
			return
		}
		a.failure.Store(&err)
		// Without a candidate nobody was asked, so no second answer could differ.
		if l, lacks := errors.AsType[lack](err); (refused.twice(l.what, time.Now()) || a.candidate == nil) && lacks && l.what != said && ctx.Err() == nil {
			a.lacking.Store(true)
			said = l.what
			klog.FromContext(ctx).Error(errors.New(text.Clean(err.Error())), "Running with no probe; EC2 will be tried again", "every", setup.Every)
			setup.Lacks(said)
		}
		tried()
		pause := troublePause
		if a.Lacking() {
			pause = setup.Every
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// refusals is the run of tries that have met the same lack. AWS refuses a sound role now and then.
type refusals struct {
	what  string
	since time.Time
}

func (r *refusals) twice(what string, now time.Time) bool {
	if what != r.what {
		*r = refusals{what, now}
	}
	return now.Sub(r.since) >= gate.ConfirmationInterval
}

func (a *Auto) try(ctx context.Context, region regionFunc) error {
	ctx, cancel := context.WithTimeout(ctx, a.deadline)
	defer cancel()
	if a.candidate == nil {
		client, err := connect(ctx, region)
		if err != nil {
			return err
		}
		a.candidate = newProbe(client, a.deadline)
	}
	if err := a.candidate.client.signIn(ctx); err != nil {
		return err
	}
	_, err := a.candidate.List(ctx, sets.New(noSuchVolume))
	if resultOf(err) == denied {
		return lack{"EC2 denies ec2:DescribeVolumes", err}
	}
	return err
}

// Lacking reports whether there is no probe for the time being.
func (a *Auto) Lacking() bool { return a.lacking.Load() }

func (a *Auto) probe(ctx context.Context) (*Probe, error) {
	select {
	case <-a.tried:
	case <-ctx.Done():
	}
	if probe := a.working.Load(); probe != nil {
		return probe, nil
	}
	cause := ctx.Err()
	if failure := a.failure.Load(); failure != nil {
		cause = *failure
	}
	return nil, fmt.Errorf("EC2 has yet to answer: %w", cause)
}

// Look is Probe's.
func (a *Auto) Look(ctx context.Context, handle string) (model.Placement, error) {
	probe, err := a.probe(ctx)
	if err != nil {
		return model.Placement{}, err
	}
	return probe.Look(ctx, handle)
}

// List is Probe's.
func (a *Auto) List(ctx context.Context, handles sets.Set[string]) (map[string]model.Placement, error) {
	probe, err := a.probe(ctx)
	if err != nil {
		return nil, err
	}
	return probe.List(ctx, handles)
}

// Machine is Probe's.
func (a *Auto) Machine(ctx context.Context, nodeID string) (state gate.InstanceState, known bool) {
	probe, err := a.probe(ctx)
	if err != nil {
		return gate.InstanceMayRun, false
	}
	return probe.Machine(ctx, nodeID)
}

// Machines is Probe's.
func (a *Auto) Machines(ctx context.Context, nodeIDs []string) map[string]gate.InstanceState {
	probe, err := a.probe(ctx)
	if err != nil {
		return nil
	}
	return probe.Machines(ctx, nodeIDs)
}

package ec2probe

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/apimachinery/pkg/util/sets"
)

type tooMany struct{}

func (tooMany) Error() string     { return "RequestLimitExceeded" }
func (tooMany) ErrorCode() string { return "RequestLimitExceeded" }

// counted returns a Probe on an EC2 that answers in 50 ms.
func counted() (probe *Probe, calls *atomic.Int64, throttling *atomic.Bool) {
	calls, throttling = new(atomic.Int64), new(atomic.Bool)
	return newProbe(client{volumes: func(context.Context, *ec2.DescribeVolumesInput, ...func(*ec2.Options)) (*ec2.DescribeVolumesOutput, error) {
		calls.Add(1)
		if time.Sleep(50 * time.Millisecond); throttling.Load() {
			return nil, tooMany{}
		}
		return &ec2.DescribeVolumesOutput{}, nil
	}, instances: func(context.Context, *ec2.DescribeInstancesInput, ...func(*ec2.Options)) (*ec2.DescribeInstancesOutput, error) {
		calls.Add(1)
		time.Sleep(50 * time.Millisecond)
		return &ec2.DescribeInstancesOutput{}, nil
	}}, 15*time.Second), calls, throttling
}

func TestLoneDetachWaitsForNoTimerAndADrainSharesItsCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		probe, calls, _ := counted()
		detach := func(n int, takes time.Duration) {
			for _, after := range []time.Duration{0, takes} {
				time.Sleep(after)
				if _, err := probe.Look(t.Context(), fmt.Sprint("vol-", n)); err != nil {
					t.Error(err)
				}
			}
		}
		began := time.Now()
		if detach(0, 0); time.Since(began) != 100*time.Millisecond {
			t.Errorf("two probes took %v", time.Since(began))
		}
		time.Sleep(time.Minute)
		calls.Store(0)
		var drain sync.WaitGroup
		for n := range 30 {
			drain.Go(func() { detach(n, 3*time.Second) })
			time.Sleep(70 * time.Millisecond)
		}
		if drain.Wait(); calls.Load() > 9 {
			t.Errorf("%d calls for 60 probes", calls.Load())
		}
	})
}

func TestQuestionsAboutMachinesShareTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		probe, calls, _ := counted()
		var askers sync.WaitGroup
		began := time.Now()
		for n := range 100 {
			askers.Go(func() {
				for time.Since(began) < time.Minute {
					if n%2 == 0 {
						_, _ = probe.Look(t.Context(), fmt.Sprint("vol-", n))
					} else {
						probe.Machine(t.Context(), fmt.Sprint("i-", n))
					}
				}
			})
		}
		askers.Wait()
		if most := int64(time.Since(began).Seconds())*looksPerSecond + looksAtOnce; calls.Load() > most {
			t.Errorf("%d calls, want at most %d", calls.Load(), most)
		}
	})
}

func TestThrottlingSlowsEveryCallAndIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		probe, calls, throttling := counted()
		throttling.Store(true)
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		var listing sync.WaitGroup
		listing.Go(func() { _, _ = probe.List(ctx, sets.New("vol-2")) })
		for ctx.Err() == nil {
			if _, err := probe.Look(t.Context(), "vol-1"); !strings.Contains(fmt.Sprint(err), "RequestLimitExceeded") {
				t.Errorf("the probe says %v", err)
			}
		}
		if listing.Wait(); calls.Load() > 10 {
			t.Errorf("%d calls in 2 minutes", calls.Load())
		}
		throttling.Store(false)
		for range 10 {
			_, _ = probe.Look(t.Context(), "vol-1")
		}
		time.Sleep(2 * time.Second)
		began := time.Now()
		if _, err := probe.Look(t.Context(), "vol-1"); err != nil || time.Since(began) > 50*time.Millisecond {
			t.Errorf("afterwards a probe takes %v: %v", time.Since(began), err)
		}
	})
}

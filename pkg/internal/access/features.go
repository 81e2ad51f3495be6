package access

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/metrics"
)

// Cause is why a feature is off.
type Cause string

const (
	ByFlag       Cause = "flag"
	ByDriver     Cause = "driver"
	ByPermission Cause = "permission"
	// ByCloud is the lack of a region, or of a right at the cloud. Given to Start,
	// it makes a feature wait for CloudAnswers, and says nothing until CloudLacks.
	ByCloud Cause = "cloud"
)

// Off says why a feature is off.
type Off struct {
	Cause Cause
	Why   string
}

// Features says which features are on. A feature never goes off again: a later
// denial must hold detaches, not skip a check.
type Features struct {
	client kube.Client
	needs  []Need
	on     map[Feature]chan struct{}
	// coreVerified is true if Start has verified coreRules, which are then not reviewed again.
	coreVerified bool

	mu  sync.Mutex
	off map[Feature]Off
	// waiting has the features that wait for the cloud, and cloudLacks why, if that is known.
	waiting    sets.Set[Feature]
	cloudLacks string
}

// Start asks the API server what is allowed, until it answers, and logs the
// summary. disabled gives the features that no permission can switch on.
// With requireCore it fails unless the core permissions are granted, so InUse is on if it succeeds.
func Start(ctx context.Context, client kube.Client, needs []Need, disabled map[Feature]Off, requireCore bool) (*Features, error) {
	if requireCore {
		if err := requireCoreRules(ctx, client); err != nil {
			return nil, err
		}
	}
	f := &Features{client: client, needs: needs, coreVerified: requireCore, on: map[Feature]chan struct{}{}, off: map[Feature]Off{}, waiting: sets.New[Feature]()}
	for _, need := range needs {
		f.on[need.Feature] = make(chan struct{})
		f.off[need.Feature] = Off{Cause: ByPermission}
		if off, ok := disabled[need.Feature]; off.Cause == ByCloud {
			f.waiting.Insert(need.Feature)
		} else if ok {
			f.off[need.Feature] = off
		}
	}
	err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		_, answered := f.check(ctx)
		return answered, nil
	})
	if err != nil {
		return nil, err
	}
	f.report(ctx)
	return f, nil
}

// On reports whether the feature is on.
func (f *Features) On(feature Feature) bool {
	select {
	case <-f.on[feature]:
		return true
	default:
		return false
	}
}

// Off returns the features that are off.
func (f *Features) Off() map[Feature]Off {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.allOff()
}

// allOff needs mu.
func (f *Features) allOff() map[Feature]Off {
	all := maps.Clone(f.off)
	for feature := range f.waiting {
		if _, off := all[feature]; !off && f.cloudLacks != "" {
			all[feature] = Off{ByCloud, f.cloudLacks}
		}
	}
	return all
}

// When calls run once the feature is on, unless ctx ends first.
func (f *Features) When(ctx context.Context, feature Feature, run func(context.Context)) {
	select {
	case <-f.on[feature]:
		run(ctx)
	case <-ctx.Done():
	}
}

// Recheck switches features on as their permissions arrive, until ctx ends.
func (f *Features) Recheck(ctx context.Context, every time.Duration) {
	// The poll only ever fails with ctx's own error.
	_ = wait.PollUntilContextCancel(ctx, every, false, func(ctx context.Context) (bool, error) {
		if changed, _ := f.check(ctx); changed {
			f.report(ctx)
		}
		return false, nil
	})
}

func (f *Features) check(ctx context.Context) (changed, answered bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	checker := Checker{Ask: func(rule Rule) (bool, error) {
		if f.coreVerified && slices.Contains(coreRules, rule) {
			return true, nil
		}
		status, err := reviewAccess(ctx, f.client, rule)
		return status.Allowed, err
	}}
	for _, need := range f.needs {
		if f.off[need.Feature].Cause != ByPermission {
			continue
		}
		missing, err := checker.Missing(need.Rules)
		switch {
		case err != nil:
			klog.FromContext(ctx).Error(err, "Cannot ask the API server what is allowed; will ask again")
			return changed, false
		case len(missing) > 0:
			f.off[need.Feature] = Off{ByPermission, "missing permission: " + Join(missing)}
		default:
			if delete(f.off, need.Feature); !f.waiting.Has(need.Feature) {
				close(f.on[need.Feature])
			}
			changed = true
		}
	}
	return changed, true
}

// Lacking reports features that the driver has turned out not to have.
func (f *Features) Lacking(ctx context.Context, why string, features ...Feature) {
	f.mu.Lock()
	for _, feature := range features {
		f.off[feature] = Off{ByDriver, why}
	}
	f.mu.Unlock()
	f.report(ctx)
}

// CloudLacks reports why the features that wait for the cloud are off.
func (f *Features) CloudLacks(ctx context.Context, why string) {
	f.mu.Lock()
	f.cloudLacks = why
	f.mu.Unlock()
	f.report(ctx)
}

// CloudAnswers switches on the features that wait for nothing else.
func (f *Features) CloudAnswers(ctx context.Context) {
	f.mu.Lock()
	for feature := range f.waiting {
		if _, off := f.off[feature]; !off {
			close(f.on[feature])
		}
	}
	clear(f.waiting)
	lacked := f.cloudLacks != ""
	f.mu.Unlock()
	if lacked {
		f.report(ctx)
	}
}

func (f *Features) report(ctx context.Context) {
	f.mu.Lock()
	defer f.mu.Unlock()
	metrics.FeatureOff.Reset()
	all := f.allOff()
	var summary []any // klog takes its keys and values so
	for _, need := range f.needs {
		state := "on"
		if off, ok := all[need.Feature]; ok {
			state = "off: " + off.Why
			metrics.FeatureOff.WithLabelValues(string(need.Feature), string(off.Cause)).Set(1)
		}
		summary = append(summary, string(need.Feature), state)
	}
	klog.FromContext(ctx).Info("Protections", summary...)
}

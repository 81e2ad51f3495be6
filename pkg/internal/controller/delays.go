package controller

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/access"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/plan"
)

const (
	delaysEvery = 2 * time.Second
	// perRound bounds the lists, the events on pods and those on claims of one round, for a mass incident.
	perRound = 10
	// podsEvery is how often a namespace with a delay is searched for pods that wait.
	podsEvery = 10 * time.Second
	// tellAgain renews an Event before the API server drops it.
	tellAgain = 30 * time.Minute
	// usualMove is how long a pod may wait for another to stop and unmount before that counts as a delay.
	usualMove = 45 * time.Second
)

type delay struct {
	claim   *corev1.ObjectReference
	message string
	// ifAwaited says that it is no delay unless a pod is found to wait.
	ifAwaited bool
}

// teller tells application teams, in their own namespace, what delays their volumes.
type teller struct {
	*Controller
	// told has the recent pairs of an object and a message, and searched the namespaces.
	told, searched *cache.Expiring
	// demanded has when each demand was first seen.
	demanded map[plan.Demand]time.Time
}

func (c *Controller) tellDelaysForever(ctx context.Context) {
	t := teller{c, cache.NewExpiring(), cache.NewExpiring(), nil}
	wait.UntilWithContext(kube.WithLane(ctx, "delays"), func(ctx context.Context) {
		byNamespace, now, claims, lists := map[string][]delay{}, time.Now(), 0, 0
		add := func(pv, message string, ifAwaited bool) {
			if ref := c.Store.ClaimOf(pv); ref != nil {
				byNamespace[ref.Namespace] = append(byNamespace[ref.Namespace], delay{ref, message, ifAwaited})
			}
		}
		c.eachStatus(func(s plan.Status) {
			if message := s.Delay(now); message != "" {
				add(s.PV, message, false)
			}
		})
		for _, demand := range t.longDemands(now) {
			add(demand.PV, demand.Delay, true)
		}
		for namespace, delays := range byNamespace {
			for _, d := range delays {
				if !d.ifAwaited && claims < perRound && t.isNews(types.UID(namespace+"/"+d.claim.Name), d.message) {
					claims++
					c.Events.Record(d.claim, model.Notice{Event: model.VolumeDelayed, Message: d.message})
				}
			}
			if _, recent := t.searched.Get(namespace); !recent && lists < perRound && c.Features.On(access.InUse) {
				lists++
				t.tellPods(ctx, namespace, delays)
			}
		}
	}, delaysEvery)
}

func (t *teller) longDemands(now time.Time) (long []plan.Demand) {
	var demands []plan.Demand
	t.locked(func() { demands = t.planner.Demands(t.Driver.Name) })
	before := t.demanded
	t.demanded = map[plan.Demand]time.Time{}
	for _, demand := range demands {
		if t.demanded[demand] = cmp.Or(before[demand], now); now.Sub(t.demanded[demand]) >= usualMove {
			long = append(long, demand)
		}
	}
	return long
}

func (t *teller) tellPods(ctx context.Context, namespace string, delays []delay) {
	t.searched.Set(namespace, struct{}{}, podsEvery)
	waiting, err := t.Reader.Waiting(ctx, namespace)
	if err != nil {
		klog.FromContext(ctx).V(1).Info("Cannot find the pods that wait for a volume", "namespace", namespace, "cause", err)
	}
	told := 0
	for _, d := range delays {
		for _, pod := range waiting[api.Ref{Namespace: namespace, Name: d.claim.Name}] {
			if message := "Claim " + d.claim.Name + ": " + d.message; told < perRound && t.isNews(pod.UID, message) {
				told++
				t.Events.Record(nil, model.Notice{Event: model.VolumeDelayed, Message: message, Pods: []gate.Pod{pod}})
			}
		}
	}
}

func (t *teller) isNews(to types.UID, message string) bool {
	key := [2]string{string(to), message}
	_, told := t.told.Get(key)
	if !told {
		t.told.Set(key, struct{}{}, tellAgain)
	}
	return !told
}

package sidecar

import (
	"context"
	"errors"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-csi/holdfast/pkg/internal/access"
	"github.com/holdfast-csi/holdfast/pkg/internal/backend"
	"github.com/holdfast-csi/holdfast/pkg/internal/ec2probe"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/observe"
)

const ebsDriver = "ebs.csi.aws.com"

// cloudProbe is ec2probe's Probe or Auto.
type cloudProbe interface {
	Look(context.Context, string) (model.Placement, error)
	List(context.Context, sets.Set[string]) (map[string]model.Placement, error)
	Machine(context.Context, string) (gate.InstanceState, bool)
	Machines(context.Context, []string) map[string]gate.InstanceState
}

func (s *sidecar) onEC2(probe cloudProbe) observe.Backend {
	return observe.Backend{
		Look: probe.Look, List: probe.List, Machine: probe.Machine, Machines: probe.Machines,
		Trusted: true, SeesDetaching: true, Batch: ec2probe.MaxFilterValues, Deadline: s.probeDeadline,
	}
}

// triesEC2 reports whether --detach-probe=auto turns to EC2.
func (s *sidecar) triesEC2() bool {
	return s.probe == probeAuto && s.conn.Name == ebsDriver && s.conn.Attaches() && !s.conn.CanProbe()
}

// chooseBackend says how the backend can be looked at. Under triesEC2, newProber has the last word.
func (s *sidecar) chooseBackend(ctx context.Context) (observe.Backend, error) {
	chosen := observe.Backend{Deadline: s.probeDeadline}
	if s.probe == probeEC2 {
		probe, err := ec2probe.New(ctx, s.probeDeadline)
		if err != nil {
			return chosen, err
		}
		return s.onEC2(probe), nil
	}
	if s.conn.CanList() {
		chosen.List = s.conn.Lister(int32(s.maxEntries)) //nolint:gosec // validate checks the range
	}
	if s.conn.CanProbe() && s.probe != probeOff {
		chosen.Look, chosen.Trusted = s.conn.Look, s.conn.NamesNodes()
	} else if s.probe == probeRequired {
		return chosen, errors.New("driver " + s.conn.Name + " does not advertise GET_VOLUME")
	}
	if s.probe == probeAuto {
		chosen.NoProbe = backend.Unimplemented
	}
	return chosen, nil
}

func (s *sidecar) newProber(ctx context.Context, ours observe.Ours) *observe.Prober {
	chosen := s.backend
	if s.triesEC2() {
		auto := ec2probe.NewAuto(s.probeDeadline)
		go auto.Run(ctx, ec2probe.Setup{
			Region: s.regionOfNodes, Every: s.CompareEvery,
			Lacks: func(why string) { s.features.CloudLacks(ctx, why) }, Works: func() { s.features.CloudAnswers(ctx) },
		})
		chosen = s.onEC2(auto)
		chosen.Lacking = auto.Lacking
	}
	return observe.NewProber(chosen, ours, func() {
		go s.features.Lacking(ctx, "the driver answers ControllerGetVolume with UNIMPLEMENTED", access.Probe, access.LostNodes)
	})
}

// awsRegion passes over the labels of nodes that are elsewhere.
var awsRegion = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]+)+-\d+$`)

// regionOfNodes returns the region that the Nodes' label names, or "".
func (s *sidecar) regionOfNodes(ctx context.Context) (string, error) {
	for options := (metav1.ListOptions{LabelSelector: corev1.LabelTopologyRegion, Limit: 20}); ; {
		nodes, err := s.client.Core.Nodes().List(ctx, options)
		if apierrors.IsForbidden(err) {
			return "", nil
		} else if err != nil {
			return "", err
		}
		for _, node := range nodes.Items {
			if region := node.Labels[corev1.LabelTopologyRegion]; awsRegion.MatchString(region) {
				return region, nil
			}
		}
		if options.Continue = nodes.Continue; options.Continue == "" {
			return "", nil
		}
	}
}

// disabled returns the features that the flags or the driver rule out. The
// first reason for each is the one that is shown.
func (s *sidecar) disabled() map[access.Feature]access.Off {
	all := map[access.Feature]access.Off{}
	off := func(when bool, cause access.Cause, why string, features ...access.Feature) {
		for _, feature := range features {
			if _, done := all[feature]; when && !done {
				all[feature] = access.Off{Cause: cause, Why: why}
			}
		}
	}
	for _, need := range access.Needs("", nil) {
		off(!s.conn.Attaches() && need.Feature != access.Events, access.ByDriver, "the driver needs no attach", need.Feature)
	}
	mode := "--detach-gate=" + string(s.Mode)
	off(s.Mode == gate.Off, access.ByFlag, mode, access.Settling, access.LeaseWatch, access.Unconfirmed, access.OutageBrake)
	off(s.Mode == gate.Observe && !s.repairDrift, access.ByFlag, mode+" and --repair-drift=false", access.StaleVAs, access.Remake, access.PodConditions)
	off(!s.repairDrift, access.ByFlag, "--repair-drift=false", access.DriftRepair, access.RestartPods)
	off(s.Mode != gate.Enforce, access.ByFlag, mode, access.HandBack, access.LostNodes, access.StoppedNodes, access.SuddenDeath, access.RestartPods)
	off(s.settleWindow == 0, access.ByFlag, "--settle-window=0", access.Settling, access.LeaseWatch)
	off(len(s.settleLeases) == 0, access.ByFlag, "--settle-leases is empty", access.LeaseWatch)
	off(s.UnconfirmedInterval == 0, access.ByFlag, "--unconfirmed-detach-interval=0", access.OutageBrake)
	off(s.Policy.OutageHold == 0, access.ByFlag, "--outage-hold=0", access.OutageBrake)
	off(!s.failOverStopped, access.ByFlag, "--fail-over-stopped-nodes=false", access.StoppedNodes, access.SuddenDeath)
	off(!s.restartPods, access.ByFlag, "--restart-pods=false", access.RestartPods)
	off(!s.handBack, access.ByFlag, "--hand-back=false", access.HandBack)
	off(!s.releaseLostNodes, access.ByFlag, "--release-lost-nodes=false", access.LostNodes)

	off(s.probe == probeOff, access.ByFlag, "--detach-probe=off", access.Probe, access.LostNodes, access.SuddenDeath)
	off(s.triesEC2(), access.ByCloud, "", access.Probe, access.LostNodes, access.DriftReport, access.DriftRepair, access.RestartPods, access.SuddenDeath)
	off(s.backend.Machine == nil, access.ByDriver, "only EC2 tells whether a machine is off", access.SuddenDeath)
	off(s.backend.Look == nil, access.ByDriver, "the driver has no ControllerGetVolume", access.Probe)
	off(!s.backend.Trusted, access.ByDriver, "no probe tells which nodes have a volume", access.LostNodes)
	off(!s.backend.Trusted && s.backend.List == nil, access.ByDriver, "no probe or listing tells which nodes have a volume", access.DriftReport, access.DriftRepair, access.RestartPods)
	return all
}

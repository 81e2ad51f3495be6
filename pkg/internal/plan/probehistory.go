package plan

import (
	"cmp"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
)

// probeHistory is what the backend has said of an attachment since its last Publish.
type probeHistory struct {
	// probe is the last one, and listing what stands in for it on a driver that can only list.
	probe, listing gate.Probe
	// Each is the unbroken run of answers whose length gate.Probe gives.
	notPublished, notPublishedAfterTimeout, notFound, untrusted, instanceOff resultStreak
}

type resultStreak struct{ since time.Time }

// extend returns how long answers have agreed, from the first one's reply to this one's question.
func (r *resultStreak) extend(agrees bool, askedAt, repliedAt time.Time) time.Duration {
	if r.since = cmp.Or(r.since, repliedAt); !agrees {
		*r = resultStreak{}
		return 0
	}
	return max(0, askedAt.Sub(r.since))
}

// addResult adds to a probe or listing how long the answers before it have said the same. The lack of one breaks no run.
func (s *probeHistory) addResult(answer gate.Probe, askedAt time.Time) gate.Probe {
	if answer.Result != gate.ProbeFailed && answer.Result != gate.NoProbe {
		answer.NotPublishedFor = s.notPublished.extend(answer.Result == gate.NotPublished, askedAt, answer.At)
		answer.NotPublishedAfterTimeoutFor = s.notPublishedAfterTimeout.extend(answer.NotPublishedFor >= gate.InDoubtTimeout, askedAt, answer.At)
		answer.NotFoundFor = s.notFound.extend(answer.VolumeNotFound, askedAt, answer.At)
		answer.UntrustedFor = s.untrusted.extend(answer.Result == gate.Untrusted, askedAt, answer.At)
	}
	if answer.Instance != "" {
		answer.InstanceOffFor = s.instanceOff.extend(answer.Instance == gate.InstanceOff, askedAt, answer.At)
	}
	return answer
}

// getLastResult is the last probe, or on a driver that can only list the last listing.
func (r reconciler) getLastResult() gate.Probe {
	if r.ProbeReportsNodes {
		return r.a.probes.probe
	}
	return r.a.probes.listing
}

func (r reconciler) newProbeStep(lane Lane) Step {
	return newStep(Probe, lane).withOnComplete(reconciler.handleProbe)
}

// probeAtInterval leaves it to the listings on a driver that has no probe.
func (r reconciler) probeAtInterval(interval time.Duration) Step {
	if age := r.timeSince(r.a.probes.probe.At); age < interval || !r.ProbeReportsNodes {
		return newWait("", max(0, interval-age))
	}
	return r.newProbeStep(Probes)
}

// handleProbe passes an answer on to each part that it concerns, whichever has asked.
func (r reconciler) handleProbe(step Step, o Outcome) {
	answer := r.a.probes.addResult(o.Probe, o.RequestedAt)
	r.a.probes.probe, r.a.detach.evaluation.probed = answer, step.ForGate
	r.recordPlacement(answer)
	r.recordDetachingState(answer, o.RequestedAt)
	r.recordOtherNodes(answer)
	r.updateDriftPhase(answer)
}

// resetProbeHistory is for a Publish. Whatever comes of it, nothing from before shows the volume gone or detached.
func (r reconciler) resetProbeHistory() {
	r.a.repair.probed = false
	r.v.placement.invalidate(r.a.NodeID)
	for _, o := range r.v.listByNodeID(r.a.NodeID) {
		o.probes, o.detach.evaluation.probed, o.unpublish.phase = probeHistory{}, false, unpublishNeeded
	}
}

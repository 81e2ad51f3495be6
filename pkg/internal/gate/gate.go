package gate

import "time"

// MaxObservationAge is the greatest age at which a read or probe can allow a detach.
const MaxObservationAge = 10 * time.Second

// Decide returns the next action for a detach request.
func Decide(in Input, now time.Time) Decision {
	if in.Request.IsRecord {
		in.Mode = Enforce
	}
	if in.Mode == Off {
		return Decision{Action: Detach, Evidence: "none: --detach-gate=off", subject: in.Request.Subject, expires: now.Add(MaxObservationAge)}
	}
	if !in.Request.isFresh(in.Usage.ReadAt, now) {
		return Decision{Action: Read}
	}

	// These checks need no probe, so a detach that they hold costs the backend nothing.
	decision := Decision{Override: findOverride(in)}
	if decision.Override == "" {
		decision = runChecks(in, now, checkUsageKnown, checkNotInUse, checkNotFrozen, checkSettled)
	}
	if decision.Action != "" && in.Mode == Enforce {
		return decision
	}

	if !in.Request.isFresh(in.Probe.At, now) {
		queryInstance := decision.Override == "" && needsInstanceState(in, now)
		return Decision{Action: SendProbe, Override: decision.Override, QueryInstance: queryInstance}
	}
	if decision.Action == "" && decision.Override == "" {
		decision = runChecks(in, now, checkProbeSucceeded, checkUnmountConfirmed)
	}
	if decision.Action != "" && in.Mode == Enforce {
		return decision
	}
	return allowDetach(in, decision, now)
}

// allowDetach turns decision into a Detach that expires with its oldest observation. It keeps the override, or the hold that observe mode ignores.
func allowDetach(in Input, decision Decision, now time.Time) Decision {
	oldestObservation := in.Usage.ReadAt
	if in.Probe.At.Before(oldestObservation) {
		oldestObservation = in.Probe.At
	}
	decision.Action = Detach
	decision.subject = in.Request.Subject
	decision.expires = oldestObservation.Add(MaxObservationAge)
	decision.Cleanup = getCleanupState(in, now)
	if decision.Override == "" && decision.Reason == "" && checkSettleWindow(in, now).Action != "" {
		decision.Exemption = findExemption(in, now)
	}
	decision.Evidence = formatEvidence(in, decision, now)
	return decision
}

// needsInstanceState reports whether the cloud could confirm a detach that kubelet has not.
func needsInstanceState(in Input, now time.Time) bool {
	return in.mayBeShutDown() && getUnconfirmedReason(in, now) != ""
}

func getCleanupState(in Input, now time.Time) Cleanup {
	node := in.Usage.Node
	switch {
	case !node.Known:
		return ""
	case isOverriddenByTaint(in), node.HasFailoverTaint && isInstanceOff(in):
		return NodeIsOff
	case !node.Exists || in.Usage.mayBeMounted() || getUnconfirmedReason(in, now) != "":
		return MayBeMounted
	}
	return Unmounted
}

// isOverriddenByTaint reports whether an operator's out-of-service taint skips the checks.
// If kubelet is still reporting, it is evicting the pods, so the taint counts only after the unmount.
func isOverriddenByTaint(in Input) bool {
	node := in.Usage.Node
	if !node.HasOutOfServiceTaint || in.mayBeFromSnapshot(in.Request.Observations.ReferenceStatus.OutOfServiceTaint) {
		return false
	}
	return node.IsUnreachable() || !in.Usage.mayBeMounted() && in.HasCurrentStatus()
}

// isFresh reports whether an observation was made after the request was seen, and at most MaxObservationAge ago.
func (r DetachRequest) isFresh(observedAt, now time.Time) bool {
	return !observedAt.Before(r.SeenAt) && now.Sub(observedAt) <= MaxObservationAge
}

func findOverride(in Input) Override {
	switch {
	case in.Request.Allowed:
		return ByAnnotation
	case isOverriddenByTaint(in):
		return ByTaint
	}
	return ""
}

// A check returns the zero Decision if it passes.
type check func(Input, time.Time) Decision

// runChecks returns the Decision of the first check that does not pass.
func runChecks(in Input, now time.Time, checks ...check) Decision {
	for _, check := range checks {
		if decision := check(in, now); decision.Action != "" {
			return decision
		}
	}
	return Decision{}
}

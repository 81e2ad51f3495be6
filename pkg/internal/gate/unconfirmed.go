package gate

import (
	"fmt"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

// checkUnmountConfirmed holds the detach unless kubelet, the backend or the cloud confirms that the instance no longer uses the volume,
// or --unconfirmed-detach allows forcing it.
func checkUnmountConfirmed(in Input, now time.Time) Decision {
	reason := getUnconfirmedReason(in, now)
	if reason == "" || in.Probe.ConfirmsNotPublished() || isInstanceOff(in) {
		return Decision{}
	}
	node, decision := in.getInstanceNode(), newHold(api.Unconfirmed, reason)
	switch {
	case node.KubeletReporting && !in.HasCurrentStatus():
		decision.Message += "; this ends with kubelet's next status update, which by default is due every five minutes"
	case node.Ready && getRemainingUnmountGrace(in, now) > 0:
		decision.EndsIn = getRemainingUnmountGrace(in, now)
		decision.Message += fmt.Sprintf("; it has at most %s left for that", decision.EndsIn.Round(time.Second))
		return decision
	case isForceDetachEligible(in) && in.isNodeWatchBehind():
		return newHold(api.FactsUnavailable, reason+", and the node watch has yet to show the Node's last state")
	case isForceDetachEligible(in):
		decision = checkForceDetachLimits(in, reason)
	case in.NodeCounts.IsOutage():
		decision.Reason = api.Outage
		decision.Message += fmt.Sprintf(", and %d of the %d nodes with volumes are down, so look at the network first; %s",
			in.NodeCounts.Unreachable, in.NodeCounts.Total, getOperatorAdvice(in))
	default:
		decision.Message += ", and nothing says that its machine has let go; " + getOperatorAdvice(in)
	}
	if untilNextProbe := in.Probe.getTimeUntilNextProbe(); untilNextProbe > 0 {
		decision.EndsIn = untilNextProbe
	}
	return decision
}

// getInstanceNode returns the Node of the instance that has the attachment: its last state in the watch if it
// has been deleted, and a missing Node if another instance has taken its name.
func (in Input) getInstanceNode() Node {
	node := in.Usage.Node
	if !node.Known {
		return node
	}
	if in.Request.InstanceReplaced {
		return Node{Name: node.Name, Known: true}
	}
	if !node.Exists && in.CachedNode.Known && !in.CachedNode.Exists {
		return in.CachedNode
	}
	return node
}

// getUnconfirmedReason returns why the Node's status does not confirm the unmount, or "" if it does.
func getUnconfirmedReason(in Input, now time.Time) string {
	node, request := in.getInstanceNode(), in.Request
	mayBeMounted := VolumeUsage{Node: node, Pods: in.Usage.Pods}.mayBeMounted()
	switch {
	case !node.Known:
		return "" // only an override or observe mode gets here after a failed read
	case request.InstanceReplaced:
		return "another machine has taken the place of " + request.Subject.NodeID + " as node " + node.Name
	case !node.Exists && request.Observations.NodeRemovedInUse:
		return "node " + node.Name + " was deleted while it was Ready and had the volume in use"
	case !node.Exists && (mayBeMounted || request.NeedsReferenceStatus() || !node.IsDrained(request.AttachedSince)):
		return "node " + node.Name + " is missing"
	case !node.Ready && mayBeMounted:
		return "node " + node.Name + " is not Ready and may have the volume mounted"
	case !in.HasCurrentStatus():
		return "the status of node " + node.Name + " may be older than the last mount, as after a restore of etcd"
	case !node.Ready && in.NeedsUnmountGrace():
		return describeRecreatedNode(in) + " and may not have reported its mounts"
	case in.mayBeReplaced():
		return describeRecreatedNode(in) + ", and no CSINode says yet whether it is still the machine " + request.Subject.NodeID
	case in.NeedsUnmountGrace() && getRemainingUnmountGrace(in, now) > 0:
		return describeRecreatedNode(in) + " since the attach, so its kubelet may not report a mount that it is ending"
	}
	return ""
}

func describeRecreatedNode(in Input) string {
	name := in.getInstanceNode().Name
	switch {
	case in.Request.Renamed:
		return "instance " + in.Request.Subject.NodeID + " has registered as node " + name
	case in.Request.AttachedSince.IsZero():
		return "node " + name + " may have registered again"
	}
	return "node " + name + " has registered again"
}

// NeedsUnmountGrace reports whether the Node object is newer than the mount. A kubelet that finds a mount which
// its Node does not list as attached reports it late, and only for as long as a pod refers to it.
func (in Input) NeedsUnmountGrace() bool {
	return in.Request.Renamed || in.getInstanceNode().WasRecreatedAfter(in.Request.AttachedSince)
}

// getRemainingUnmountGrace returns the rest of UnmountGracePeriod, which is negative once that has elapsed.
func getRemainingUnmountGrace(in Input, now time.Time) time.Duration {
	if in.Request.UnusedSince.IsZero() {
		return UnmountGracePeriod
	}
	return in.Request.UnusedSince.Add(UnmountGracePeriod).Sub(now)
}

// mayBeShutDown reports whether no kubelet is known to run on the attachment's instance.
func (in Input) mayBeShutDown() bool {
	return in.getInstanceNode().IsUnreachable() || in.mayBeReplaced()
}

// mayBeReplaced reports whether the Node was recreated, and no CSINode tells yet whether it is the same instance.
func (in Input) mayBeReplaced() bool {
	return in.Request.NodeIDUnknown && in.getInstanceNode().WasRecreatedAfter(in.Request.AttachedSince)
}

// isInstanceOff uses the cloud's instance state if that can be queried, and otherwise the shutdown taint.
func isInstanceOff(in Input) bool {
	if in.Probe.Instance != "" {
		return in.mayBeShutDown() && in.Probe.Instance == InstanceOff && in.Probe.InstanceOffFor >= ConfirmationInterval
	}
	// The taint stays after the instance has started again, and only the watch can see that happen.
	observations := in.Request.Observations
	isTaintStale := in.CachedNode.ShutdownTaintStale || observations.ShutdownTaintStale ||
		in.mayBeFromSnapshot(observations.ReferenceStatus.ShutdownTaint)
	return in.getInstanceNode().IsTaintedAsShutDown() && in.CachedNode.IsTaintedAsShutDown() && !isTaintStale && !in.mayBeReplaced()
}

// isForceDetachEligible reports whether --unconfirmed-detach lets the volume be detached without confirmation.
// Under auto that is only if no source could ever confirm the detach.
func isForceDetachEligible(in Input) bool {
	node := in.getInstanceNode()
	switch in.Policy.Unconfirmed {
	case Paced:
		return node.IsUnreachable()
	case Auto:
		backendCannotTell := !in.BackendReportsNodes || in.Probe.UntrustedFor >= ConfirmationInterval
		return !node.Exists && backendCannotTell && !in.Request.Observations.NodeRemovedInUse
	}
	return false
}

// isNodeWatchBehind reports whether the read shows a deletion of the Node that the watch has not delivered. Only the watch has its last state.
func (in Input) isNodeWatchBehind() bool {
	read, cached := in.Usage.Node, in.CachedNode
	return !cached.Known || cached.Exists && (!read.Exists || read.CreatedAt.After(cached.CreatedAt))
}

// checkForceDetachLimits applies --outage-hold, and then the rate limit of --unconfirmed-detach-interval. reason starts the hold's message.
func checkForceDetachLimits(in Input, reason string) Decision {
	elapsed := in.Request.Elapsed
	remaining := in.Policy.OutageHold - elapsed.Outage
	outageHoldApplies := remaining > 0 && !in.getInstanceNode().WasRemovedByKarpenter()
	if outageHoldApplies && in.NodeCounts.WatchBehind {
		return newHold(api.FactsUnavailable, reason+", and the node watch has yet to show that, so an outage cannot be ruled out")
	}
	if outageHoldApplies && (elapsed.UnreachableDuringOutage || in.NodeCounts.IsOutage()) {
		const format = "%s, and was down in an outage, so its machine may well be running; the brake lasts for %s more at most"
		decision := newHold(api.Outage, fmt.Sprintf(format, reason, remaining.Round(time.Second)))
		decision.InOutageHold, decision.EndsIn = true, remaining
		return decision
	}
	if in.HasForceDetachToken {
		return Decision{}
	}
	decision := newHold(api.Unconfirmed, reason+"; such nodes are detached in turn")
	decision.NeedsForceDetachToken = true
	return decision
}

// getOperatorAdvice returns what an operator can do to end the hold.
// It never advises deleting the instance: Nova deletes an unreachable one only in its database.
func getOperatorAdvice(in Input) string {
	node, stop := in.getInstanceNode(), "stop instance "+in.Request.Subject.NodeID
	switch {
	case node.Ready:
		return "start the driver on that node, or " + stop + ", check that it has stopped, and allow the detach"
	case in.Probe.Instance != "":
		return stop
	case node.Exists && !node.HasOutOfServiceTaint:
		taint := "kubectl taint node " + node.Name + " node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
		return stop + ", check that it has stopped, and then run: " + taint
	}
	return stop + ", check that it has stopped, and allow the detach"
}

package gate

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

// maxSettleWindows limits the total time that one request waits in settle windows, however often leaders change.
const maxSettleWindows = 3

func newHold(reason api.Reason, message string) Decision {
	return Decision{Action: Hold, Reason: reason, Message: message}
}

// checkUsageKnown holds the detach if the Node, its pods or their claims could not be read.
func checkUsageKnown(in Input, _ time.Time) Decision {
	err := in.Usage.Err
	if err == nil {
		return Decision{}
	}
	if in.Request.WasInUse || in.Request.IsRecord {
		return newHold(api.InUse, "the volume was in use and cannot be checked again: "+err.Error())
	}
	return newHold(api.FactsUnavailable, err.Error())
}

// checkNotInUse holds the detach, or hands the VA back, if a pod refers to the volume or a reporting kubelet lists it.
func checkNotInUse(in Input, _ time.Time) Decision {
	node := in.Usage.Node
	// An unreachable kubelet never finishes an eviction. checkUnmountConfirmed covers the mounts of those pods.
	pods := slices.DeleteFunc(slices.Clone(in.Usage.Pods), func(pod Pod) bool { return pod.Terminating && node.IsUnreachable() })
	if len(pods) > 0 {
		return checkReferencingPods(in, pods)
	}
	if in.isListedByKubelet() {
		return newHold(api.InUse, fmt.Sprintf("the kubelet of node %s still lists the volume in status.volumesInUse", node.Name))
	}
	return Decision{}
}

// isListedByKubelet reports whether a reporting kubelet on the attachment's own instance has the volume in status.volumesInUse.
func (in Input) isListedByKubelet() bool {
	return in.Usage.Node.KubeletReporting && in.Usage.Node.InVolumesInUse && !in.Request.InstanceReplaced
}

// checkReferencingPods is checkNotInUse for at least one pod that refers to the volume.
func checkReferencingPods(in Input, pods []Pod) Decision {
	node, request := in.Usage.Node, in.Request
	decision := newHold(api.InUse, fmt.Sprintf("pod %s on node %s wants the volume", pods[0].Ref, node.Name))
	decision.Pods = pods

	startedIndex := slices.IndexFunc(pods, func(pod Pod) bool { return pod.MayRunOnInstance(request.InstanceReplaced) })
	hasStartedPod := startedIndex >= 0
	if hasStartedPod {
		decision.Message = fmt.Sprintf("pod %s on node %s uses the volume", pods[startedIndex].Ref, node.Name)
	}

	// A VA that never attached is simply detached, unless that would wait for a started pod.
	canHandBack := request.CanHandBack && (request.Mountable || hasStartedPod) && node.Ready && slices.ContainsFunc(pods, Pod.IsNotTerminating)
	noUnpublishInDoubt := request.UnpublishInDoubtFor == 0 || request.NoPodAtUnpublish && hasStartedPod
	if canHandBack && noUnpublishInDoubt {
		decision.Action = HandBack
		return decision
	}

	// With no started pod, a listed volume may be mounted for one that is pulling its image, or for a force-deleted one.
	mayBeMounted := hasStartedPod || in.isListedByKubelet() && request.Mountable && !request.WasUnused
	// kubelet cannot mount through a terminating VA, so the pods can start only after a detach, or after a hand-back if Unpublish keeps failing.
	needsHandBack := canHandBack && request.UnpublishKeepsFailing
	if !mayBeMounted && !request.Reusable && !needsHandBack {
		return Decision{}
	}

	if canHandBack {
		decision.Message += ", and an earlier Unpublish may still land, so it cannot be handed back yet"
		if request.BackendDetaching {
			decision.Message += ": the backend shows the attachment as detaching or busy"
		}
		decision.EndsIn = request.UnpublishInDoubtFor
	} else if !hasStartedPod && !request.Reusable {
		decision.Message += ", kubelet may have it mounted, and it cannot be handed back; cordon the node and delete the pod"
	}
	return decision
}

// checkSettled is checkSettleWindow with the exemptions of --settle-exempt.
func checkSettled(in Input, now time.Time) Decision {
	decision := checkSettleWindow(in, now)
	if decision.Action == "" || findExemption(in, now) != "" {
		return Decision{}
	}
	if !in.Policy.ExemptGone {
		return decision
	}
	if !in.Request.isFresh(in.Probe.At, now) {
		return Decision{Action: SendProbe, QueryInstance: needsInstanceState(in, now)}
	}
	if in.Probe.Result == NotPublished {
		decision.EndsIn = min(decision.EndsIn, in.Probe.GetTimeUntilConfirmed(false))
	}
	return decision
}

// findExemption returns the value of --settle-exempt that lets the request skip the settle window, or "".
func findExemption(in Input, now time.Time) Exemption {
	node := in.Usage.Node
	isDrained := len(in.Usage.Pods) == 0 && node.Ready && node.IsDraining() && !node.InVolumesInUse
	if in.Policy.ExemptDrained && isDrained {
		return IfDrained
	}
	if in.Policy.ExemptGone && in.Probe.ConfirmsNotPublished() && in.Request.isFresh(in.Probe.At, now) {
		return IfGone
	}
	return ""
}

// checkSettleWindow holds the detach while a settle window is open, or while a failed read of a Lease may hide a failover.
func checkSettleWindow(in Input, now time.Time) Decision {
	remainingBudget := maxSettleWindows*in.Window.Length - in.Request.Elapsed.Settling
	if remainingBudget <= 0 {
		return Decision{}
	}
	if remaining := min(in.Window.GetRemaining(now), remainingBudget); remaining > 0 {
		decision := newHold(api.Settling, fmt.Sprintf("%s; the settle window has %s left", in.Window.Cause, remaining.Round(100*time.Millisecond)))
		decision.EndsIn = remaining
		return decision
	}
	if in.Window.Err != nil {
		return newHold(api.FactsUnavailable, in.Window.Err.Error())
	}
	return Decision{}
}

func checkProbeSucceeded(in Input, _ time.Time) Decision {
	if in.Probe.Result != ProbeFailed {
		return Decision{}
	}
	message := fmt.Sprintf("the storage backend gave no answer about the volume on node %s: %v", in.Usage.Node.Name, in.Probe.Err)
	return newHold(api.ProbeFailed, message)
}

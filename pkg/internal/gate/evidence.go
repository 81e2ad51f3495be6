package gate

import (
	"fmt"
	"strings"
	"time"
)

// formatEvidence lists the observations on which a detach was allowed, for the log and the volume's history.
func formatEvidence(in Input, decision Decision, now time.Time) string {
	var parts []string
	addIf := func(condition bool, part string) {
		if condition {
			parts = append(parts, part)
		}
	}
	node := in.Usage.Node
	addIf(decision.Override != "", "overridden by "+string(decision.Override))
	addIf(decision.Reason != "", "--detach-gate=observe in spite of "+string(decision.Reason))
	addIf(decision.Exemption != "", "exempt from the window as "+string(decision.Exemption))
	addIf(!node.Known, "node not read")
	addIf(node.Known && !node.Exists, "node missing")
	addIf(node.Ready, "node Ready")
	addIf(node.Exists && !node.Ready, "node not Ready")
	addIf(node.Exists && node.IsUnreachable(), "kubelet silent")
	addIf(in.Request.Renamed, "instance registered as node "+node.Name)
	addIf(in.Request.InstanceReplaced, "machine replaced")
	addIf(node.InVolumesInUse, "volume listed as in use")
	addIf(node.Exists && !node.InVolumesInUse, "volume not listed as in use")
	if getUnconfirmedReason(in, now) == "" {
		addIf(node.Known && !node.Exists, "orderly scale-down")
	} else {
		notPublished, instanceOff := in.Probe.ConfirmsNotPublished(), isInstanceOff(in)
		isForced := !notPublished && !instanceOff && decision.Override == "" && in.HasForceDetachToken && isForceDetachEligible(in)
		addIf(notPublished, "gone from the machine in two answers")
		addIf(instanceOff, "machine stopped")
		addIf(in.getInstanceNode().WasRemovedByKarpenter(), "node removed by Karpenter")
		addIf(isForced, "the node's turn")
	}
	addIf(in.Usage.Err != nil, "pods not read")
	addIf(in.Usage.Err == nil, fmt.Sprintf("wanted by %d pods", len(in.Usage.Pods)))
	return strings.Join(append(parts, "probe: "+string(in.Probe.Result)), ", ")
}

package nodes

import (
	"fmt"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

const (
	// failoverTaintInterval is the rate limit for adding the failover taint, after RateLimitBurst nodes. Removals have none.
	failoverTaintInterval = 10 * time.Second
	shutdownTaintText     = "the cloud's taint node.cloudprovider.kubernetes.io/shutdown"
)

// TaintStep is a change to one of Holdfast's taints on a node. The zero value is no change.
type TaintStep struct {
	Add, Remove bool
	// InstanceStopConfirmed also annotates the Node, so that it counts as unreachable even while its status says Ready.
	InstanceStopConfirmed bool
	Notice                model.Notice
}

// ListTaintCandidates returns the watch's copy of each node that has one of Holdfast's taints, or may need the failover taint.
func (c *Cluster) ListTaintCandidates(now time.Time) (candidates []gate.Node) {
	for _, node := range c.byName {
		if node.Exists && (node.HasShutdownTaint || node.HasFailoverTaint || node.HasDeadMountTaint || node.IsShutdownConfirmed(now)) {
			candidates = append(candidates, node.Node.Node)
		}
	}
	return candidates
}

// PlanFailoverTaint decides whether to add or remove the out-of-service taint of --fail-over-stopped-nodes, given a read of the Node.
func (c *Cluster) PlanFailoverTaint(read gate.Node, freeze gate.Freeze, now time.Time) TaintStep {
	node, features, counts := c.Node(read.Name), c.env.Features(), c.GetNodeCounts(now)
	if reason := getTaintRemovalReason(read, node); reason != "" {
		message := fmt.Sprintf("Removed Holdfast's out-of-service taint from node %s: %s.", read.Name, reason)
		return TaintStep{Remove: true, Notice: model.Notice{Event: model.NodeReturned, Message: message}}
	}

	isOff := read.IsTaintedAsShutDown() && !node.ShutdownTaintStale
	evidence := "is not Ready, and has " + shutdownTaintText
	usesInstanceState := features.ShutdownDetectionEnabled && !node.lacksInstanceState()
	if usesInstanceState {
		isOff, evidence = node.IsShutdownConfirmed(now), "and "+node.FormatShutdownEvidence()
	}
	hasAttachments, _ := c.classifyNode(node)
	if !features.FailoverEnabled || read.HasFailoverTaint || read.HasOutOfServiceTaint || !isOff || !hasAttachments {
		return TaintStep{}
	}
	// While detaches are held, the taint would evict the pods without letting their volumes move.
	mayBeFrozen := freeze.Err != nil || freeze.Until.After(now)
	if mayBeFrozen || counts.WatchBehind || counts.IsOutage() || c.taintLimiter.TokensAt(now) < 1 {
		return TaintStep{}
	}

	outageText := "The outage brake is off."
	if counts.Total > 0 {
		outageText = fmt.Sprintf("There is no outage: %d of the %d nodes with volumes are down.", counts.Unreachable, counts.Total)
	}
	message := fmt.Sprintf("Tainted node %s out-of-service, so that its pods move: it has volumes attached, %s. %s", read.Name, evidence, outageText)
	return TaintStep{Add: true, InstanceStopConfirmed: usesInstanceState, Notice: model.Notice{Event: model.NodeFailedOver, Message: message}}
}

// getTaintRemovalReason returns why the failover taint must be removed, or "". It does not depend on the flag, so any driver's leader removes the taint.
func getTaintRemovalReason(read gate.Node, node *Node) string {
	switch {
	case read.HasFailoverTaint && read.Ready:
		return "it is Ready again"
	case read.HasFailoverTaint && read.KubeletReporting:
		return "its kubelet is alive"
	case read.HasFailoverTaint && !read.HasShutdownTaint:
		return shutdownTaintText + " has gone"
	case read.InstanceStopConfirmed && node.instance.seenRunning:
		return "its machine runs"
	}
	return ""
}

// RecordFailoverTaint charges the rate limit for a write of the taint. Call it after a failed write too, which may have been applied.
func (c *Cluster) RecordFailoverTaint(now time.Time) { c.taintLimiter.ReserveN(now, 1) }

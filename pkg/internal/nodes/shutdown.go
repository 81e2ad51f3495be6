package nodes

import (
	"fmt"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
)

const (
	// InstancePollInterval is how often the cloud is queried for the state of the instances that have volumes.
	InstancePollInterval = 6 * time.Second
	// shutdownConfirmationPeriod is how long the cloud must report an instance as off. A running kubelet renews its Lease in less.
	shutdownConfirmationPeriod = gate.ConfirmationInterval + time.Second
)

// InstanceStatus is the cloud's response about a node's instance.
type InstanceStatus struct {
	Node, NodeID string
	State        gate.InstanceState
	// Known is true if the cloud responded, and has the instance.
	Known bool
	// LeaseVersion is the resourceVersion of kubelet's Lease. It is read only if State is InstanceOff.
	LeaseVersion string
	RequestedAt  time.Time
}

// instanceHistory is the last InstanceStatus of a node, with a summary of the earlier ones.
type instanceHistory struct {
	InstanceStatus
	// offSince is the first of the consecutive responses that report InstanceOff, with no renewal of the Lease between them.
	offSince time.Time
	// seenRunning is true if the last response, or a renewal of the Lease, shows that the instance runs.
	seenRunning bool
}

// ListInstances returns the instances to query: those of the existing nodes that may have the driver's volumes. Only Node and NodeID are set.
func (c *Cluster) ListInstances() (instances []InstanceStatus) {
	for _, node := range c.byName {
		if id := node.getInstanceID(); node.Exists && id != "" {
			instances = append(instances, InstanceStatus{Node: node.Name, NodeID: id})
		}
	}
	return instances
}

// getInstanceID returns the node's current ID if an attachment has it, or else the ID for which the node was tainted, or "".
// A former ID is ignored: that instance's shutdown says nothing about the present one.
func (n *Node) getInstanceID() string {
	for _, attachments := range n.Volumes {
		for _, attachment := range attachments {
			if attachment.MayBeAttached() && attachment.NodeID == attachment.CurrentID {
				return attachment.NodeID
			}
		}
	}
	if n.InstanceStopConfirmed {
		return n.instance.NodeID
	}
	return ""
}

// RecordInstanceStatus records the response for one of the instances of ListInstances.
func (c *Cluster) RecordInstanceStatus(status InstanceStatus, now time.Time) {
	node := c.Node(status.Node)
	previous := node.instance
	node.instance = instanceHistory{InstanceStatus: status, seenRunning: status.Known && status.State == gate.InstanceMayRun}
	if status.State != gate.InstanceOff {
		return
	}
	switch {
	case previous.State != gate.InstanceOff || previous.NodeID != status.NodeID:
		node.instance.offSince = now
	case previous.LeaseVersion != status.LeaseVersion:
		node.instance.offSince, node.instance.seenRunning = now, true
	default:
		node.instance.offSince = previous.offSince
		c.enqueueVolumes(node)
	}
}

// IsShutdownConfirmed reports whether the cloud has reported the instance as off for shutdownConfirmationPeriod, most recently within gate.MaxObservationAge.
func (n *Node) IsShutdownConfirmed(now time.Time) bool {
	instance := n.instance
	return instance.State == gate.InstanceOff &&
		instance.RequestedAt.Sub(instance.offSince) >= shutdownConfirmationPeriod &&
		now.Sub(instance.RequestedAt) <= gate.MaxObservationAge
}

// lacksInstanceState reports whether the cloud cannot be queried about the node's instance.
func (n *Node) lacksInstanceState() bool {
	return n.getInstanceID() == "" || n.instance.NodeID != "" && n.instance.State == ""
}

// FormatShutdownEvidence describes, for an event, why IsShutdownConfirmed is true.
func (n *Node) FormatShutdownEvidence() string {
	return fmt.Sprintf("the cloud has called its machine %s stopped or terminated for %s, in which kubelet has not renewed its Lease",
		n.instance.NodeID, n.instance.RequestedAt.Sub(n.instance.offSince).Round(time.Second))
}

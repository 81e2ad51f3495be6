package gate

import "time"

// UnmountGracePeriod is how long the Ready kubelet of a recreated Node gets to report a mount or to unmount it.
const UnmountGracePeriod = 20 * time.Second

// Node is the state of a Node object, for one volume.
type Node struct {
	Name string
	// Known is false if the Node could not be read. All later fields are zero then.
	Known  bool
	Exists bool
	// CreatedAt is its creationTimestamp. Deleting is true if it has a deletionTimestamp.
	CreatedAt time.Time
	Deleting  bool
	Cordoned  bool
	// ControllerManaged is true if the attach/detach controller manages the node's volumes.
	ControllerManaged bool

	// KubeletReporting is true if the Ready condition is True or False. Unknown is set by the node lifecycle controller.
	KubeletReporting bool
	Ready            bool
	// ReadyAt is when it last became Ready.
	ReadyAt time.Time
	// Heartbeat is lastHeartbeatTime of the Ready condition, by kubelet's clock. It is zero in the watch's copy.
	Heartbeat time.Time
	BootID    string
	// InVolumesInUse and InVolumesAttached are true if that field of the status has the volume.
	InVolumesInUse, InVolumesAttached bool

	// HasAutoscalerTaint is true under the taint of Karpenter or of cluster-autoscaler, and HasKarpenterTaint under the first.
	HasAutoscalerTaint, HasKarpenterTaint bool
	// HasOutOfServiceTaint is an operator's node.kubernetes.io/out-of-service taint, and HasFailoverTaint Holdfast's own.
	HasOutOfServiceTaint, HasFailoverTaint bool
	// HasShutdownTaint is the cloud controller's node.cloudprovider.kubernetes.io/shutdown taint.
	HasShutdownTaint bool
	// ShutdownTaintStale is true if the watch has seen kubelet report again under that taint, which stays until the node is Ready.
	ShutdownTaintStale bool
	// InstanceStopConfirmed is true if Holdfast added its taint because EC2 reported the instance as off, and kubelet has not reported since.
	// It implies HasShutdownTaint and !KubeletReporting.
	InstanceStopConfirmed bool
	// HasDeadMountTaint is the taint that keeps new pods off the node during an eviction by --restart-pods.
	HasDeadMountTaint     bool
	DeadMountTaintAddedAt time.Time
}

// IsNotReadyOrDeleted reports whether the Node is known to be missing or not Ready.
func (n Node) IsNotReadyOrDeleted() bool { return n.Known && !n.Ready }

// IsUnreachable reports whether the Node is known to be missing, or to have no kubelet that posts its status.
func (n Node) IsUnreachable() bool { return n.Known && !n.KubeletReporting }

// IsTaintedAsShutDown reports whether the Node has the shutdown taint, and no reporting kubelet contradicts it.
func (n Node) IsTaintedAsShutDown() bool { return n.IsUnreachable() && n.HasShutdownTaint }

// WasRemovedByKarpenter reports whether the Node's last state had both Karpenter's taint and a deletionTimestamp.
// Karpenter removes its finalizer only after the instance has terminated.
func (n Node) WasRemovedByKarpenter() bool { return !n.Exists && n.HasKarpenterTaint && n.Deleting }

// WasRecreatedAfter reports whether the Node object was created after attachedSince. Both times are by the API server's clock.
func (n Node) WasRecreatedAfter(attachedSince time.Time) bool {
	return n.CreatedAt.After(attachedSince)
}

// IsDraining reports whether the node is cordoned or has an autoscaler's taint. Autoscalers drain without cordoning.
func (n Node) IsDraining() bool { return n.Cordoned || n.HasAutoscalerTaint }

// IsDrained reports whether the node is draining, and has reported that it does not use the volume that was attached at attachedSince.
func (n Node) IsDrained(attachedSince time.Time) bool {
	return n.IsDraining() && !n.InVolumesInUse && !n.WasRecreatedAfter(attachedSince)
}

// NodeCounts counts the nodes that have attachments of this driver.
type NodeCounts struct {
	// Unreachable does not include drained nodes, or those that Karpenter has removed.
	Unreachable, Total int
	// WatchBehind is true if the node watch is known to lag, so that the counts may be too low.
	WatchBehind bool
}

// IsOutage reports whether more than 3 nodes, and at least a quarter of all, are unreachable.
// The likely cause is then the network or the control plane, and the instances are still running.
func (c NodeCounts) IsOutage() bool { return c.Unreachable > 3 && 4*c.Unreachable >= c.Total }

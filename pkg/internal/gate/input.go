package gate

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

// Mode is the value of --detach-gate.
type Mode string

const (
	Enforce Mode = "enforce"
	Observe Mode = "observe"
	Off     Mode = "off"
)

// UnconfirmedPolicy is the value of --unconfirmed-detach. isForceDetachEligible implements it.
type UnconfirmedPolicy string

const (
	Auto                UnconfirmedPolicy = "auto"
	Paced               UnconfirmedPolicy = "paced"
	RequireConfirmation UnconfirmedPolicy = "hold"
)

// Exemption is one of the values of --settle-exempt.
type Exemption string

const (
	IfDrained Exemption = "drained"
	IfGone    Exemption = "gone"
)

// Policy has the flags that configure the checks.
type Policy struct {
	Unconfirmed UnconfirmedPolicy
	OutageHold  time.Duration
	// ExemptDrained and ExemptGone are --settle-exempt. ExemptGone is false unless the probe reports nodes.
	ExemptDrained, ExemptGone bool
}

// Input is everything that a Decision depends on, apart from the current time.
type Input struct {
	Mode       Mode
	Policy     Policy
	NodeCounts NodeCounts
	Request    DetachRequest
	Usage      VolumeUsage
	Window     SettleWindow
	Probe      Probe
	// CachedNode is the node's last state in the watch, which is kept after the Node is deleted.
	CachedNode Node
	// BackendReportsNodes is true if a probe or a listing tells on which nodes a volume is published.
	BackendReportsNodes bool
	// HasForceDetachToken is true if the rate limit allows detaches without confirmation from this node.
	HasForceDetachToken bool
}

// IsVolumeUnused reports whether a current status of a reporting kubelet shows that nothing has the volume mounted.
func (in Input) IsVolumeUnused() bool {
	usage := in.Usage
	return usage.Err == nil && usage.Node.KubeletReporting && !in.NeedsUnmountGrace() && in.HasCurrentStatus() && !usage.mayBeMounted()
}

// Subject identifies the attachment that a Decision is for.
type Subject struct {
	Handle, NodeID string
	// UID is that of the VolumeAttachment (VA), or of the VA that an attachment record replaces.
	UID types.UID
}

// DetachRequest describes a pending detach.
type DetachRequest struct {
	Subject Subject
	// SeenAt is when this evaluation of the request began. Earlier observations do not count.
	SeenAt time.Time
	// IsRecord is true for an attachment record. Nobody has requested its detach, so the gate is enforced in every mode.
	IsRecord bool
	// OutlivedVA is true if the attachment's first VA no longer exists: it is a record, or a VA that has replaced one.
	OutlivedVA bool
	// AttachedSince is the creation time of the first VA. Zero is unknown, and counts as older than every Node.
	AttachedSince time.Time
	Observations  api.Observations
	Elapsed       ElapsedHolds
	// Allowed is true if an operator has set the allow annotation.
	Allowed bool

	// Mountable is true if kubelet may have been told that the volume is attached.
	Mountable bool
	// InstanceReplaced is true if the volume is mountable, and the node's CSINode has another node ID than the attachment.
	InstanceReplaced bool
	// NodeIDUnknown is true if the volume is mountable, and the node has no CSINode entry for the driver.
	NodeIDUnknown bool
	// Renamed is true if the attachment's Node is missing, and Usage.Node is the only other Node with its node ID.
	Renamed bool

	// WasInUse is true if the stored hold reason is InUse.
	WasInUse bool
	// WasUnused is true if IsVolumeUnused has been true since the detach was requested.
	WasUnused bool
	// UnusedSince is when the unmount grace period of a recreated Node began, or zero if it has not.
	UnusedSince time.Time
	// Reusable is true for a record that a new VA could take over, so that a waiting pod needs no detach.
	Reusable bool
	// CanHandBack is true if the state of the VA and its PersistentVolume permits a hand-back.
	CanHandBack bool

	// UnpublishInDoubtFor is the least remaining time in which an earlier ControllerUnpublishVolume call may take effect.
	UnpublishInDoubtFor time.Duration
	// BackendDetaching is true if the backend shows that detach as in progress.
	BackendDetaching bool
	// NoPodAtUnpublish is true if no pod referred to the volume when that call may have been sent.
	// A pod cannot start after the call, so a started pod proves that it was never sent.
	NoPodAtUnpublish bool
	// UnpublishKeepsFailing is true after several failed calls in a row.
	UnpublishKeepsFailing bool
}

// ElapsedHolds is how long a request has spent in the two holds that have a time limit.
// It is counted on the sidecar's monotonic clock, so that no stored timestamp or wrong clock can shorten a hold.
type ElapsedHolds struct {
	Settling, Outage time.Duration
	// UnreachableDuringOutage keeps the outage hold in force for this node after other nodes have recovered.
	UnreachableDuringOutage bool
}

// VolumeUsage is the result of reading the Node and its pods for one volume.
type VolumeUsage struct {
	// ReadAt is when the oldest of the requests was sent, or zero if nothing has been read.
	ReadAt time.Time
	// Err is the error of the first request that failed. Pods is empty if it is set.
	Err  error
	Node Node
	// Pods are the node's pods that are not terminated and refer to the volume.
	Pods   []Pod
	Freeze Freeze
}

// PodsKnown reports whether the Node and its pods have been read successfully.
func (u VolumeUsage) PodsKnown() bool { return !u.ReadAt.IsZero() && u.Err == nil }

func (u VolumeUsage) mayBeMounted() bool {
	return u.Node.InVolumesInUse || slices.ContainsFunc(u.Pods, Pod.HasStarted)
}

// SettleWindow is the period after a failover in which detaches are held.
type SettleWindow struct {
	Length time.Duration
	// Failover is the time of the last failover, and Cause describes it.
	Failover time.Time
	Cause    string
	// Err is set if a Lease of --settle-leases could not be read.
	Err error
}

// GetRemaining returns how long the window stays open, or 0 if it is closed.
func (w SettleWindow) GetRemaining(now time.Time) time.Duration {
	return max(0, w.Failover.Add(w.Length).Sub(now))
}

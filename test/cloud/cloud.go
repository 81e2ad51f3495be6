// Package cloud is what the harness needs of a storage backend, simulated or real.
package cloud

// State is what a machine is doing.
type State string

// The states. Only Nova shelves and resizes, and only EC2 hibernates.
const (
	// Running is where a stopped or shelved machine goes back to.
	Running State = "running"
	Stopped State = "stopped"
	Deleted State = "deleted"
	// Hibernated is stopped, with its memory and so its mounts kept.
	Hibernated State = "hibernated"
	// Shelved is shelved and offloaded from its host.
	Shelved State = "shelved"
	// Resizing is a resize that is under way, and stays so.
	Resizing State = "resizing"
)

// Cloud is a backend as its administrator sees it, with no CSI driver between.
// Its methods are safe for concurrent use, return once the change is complete,
// and end the test if they fail.
type Cloud interface {
	// NewVolume returns the handle of a free single-node volume.
	NewVolume() string
	RemoveVolume(handle string)
	// NewMachine returns the node ID of a running machine.
	NewMachine() string
	// Put takes a running machine into a state, or back.
	Put(nodeID string, state State)
	// Set attaches or detaches a volume. It does nothing if the volume is so already.
	Set(handle, nodeID string, attached bool)
	// Nodes returns the machines that have a volume plugged in, sorted.
	Nodes(handle string) []string
	// Stall makes the volume's attaches and detaches stop halfway, as attaching
	// or detaching, until resume is called. halfway reports whether one has.
	Stall(handle string) (halfway func() bool, resume func())
	// Revoke makes the cloud refuse the driver's and the sidecar's credentials until restore is called.
	Revoke() (restore func())
	// Env points a sidecar at the cloud, if it has a probe of its own for it.
	Env() []string
}

// Wired is a Cloud whose attaches and detaches can be given an effect.
type Wired interface {
	// OnPlug has each wait for plug.
	OnPlug(plug func(handle, nodeID string, in bool))
}

// EC2 is what only that cloud adds.
type EC2 interface {
	Cloud
	// Jam is Stall with a detach that shows as busy, as for a disk that its guest has mounted.
	Jam(handle string) (halfway func() bool, resume func())
	// Backdate makes an attach that has stalled look minutes old, at which the driver gives it up.
	Backdate(handle string)
	// DenyInstances denies DescribeInstances to all but the driver, until restore is called.
	DenyInstances() (restore func())
	// EnableMultiAZ gives a volume a standby replica, in the zone of NewStandbyMachine.
	EnableMultiAZ(handle string)
	// NewStandbyMachine is NewMachine in the standby zone.
	NewStandbyMachine() string
}

// VolumeStatus is the status of a Cinder volume during an operation.
type VolumeStatus string

// The statuses. Reserved applies to a free volume, and the others to an attached one.
const (
	Extending VolumeStatus = "extending"
	BackingUp VolumeStatus = "backing-up"
	Reserved  VolumeStatus = "reserved"
)

// The keys of the publish context in the Cinder driver's direct mode.
const (
	AttachmentIDKey   = "AttachmentID"
	ConnectionInfoKey = "ConnectionInfo"
)

// Direct is Cinder as the driver uses it with --attach-mode=direct. Publish creates an attachment
// with status "attaching", and NodeStageVolume completes it. Nodes returns both kinds, and Set creates a completed one.
type Direct interface {
	Cloud
	// CompleteAttachment makes NodeStageVolume's request to Cinder. It returns false if attachmentID does not exist.
	CompleteAttachment(handle, attachmentID string) bool
	// IsStaged reports whether nodeID has a completed attachment of the volume.
	IsStaged(handle, nodeID string) bool
	// SetRegistered adds or removes the connector properties that the driver reads for nodeID. NewMachine adds them.
	SetRegistered(nodeID string, registered bool)
	// StartOperation starts an operation that sets the volume's status and never finishes.
	StartOperation(handle string, status VolumeStatus)
}

// Real is a Cloud that a real driver can talk to.
type Real interface {
	Cloud
	// StartDriver runs a driver's binary against the cloud, and returns the path of its socket.
	StartDriver(binary string) (socket string)
}

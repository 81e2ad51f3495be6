package gate

import "time"

// ProbeResult is what ControllerGetVolume, or EC2, returned about the volume on one node. The values are metric labels.
type ProbeResult string

const (
	NotProbed ProbeResult = ""
	// NoProbe is the result on a backend that cannot be probed.
	NoProbe     ProbeResult = "none"
	ProbeFailed ProbeResult = "failed"
	// Untrusted is a response that does not tell whether the volume is published on the node.
	Untrusted    ProbeResult = "untrusted"
	Published    ProbeResult = "published"
	NotPublished ProbeResult = "gone"
)

// InstanceState is the cloud's state of the attachment's instance. It is "" if the cloud was not, or cannot be, queried.
type InstanceState string

const (
	// InstanceMayRun is every state but InstanceOff, and also the result of a failed query.
	InstanceMayRun InstanceState = "may be running"
	// InstanceOff is stopped or terminated. A hibernated instance keeps its mounts, and is not off.
	InstanceOff InstanceState = "off"
)

const (
	// ConfirmationInterval is the least time between two responses that together confirm a result. A single one may be stale.
	ConfirmationInterval = 10 * time.Second
	// InDoubtTimeout is how long a CSI call may still take effect after it has failed.
	InDoubtTimeout = 2 * time.Minute
)

// Probe is one response of the backend, with the durations for which earlier responses have agreed with it.
type Probe struct {
	Result ProbeResult
	// At is when the response arrived.
	At  time.Time
	Err error
	// VolumeNotFound is true if the backend has no such volume. Result is NotPublished then only if it does find other volumes.
	VolumeNotFound bool
	// OtherNodeIDs lists, separated by ", ", the other nodes on which the volume is published.
	OtherNodeIDs string
	// Detaching is true if Result is Published, and the backend shows a detach from the node in progress.
	Detaching bool
	Instance  InstanceState

	// Each of these is how long all responses, up to this one, have had that result.
	NotPublishedFor, NotFoundFor, UntrustedFor, InstanceOffFor time.Duration
	// NotPublishedAfterTimeoutFor is NotPublishedFor, counted from the first response at which that had reached InDoubtTimeout.
	NotPublishedAfterTimeoutFor time.Duration
}

// ConfirmsNotPublished reports whether two responses, ConfirmationInterval apart, show that the volume is not published on the node.
func (p Probe) ConfirmsNotPublished() bool { return p.GetTimeUntilConfirmed(false) == 0 }

// GetTimeUntilConfirmed returns the least time until responses can confirm that the volume is not published, or 0 if they have.
// If publishInDoubt is true, they must also outlast InDoubtTimeout, because some drivers do not show an attach in progress.
func (p Probe) GetTimeUntilConfirmed(publishInDoubt bool) time.Duration {
	switch {
	case p.Result != NotPublished:
		return ConfirmationInterval
	case !publishInDoubt:
		return max(0, ConfirmationInterval-p.NotPublishedFor)
	case p.NotPublishedFor < InDoubtTimeout:
		return InDoubtTimeout - p.NotPublishedFor
	}
	return max(0, ConfirmationInterval-p.NotPublishedAfterTimeoutFor)
}

// getTimeUntilNextProbe returns when one more response can confirm this one, or 0 if that would not change the decision.
func (p Probe) getTimeUntilNextProbe() time.Duration {
	switch {
	case p.Result == NotPublished:
		return p.GetTimeUntilConfirmed(false)
	case p.Instance == InstanceOff:
		return max(0, ConfirmationInterval-p.InstanceOffFor)
	case p.Result == Untrusted:
		return max(0, ConfirmationInterval-p.UntrustedFor)
	}
	return 0
}

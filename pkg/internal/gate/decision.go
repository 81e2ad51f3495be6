package gate

import (
	"time"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

// Action is what the caller of Decide must do next.
type Action string

const (
	// Read and SendProbe ask for an observation, after which the caller calls Decide again.
	Read      Action = "read"
	SendProbe Action = "probe"
	Hold      Action = "hold"
	// HandBack releases the VolumeAttachment without a detach, so that it can be created again.
	HandBack Action = "hand back"
	Detach   Action = "detach"
)

// Override is the means by which an operator has skipped the checks.
type Override string

const (
	ByAnnotation Override = "annotation"
	ByTaint      Override = "taint"
)

// Cleanup is what is known of the unmount, for the reason field of ControllerUnpublishVolume. It is "" if the Node was not read.
type Cleanup string

const (
	Unmounted    Cleanup = "unmounted"
	MayBeMounted Cleanup = "may be mounted"
	NodeIsOff    Cleanup = "node out of service"
)

// Decision is the result of Decide.
type Decision struct {
	Action Action
	// Reason and Message explain a Hold or HandBack. On a Detach they describe the hold that observe mode has ignored.
	Reason  api.Reason
	Message string
	// Pods are the pods that cause the reason InUse.
	Pods []Pod
	// EndsIn is set if the passage of time can end the hold.
	EndsIn time.Duration
	// NeedsForceDetachToken is true if only the rate limit for detaches without confirmation causes the hold.
	NeedsForceDetachToken bool
	// InOutageHold is true if the time in this hold counts toward --outage-hold.
	InOutageHold bool
	// QueryInstance is true if a SendProbe must also query the instance's state.
	QueryInstance bool
	Override      Override
	// Exemption is set if a Detach has skipped an open settle window.
	Exemption Exemption
	Cleanup   Cleanup
	// Evidence lists the observations behind a Detach, for the log.
	Evidence string

	// Only Decide sets these, so no other package can construct a Decision that allows an Unpublish.
	subject Subject
	expires time.Time
}

// AllowsUnpublish reports whether the decision permits ControllerUnpublishVolume for subject at the time now.
// It also compares the wall clock, because the monotonic clock stops while the host is suspended.
func (d Decision) AllowsUnpublish(subject Subject, now time.Time) bool {
	return d.Action == Detach && d.subject == subject && !now.After(d.expires) && !now.Round(0).After(d.expires)
}

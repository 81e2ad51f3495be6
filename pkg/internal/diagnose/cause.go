package diagnose

import (
	"k8s.io/apimachinery/pkg/types"
)

// Reason names a Cause: a hold reason, or one of these.
type Reason string

// The reasons of an attachment. Those of a pod are in pod.go.
const (
	NoAttacher    Reason = "NoAttacher"
	OtherAttacher Reason = "OtherAttacher"
	// Unchecked says that what would tell could not be read.
	Unchecked Reason = "Unchecked"
	// UnderWay is work that nothing is known to delay.
	UnderWay     Reason = "UnderWay"
	NotBegun     Reason = "NotBegun"
	SlowCall     Reason = "SlowCall"
	Failing      Reason = "Error"
	WriteRefused Reason = "WriteRefused"
	Waiting      Reason = "Waiting"
	Repairing    Reason = "Repairing"
	// NotRegistered is a node on which the driver's node plugin has not started.
	NotRegistered Reason = "NotRegistered"
	Finalizer     Reason = "Finalizer"
	// NodeLost, NotUnmounted and NotReleased are attachments that nobody has asked to end.
	NodeLost     Reason = "NodeLost"
	NotUnmounted Reason = "NotUnmounted"
	NotReleased  Reason = "NotReleased"
	// OverrideSet is an allow on a healthy VA, which would open the gate for a wrong deletion.
	OverrideSet Reason = "OverrideSet"
)

// Party is who has to act for a Cause to end.
type Party string

const (
	Kubelet           Party = "kubelet"
	ControllerManager Party = "controller manager"
	Scheduler         Party = "scheduler"
	Provisioner       Party = "provisioner"
	TheDriver         Party = "driver"
	Cloud             Party = "cloud"
	Holdfast          Party = "Holdfast"
	Operator          Party = "operator"
)

// Cause says why something is not at rest, and what ends that.
type Cause struct {
	Reason  Reason `json:"reason"`
	Who     Party  `json:"who"`
	Message string `json:"message"`
	Next    string `json:"next"`
	// About is the object whose last warning would say more, if there is one. Warning is for the caller to quote that in.
	About   types.UID `json:"-"`
	Warning string    `json:"warning,omitempty"`
}

func (c Cause) String() string {
	if c.Warning == "" {
		return c.Message
	}
	return c.Message + ". " + c.Warning
}

func (c *Cause) about(uid types.UID) *Cause {
	c.About = uid
	return c
}

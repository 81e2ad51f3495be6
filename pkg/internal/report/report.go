// Package report is how the leading sidecar tells the plugin what only it knows.
// A report is kept on a Lease of its own, which the stock role may write. The next leader reads only its time and UnstoredRestoreCutoff.
//
// The two programs may be of different releases. So the types here are the format, and share none with the planner.
package report

import (
	"encoding/json"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

// Key is both the Lease's label and the annotation that holds the report.
const Key = "holdfast.csi/report"

// Version changes with any field's name or meaning, and not for a new field.
const Version = 1

// Report is one leader's.
type Report struct {
	Version         int
	Driver, Release string
	// Leader is the holder of the election's Lease, or without an election the host.
	Leader       string
	Elected      bool
	LeadsSince   time.Time
	SettleLeases []api.Ref
	// Off is keyed by feature.
	Off    map[string]Off
	Config Config
	// WindowID is "" while the window is closed, and Census is empty unless there is an outage.
	Window   Window
	WindowID string
	Census   Census
	// Probe is its health, and ProbeError why it is failing.
	Probe, ProbeError string
	// WriteError is one of the API server's, for a write that keeps failing.
	WriteError string
	// Calls are the oldest of those that have run for long.
	Calls []Call
	// Quiet has errors that are kept out of their VA's status for now, and Strays the attachments that nothing accounts for.
	Quiet  []Quiet `json:",omitempty"`
	Strays []Stray `json:",omitempty"`
	// Awaits has, by the UID of an attachment that shows an error or needs a repair, the plan.Awaited behind that.
	Awaits map[string]string `json:",omitempty"`
	// Stopped says that a leader without an election has ended. An elected one's Lease says so.
	Stopped bool `json:",omitempty"`
	// AdvertisesGetNodeInfo is true if the driver has the controller capability GET_NODE_INFO.
	AdvertisesGetNodeInfo bool `json:",omitempty"`
	// FreezeSeenAt stands in for the time of a freeze that the API server has none for.
	FreezeSeenAt time.Time `json:",omitzero"`
	// UnstoredRestoreCutoff passes a suspected restore of etcd to the next leader, while a detach has yet to store it.
	UnstoredRestoreCutoff time.Time `json:",omitzero"`
	// ClockAhead is how far the leader's clock is ahead of the API server's. Post sets it.
	ClockAhead time.Duration `json:",omitempty"`

	// Lease and RenewedAt are set by Parse.
	Lease     api.Ref   `json:"-"`
	RenewedAt time.Time `json:"-"`
}

// Off says why a feature is off.
type Off struct{ Cause, Why string }

// Window is the settle window. Failover is the time of the last one, and Cause what it was.
type Window struct {
	Length   time.Duration
	Failover time.Time
	Cause    string
}

// Census counts the nodes that have attachments.
type Census struct{ Down, All int }

// Quiet is the error of the VA with a UID.
type Quiet struct{ UID, Error string }

// Stray is a PV's volume on a machine. Node is "" unless that is one of the cluster's.
type Stray struct{ PV, Node, NodeID string }

// Call is a Publish or Unpublish under way.
type Call struct {
	Handle, Node string
	Action       Method
	Since        time.Time
}

// Method is the kind of a Call.
type Method int

// These numbers are part of the format.
const (
	Publish   Method = 12
	Unpublish Method = 13
)

func (m Method) String() string {
	if m == Publish {
		return "Publish"
	}
	return "Unpublish"
}

// Fresh reports whether the leader has renewed the report in time.
func (r *Report) Fresh(now time.Time) bool { return !r.Stopped && now.Sub(r.RenewedAt) < lasts }

// ServerTime gives a time of the leader's by the API server's clock. Zero stays zero.
func (r *Report) ServerTime(t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	return t.Add(-r.ClockAhead)
}

// Parse reads the report on a Lease, and gives its times by the API server's clock.
func Parse(lease *coordinationv1.Lease) (*Report, error) {
	r := &Report{Lease: api.Ref{Namespace: lease.Namespace, Name: lease.Name}}
	// Unmarshal goes on after a field of another type, so the version is known even then.
	err := json.Unmarshal([]byte(lease.Annotations[Key]), r)
	if r.Version != Version && (err == nil || r.Version > 0) {
		return nil, fmt.Errorf("the report on Lease %s has version %d, and this plugin reads only %d; use the plugin of the sidecar's release, %s", r.Lease, r.Version, Version, r.Release)
	}
	if err != nil {
		return nil, fmt.Errorf("the report on Lease %s cannot be read: %w", r.Lease, err)
	}
	if lease.Spec.RenewTime != nil {
		r.RenewedAt = lease.Spec.RenewTime.Time
	}
	r.LeadsSince, r.Window.Failover = r.ServerTime(r.LeadsSince), r.ServerTime(r.Window.Failover)
	for i, call := range r.Calls {
		r.Calls[i].Since = r.ServerTime(call.Since)
	}
	return r, nil
}

package plan

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// Step is what to do next for one attachment. The zero value is that a rule has nothing to say.
type Step struct {
	Action Action
	Lane   Lane
	// Background lets all other work in the lane go first.
	Background bool
	// Volume and Key name the attachment. Of is that, or the other attachment whose object is written. Next gives a copy, which no change touches.
	Volume model.VolumeID
	Key    model.Key
	Of     *model.Attachment
	// Permit is the gate's verdict for an Unpublish or a hand-back.
	Permit gate.Decision
	// Notice is given once the step is Done.
	Notice model.Notice
	// Took is set if the step ends an attach or a detach.
	Took Took
	Waiting
	Query
	Edit
	callbacks
}

// Waiting is the part of a Wait.
type Waiting struct {
	// Reason is "" at rest. RequeueAfter is when to plan again at the latest: with 0, only a change brings that about.
	Reason       string
	RequeueAfter time.Duration
	// Problem is what the VA's status should show.
	Problem model.VolumeError
}

// Query is the part of a read or probe.
type Query struct {
	// After is the time before which a shared Read does not count.
	After time.Time
	// VerifiedPodUID is a pod whose claim needs no read, and ByName says that none does. ForGate adds the settle Leases and the freeze.
	VerifiedPodUID  types.UID
	ByName, ForGate bool
	// WriteInDoubt has a Reread fetch the PV too. Brief says that a probe is given up after 2 s, and QueryInstance that it asks whether the machine is off.
	WriteInDoubt, Brief, QueryInstance bool
	// WithProbe has an AddFinalizer make a brief probe at the same time.
	WithProbe bool
	// RenamedNode is a second node for a Read, which has the attachment's node ID.
	RenamedNode string
}

// Edit is the part of a write.
type Edit struct {
	// PV is the one to write, if the attachment is not kept on it yet. PVC is the claim to save, if not the PV's present one.
	PV  model.PV
	PVC *api.Ref
	// Detaching marks a new record or note, and MarksDetach the saved attachment. AddDeadMountTaint makes an Evict taint the node first.
	Detaching, MarksDetach, AddDeadMountTaint bool
	// Held is the hold to store, or the one that an Unpublish ends.
	Held           api.Reason
	Elapsed        gate.ElapsedHolds
	PublishContext map[string]string
	// Observations are those of a new record, a BeginRepair or a StoreRestore.
	Observations api.Observations
	// Pods are to be written to, or to be stored as unmarked. Message is for their condition.
	Pods    []gate.Pod
	Message string
}

// callbacks is what the planner itself makes of a step.
type callbacks struct {
	a, otherAttachment *attachment
	// replan says that the rule has changed the attachment's state, so that all is to be planned anew.
	replan bool
	// onStart and onComplete are beside the rule that asks for the step. For a read, probe or write, onComplete is called only if that is Done.
	onStart    func(reconciler, Step)
	onComplete func(reconciler, Step, Outcome)
}

// Result is how a step ended.
type Result uint8

const (
	Done Result = iota
	// Stale is a step whose object or permit was out of date. The cache is not, now.
	Stale
	// Failed is a call that the driver failed, or a request that had no effect. Unsent is a call that failed before it was made.
	Failed
	Unsent
	// Denied is a write that a policy has denied.
	Denied
	// Unanswered is a call that timed out, or a write of unknown effect. Displaced is one that was given up to make room for another node's.
	Unanswered
	Preempted
)

// Outcome is what came of a step.
type Outcome struct {
	Result  Result
	Problem model.VolumeError
	// Usage, RenamedUsage and LeasesErr are a Read's, Probe and RequestedAt a Probe's, PVError a Reread's, and PublishContext a Publish's.
	Usage, RenamedUsage gate.VolumeUsage
	LeasesErr           error
	Probe               gate.Probe
	RequestedAt         time.Time
	PVError             string
	PublishContext      map[string]string
}

var replanStep = Step{callbacks: callbacks{replan: true}}

func newStep(action Action, lane Lane) Step { return Step{Action: action, Lane: lane} }

func newWait(why string, within time.Duration) Step {
	return Step{Waiting: Waiting{Reason: why, RequeueAfter: within}}
}

// newFailingWait is a wait that the VA's status shows as an attach error.
func newFailingWait(why string, within time.Duration) Step {
	return Step{Waiting: Waiting{why, within, model.VolumeError{Text: why}}}
}

func (s Step) withQuery(q Query) Step                         { s.Query = q; return s }
func (s Step) withEdit(e Edit) Step                           { s.Edit = e; return s }
func (s Step) withOnStart(begins func(reconciler, Step)) Step { s.onStart = begins; return s }
func (s Step) withOnComplete(ends func(reconciler, Step, Outcome)) Step {
	s.onComplete = ends
	return s
}
func (s Step) withEvent(n model.Notice) Step { s.Notice = n; return s }

func (s Step) isWait() bool { return s.Action == Wait && !s.replan }

func (s Step) isEmpty() bool { return s.isWait() && s.Waiting == Waiting{} }

// orIfWaiting returns s, or if that only waits then other. Two waits become one.
func (s Step) orIfWaiting(other Step) Step {
	if !s.isWait() {
		return s
	}
	if other.RequeueAfter = minNonZero(s.RequeueAfter, other.RequeueAfter); other.isWait() {
		other.Reason, other.Problem = cmp.Or(s.Reason, other.Reason), cmp.Or(s.Problem, other.Problem)
	}
	return other
}

// IsSuperseded reports whether the attachment has changed since the step began, so that a probe may be given up.
func (s Step) IsSuperseded() bool { return s.a.work.superseded }

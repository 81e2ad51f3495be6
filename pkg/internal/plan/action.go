package plan

// Action is what a step does.
type Action uint8

const (
	Wait Action = iota
	// Read reads the node, its pods and their claims. Reread reads the attachment's own object, and its PV and CSINode if the caches lack them.
	Read
	Reread
	Probe
	// Remake makes the VA that a record stands for, and Remind updates a pod so that the controller manager does.
	Remake
	Remind
	// MarkPods gives pods the condition of a dead mount, UnmarkPods clears it, and Evict evicts one. RemovePod deletes one without its kubelet.
	MarkPods
	UnmarkPods
	Evict
	RemovePod
	// ShowError writes a VA's attachError or detachError, and ShowHold the hold's annotations.
	ShowError
	ShowHold
	// StoreObservations writes the attachment's observations. StoreRestore writes those of a suspected restore, and removes the override as RemoveOverride does.
	StoreObservations
	StoreRestore
	RemoveOverride

	// Publish, and each action after it, may change who holds the volume.
	Publish
	Unpublish
	// AddFinalizer also saves the details of the attachment on the VA.
	AddFinalizer
	MarkAttached
	MarkUnattached
	// UpdateNodeID replaces the saved node ID with the node's current one.
	UpdateNodeID
	// BeginRepair and EndRepair store that a Publish may be in flight, and that none is. The next two do so for Unpublish.
	BeginRepair
	EndRepair
	BeginDetach
	EndDetach
	// Release removes a VA's finalizer, or a record. HandBack is Release of a VA that has not changed.
	Release
	HandBack
	Delete
	// Keep writes a record, and Presume the note of a presumed detach.
	Keep
	Presume
	// ReleasePV removes a PV's finalizer, and TidyPV the annotations of records that have gone.
	AddPVFinalizer
	ReleasePV
	TidyPV
)

func (a Action) String() string {
	return [...]string{
		"Wait", "Read", "Reread", "Probe", "Remake", "Remind", "MarkPods", "UnmarkPods", "Evict", "RemovePod", "ShowError", "ShowHold",
		"StoreObservations", "StoreRestore", "RemoveOverride", "Publish", "Unpublish", "AddFinalizer", "MarkAttached", "MarkUnattached", "UpdateNodeID",
		"BeginRepair", "EndRepair", "BeginDetach", "EndDetach", "Release", "HandBack", "Delete", "Keep", "Presume", "AddPVFinalizer", "ReleasePV", "TidyPV",
	}[a]
}

// Changes reports whether the action may change who holds the volume.
func (a Action) Changes() bool { return a >= Publish }

// Calls reports whether the action is a Publish or an Unpublish.
func (a Action) Calls() bool { return a == Publish || a == Unpublish }

// onObject reports whether the action is a request about a VA or PV that exists.
func (a Action) onObject() bool { return a == Reread || a >= ShowError && !a.Calls() }

// Lane is a kind of work with workers of its own, so that a backlog in one delays no other. No rule reads it.
type Lane uint8

const (
	// Attaches has each Publish, and the writes around it. Detaches has each request that is not held, and Holds the others.
	Attaches Lane = iota + 1
	Detaches
	Holds
	// Probes has every probe but a new detach's, and is paced. Unwanted has the reads and deletions of VAs that may be so.
	Probes
	Unwanted
	// Volumes has the tidying of PVs, and Upkeep all the rest.
	Volumes
	Upkeep
)

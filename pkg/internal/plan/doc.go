// Package plan makes every decision about a volume. It has no client and no clock. Plan and Next
// return an attachment's next Step, and Begin and Finish record its start and its outcome.
//
// A rule is a method of reconciler. Each file has the rules of one topic, with their state and their outcome handlers:
//
//	dispatch.go      which rules apply in which state. Start here
//	attach.go        from a new VolumeAttachment (VA) to its Publish
//	multiattach.go   the attachments and in-doubt calls that a Publish waits for
//	placement.go     the probe before a Publish, for a volume that is attached to another node
//	takeover.go      the VA after a hand-back, which needs no Publish
//	nodeid.go        an instance whose node ID or node name has changed
//	stale.go         the VAs that Holdfast deletes
//	detach.go        detach requests, and the gate's input
//	hold.go          storing and rechecking a hold
//	observations.go  what is stored for the next leader because no read can show it
//	restore.go       a suspected restore of etcd
//	override.go      removal of an unused override
//	handback.go      undoing a wrong deletion
//	recreate.go      getting a new VA after a hand-back
//	unpublish.go     the Unpublish call and its verification
//	records.go       records on the PV, and attachments whose object was removed
//	probehistory.go  how long probes or listings have agreed
//	indoubt.go       how long an earlier call may still take effect
//	drift.go         detection of an attachment that the backend has lost
//	listing.go       the listings that feed drift.go
//	staging.go       a driver that lists an attachment only after NodeStageVolume
//	repair.go        the Publish that repairs drift
//	mounts.go        conditions and evictions of pods with a dead mount
//	shutdown.go      removal of pods from an instance that is off
//	errors.go        attachError and detachError in a VA's status
//	deniedwrites.go  writes that an admission policy denies
//	timing.go        the duration of an attach or a detach
//	execution.go     which steps may run concurrently, and retries
//	status.go        input for metrics, the plugin and events on claims
//
// Package gate decides whether a volume may be unpublished, nodes tracks force-detach tokens, outages and the
// failover taint, and podrestart the pending writes for each pod. testdata has a transcript for each rule.
package plan

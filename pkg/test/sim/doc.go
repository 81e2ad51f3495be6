// Package sim is the model world in which the production planner is tested: by transcripts, by seeded walks, and by the explorer.
// It holds real API objects, which the production store and reader turn into the model. It lives under pkg because Go lets nothing
// else import pkg/internal.
//
//	world.go        the state
//	objects.go      VolumeAttachments and PersistentVolumes, and what the API server does with a write
//	sight.go        Nodes and pods, and what a read shows
//	rules.go        what kubelets, the controller manager, pods and operators do
//	faults.go       what goes wrong
//	restore.go      restores of etcd
//	scripted.go     what only a transcript asks for, and writers.go what it has others write
//	backend.go      calls, probes and listings
//	steps.go        the planner's other steps
//	sidecar.go      the planner, its caches, and when it wakes
//	promises.go     what must hold
//	diagnosis.go    what the plugin must say of a pod that waits
//	assumptions.go  the exceptions to that
//	run.go          the world in real durations
//	script.go       the language of transcripts, and story.go their output
//	walk.go         random scripts
package sim

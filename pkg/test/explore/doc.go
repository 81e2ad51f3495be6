// Package explore runs the production planner through every interleaving of a small model world: one single-node volume,
// two nodes, and two pods at a time. The world is package sim's, and the tests are the planner's own.
//
//	search.go   the search, and the transcript of a failure
//	moves.go    the state, and every move from it
//	sidecar.go  the sidecar's states, each computed once
//	memory.go   how the planner's memory is copied, aged and compared
package explore

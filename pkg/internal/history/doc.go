// Package history keeps what was out of the ordinary for a volume on its PersistentVolume. It is for people:
// no decision rests on it, it gives way to all other work, and what cannot be written is lost with a line in the log.
//
//	journal.go   which notices and steps make an entry?
//	backlog.go   what waits in memory, and until when?
//	writer.go    when is it written?
//	append.go    how is it written?
package history

package history

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

const (
	// quiet is how long a volume must be left alone before its entries are written. So an episode
	// takes one write, which meets none of the planner's. One that never rests is written after longestBatch.
	quiet, longestBatch = 2 * time.Second, 30 * time.Second
	// maxBacklog is in bytes. Only half of it is open to further PVs, so that the episodes that have begun can end.
	maxBacklog = 4 << 20
	// entrySize is about what an entry takes in memory besides its message.
	entrySize = 256
)

// PV names a PersistentVolume, and no later one of that name.
type PV struct {
	Name string
	UID  types.UID
}

// batch is the entries for one write.
type batch struct {
	api.History
	// sent is the value of the last patch. If the PV has it, then only the reply was lost.
	sent string
}

func (b *batch) size() (bytes int) {
	if b != nil {
		for _, e := range b.Entries {
			bytes += entrySize + len(e.Message)
		}
	}
	return bytes
}

// waiting is what one PV has yet to get. Either batch may be nil, but not both.
type waiting struct {
	// open takes new entries. sealed has been tried, and stays as it is until it is written or given up.
	open, sealed *batch
	// since is the first entry of open, and stirred the volume's last entry or step.
	since, stirred time.Time
}

// backlog is all that is still to be written.
type backlog struct {
	mu    sync.Mutex
	pvs   map[PV]*waiting
	bytes int
}

// add reports whether there was room.
func (b *backlog) add(pv PV, entry api.HistoryEntry) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	w := b.pvs[pv]
	switch {
	case b.bytes >= maxBacklog, w == nil && b.bytes >= maxBacklog/2:
		return false
	case w == nil:
		w = &waiting{}
		b.pvs[pv] = w
	}
	if w.stirred = time.Now(); w.open == nil {
		w.open, w.since = &batch{}, w.stirred
	}
	b.bytes -= w.open.size()
	w.open.Add(entry)
	b.bytes += w.open.size()
	return true
}

func (b *backlog) stir(pv PV) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if w := b.pvs[pv]; w != nil {
		w.stirred = time.Now()
	}
}

// dueIn is not positive once the PV may be written.
func (b *backlog) dueIn(pv PV) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if w := b.pvs[pv]; w != nil {
		return min(quiet-time.Since(w.stirred), longestBatch-time.Since(w.since))
	}
	return 0
}

// next returns the PV's oldest batch, or nil. It is the same until done is called.
func (b *backlog) next(pv PV) *batch {
	b.mu.Lock()
	defer b.mu.Unlock()
	w := b.pvs[pv]
	if w == nil {
		return nil
	}
	if w.sealed == nil {
		w.sealed, w.open = w.open, nil
	}
	return w.sealed
}

// done drops the batch that next returned, and reports whether the PV has another.
func (b *backlog) done(pv PV) (more bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	w := b.pvs[pv]
	b.bytes -= w.sealed.size()
	if w.sealed = nil; w.open == nil {
		delete(b.pvs, pv)
	}
	return w.open != nil
}

func (b *backlog) list() (pvs []PV) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for pv := range b.pvs {
		pvs = append(pvs, pv)
	}
	return pvs
}

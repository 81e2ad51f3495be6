package observe

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/metrics"
	"github.com/holdfast-csi/holdfast/pkg/internal/text"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// witnessesAsked is how many volumes one search asks about, if each costs a call. The comparison's listings cover the rest.
const witnessesAsked = 16

var (
	errAlone = errors.New("we have no other volume")
	errBlind = errors.New("the backend knows neither this volume nor any other of ours; check its credentials, project and region")
)

// witness tells a deleted disk from a backend that sees none of ours, as with
// the wrong credentials, project or region.
type witness struct {
	backend  Backend
	ours     Ours
	searches *shared[string, struct{}]

	mu sync.Mutex
	// last is the volume that the backend has shown most recently.
	last string
	// blindAt is when a search last failed, or zero if a volume has been seen since.
	blindAt time.Time
}

func newWitness(backend Backend, ours Ours) *witness {
	w := &witness{backend: backend, ours: ours}
	w.searches = newShared(func(ctx context.Context, _ string) (struct{}, error) { return struct{}{}, w.search(ctx) })
	return w
}

// vouch returns nil if the backend, which lacks the attachment's volume, shows something else of ours now.
func (w *witness) vouch(ctx context.Context, att volume.Target) error {
	w.mu.Lock()
	if w.last == att.Handle {
		w.last = ""
	}
	w.mu.Unlock()
	if !slices.ContainsFunc(w.ours.Handles(), func(other string) bool { return other != att.Handle }) {
		return errAlone
	}
	err := w.searches.get(ctx, "", time.Now()).err
	if errors.Is(err, errBlind) && w.backend.Machine != nil {
		// A volume is in its machine's account and region. This ends the wait where every disk is really deleted.
		if _, known := w.backend.Machine(ctx, att.NodeID); known {
			return nil
		}
	}
	return err
}

func (w *witness) search(ctx context.Context) error {
	w.mu.Lock()
	last, blind := w.last, time.Since(w.blindAt) < gate.ConfirmationInterval
	w.mu.Unlock()
	if blind {
		return errBlind
	}
	if last != "" && w.seesAny(ctx, []string{last}) == nil {
		return nil
	}
	handles := w.ours.Handles()
	rand.Shuffle(len(handles), func(i, j int) { handles[i], handles[j] = handles[j], handles[i] }) //nolint:gosec // the order is not secret
	err := w.seesAny(ctx, handles[:min(max(witnessesAsked, w.backend.Batch), len(handles))])
	if errors.Is(err, errBlind) {
		w.setBlind(true)
	}
	return err
}

// seesAny asks about the volumes all at once.
func (w *witness) seesAny(ctx context.Context, handles []string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan error, len(handles))
	for _, handle := range handles {
		go func() {
			placement, err := w.backend.Look(ctx, handle)
			switch {
			case err != nil:
				err = errors.New(text.Clean("the backend knows no such volume, and fails to tell whether it sees others; check its credentials, project and region: " + err.Error()))
			case placement.VolumeNotFound, placement.NotQueried:
				err = errBlind
			default:
				w.saw(handle)
			}
			answers <- err
		}()
	}
	failure := errBlind
	for range handles {
		if err := <-answers; err == nil {
			return nil
		} else if !errors.Is(err, errBlind) {
			failure = err
		}
	}
	return failure
}

func (w *witness) saw(handle string) {
	w.mu.Lock()
	w.last = handle
	w.mu.Unlock()
	w.setBlind(false)
}

func (w *witness) setBlind(blind bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch was := !w.blindAt.IsZero(); {
	case blind && !was:
		metrics.Blind.Set(1)
		klog.ErrorS(nil, "The backend knows none of our volumes; check its credentials, project and region. Until it does, detaches are held as ProbeFailed")
	case !blind && was:
		metrics.Blind.Set(0)
		klog.InfoS("The backend knows our volumes again")
	}
	if w.blindAt = (time.Time{}); blind {
		w.blindAt = time.Now()
	}
}

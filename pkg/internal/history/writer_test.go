package history

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

// scene is a running Writer, and an API server on which every PV exists but "gone".
type scene struct {
	*Writer
	t    *testing.T
	stop func()
	busy atomic.Bool

	mu            sync.Mutex
	pvs           map[string]*corev1.PersistentVolume
	gets, patches int
	learnt        string
	// before and after are called around the effect of a patch, and can fail it.
	before, after func(context.Context) error
}

func inScene(t *testing.T, test func(*scene)) {
	synctest.Test(t, func(t *testing.T) {
		fine := func(context.Context) error { return nil }
		s := &scene{t: t, pvs: map[string]*corev1.PersistentVolume{}, before: fine, after: fine}
		s.Writer = NewWriter(Env{PVs: s, Wrote: func(pv *corev1.PersistentVolume) { s.locked(func() { s.learnt = pv.ResourceVersion }) }})
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { s.Run(ctx, s.busy.Load) })
		s.stop = func() { cancel(); running.Wait() }
		defer s.stop()
		test(s)
	})
}

func (s *scene) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *scene) pv(name string) *corev1.PersistentVolume {
	if s.pvs[name] == nil {
		s.pvs[name] = &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name, UID: "uid", ResourceVersion: "1", Annotations: map[string]string{}}}
	}
	return s.pvs[name]
}

// set is another writer.
func (s *scene) set(name, history string) {
	s.locked(func() {
		s.pv(name).Annotations[api.AnnotationHistory] = history
		s.pv(name).ResourceVersion += "1"
	})
}

func (s *scene) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.PersistentVolume, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gets++; name == "gone" {
		return nil, apierrors.NewNotFound(corev1.Resource("persistentvolumes"), name)
	}
	return s.pv(name).DeepCopy(), nil
}

func (s *scene) Patch(ctx context.Context, name string, _ types.PatchType, body []byte, _ metav1.PatchOptions, _ ...string) (*corev1.PersistentVolume, error) {
	s.locked(func() { s.patches++ })
	var patch corev1.PersistentVolume
	if err := errors.Join(s.before(ctx), json.Unmarshal(body, &patch)); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	pv := s.pv(name)
	if patch.ResourceVersion != "" && patch.ResourceVersion != pv.ResourceVersion {
		return nil, apierrors.NewConflict(corev1.Resource("persistentvolumes"), name, nil)
	}
	maps.Copy(pv.Annotations, patch.Annotations)
	pv.ResourceVersion += "1"
	return pv.DeepCopy(), s.after(ctx)
}

func (s *scene) add(name string, events ...string) {
	for _, event := range events {
		s.Add(PV{name, "uid"}, api.HistoryEntry{Time: time.Now(), Event: event, Message: `"},"finalizers":["` + strings.Repeat("x", 200)})
	}
}

func (s *scene) addMany(n int) {
	for i := range n {
		s.add(fmt.Sprint(i), "A")
	}
}

// expect checks, after a time, the events of PV "a" and the number of patches so far.
func (s *scene) expect(after time.Duration, events string, patches int) {
	s.t.Helper()
	time.Sleep(after)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	h, err := api.ParseHistory(s.pv("a").Annotations)
	var got []string
	for _, e := range h.Entries {
		got = append(got, strings.Repeat(e.Event, e.Times()))
	}
	if err != nil {
		got = []string{"unreadable"}
	}
	if strings.Join(got, " ") != events || s.patches != patches {
		s.t.Errorf("%q after %d patches, want %q after %d", got, s.patches, events, patches)
	}
}

func (s *scene) expectNoBacklog() {
	s.t.Helper()
	if left := s.backlog.list(); len(left) > 0 || s.backlog.bytes != 0 {
		s.t.Errorf("%d PVs and %d bytes are left", len(left), s.backlog.bytes)
	}
}

// once has a fault happen only the first time.
func once(fault func() error) func(context.Context) error {
	var happened atomic.Bool
	return func(context.Context) error {
		if happened.Swap(true) {
			return nil
		}
		return fault()
	}
}

var errAway = errors.New("the API server is away")

func TestEpisodeTakesOneWriteOnceTheVolumeRests(t *testing.T) {
	inScene(t, func(s *scene) {
		s.add("a", "A")
		s.expect(quiet-time.Millisecond, "", 0)
		s.add("a", "B", "B")
		s.expect(quiet-time.Millisecond, "", 0)
		s.Postpone(PV{"a", "uid"})
		s.expect(quiet-time.Millisecond, "", 0)
		s.expect(time.Millisecond, "A BB", 1)
		if s.learnt != s.pv("a").ResourceVersion {
			s.t.Errorf("the cache was given version %q", s.learnt)
		}
		s.add("a", "B", "C")
		s.expect(time.Hour, "A BBB C", 2)
		s.expectNoBacklog()
	})
}

func TestVolumeThatNeverRestsIsWrittenAllTheSame(t *testing.T) {
	inScene(t, func(s *scene) {
		s.add("a", "A")
		for range longestBatch / time.Second {
			s.expect(0, "", 0)
			s.Postpone(PV{"a", "uid"})
			time.Sleep(time.Second)
		}
		s.expect(0, "A", 1)
	})
}

func TestManyVolumesYieldAndThenGoAtAPace(t *testing.T) {
	inScene(t, func(s *scene) {
		s.busy.Store(true)
		s.addMany(100)
		s.expect(longestYield, "", 0)
		s.expect(10*time.Second+time.Millisecond, "", 1)
		s.busy.Store(false)
		s.expect(10*time.Second, "", 1+10*pvsPerSecond+1) // the token that it had saved up
		s.expect(time.Minute, "", 100)
	})
}

func TestLostReplyCountsNothingTwice(t *testing.T) {
	inScene(t, func(s *scene) {
		s.after = once(func() error { s.add("a", "B"); return errAway })
		s.add("a", "A")
		s.expect(time.Minute, "A B", 2)
	})
}

func TestAnotherWritersEntryIsKept(t *testing.T) {
	inScene(t, func(s *scene) {
		s.before = once(func() error {
			s.set("a", `{"version":1,"entries":[{"time":"1999-01-01T00:00:00Z","event":"Other"}]}`)
			return nil
		})
		s.add("a", "A")
		s.expect(time.Minute, "Other A", 2)
	})
}

func TestRefusalIsRetriedAndThenGivenUp(t *testing.T) {
	inScene(t, func(s *scene) {
		s.before = func(context.Context) error { return errAway }
		s.add("a", "A")
		s.expect(quiet+time.Minute, "", 6)
		s.expect(24*time.Hour, "", 1+maxRetries)
		s.expectNoBacklog()
	})
}

func TestPVThatHasGoneOrBeenReplacedGetsNothing(t *testing.T) {
	inScene(t, func(s *scene) {
		s.add("gone", "A")
		s.Add(PV{"a", "former"}, api.HistoryEntry{Time: time.Now(), Event: "A"})
		if s.expect(time.Minute, "", 0); s.gets != 2 {
			s.t.Errorf("%d reads", s.gets)
		}
		s.expectNoBacklog()
	})
}

func TestLaterVersionIsLeftAloneAndDamageIsNamed(t *testing.T) {
	inScene(t, func(s *scene) {
		s.set("a", `{"version":2}`)
		s.add("a", "A")
		s.expect(time.Minute, "unreadable", 0)
		s.expectNoBacklog()
		s.set("a", `{"version":1,`)
		s.add("a", "B")
		s.expect(time.Minute, "HistoryRestarted B", 1)
	})
}

func TestFullBacklogStillTakesTheEndsOfEpisodes(t *testing.T) {
	inScene(t, func(s *scene) {
		s.add("a", "A")
		s.addMany(10_000)
		s.add("a", "B")
		admitted := s.backlog.list()
		for _, pv := range admitted {
			s.add(pv.Name, "C", "D")
		}
		if len(admitted) > 5000 || s.backlog.bytes > maxBacklog+api.MaxHistoryBytes {
			s.t.Errorf("%d PVs and %d bytes wait", len(admitted), s.backlog.bytes)
		}
		if entries := s.backlog.next(PV{"a", "uid"}).Entries; len(entries) < 2 || entries[1].Event != "B" {
			s.t.Errorf("the first PV has %v", entries)
		}
	})
}

func TestFlushWritesAtOnceAndNeverKeepsTheNextLeaderWaiting(t *testing.T) {
	hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	for name, c := range map[string]struct {
		arrange func(s *scene, loseLease func())
		events  string
		patches int
		took    time.Duration
	}{
		"all is well":       {func(*scene, func()) {}, "A", 21, 0},
		"the Lease is lost": {func(_ *scene, loseLease func()) { loseLease() }, "", 0, 0},
		"writes hang":       {func(s *scene, _ func()) { s.before = hang }, "", flushAtOnce, flushFor},
	} {
		t.Run(name, func(t *testing.T) {
			inScene(t, func(s *scene) {
				term, loseLease := context.WithCancel(s.t.Context())
				defer loseLease()
				s.add("a", "A")
				s.addMany(20)
				s.stop()
				c.arrange(s, loseLease)
				began := time.Now()
				if s.Flush(term); time.Since(began) != c.took {
					s.t.Errorf("it took %v", time.Since(began))
				}
				s.expect(0, c.events, c.patches)
			})
		})
	}
}

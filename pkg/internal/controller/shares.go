package controller

import (
	"slices"
	"sync"
	"time"

	"github.com/holdfast-csi/holdfast/pkg/internal/metrics"
)

// leastHang is the least time without an answer after which a node's calls count as hung.
const leastHang = 2 * time.Second

// shares is promise 8 for one lane: the order of its queue, and what gives way when it is full.
//
// Items are served first in, first out, except that those of one node go
// together, so that they share its reads. A node that has half of the slots, or
// whose calls hang, lets all others pass. With no others it may take every slot.
type shares struct {
	slots int

	mu   sync.Mutex
	line []*group
	// open has the groups that an item may still join. One closes when its turn
	// begins, so that a busy node cannot keep the others waiting.
	open    map[groupKey]*group
	waiting int
	loads   map[string]*load
	taken   int
	// typical is a moving average of how long an answer takes.
	typical time.Duration
}

type groupKey struct {
	node       string
	background bool
}

type group struct {
	groupKey
	items []ticket
}

// load is what one node has of the slots.
type load struct {
	taken int
	// questions are the calls, probes and writes in flight, the oldest first.
	questions  []*question
	answeredAt time.Time
}

type question struct {
	began     time.Time
	cancel    func()
	displaced bool
	// write says that it is put to the API server, whose usual time has nothing to do with the backend's.
	write bool
}

func newShares(slots int) *shares {
	return &shares{slots: slots, open: map[groupKey]*group{}, loads: map[string]*load{}}
}

// Touch, Len, Push and Pop make shares a workqueue.Queue.
func (s *shares) Touch(ticket) {}

func (s *shares) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.waiting
}

func (s *shares) Push(next ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := groupKey{next.Value().node, next.Value().background}
	if s.open[key] == nil {
		s.open[key] = &group{groupKey: key}
		s.line = append(s.line, s.open[key])
	}
	s.open[key].items = append(s.open[key].items, next)
	s.waiting++
}

func (s *shares) Pop() ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := s.best()
	g := s.line[i]
	if s.open[g.groupKey] == g {
		delete(s.open, g.groupKey)
	}
	next := g.items[0]
	if g.items = g.items[1:]; len(g.items) == 0 {
		s.line = slices.Delete(s.line, i, i+1)
	}
	if s.loads[g.node] == nil {
		s.loads[g.node] = &load{}
	}
	s.loads[g.node].taken++
	s.waiting, s.taken = s.waiting-1, s.taken+1
	return next
}

// best returns the place in the line of the group that is served next.
func (s *shares) best() (place int) {
	lowest := s.rank(s.line[0])
	for i := 1; i < len(s.line) && lowest > 0; i++ {
		if rank := s.rank(s.line[i]); rank < lowest {
			place, lowest = i, rank
		}
	}
	return place
}

func (s *shares) rank(g *group) int {
	switch l := s.loads[g.node]; {
	case l != nil && s.hangs(l):
		return 2 + s.slots + l.taken
	case l != nil && 2*l.taken >= s.slots:
		return 2 + l.taken
	case g.background:
		return 1
	}
	return 0
}

func (s *shares) hangs(l *load) bool {
	limit := max(leastHang, 2*s.typical)
	return slices.ContainsFunc(l.questions, func(q *question) bool {
		return q.write && time.Since(q.began) > leastHang || time.Since(q.began) > limit && time.Since(l.answeredAt) > limit
	})
}

func (s *shares) release(node string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken--
	if s.loads[node].taken--; s.loads[node].taken == 0 {
		delete(s.loads, node)
	}
}

func (s *shares) begin(node string, cancel func()) *question {
	return s.add(node, &question{began: time.Now(), cancel: cancel})
}

func (s *shares) beginWrite(node string, cancel func()) *question {
	return s.add(node, &question{began: time.Now(), cancel: cancel, write: true})
}

func (s *shares) add(node string, q *question) *question {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.loads[node].questions = append(s.loads[node].questions, q)
	return q
}

func (s *shares) end(node string, q *question, answered bool) (displaced bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.loads[node]
	l.questions = slices.DeleteFunc(l.questions, func(other *question) bool { return other == q })
	if answered {
		l.answeredAt = time.Now()
		s.typical += (time.Since(q.began) - s.typical) / 8
	}
	return q.displaced && !answered
}

// makeRoom gives up the youngest call of the node with the most hung ones, if
// the lane is full and a node waits that has no slot. No node loses its last.
func (s *shares) makeRoom() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken < s.slots || s.waiting == 0 || s.loads[s.line[s.best()].node] != nil {
		return
	}
	var victim *load
	for _, l := range s.loads {
		if len(l.questions) > 1 && s.hangs(l) && (victim == nil || len(l.questions) > len(victim.questions)) {
			victim = l
		}
	}
	if victim != nil {
		if q := victim.questions[len(victim.questions)-1]; !q.displaced {
			q.displaced = true
			q.cancel()
			metrics.Displaced.Inc()
		}
	}
}

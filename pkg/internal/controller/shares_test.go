package controller

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unique"

	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// push queues items such as "a1", whose node is their first letter. A capital is background work.
func push(s *shares, names string) {
	for name := range strings.FieldsSeq(names) {
		node := strings.ToLower(name[:1])
		s.Push(unique.Make(item{key: model.Key{Name: name}, node: node, background: node != name[:1]}))
	}
}

func pop(s *shares, count int) string {
	var names []string
	for range count {
		names = append(names, s.Pop().Value().key.Name)
	}
	return strings.Join(names, " ")
}

func TestOrderOfALane(t *testing.T) {
	for name, c := range map[string]struct {
		slots        int
		pushed, want string
	}{
		"a node's items go together":           {10, "a1 b1 a2 b2", "a1 a2 b1 b2"},
		"a node with half the slots gives way": {4, "a1 a2 a3 b1", "a1 a2 b1 a3"},
		"a node alone takes them all":          {3, "a1 a2 a3", "a1 a2 a3"},
		"background work comes last":           {10, "A1 b1", "b1 A1"},
	} {
		s := newShares(c.slots)
		if push(s, c.pushed); pop(s, s.Len()) != c.want {
			t.Errorf("%s: want %s", name, c.want)
		}
	}
}

func TestOnlyHungCallsGiveWayAndOnlyToANodeWithoutASlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cancelled := newShares(3), 0
		push(s, "a1 a2 a3 a4")
		pop(s, 3)
		first := s.begin("a", nil)
		s.begin("a", nil)
		s.begin("a", func() { cancelled++ })
		after := func(wait time.Duration, want int, why string) {
			time.Sleep(wait)
			if s.makeRoom(); cancelled != want {
				t.Fatalf("%s: %d calls were given up", why, cancelled)
			}
		}
		after(3*time.Second, 0, "no other node waits")
		s.end("a", first, true)
		push(s, "b1")
		after(time.Second, 0, "the node has just answered")
		after(2*time.Second, 1, "its calls hang")
		after(time.Second, 1, "room is being made already")
		if next := pop(s, 1); next != "b1" {
			t.Errorf("the room went to %s", next)
		}
	})
}

package kube

import (
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	_ "github.com/holdfast-csi/holdfast/pkg/internal/seeded"
)

type object = corev1.PersistentVolume

func version(uid string, n int) *object {
	return &object{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: types.UID(uid), ResourceVersion: strconv.Itoa(n)}}
}

func newFeed() feed[*object] {
	f := feed[*object]{newCache(func(*object) bool { return true }, nil), func() {}}
	f.watched = "1"
	return f
}

// The model is one name whose object is written, deleted and made again, with
// a watch that lags by any amount, and replies that the cache takes in.
func TestCacheNeverGoesBackAndCatchesUp(t *testing.T) {
	type event struct {
		obj     *object
		deleted bool
	}
	rapid.Check(t, func(t *rapid.T) {
		f, revision := newFeed(), 1
		var live *object
		var unseen []event
		shown, forgotten := 0, map[types.UID]bool{}
		f.OnChange(func(_, obj *object) {
			if obj != nil {
				n, _ := strconv.Atoi(obj.ResourceVersion)
				if n <= shown || forgotten[obj.UID] {
					t.Fatalf("showed version %d after %d, forgotten: %v", n, shown, forgotten[obj.UID])
				}
				shown = n
			}
		})
		deliver := func() {
			f.event(unseen[0].obj, unseen[0].deleted)
			unseen = unseen[1:]
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": func(*rapid.T) {
				revision++
				uid := strconv.Itoa(revision)
				if live != nil {
					uid = string(live.UID)
				}
				live = version(uid, revision)
				unseen = append(unseen, event{live, false})
			},
			"delete": func(*rapid.T) {
				if live != nil {
					revision++
					unseen, live = append(unseen, event{version(string(live.UID), revision), true}), nil
				}
			},
			"reply": func(t *rapid.T) {
				if held := f.Get("a"); live == nil && held != nil {
					f.forget(held)
					forgotten[held.UID] = true
				} else if live != nil {
					if f.Learn(live); f.Get("a").ResourceVersion != live.ResourceVersion {
						t.Fatal("a reply was not taken in")
					}
				}
			},
			"watch": func(*rapid.T) {
				if len(unseen) > 0 {
					deliver()
				}
			},
			"relist": func(t *rapid.T) {
				var items []any
				if live != nil {
					items = append(items, live)
				}
				f.listing()
				if unseen = nil; f.Replace(items, strconv.Itoa(revision)) != nil {
					t.Fatal("Replace failed")
				}
			},
		})
		for len(unseen) > 0 {
			deliver()
		}
		if f.Get("a") != live || len(f.gone) > 0 {
			t.Fatalf("ended with %v and the tombstones %v, want %v", f.Get("a"), f.gone, live)
		}
	})
}

func TestWriteDuringAListSurvivesIt(t *testing.T) {
	f := newFeed()
	f.listing()
	f.Learn(version("x", 9))
	if err := f.Replace([]any{version("x", 5)}, "8"); err != nil || f.Get("a").ResourceVersion != "9" {
		t.Errorf("got %v, %v", f.Get("a"), err)
	}
}

func TestListFollowsARestoreBackInTime(t *testing.T) {
	f := newFeed()
	f.Learn(version("x", 900))
	f.listing()
	if err := f.Replace([]any{version("x", 5)}, "8"); err != nil || f.Get("a").ResourceVersion != "5" {
		t.Errorf("got %v, %v", f.Get("a"), err)
	}
}

func TestReplace_ReportsRewindBeforeChanges(t *testing.T) {
	for name, c := range map[string]struct {
		watchedDeletion bool
		listed          []any
		listVersion     string
		expected        bool
	}{
		"unchanged":                             {false, []any{version("u", 20)}, "20", false},
		"updated since":                         {false, []any{version("u", 25)}, "30", false},
		"deleted since":                         {false, nil, "30", false},
		"earlier list version":                  {false, nil, "10", true},
		"earlier object under a bumped version": {false, []any{version("u", 10)}, "1000", true},
		"deleted object under a bumped version": {true, []any{version("u", 20)}, "1000", true},
	} {
		f := newFeed()
		f.event(version("u", 20), false)
		if c.watchedDeletion {
			f.event(version("u", 21), true)
		}
		rewound := false
		f.OnRewind(func() { rewound = true })
		f.OnChange(func(_, _ *object) {
			if rewound != c.expected {
				t.Errorf("%s: a change was delivered before the rewind", name)
			}
		})
		f.listing()
		if err := f.Replace(c.listed, c.listVersion); err != nil || rewound != c.expected {
			t.Errorf("%s: rewound = %v, error %v", name, rewound, err)
		}
	}
}

func TestReplace_ReportsNoRewindForRepliesDuringList(t *testing.T) {
	for name, reply := range map[string]func(feed[*object]){
		"update":   func(f feed[*object]) { f.Learn(version("u", 40)) },
		"deletion": func(f feed[*object]) { f.forget(version("u", 20)) },
	} {
		f := newFeed()
		f.event(version("u", 20), false)
		f.OnRewind(func() { t.Errorf("%s: reported a rewind", name) })
		f.listing()
		reply(f)
		if err := f.Replace([]any{version("u", 20)}, "30"); err != nil {
			t.Fatal(err)
		}
	}
}

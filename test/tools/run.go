package tools

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
)

// Run calls body with a T outside of a test, cleans up, and reports whether all went well.
func Run(body func(T)) bool {
	r := &runner{}
	isolated(func() { body(r) })
	for cleanup := r.pop(); cleanup != nil; cleanup = r.pop() {
		isolated(cleanup)
	}
	return !r.Failed()
}

// isolated gives f a goroutine of its own for Fatalf to end.
func isolated(f func()) {
	var done sync.WaitGroup
	done.Go(f)
	done.Wait()
}

type runner struct {
	failed   atomic.Bool
	mu       sync.Mutex
	cleanups []func()
}

func (*runner) Helper()        {}
func (r *runner) Failed() bool { return r.failed.Load() }

func (*runner) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (r *runner) Errorf(format string, args ...any) {
	r.failed.Store(true)
	r.Logf("FAILED: "+format, args...)
}

func (r *runner) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

func (r *runner) Cleanup(cleanup func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleanups = append(r.cleanups, cleanup)
}

func (r *runner) pop() func() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.cleanups) == 0 {
		return nil
	}
	last := r.cleanups[len(r.cleanups)-1]
	r.cleanups = r.cleanups[:len(r.cleanups)-1]
	return last
}

package chaos

import (
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-csi/holdfast/test/simdriver"
)

var driverError = simdriver.Fault{Err: status.Error(codes.Internal, "injected fault")}

func (r *run) misbehave(fault func(simdriver.Call) simdriver.Fault, methods ...simdriver.Method) (end func()) {
	set := func(fault func(simdriver.Call) simdriver.Fault) {
		for _, method := range methods {
			r.w.Backend.On(method, fault)
		}
	}
	set(fault)
	return func() { set(nil) }
}

// staleProbes keeps to the assumption that of two answers 10 s apart one is true. It is over
// sooner than that, and spares each volume that has had no true answer since its last stale one.
func (r *run) staleProbes(dice *rand.Rand) {
	if !r.lying.TryLock() {
		return
	}
	defer r.lying.Unlock()
	for _, probe := range r.w.Backend.Calls(simdriver.Probe) {
		if at, ok := r.lied.Load(probe.Handle); ok && probe.At.After(at.(time.Time)) && probe.Err == nil {
			r.lied.Delete(probe.Handle)
		}
	}
	ways, roll, began := []simdriver.Fault{driverError, {Age: 5 * time.Second}, {Age: time.Minute}}, shared(dice), time.Now()
	defer r.misbehave(func(call simdriver.Call) simdriver.Fault {
		if at, ok := r.lied.Load(call.Handle); ok && at.(time.Time).Before(began) {
			return simdriver.Fault{}
		}
		if call.Method == simdriver.Probe {
			r.lied.Store(call.Handle, call.At)
		}
		return ways[roll(len(ways))]
	}, simdriver.Probe, simdriver.List)()
	linger(dice, 3, 7)
}

// blindBackend is a driver with another project's credentials. It does not overlap with stale
// probes, because nothing could expose an Unpublish and a probe that tell the same lie.
func (r *run) blindBackend(dice *rand.Rand) {
	if !r.lying.TryLock() {
		return
	}
	defer r.lying.Unlock()
	defer r.w.Backend.Misdirect()()
	linger(dice, 3, 14)
}

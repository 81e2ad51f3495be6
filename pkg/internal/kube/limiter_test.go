package kube

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func TestBacklogsCostAnAttachOneTokenEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := NewLimiter(10, 1, func() error { return nil })
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for i := range 1000 {
			go func() { _ = limiter.Wait(WithLane(ctx, strconv.Itoa(i%20))) }()
			go func() { _ = limiter.Wait(WithClass(ctx, Detaching)) }()
		}
		synctest.Wait()

		began := time.Now()
		attach, sent := WithSendTime(WithClass(ctx, Attaching))
		if err := limiter.Wait(attach); err != nil || time.Since(began) != 300*time.Millisecond || !sent.Equal(time.Now()) {
			t.Errorf("waited %v and was stamped after %v, want three tokens' time: %v", time.Since(began), sent.Sub(began), err)
		}
	})
}

func TestFenceRefusesRequests(t *testing.T) {
	lost := errors.New("lost")
	for _, qps := range []float32{10, 0, -1} {
		if err := NewLimiter(qps, 1, func() error { return lost }).Wait(t.Context()); !errors.Is(err, lost) {
			t.Errorf("at %v a second: got %v", qps, err)
		}
	}
}

func TestRatesMeanWhatTheyDoInClientGo(t *testing.T) {
	for _, c := range []struct {
		qps   float32
		burst int
		want  time.Duration
	}{{10, 10, 2 * time.Second}, {0, 20, 2 * time.Second}, {0, 0, 4 * time.Second}, {-1, 1, 0}, {-1, 0, 0}, {-1, -1, 0}} {
		synctest.Test(t, func(t *testing.T) {
			limiter, began := NewLimiter(c.qps, c.burst, func() error { return nil }), time.Now()
			for range 30 {
				if err := limiter.Wait(t.Context()); err != nil {
					t.Fatal(err)
				}
			}
			if took := time.Since(began).Round(time.Millisecond); took != c.want {
				t.Errorf("30 requests at %v a second with a burst of %d took %v, want %v", c.qps, c.burst, took, c.want)
			}
		})
	}
}

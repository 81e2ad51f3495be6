package kube

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

// server answers with a Date by its own clock, half way through a round trip.
type server struct {
	ahead, roundTrip time.Duration
	status           int
	undated          bool
}

func (s server) RoundTrip(*http.Request) (*http.Response, error) {
	time.Sleep(s.roundTrip / 2)
	defer time.Sleep(s.roundTrip / 2)
	reply := &http.Response{StatusCode: s.status, Header: http.Header{}, Body: http.NoBody}
	if !s.undated {
		reply.Header.Set("Date", time.Now().Add(s.ahead).UTC().Format(http.TimeFormat))
	}
	return reply, nil
}

func (s server) answer(t *testing.T, clock *Clock) {
	reply, err := dated{s, clock}.RoundTrip(nil)
	if err != nil {
		t.Fatal(err)
	}
	reply.Body.Close()
}

func TestClockFollowsTheServerAndEndsNoWaitEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clock := newClock()
		for _, ahead := range []time.Duration{0, -900 * time.Millisecond, time.Hour, -15 * time.Minute, 1300 * time.Millisecond} {
			s := server{ahead: ahead, roundTrip: 70 * time.Millisecond, status: http.StatusOK}
			for range 30 {
				s.answer(t, clock)
				truth, bound := time.Now().Add(ahead), time.Second+s.roundTrip
				if off := clock.Now().Sub(truth); off.Abs() > bound || ahead == 0 && off != 0 {
					t.Fatalf("the server is %v ahead, and the clock is off by %v", ahead, off)
				}
				if late := time.Until(clock.Local(truth.Add(time.Minute))) - time.Minute; late < 0 || late > bound {
					t.Fatalf("the server is %v ahead, and its minute ends %v late", ahead, late)
				}
			}
			if got := clock.Ahead(); got != -ahead.Round(time.Second) {
				t.Errorf("the server is %v ahead, and we are said to be %v ahead", ahead, got)
			}
		}
	})
}

func TestClockIsNotMovedByAReplyThatProvesNothing(t *testing.T) {
	for name, s := range map[string]server{
		"a load balancer's error": {ahead: time.Hour, status: http.StatusBadGateway},
		"no Date":                 {undated: true, status: http.StatusOK},
		"a slow reply":            {roundTrip: time.Minute, status: http.StatusOK},
	} {
		synctest.Test(t, func(t *testing.T) {
			clock := newClock()
			if s.answer(t, clock); !clock.Now().Equal(time.Now()) {
				t.Errorf("%s moved the clock by %v", name, time.Until(clock.Now()))
			}
		})
	}
}

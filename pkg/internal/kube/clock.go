package kube

import (
	"net/http"
	"sync"
	"time"
)

// Clock tells the API server's time, from the Date header of its replies. It is the one time
// that an operator's machine and a sidecar's can agree on. Until the first reply it is this machine's.
type Clock struct {
	mu sync.Mutex
	// best fits the replies so far. last is the latest Date, which is never ahead of the server.
	best, last mark
}

// mark ties a time of the server's to this process's monotonic clock.
type mark struct{ server, local time.Time }

func (m mark) at(local time.Time) time.Time { return m.server.Add(local.Sub(m.local)) }

func newClock() *Clock {
	now := time.Now()
	own := mark{now.Round(0), now}
	return &Clock{best: own, last: own}
}

// Now is the API server's time, to within about a second.
func (c *Clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.best.at(time.Now())
}

// Ahead is how far this machine's clock is ahead of the API server's, in whole seconds.
func (c *Clock) Ahead() time.Duration { return time.Now().Round(0).Sub(c.Now()).Round(time.Second) }

// Local returns a moment on the monotonic clock by which the API server's time has surely reached t.
func (c *Clock) Local(t time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last.local.Add(t.Sub(c.last.server))
}

// learn takes in a Date, which is cut to the second and was written between sent and received.
// A clock that fits it is kept, because it is finer.
func (c *Clock) learn(date, sent, received time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = mark{date, received}
	if c.best.at(received).Before(date) || c.best.at(sent).After(date.Add(time.Second)) {
		c.best = c.last
	}
}

// dated is a transport that sets a Clock.
type dated struct {
	next  http.RoundTripper
	clock *Clock
}

func (d dated) RoundTrip(request *http.Request) (*http.Response, error) {
	sent := time.Now()
	reply, err := d.next.RoundTrip(request)
	// A server error may be a load balancer's, with a clock of its own.
	if err == nil && reply.StatusCode < http.StatusInternalServerError {
		if date, err := http.ParseTime(reply.Header.Get("Date")); err == nil {
			d.clock.learn(date, sent, time.Now())
		}
	}
	return reply, err
}

// WrappedRoundTripper lets client-go reach the connections.
func (d dated) WrappedRoundTripper() http.RoundTripper { return d.next }

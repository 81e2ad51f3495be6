package world

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/holdfast-csi/holdfast/test/tools"
)

// Request is one that a sidecar made.
type Request struct {
	Method string
	URL    *url.URL
	Body   string
	At     time.Time
}

// Is reports whether the request has this method and is for this resource.
func (r Request) Is(method, resource string) bool {
	return r.Method == method && strings.Contains(r.URL.Path+"/", "/"+resource+"/") && r.URL.Query().Get("watch") == ""
}

// Changes reports whether the request changes a VA, or more of a PV than its history.
func (r Request) Changes() bool {
	return r.Is(http.MethodPatch, "volumeattachments") || r.Is(http.MethodDelete, "volumeattachments") || r.Is(http.MethodPatch, "persistentvolumes") && !r.WritesHistory()
}

// WritesHistory reports whether the request writes a PV's history.
func (r Request) WritesHistory() bool { return r.URL.Query().Get("fieldManager") == "holdfast-history" }

// Fault changes the course of one request.
type Fault struct {
	// Fail refuses the request. LoseReply fails it after it has had its effect.
	Fail, LoseReply bool
	// Status refuses it with that code. A receive from End ends a watch.
	Status int
	End    <-chan struct{}
	// Before is called before the effect, and Landed between the effect and the reply.
	Before, Landed func()
}

// Proxy stands between the sidecars and the API server.
type Proxy struct {
	url string

	mu       sync.Mutex
	requests []Request
	fault    func(Request) Fault
	// flowing is closed while watches are not stalled.
	flowing chan struct{}
}

func newProxy(t tools.T, config *rest.Config) *Proxy {
	target, err := url.Parse(config.Host)
	tools.Check(t, err)
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(config))
	tools.Check(t, err)
	p := &Proxy{flowing: make(chan struct{})}
	close(p.flowing)
	quiet := log.New(io.Discard, "", 0)

	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		fault := p.note(Request{r.Method, r.URL, string(body), time.Now()})
		if fault.Before != nil {
			fault.Before()
		}
		if fault.Fail || fault.Status != 0 {
			http.Error(w, "injected fault", cmp.Or(fault.Status, http.StatusInternalServerError))
			return
		}
		forward := httputil.ReverseProxy{
			Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
			Transport: transport, FlushInterval: -1, ErrorLog: quiet,
			ModifyResponse: func(reply *http.Response) error {
				if fault.Landed != nil {
					fault.Landed()
				}
				if fault.LoseReply {
					return errors.New("injected fault")
				}
				if r.URL.Query().Get("watch") != "" {
					reply.Body = stallable{reply.Body, p, r.Context().Done()}
				}
				if body := reply.Body; fault.End != nil {
					go func() {
						select {
						case <-fault.End:
							_ = body.Close()
						case <-r.Context().Done():
						}
					}()
				}
				return nil
			},
		}
		forward.ServeHTTP(w, r)
	}))
	server.EnableHTTP2, server.Config.ErrorLog = true, quiet
	server.StartTLS()
	t.Cleanup(server.Close)
	p.url = server.URL
	return p
}

func (p *Proxy) note(r Request) Fault {
	p.mu.Lock()
	p.requests = append(p.requests, r)
	decide := p.fault
	p.mu.Unlock()
	if decide == nil {
		return Fault{}
	}
	return decide(r)
}

// On decides the fault of each later request. nil means none.
func (p *Proxy) On(fault func(Request) Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault = fault
}

// Requests returns those since a time that match.
func (p *Proxy) Requests(since time.Time, match func(Request) bool) []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	var matches []Request
	for _, r := range slices.Backward(p.requests) {
		if r.At.Before(since) {
			break
		}
		if match(r) {
			matches = append(matches, r)
		}
	}
	slices.Reverse(matches)
	return matches
}

// StallWatches holds back every watch event until resume is called.
func (p *Proxy) StallWatches() (resume func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	flowing := make(chan struct{})
	p.flowing = flowing
	return sync.OnceFunc(func() { close(flowing) })
}

type stallable struct {
	io.ReadCloser
	proxy *Proxy
	ended <-chan struct{}
}

func (s stallable) Read(buffer []byte) (int, error) {
	n, err := s.ReadCloser.Read(buffer)
	s.proxy.mu.Lock()
	flowing := s.proxy.flowing
	s.proxy.mu.Unlock()
	select {
	case <-flowing:
	case <-s.ended:
	}
	return n, err
}

package openstack

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"

	"github.com/holdfast-csi/holdfast/test/tools"
)

// object is a JSON object to send.
type object map[string]any

// resource is the part of a reply that names what was made or found.
type resource struct{ ID string }

type response struct {
	status int
	header http.Header
	body   []byte
}

// send makes a request as the administrator, and accepts any status.
func (s *Stack) send(to *service, method, path string, body object) response {
	s.t.Helper()
	var payload []byte
	if body != nil {
		var err error
		payload, err = json.Marshal(body)
		tools.Check(s.t, err)
	}
	request, err := http.NewRequest(method, to.url+path, bytes.NewReader(payload))
	tools.Check(s.t, err)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Auth-Token", s.token)
	// The first version in which a server can do without a network.
	request.Header.Set("X-OpenStack-Nova-API-Version", "2.37")
	if to == s.cinder {
		// The first version in which an attachment can be completed.
		request.Header.Set("OpenStack-API-Version", "volume 3.44")
	}
	reply, err := s.client.Do(request)
	if err != nil {
		s.t.Fatalf("%v; %s", err, to.tail())
		return response{}
	}
	defer reply.Body.Close()
	data, err := io.ReadAll(reply.Body)
	tools.Check(s.t, err)
	return response{status: reply.StatusCode, header: reply.Header, body: data}
}

// call makes a request that must succeed, and decodes the reply into out, if given.
func (s *Stack) call(to *service, method, path string, body object, out any) {
	s.t.Helper()
	s.decode(to, method+" "+path, s.send(to, method, path, body), out)
}

// find reports whether a resource exists, and decodes it into out, if given.
func (s *Stack) find(in *service, path string, out any) bool {
	s.t.Helper()
	reply := s.send(in, http.MethodGet, path, nil)
	if reply.status == http.StatusNotFound {
		return false
	}
	s.decode(in, "GET "+path, reply, out)
	return true
}

// remove deletes a resource, and waits until it is gone.
func (s *Stack) remove(from *service, path string) {
	s.t.Helper()
	s.call(from, http.MethodDelete, path, nil, nil)
	s.await(from, changeTimeout, path+" to go", func() bool { return !s.find(from, path, nil) })
}

func (s *Stack) decode(from *service, request string, reply response, out any) {
	s.t.Helper()
	if reply.status >= http.StatusMultipleChoices {
		s.t.Fatalf("%s: %d %s\n%s", request, reply.status, reply.body, from.tail())
	}
	if out != nil {
		tools.Check(s.t, json.Unmarshal(reply.body, out))
	}
}

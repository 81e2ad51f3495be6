package openstack

import (
	"net/http"
	"slices"

	"github.com/holdfast-csi/holdfast/test/cloud"
)

// A server boots with one flavor, and is resized to the other.
const (
	bootFlavor   = "boot"
	resizeFlavor = "resize"
)

func (s *Stack) createFlavors() {
	s.t.Helper()
	for _, id := range []string{bootFlavor, resizeFlavor} {
		s.call(s.nova, http.MethodPost, "/flavors", object{"flavor": object{"id": id, "name": id, "vcpus": 1, "ram": 64, "disk": 1}}, nil)
	}
}

// NewMachine boots a server with no network.
func (s *Stack) NewMachine() string {
	s.t.Helper()
	id := s.createServer()
	s.awaitBoot(id)
	return id
}

func (s *Stack) createServer() (id string) {
	s.t.Helper()
	var created struct{ Server resource }
	s.call(s.nova, http.MethodPost, "/servers",
		object{"server": object{"name": "node", "flavorRef": bootFlavor, "imageRef": imageID, "networks": "none"}}, &created)
	return created.Server.ID
}

func (s *Stack) awaitBoot(id string) {
	s.t.Helper()
	// Nova builds servers one by one, and polling its API for all that wait would starve it.
	s.await(s.nova, changeTimeout, "server "+id+" to spawn", func() bool { return s.spawned(id) })
	s.awaitServer(id, "ACTIVE")
}

// Put takes a running server into a state. A resize stops for good just before
// the guest would start again.
func (s *Stack) Put(nodeID string, state cloud.State) {
	s.t.Helper()
	path := "/servers/" + nodeID
	switch state {
	case cloud.Running:
		s.call(s.nova, http.MethodPost, path+"/action", object{"os-start": nil}, nil)
		s.awaitServer(nodeID, "ACTIVE")
	case cloud.Stopped:
		s.call(s.nova, http.MethodPost, path+"/action", object{"os-stop": nil}, nil)
		s.awaitServer(nodeID, "SHUTOFF")
	case cloud.Deleted:
		s.remove(s.nova, path)
	case cloud.Shelved:
		s.call(s.nova, http.MethodPost, path+"/action", object{"shelve": nil}, nil)
		s.awaitServer(nodeID, "SHELVED_OFFLOADED")
	case cloud.Resizing:
		s.call(s.nova, http.MethodPost, path+"/action", object{"resize": object{"flavorRef": resizeFlavor}}, nil)
		s.await(s.nova, changeTimeout, "server "+nodeID+" to be resizing", func() bool { return s.resizing(nodeID) })
	default:
		s.t.Fatalf("a server cannot be %s", state)
	}
}

// Set attaches or detaches a volume through Nova, after any change that is under way.
func (s *Stack) Set(handle, nodeID string, attached bool) {
	s.t.Helper()
	attachments := "/servers/" + nodeID + "/os-volume_attachments"
	// Nova lists an attachment from before Cinder has it until after Cinder has dropped it.
	var listed bool
	s.await(s.nova, changeTimeout, "volume "+handle+" to settle", func() bool {
		listed = s.find(s.nova, attachments+"/"+handle, nil)
		return !listed || s.resizing(nodeID) || !slices.Contains([]string{"available", "attaching", "detaching"}, s.volumeStatus(handle))
	})
	switch {
	case listed && !attached:
		s.remove(s.nova, attachments+"/"+handle)
	case !listed && attached:
		s.call(s.nova, http.MethodPost, attachments, object{"volumeAttachment": object{"volumeId": handle}}, nil)
		s.await(s.nova, changeTimeout, "volume "+handle+" to attach", func() bool { return s.volumeStatus(handle) == "in-use" })
	}
}

func (s *Stack) awaitServer(id, status string) {
	s.t.Helper()
	s.await(s.nova, changeTimeout, "server "+id+" to be "+status, func() bool {
		var found struct {
			Server struct {
				Status string
				Task   string `json:"OS-EXT-STS:task_state"`
				Fault  struct{ Message string }
			}
		}
		s.call(s.nova, http.MethodGet, "/servers/"+id, nil, &found)
		if found.Server.Status == "ERROR" {
			s.t.Fatalf("server %s has failed: %s; %s", id, found.Server.Fault.Message, s.nova.tail())
		}
		return found.Server.Status == status && found.Server.Task == ""
	})
}

package backend

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-lib-utils/rpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

var attachment = volume.Target{Volume: volume.Volume{Handle: "v"}, Node: "n", NodeID: "i-1"}

// oddDriver gives the replies that the simulated driver never would, and panics on any other call.
type oddDriver struct {
	csi.ControllerClient
	err error
}

func (d oddDriver) ControllerGetVolume(context.Context, *csi.ControllerGetVolumeRequest, ...grpc.CallOption) (*csi.ControllerGetVolumeResponse, error) {
	return &csi.ControllerGetVolumeResponse{}, d.err
}

func (oddDriver) ListVolumes(context.Context, *csi.ListVolumesRequest, ...grpc.CallOption) (*csi.ListVolumesResponse, error) {
	return &csi.ListVolumesResponse{NextToken: "again", Entries: []*csi.ListVolumesResponse_Entry{{}}}, nil
}

func connect(err error) *Connection {
	return &Connection{controller: oddDriver{err: err}, capabilities: rpc.ControllerCapabilitySet{csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES: true}}
}

func TestUnpublishMakesNoCallWithoutPassNodeIDAndLease(t *testing.T) {
	facts := gate.Input{Mode: gate.Off, Request: gate.DetachRequest{Subject: gate.Subject{Handle: "v", NodeID: "i-1"}}}
	pass, lost := gate.Decide(facts, time.Now().Add(time.Hour)), errors.New("lost the Lease")
	nameless, other := attachment, attachment
	nameless.NodeID, other.UID = "", "another"
	for cause, c := range map[string]struct {
		verdict gate.Decision
		att     volume.Target
		fence   error
	}{
		"has not passed": {gate.Decision{Action: gate.Detach}, attachment, nil},
		"too old":        {gate.Decide(facts, time.Now().Add(-time.Minute)), attachment, nil},
		"this detach":    {pass, other, nil},
		"every node":     {pass, nameless, nil},
		"lost the Lease": {pass, attachment, lost},
	} {
		d := NewDriver(connect(nil), Config{Timeout: time.Second, Fence: func() error { return c.fence }})
		if err := d.Unpublish(t.Context(), c.verdict, c.att, nil); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v", cause, err)
		}
	}
}

func TestOddRepliesProveNothing(t *testing.T) {
	if got, err := connect(nil).Look(t.Context(), "v"); err != nil || got.Authoritative {
		t.Errorf("a reply without a status: %+v, %v", got, err)
	}
	if got, err := connect(status.Error(codes.NotFound, "")).Look(t.Context(), "v"); err != nil || !got.VolumeNotFound {
		t.Errorf("NOT_FOUND: %+v, %v", got, err)
	}
	if _, err := connect(nil).Lister(0)(t.Context(), sets.New("v")); err == nil {
		t.Error("a listing that repeats its token was accepted")
	}
}

func TestRedactionLeavesNothingOfASecretAndKeepsTheCode(t *testing.T) {
	secrets := Secrets{"user": "bob", "password": "bob\"s-key\n", "empty": ""}
	err := secrets.redact(status.Errorf(codes.PermissionDenied, "no: %s, %q", `bob"s-key`, `bob"s-key`))
	if reply := status.Convert(err); reply.Code() != codes.PermissionDenied || reply.Message() != `no: [redacted], "[redacted]"` {
		t.Errorf("got %v", err)
	}
}

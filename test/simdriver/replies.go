package simdriver

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-csi/holdfast/test/cloud"
)

// A course is what a Publish or Unpublish does once the cloud's state has decided it.
type course func() error

// order is a Publish or Unpublish.
type order struct {
	ctx            context.Context
	handle, nodeID string
	singleNode     bool
	fault          Fault
	volumeContext  map[string]string
}

func refuse(code codes.Code, why string) course {
	return func() error { return status.Error(code, why) }
}

func succeed(after func()) course {
	return func() error {
		after()
		return nil
	}
}

func (s *simulation) capabilities() []Capability { return s.profile.Capabilities }

func (s *simulation) admit(needs Capability) error {
	switch {
	case !slices.Contains(s.profile.Capabilities, needs):
		return status.Error(codes.Unimplemented, "not advertised")
	case s.revoked.Load():
		return status.Error(codes.Internal, "the cloud refuses the credentials")
	}
	return nil
}

// follow decides an order under the lock, and takes its course outside of it.
func (s *simulation) follow(o order, onNova, onEC2 func(order) course) error {
	if err := s.admit(publish); err != nil {
		return err
	}
	decide := onNova
	if s.profile.OnEC2 {
		leave, err := s.enter(o)
		if err != nil {
			return err
		}
		defer leave()
		decide = onEC2
	}
	s.mu.Lock()
	take := decide(o)
	s.mu.Unlock()
	return take()
}

func (s *simulation) publish(ctx context.Context, r *csi.ControllerPublishVolumeRequest, fault Fault) (*csi.ControllerPublishVolumeResponse, error) {
	reply := &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{"device": "/dev/" + r.GetVolumeId()}}
	return reply, s.follow(order{ctx, r.GetVolumeId(), r.GetNodeId(), singleNode(r), fault, r.GetVolumeContext()}, s.novaAttach, s.ec2Attach)
}

func (s *simulation) unpublish(ctx context.Context, r *csi.ControllerUnpublishVolumeRequest, fault Fault) (*csi.ControllerUnpublishVolumeResponse, error) {
	return &csi.ControllerUnpublishVolumeResponse{}, s.follow(order{ctx, r.GetVolumeId(), r.GetNodeId(), false, fault, nil}, s.novaDetach, s.ec2Detach)
}

// hides needs mu. It reports whether Nova has taken the machine's volumes out of use for the time being.
func (s *simulation) hides(nodeID string) bool {
	return s.machines[nodeID] == cloud.Shelved || s.machines[nodeID] == cloud.Resizing
}

func (s *simulation) full(nodeID string) bool {
	return s.profile.Slots > 0 && s.slots[nodeID] >= s.profile.Slots
}

func (s *simulation) novaAttach(o order) course {
	switch v := s.visible(o.handle); {
	case v == nil:
		return refuse(codes.NotFound, "no such volume")
	case s.machines[o.nodeID] == cloud.Deleted:
		return refuse(codes.NotFound, "no such instance")
	case s.hides(o.nodeID):
		return refuse(codes.Internal, "the instance is "+string(s.machines[o.nodeID]))
	case v.on[o.nodeID] == attached:
		return succeed(o.fault.hold)
	case v.on[o.nodeID] != detached:
		return refuse(codes.Internal, "an operation on the volume is in progress")
	case o.singleNode && len(v.on) > 0:
		return refuse(codes.Internal, "the volume is in use on another instance")
	case s.full(o.nodeID):
		return refuse(codes.Internal, "the instance has no free device")
	default:
		return succeed(s.begin(v, o.nodeID, attaching, attached, o.fault))
	}
}

func (s *simulation) novaDetach(o order) course {
	switch v := s.visible(o.handle); {
	case v == nil || v.on[o.nodeID] == detached:
		return succeed(o.fault.hold)
	case s.hides(o.nodeID):
		return refuse(codes.Internal, "the volume is reserved for an instance that is "+string(s.machines[o.nodeID]))
	case v.on[o.nodeID] == attaching:
		return refuse(codes.Internal, "an operation on the volume is in progress")
	case v.on[o.nodeID] == detaching:
		first := v.moving[o.nodeID]
		return func() error { return first.await(o.ctx) }
	default:
		return succeed(s.begin(v, o.nodeID, detaching, detached, o.fault))
	}
}

// shown returns the nodes that Cinder names for a volume.
func (s *simulation) shown(handle string, age time.Duration) (nodes []string, exists bool) {
	phases, exists := s.phasesAt(handle, time.Now().Add(-age))
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(phases, func(id string, p phase) bool { return p == attaching || p == unstaged || s.hides(id) })
	for _, id := range slices.Sorted(maps.Keys(phases)) {
		nodes = append(nodes, s.profile.IDPrefix+id)
	}
	return nodes, exists
}

func (s *simulation) get(_ context.Context, r *csi.ControllerGetVolumeRequest, fault Fault) (*csi.ControllerGetVolumeResponse, error) {
	if err := s.admit(get); err != nil {
		return nil, err
	}
	fault.hold()
	nodes, exists := s.shown(r.GetVolumeId(), fault.Age)
	if !exists || s.misdirected.Load() {
		return nil, status.Error(codes.NotFound, "no such volume")
	}
	if !slices.Contains(s.profile.Capabilities, published) {
		nodes = []string{"/var/lib/volumes/" + r.GetVolumeId()}
	}
	return &csi.ControllerGetVolumeResponse{
		Volume: &csi.Volume{VolumeId: r.GetVolumeId()},
		Status: &csi.ControllerGetVolumeResponse_VolumeStatus{PublishedNodeIds: nodes},
	}, nil
}

func (s *simulation) list(_ context.Context, r *csi.ListVolumesRequest, fault Fault) (*csi.ListVolumesResponse, error) {
	if err := s.admit(list); err != nil {
		return nil, err
	}
	fault.hold()
	s.mu.Lock()
	handles := slices.Sorted(maps.Keys(s.volumes))
	s.mu.Unlock()
	if s.misdirected.Load() {
		handles = nil
	}
	if limit := s.profile.ListLimit; limit > 0 {
		handles = handles[:min(limit, len(handles))]
	}
	reply := &csi.ListVolumesResponse{}
	start, _ := strconv.Atoi(r.GetStartingToken()) // no token is 0
	handles = handles[min(start, len(handles)):]
	if s.profile.Endless {
		reply.NextToken = strconv.Itoa(start + len(handles) + 1)
	}
	if size := int(r.GetMaxEntries()); size > 0 && size < len(handles) {
		handles, reply.NextToken = handles[:size], strconv.Itoa(start+size)
	}
	for _, handle := range handles {
		if nodes, _ := s.shown(handle, fault.Age); len(nodes) > 0 || !s.profile.OmitsDetached {
			reply.Entries = append(reply.Entries, &csi.ListVolumesResponse_Entry{
				Volume: &csi.Volume{VolumeId: handle, VolumeContext: map[string]string{"padding": strings.Repeat("x", s.profile.Padding)}},
				Status: &csi.ListVolumesResponse_VolumeStatus{PublishedNodeIds: nodes},
			})
		}
	}
	return reply, nil
}

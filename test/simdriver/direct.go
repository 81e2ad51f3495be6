package simdriver

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-csi/holdfast/test/cloud"
)

// StoragePassword is in the ConnectionInfo of each simulated direct-mode attachment, as a CHAP password would be.
const StoragePassword = "simulated-chap-password"

// availableTimeout is how long the real driver's Publish polls for the status "available".
const availableTimeout = 14 * time.Second

// completionDuration is the time between the two writes with which Cinder completes an attachment.
const completionDuration = 100 * time.Millisecond

// directSimulation is the Cinder driver with --attach-mode=direct, and its cloud.
type directSimulation struct{ *simulation }

var _ cloud.Direct = directSimulation{}

// Put leaves the machine's attachments alone, because Nova has no record of them.
func (s directSimulation) Put(string, cloud.State) {}

func (s directSimulation) CompleteAttachment(handle, attachmentID string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.volumes[handle]
	if v == nil {
		return false
	}
	for nodeID, current := range v.on {
		if v.attachmentIDs[nodeID] != attachmentID {
			continue
		}
		if current == unstaged {
			// Cinder lists the attachment before it sets the volume's status. A Publish in between replaces the attachment.
			s.set(v, nodeID, attached)
			v.completingCount++
			s.mu.Unlock()
			time.Sleep(completionDuration)
			s.mu.Lock()
			v.completingCount--
		}
		return true
	}
	return false
}

func (s directSimulation) IsStaged(handle, nodeID string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.volumes[handle]
	return v != nil && v.isListed(nodeID)
}

func (s directSimulation) SetRegistered(nodeID string, registered bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if registered {
		s.unregisteredMachines.Delete(nodeID)
	} else {
		s.unregisteredMachines.Insert(nodeID)
	}
}

func (s directSimulation) StartOperation(handle string, status cloud.VolumeStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.volumes[handle].operation = status
}

// isListed reports whether Cinder's volume resource has the attachment to nodeID. The driver sees no others.
func (v *volume) isListed(nodeID string) bool {
	return v.on[nodeID] == attached || v.on[nodeID] == detaching
}

// isIdle reports whether the volume's status is "available" or "in-use".
func (v *volume) isIdle() bool {
	return v.operation == "" && v.completingCount == 0 &&
		!slices.ContainsFunc(slices.Collect(maps.Keys(v.on)), func(nodeID string) bool { return !v.isListed(nodeID) })
}

func (s directSimulation) publish(ctx context.Context, r *csi.ControllerPublishVolumeRequest, fault Fault) (*csi.ControllerPublishVolumeResponse, error) {
	if err := s.admit(publish); err != nil {
		return nil, err
	}
	request := order{ctx: ctx, handle: r.GetVolumeId(), nodeID: r.GetNodeId(), singleNode: singleNode(r), fault: fault}
	attachmentID, err := s.reuseOrDeleteAttachments(request)
	if err != nil {
		return nil, err
	}
	if attachmentID != "" {
		fault.hold()
	} else if attachmentID, err = s.createAttachment(request); err != nil {
		return nil, err
	}
	return &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{
		cloud.AttachmentIDKey:   attachmentID,
		cloud.ConnectionInfoKey: fmt.Sprintf(`{"attachment_id":%q,"auth_password":%q}`, attachmentID, StoragePassword),
		"Cloud":                 "",
	}}, nil
}

// reuseOrDeleteAttachments returns the ID of the node's attachment if the volume's status is "in-use".
// Otherwise it deletes the node's listed attachment, and for a single-node volume every other node's.
func (s directSimulation) reuseOrDeleteAttachments(request order) (attachmentID string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.visible(request.handle)
	if v == nil {
		return "", status.Errorf(codes.NotFound, "volume %s does not exist", request.handle)
	}
	if v.isListed(request.nodeID) && v.isIdle() {
		return v.attachmentIDs[request.nodeID], nil
	}
	for nodeID := range v.on {
		if v.isListed(nodeID) && (request.singleNode || nodeID == request.nodeID) {
			s.set(v, nodeID, detached)
		}
	}
	return "", nil
}

// createAttachment waits until the volume accepts an attachment, and leaves the new one unstaged.
func (s directSimulation) createAttachment(request order) (attachmentID string, err error) {
	var finish func()
	err = wait.PollUntilContextTimeout(request.ctx, time.Second, availableTimeout, true, func(context.Context) (bool, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch v := s.visible(request.handle); {
		case v == nil || !v.isIdle() || request.singleNode && len(v.on) > 0:
			return false, nil
		case s.unregisteredMachines.Has(request.nodeID):
			return false, status.Errorf(codes.Internal, "node %s has no connector properties", request.nodeID)
		default:
			finish = s.begin(v, request.nodeID, attaching, unstaged, request.fault)
			attachmentID = v.attachmentIDs[request.nodeID]
			return true, nil
		}
	})
	if wait.Interrupted(err) {
		return "", status.Errorf(codes.FailedPrecondition, "volume %s did not reach the status available", request.handle)
	}
	if err != nil {
		return "", err
	}
	finish()
	return attachmentID, nil
}

func (s directSimulation) unpublish(ctx context.Context, r *csi.ControllerUnpublishVolumeRequest, fault Fault) (*csi.ControllerUnpublishVolumeResponse, error) {
	request := order{ctx: ctx, handle: r.GetVolumeId(), nodeID: r.GetNodeId(), fault: fault}
	return &csi.ControllerUnpublishVolumeResponse{}, s.follow(request, s.deleteListedAttachment, nil)
}

// deleteListedAttachment needs mu. It succeeds without deleting an unstaged attachment, as the real driver does.
func (s directSimulation) deleteListedAttachment(request order) course {
	if v := s.visible(request.handle); v != nil && !v.isListed(request.nodeID) {
		return succeed(request.fault.hold)
	}
	return s.novaDetach(request)
}

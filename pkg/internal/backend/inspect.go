package backend

import (
	"context"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

const (
	// maxListingBytes replaces gRPC's 4 MB, which one unpaged listing can exceed.
	maxListingBytes = 256 << 20
	// maxIdlePages ends a listing that goes on and on. Some drivers filter after they page, so a few prove nothing.
	maxIdlePages = 100
)

// Unimplemented reports whether the driver said that it has no such call.
func Unimplemented(err error) bool { return status.Code(err) == codes.Unimplemented }

// Look asks ControllerGetVolume about one volume.
func (c *Connection) Look(ctx context.Context, handle string) (model.Placement, error) {
	reply, err := c.controller.ControllerGetVolume(ctx, &csi.ControllerGetVolumeRequest{VolumeId: handle})
	if status.Code(err) == codes.NotFound {
		return model.Placement{Authoritative: true, VolumeNotFound: true}, nil
	}
	if err != nil {
		return model.Placement{}, err
	}
	return model.Placement{NodeIDs: reply.GetStatus().GetPublishedNodeIds(), Authoritative: c.NamesNodes() && reply.GetStatus() != nil}, nil
}

// Lister returns what asks ListVolumes about many volumes, with pages of the given size.
func (c *Connection) Lister(pageSize int32) func(context.Context, sets.Set[string]) (map[string]model.Placement, error) {
	return func(ctx context.Context, handles sets.Set[string]) (map[string]model.Placement, error) {
		placements := map[string]model.Placement{}
		request := &csi.ListVolumesRequest{MaxEntries: pageSize}
		tokens, seen := sets.New[string](), sets.New[string]()
		for idle := 0; idle < maxIdlePages; idle++ {
			page, err := c.controller.ListVolumes(ctx, request, grpc.MaxCallRecvMsgSize(maxListingBytes))
			if err != nil {
				return nil, err
			}
			for _, entry := range page.GetEntries() {
				handle := entry.GetVolume().GetVolumeId()
				if !seen.Has(handle) {
					seen.Insert(handle)
					idle = -1
				}
				if handles.Has(handle) && entry.GetStatus() != nil {
					nodes := slices.Concat(placements[handle].NodeIDs, entry.GetStatus().GetPublishedNodeIds())
					placements[handle] = model.Placement{NodeIDs: nodes, Authoritative: true}
				}
			}
			request.StartingToken = page.GetNextToken()
			if request.StartingToken == "" {
				return placements, nil
			}
			if tokens.Has(request.StartingToken) {
				return nil, fmt.Errorf("the driver returned the page token %.60q twice", request.StartingToken)
			}
			tokens.Insert(request.StartingToken)
		}
		return nil, fmt.Errorf("the driver returned %d pages in a row with a next token and no new volume", maxIdlePages)
	}
}

// opaqueListings passes a listing through csi-lib-utils as bytes. That renders each reply for the log
// even when it does not log it, which takes tens of megabytes for 10,000 volumes.
type opaqueListings struct{ *grpc.ClientConn }

func (c opaqueListings) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	page, isListing := reply.(*csi.ListVolumesResponse)
	if !isListing || klog.FromContext(ctx).V(5).Enabled() {
		return c.ClientConn.Invoke(ctx, method, request, reply, options...)
	}
	var opaque emptypb.Empty
	if err := c.ClientConn.Invoke(ctx, method, request, &opaque, options...); err != nil {
		return err
	}
	return proto.Unmarshal(opaque.ProtoReflect().GetUnknown(), page)
}

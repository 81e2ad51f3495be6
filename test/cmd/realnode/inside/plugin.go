package main

import (
	"context"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	mount "k8s.io/mount-utils"
	"k8s.io/utils/exec"

	"github.com/holdfast-csi/holdfast/test/cmd/realnode/records"
)

// plugin mounts with the library that the EBS and Cinder drivers use. Like
// them, it takes a path that is mounted already for done.
type plugin struct {
	csi.UnimplementedNodeServer
	nodeID  string
	mounter *mount.SafeFormatAndMount
}

func servePlugin(socket, nodeID string) error {
	return serve(socket, func(server *grpc.Server) {
		csi.RegisterNodeServer(server, &plugin{nodeID: nodeID, mounter: mount.NewSafeFormatAndMount(mount.New(""), exec.New())})
	})
}

func (p *plugin) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: p.nodeID}, nil
}

func (*plugin) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	stages := &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}
	return &csi.NodeGetCapabilitiesResponse{Capabilities: []*csi.NodeServiceCapability{{Type: &csi.NodeServiceCapability_Rpc{Rpc: stages}}}}, nil
}

func (p *plugin) NodeStageVolume(_ context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	return &csi.NodeStageVolumeResponse{}, p.unlessMounted(r.GetStagingTargetPath(), func(path string) error {
		disk, err := filepath.EvalSymlinks(records.Link(r.GetVolumeId()))
		if err != nil {
			return status.Error(codes.NotFound, err.Error())
		}
		return p.mounter.FormatAndMount(disk, path, "ext4", nil)
	})
}

func (p *plugin) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	return &csi.NodePublishVolumeResponse{}, p.unlessMounted(r.GetTargetPath(), func(path string) error {
		return p.mounter.Mount(r.GetStagingTargetPath(), path, "", []string{"bind"})
	})
}

func (p *plugin) unlessMounted(path string, mountAt func(path string) error) error {
	if err := os.MkdirAll(path, 0o750); err != nil {
		return err
	}
	if mounted, err := p.mounter.IsMountPoint(path); mounted || err != nil {
		return err
	}
	return mountAt(path)
}

func (p *plugin) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, mount.CleanupMountPoint(r.GetTargetPath(), p.mounter, true)
}

func (p *plugin) NodeUnstageVolume(_ context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	return &csi.NodeUnstageVolumeResponse{}, mount.CleanupMountPoint(r.GetStagingTargetPath(), p.mounter, true)
}

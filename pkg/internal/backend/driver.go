package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-lib-utils/accessmodes"
	"github.com/kubernetes-csi/csi-lib-utils/connection"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// ErrNoPass means that Unpublish was not given a verdict that opens the gate for this attachment now.
var ErrNoPass = errors.New("the gate has not passed this detach, or its facts are too old")

// Config says how a Driver makes its calls.
type Config struct {
	Timeout       time.Duration
	DefaultFSType string
	// Fence fails once this process may no longer act.
	Fence func() error
}

// Driver makes the calls that change attachments.
type Driver struct {
	*Connection
	config Config
}

// NewDriver returns a Driver.
func NewDriver(c *Connection, config Config) *Driver { return &Driver{c, config} }

// Check says why no Publish can be made for a spec, if none can.
func (d *Driver) Check(spec *corev1.PersistentVolumeSpec) error {
	_, err := d.capability(spec)
	return err
}

func (d *Driver) capability(spec *corev1.PersistentVolumeSpec) (*csi.VolumeCapability, error) {
	mode, err := accessmodes.ToCSIAccessMode(spec.AccessModes, d.capabilities[csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER])
	if err != nil {
		return nil, err
	}
	capability := &csi.VolumeCapability{AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode}}
	if ptr.Deref(spec.VolumeMode, "") == corev1.PersistentVolumeBlock {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	} else {
		capability.AccessType = &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{
			FsType: cmp.Or(spec.CSI.FSType, d.config.DefaultFSType), MountFlags: spec.MountOptions,
		}}
	}
	return capability, nil
}

// Publish attaches, and returns the publish context.
func (d *Driver) Publish(ctx context.Context, att volume.Target, spec *corev1.PersistentVolumeSpec, secrets Secrets) (map[string]string, error) {
	capability, err := d.capability(spec)
	if err != nil {
		return nil, err
	}
	request := &csi.ControllerPublishVolumeRequest{
		VolumeId:         att.Handle,
		NodeId:           att.NodeID,
		VolumeCapability: capability,
		Readonly:         spec.CSI.ReadOnly && d.capabilities[csi.ControllerServiceCapability_RPC_PUBLISH_READONLY],
		VolumeContext:    spec.CSI.VolumeAttributes,
		Secrets:          secrets,
	}
	var reply *csi.ControllerPublishVolumeResponse
	// The gRPC interceptor would log the reply, whose publish context can hold storage credentials.
	err = d.call(klog.NewContext(ctx, klog.Logger{}), att, secrets, func(ctx context.Context) (err error) {
		reply, err = d.controller.ControllerPublishVolume(ctx, request)
		return err
	})
	return reply.GetPublishContext(), err
}

// unpublishReasons lets a driver take precautions for a node that may still write.
var unpublishReasons = map[gate.Cleanup]csi.ControllerUnpublishVolumeRequest_Reason{
	gate.Unmounted:    csi.ControllerUnpublishVolumeRequest_NODE_CLEANUP_SUCCEEDED,
	gate.MayBeMounted: csi.ControllerUnpublishVolumeRequest_NODE_CLEANUP_TIMEOUT,
	gate.NodeIsOff:    csi.ControllerUnpublishVolumeRequest_NODE_OUT_OF_SERVICE,
}

// Unpublish detaches. It is the only caller of ControllerUnpublishVolume.
func (d *Driver) Unpublish(ctx context.Context, verdict gate.Decision, att volume.Target, secrets Secrets) error {
	audit := klog.FromContext(ctx) // a call with a Secret has its logger silenced
	return d.call(ctx, att, secrets, func(ctx context.Context) error {
		if !verdict.AllowsUnpublish(gate.Subject{Handle: att.Handle, NodeID: att.NodeID, UID: att.UID}, time.Now()) {
			return ErrNoPass
		}
		// The audit trail. It comes first, so that a call which hangs, or outlives the process, is in it.
		audit.Info("Unpublish", "volume", att.Handle, "node", att.Node, "nodeID", att.NodeID, "evidence", verdict.Evidence)
		_, err := d.controller.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{
			VolumeId: att.Handle, NodeId: att.NodeID, Secrets: secrets, Reason: unpublishReasons[verdict.Cleanup],
		})
		return err
	})
}

func (d *Driver) call(ctx context.Context, att volume.Target, secrets Secrets, call func(context.Context) error) error {
	if att.NodeID == "" {
		return fmt.Errorf("no node ID for node %s, and an empty one would mean every node", att.Node)
	}
	ctx, cancel := context.WithTimeout(ctx, d.config.Timeout)
	defer cancel()
	ctx = context.WithValue(ctx, connection.AdditionalInfoKey, connection.AdditionalInfo{Migrated: strconv.FormatBool(att.Migrated)})
	if err := d.config.Fence(); err != nil {
		return err
	}
	return secrets.redact(call(secrets.quiet(ctx)))
}

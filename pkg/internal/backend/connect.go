// Package backend talks to the storage system: the CSI driver's calls, and
// probes of what is attached where.
package backend

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-lib-utils/connection"
	csimetrics "github.com/kubernetes-csi/csi-lib-utils/metrics"
	"github.com/kubernetes-csi/csi-lib-utils/rpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	"github.com/holdfast-csi/holdfast/pkg/internal/volume"
)

// Connection is a CSI driver that is ready.
type Connection struct {
	Name string
	// Metrics has recorded every call but those that learnt the name.
	Metrics csimetrics.CSIMetricsManager

	conn         *grpc.ClientConn
	controller   csi.ControllerClient
	capabilities rpc.ControllerCapabilitySet
}

// Connect waits for the driver at a unix:// address, and reads its name and
// capabilities. timeout bounds each call.
func Connect(ctx context.Context, address string, timeout time.Duration) (*Connection, error) {
	// The metrics' labels depend on the name, so that takes a connection of its own.
	name, err := readName(ctx, address, timeout)
	if err != nil {
		return nil, err
	}
	options := []csimetrics.MetricsManagerOption{csimetrics.WithProcessStartTime(false)}
	if volume.IsMigrated(name) {
		options = append(options, csimetrics.WithMigration())
	}
	c := &Connection{Name: name, Metrics: csimetrics.NewCSIMetricsManagerWithOptions(name, options...)}
	if c.conn, err = dial(ctx, address, timeout, c.Metrics); err != nil {
		return nil, err
	}
	c.controller = csi.NewControllerClient(opaqueListings{c.conn})

	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	services, err := rpc.GetPluginCapabilities(ctx, c.conn)
	if err == nil && services[csi.PluginCapability_Service_CONTROLLER_SERVICE] {
		c.capabilities, err = rpc.GetControllerCapabilities(ctx, c.conn)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the driver's capabilities: %w", err)
	}
	return c, nil
}

func readName(ctx context.Context, address string, timeout time.Duration) (string, error) {
	conn, err := dial(ctx, address, timeout, nil)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	name, err := rpc.GetDriverName(ctx, conn)
	if err != nil {
		return "", fmt.Errorf("reading the driver's name: %w", err)
	}
	return name, nil
}

func dial(ctx context.Context, address string, timeout time.Duration, metrics csimetrics.CSIMetricsManager) (*grpc.ClientConn, error) {
	neverReconnect := connection.OnConnectionLoss(func(context.Context) bool { return false })
	conn, err := connection.Connect(ctx, address, metrics, connection.WithTimeout(0), neverReconnect)
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", address, err)
	}
	if err := rpc.ProbeForever(ctx, conn, timeout); err != nil {
		return nil, fmt.Errorf("waiting for the driver: %w", err)
	}
	return conn, nil
}

// Watch returns an error once the connection is lost, or nil once ctx ends.
// The driver that comes back may be another version, so the sidecar starts anew.
func (c *Connection) Watch(ctx context.Context) error {
	if c.conn.WaitForStateChange(ctx, connectivity.Ready) {
		return errors.New("lost the connection to the CSI driver")
	}
	return nil
}

// Attaches reports whether the driver needs Publish calls at all.
func (c *Connection) Attaches() bool {
	return c.capabilities[csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME]
}

// CanProbe reports whether the driver has ControllerGetVolume.
func (c *Connection) CanProbe() bool {
	return c.capabilities[csi.ControllerServiceCapability_RPC_GET_VOLUME]
}

// NamesNodes reports whether the driver's published_node_ids can be trusted.
func (c *Connection) NamesNodes() bool {
	return c.capabilities[csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES]
}

// AdvertisesGetNodeInfo reports whether the driver has ControllerGetNodeInfo, which Holdfast does not call.
func (c *Connection) AdvertisesGetNodeInfo() bool {
	return c.capabilities[csi.ControllerServiceCapability_RPC_GET_NODE_INFO]
}

// CanList reports whether the driver lists volumes with their nodes.
func (c *Connection) CanList() bool {
	return c.capabilities[csi.ControllerServiceCapability_RPC_LIST_VOLUMES] && c.NamesNodes()
}

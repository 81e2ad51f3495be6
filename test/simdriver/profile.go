package simdriver

import "github.com/container-storage-interface/spec/lib/go/csi"

// Capability is one of a controller's.
type Capability = csi.ControllerServiceCapability_RPC_Type

const (
	publish   = csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME
	get       = csi.ControllerServiceCapability_RPC_GET_VOLUME
	list      = csi.ControllerServiceCapability_RPC_LIST_VOLUMES
	published = csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES
)

// Profile is a kind of simulated driver.
type Profile struct {
	// Capabilities is nil for a driver without the controller service.
	Capabilities []Capability
	// OnEC2 makes it answer Publish and Unpublish as the EBS driver does, and
	// serve DescribeVolumes and DescribeInstances. Otherwise it answers as the Cinder driver does.
	OnEC2 bool
	// DirectMode makes it answer as the Cinder driver does with --attach-mode=direct.
	DirectMode bool
	// Slots is how many volumes a machine takes. 0 is any number.
	Slots int
	// OmitsDetached leaves detached volumes out of a listing.
	OmitsDetached bool
	// ListLimit cuts a listing off, with no token.
	ListLimit int
	// Endless makes each page of a listing have a next token.
	Endless bool
	// IDPrefix is put before each node ID that a probe or listing names.
	IDPrefix string
	// Padding is added to each listed volume, in bytes.
	Padding int
}

// The profiles. Package contract holds the first three to the real drivers' replies.
var (
	Cinder       = Profile{Capabilities: []Capability{publish, get, list, published}}
	CinderDirect = Profile{Capabilities: Cinder.Capabilities, DirectMode: true}
	EBS          = Profile{Capabilities: []Capability{publish}, OnEC2: true, Slots: 32}
	// Hostpath fills published_node_ids with something other than nodes.
	Hostpath = Profile{Capabilities: []Capability{publish, get, list}}
	GCE      = Profile{Capabilities: []Capability{publish, list, published}}
	VSphere  = Profile{Capabilities: GCE.Capabilities, OmitsDetached: true}
)

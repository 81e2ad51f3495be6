package gate

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-csi/holdfast/pkg/api"
)

// Pod is a pod that is not terminated and refers to the volume.
type Pod struct {
	api.Ref
	UID types.UID
	// Claims are all of its PersistentVolumeClaims.
	Claims []api.Ref
	// Started is true if any of its containers has ever run.
	Started     bool
	Ready       bool
	Terminating bool
	// IsCreatingContainers is true if the node's present kubelet has not set the pod up yet, even if it has run before.
	IsCreatingContainers bool
	// HasSandbox is true if kubelet reports a sandbox, which it creates after mounting the volumes.
	HasSandbox bool
	// AwaitsSandbox is true if kubelet reports no sandbox and no container runs, as after a reboot.
	AwaitsSandbox bool

	// HasController is true if a controller would replace the pod after an eviction.
	HasController bool
	// OwnedByStatefulSet is true if that replacement is created only after the pod has been deleted.
	OwnedByStatefulSet bool

	// HasLostCondition is true if its AttachmentLost condition applies to this volume.
	HasLostCondition bool
	// LostConditions are the types of its conditions for all lost volumes of the driver.
	LostConditions []string
	// Mount identifies its present mounts, and LostMount those that its AttachmentLost condition is about.
	Mount, LostMount MountID
}

// MountID distinguishes a pod's mounts from those that it had before a reboot. The zero value is unknown.
type MountID struct {
	BootID string
	// SandboxTime is lastTransitionTime of the pod's PodReadyToStartContainers condition. It is only compared for equality.
	SandboxTime string
}

// HasStarted returns Started, for use as a predicate.
func (p Pod) HasStarted() bool { return p.Started }

// IsNotTerminating returns !Terminating, for use as a predicate.
func (p Pod) IsNotTerminating() bool { return !p.Terminating }

// MayRunOnInstance reports whether the pod may be running on the attachment's instance.
// If instanceReplaced is true, a pod whose containers are being created is waiting on the new instance.
func (p Pod) MayRunOnInstance(instanceReplaced bool) bool {
	return p.Started && (!instanceReplaced || !p.IsCreatingContainers)
}

// HasMount reports whether kubelet has mounted the pod's volumes since the node last booted.
func (p Pod) HasMount() bool {
	return p.HasSandbox || p.Started && !p.IsCreatingContainers && !p.AwaitsSandbox
}

// HasOutdatedLostCondition reports whether the pod's AttachmentLost condition is about a mount that no longer exists.
// A new sandbox can reuse the old mount, so it counts only once the pod is Ready.
func (p Pod) HasOutdatedLostCondition() bool {
	rebooted := p.LostMount.BootID != "" && p.Mount.BootID != "" && p.LostMount.BootID != p.Mount.BootID
	hasNewSandbox := p.LostMount.SandboxTime != "" && p.LostMount.SandboxTime != p.Mount.SandboxTime
	return p.HasLostCondition && (rebooted || hasNewSandbox && p.Ready)
}

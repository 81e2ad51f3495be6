package controlplane

import (
	"context"
	"sync/atomic"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	storagelisters "k8s.io/client-go/listers/storage/v1"
)

// VACache lists VolumeAttachments from the latest watch. A restore of etcd starts another.
type VACache struct {
	latest atomic.Pointer[storagelisters.VolumeAttachmentLister]
}

// Get returns the VolumeAttachment of a name.
func (c *VACache) Get(name string) (*storagev1.VolumeAttachment, error) {
	return (*c.latest.Load()).Get(name)
}

// List returns the VolumeAttachments that match.
func (c *VACache) List(selector labels.Selector) ([]*storagev1.VolumeAttachment, error) {
	return (*c.latest.Load()).List(selector)
}

func (p *Plane) watchVAs() {
	ctx, cancel := context.WithCancel(context.Background())
	p.t.Cleanup(cancel)
	factory := informers.NewSharedInformerFactory(p.Admin, 0)
	vas := factory.Storage().V1().VolumeAttachments()
	p.noteDrops(vas.Informer())
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	p.VAs.latest.Store(new(vas.Lister()))
}

package controlplane

import (
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/holdfast-csi/holdfast/test/tools"
)

const dropMemory = 30 * time.Second

func (p *Plane) noteDrops(vas cache.SharedIndexInformer) {
	_, err := vas.AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(obj any) {
		if va, ok := obj.(*storagev1.VolumeAttachment); ok && len(va.Finalizers) > 0 && va.DeletionTimestamp == nil {
			p.dropped.Set(va.Name, struct{}{}, dropMemory)
		}
	}})
	tools.Check(p.t, err)
}

// JustDropped reports whether the API server has just deleted the named VA in
// spite of its finalizer (kubernetes/kubernetes#77988).
func (p *Plane) JustDropped(name string) bool {
	_, ok := p.dropped.Get(name)
	return ok
}

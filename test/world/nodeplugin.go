package world

import (
	"context"
	"sync"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/holdfast-csi/holdfast/test/cloud"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// StartNodePlugin simulates the Cinder driver's node plugin in direct mode, without which no pod starts there.
// For other drivers it does nothing: their node plugins do not change the backend.
func (w *World) StartNodePlugin() {
	direct, isDirect := w.Backend.Cloud.(cloud.Direct)
	if !isDirect {
		return
	}
	ctx, cancel := context.WithCancel(w.ctx)
	factory := informers.NewSharedInformerFactory(w.Admin, 0)
	_, err := factory.Storage().V1().CSINodes().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { w.setRegistered(direct, obj, true) },
		DeleteFunc: func(obj any) { w.setRegistered(direct, obj, false) },
	})
	tools.Check(w.T, err)
	factory.Start(ctx.Done())

	var staging sync.WaitGroup
	staging.Go(func() {
		wait.Until(func() {
			pods := w.Pods()
			Times(len(pods), func(i int) { pods[i].stageVolume(direct) })
		}, 100*time.Millisecond, ctx.Done())
	})
	w.T.Cleanup(func() {
		cancel()
		staging.Wait()
		factory.Shutdown()
	})
}

// setRegistered makes a node's connector properties available to the driver while its CSINode, obj, exists.
func (w *World) setRegistered(direct cloud.Direct, obj any, registered bool) {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	for _, driver := range obj.(*storagev1.CSINode).Spec.Drivers {
		if driver.Name == w.Driver {
			direct.SetRegistered(driver.NodeID, registered)
		}
	}
}

// stageVolume is NodeStageVolume, which kubelet calls before a pod starts and not while it runs.
func (p *Pod) stageVolume(direct cloud.Direct) {
	p.life.Lock()
	defer p.life.Unlock()
	if p.started || p.stopped || p.Node.down.Load() || p.Stuck.Load() || !p.Node.reported.Load().Has(p.uniqueName()) {
		return
	}
	if va := p.Cached(); Usable(va) && !direct.IsStaged(p.Volume.Handle, p.Node.machine()) {
		direct.CompleteAttachment(p.Volume.Handle, va.Status.AttachmentMetadata[cloud.AttachmentIDKey])
	}
}

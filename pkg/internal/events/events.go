// Package events tells people what Holdfast did, in the log and as Events.
package events

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/internal/text"
)

// Component is the source of Holdfast's Events.
const Component = "holdfast"

// Recorder logs, and writes Events while that is permitted.
type Recorder struct {
	log       klog.Logger
	recorder  record.EventRecorder
	permitted func() bool
}

// Start returns a Recorder that works until ctx ends.
func Start(ctx context.Context, core typedcorev1.CoreV1Interface, permitted func() bool) *Recorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: core.Events("")})
	return &Recorder{
		log:       klog.FromContext(ctx).WithCallDepth(1),
		recorder:  broadcaster.NewRecorder(runtime.NewScheme(), corev1.EventSource{Component: Component}),
		permitted: permitted,
	}
}

// Record gives a notice on an object, which may be nil, and on the notice's pods.
func (r *Recorder) Record(on *corev1.ObjectReference, notice model.Notice) {
	kind, reason, message := corev1.EventTypeNormal, notice.Event, text.Clean(notice.Message)
	if reason.IsWarning() {
		kind = corev1.EventTypeWarning
	}
	if on != nil {
		r.log.Info(string(reason), on.Kind, on.Name, "message", message)
	}
	if !r.permitted() {
		return
	}
	if on != nil {
		r.recorder.Event(on, kind, string(reason), message)
	}
	for _, pod := range notice.Pods {
		ref := &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
		r.recorder.Event(ref, kind, string(reason), message)
	}
}

// VA refers to a VolumeAttachment.
func VA(name string, uid types.UID) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "storage.k8s.io/v1", Kind: "VolumeAttachment", Name: name, UID: uid}
}

// PV refers to a PersistentVolume.
func PV(name string, uid types.UID) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolume", Name: name, UID: uid}
}

// Node refers to a Node.
func Node(name string, uid types.UID) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: name, UID: uid}
}

// Driver refers to a CSIDriver.
func Driver(name string, uid types.UID) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "storage.k8s.io/v1", Kind: "CSIDriver", Name: name, UID: uid}
}

package observe

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
)

// WatchNodes calls changed for each Node and each change of one, synced after the first list, and rewound if a later list shows
// earlier versions, until ctx ends.
func WatchNodes(ctx context.Context, client kube.Client, synced, rewound func(), changed func(model.Node)) {
	mirror := kube.NewMirror(client.Core.Nodes(), kube.Options[*corev1.Node]{Keep: func(node *corev1.Node) bool {
		trimNode(node)
		return true
	}})
	mirror.OnChange(func(old, node *corev1.Node) { changed(ModelOf(cmp.Or(node, old).Name, node)) })
	mirror.OnRewind(rewound)
	go func() {
		select {
		case <-mirror.Synced():
			synced()
		case <-ctx.Done():
		}
	}()
	mirror.Run(ctx)
}

package plugin

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/pager"

	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
)

// fieldManager does not begin with kubectl, whose edits Flux undoes.
const fieldManager = "holdfast-plugin"

type lister[L runtime.Object] = func(context.Context, metav1.ListOptions) (L, error)

func each[T, L runtime.Object](ctx context.Context, list lister[L], visit func(T)) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, options)
	})
	return pages.EachListItemWithAlloc(ctx, metav1.ListOptions{}, func(obj runtime.Object) error {
		visit(obj.(T))
		return nil
	})
}

func all[T, L runtime.Object](ctx context.Context, list lister[L], into *[]T) error {
	return each(ctx, list, func(obj T) { *into = append(*into, obj) })
}

func where[L runtime.Object](list lister[L], fields string) lister[L] {
	return func(ctx context.Context, options metav1.ListOptions) (L, error) {
		options.FieldSelector = fields
		return list(ctx, options)
	}
}

func patch[T metav1.Object](ctx context.Context, send func(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error), obj metav1.Object, edit kube.Edit) error {
	body, err := edit.Body(obj)
	if err != nil {
		return err
	}
	patched, err := send(ctx, obj.GetName(), types.StrategicMergePatchType, body, metav1.PatchOptions{FieldManager: fieldManager})
	if err == nil && edit.Changes(patched) {
		err = errors.New("the API server's reply does not show the annotation; an admission webhook may have undone it")
	}
	return err
}

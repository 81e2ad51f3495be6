package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Edit is a change to an object's metadata. It applies only to the object with
// the same UID, and leaves what other writers own alone.
type Edit struct {
	AddFinalizer, RemoveFinalizer string
	// Set and Unset are annotations. Set wins.
	Set   map[string]string
	Unset []string
	// IfUnchanged makes the edit fail with ErrStale after any other write.
	IfUnchanged bool
}

// metadataPatch is a strategic merge patch. The API server merges the
// finalizers itself, and retries on a conflict.
type metadataPatch struct {
	UID              types.UID          `json:"uid"`
	ResourceVersion  string             `json:"resourceVersion,omitempty"`
	Annotations      map[string]*string `json:"annotations,omitempty"`
	AddFinalizers    []string           `json:"finalizers,omitempty"`
	RemoveFinalizers []string           `json:"$deleteFromPrimitiveList/finalizers,omitempty"`
}

// patch leaves out what obj already has.
func (e Edit) patch(obj metav1.Object) metadataPatch {
	p := metadataPatch{UID: obj.GetUID(), Annotations: map[string]*string{}}
	if e.IfUnchanged {
		p.ResourceVersion = obj.GetResourceVersion()
	}
	if e.AddFinalizer != "" && !slices.Contains(obj.GetFinalizers(), e.AddFinalizer) {
		p.AddFinalizers = []string{e.AddFinalizer}
	}
	if slices.Contains(obj.GetFinalizers(), e.RemoveFinalizer) {
		p.RemoveFinalizers = []string{e.RemoveFinalizer}
	}
	for _, key := range e.Unset {
		_, kept := e.Set[key]
		if _, ok := obj.GetAnnotations()[key]; ok && !kept {
			p.Annotations[key] = nil
		}
	}
	for key, value := range e.Set {
		if old, ok := obj.GetAnnotations()[key]; !ok || old != value {
			p.Annotations[key] = &value
		}
	}
	return p
}

// Changes reports whether the edit would change obj.
func (e Edit) Changes(obj metav1.Object) bool {
	p := e.patch(obj)
	return len(p.Annotations)+len(p.AddFinalizers)+len(p.RemoveFinalizers) > 0
}

// Body returns the edit of obj as a strategic merge patch.
func (e Edit) Body(obj metav1.Object) ([]byte, error) {
	return json.Marshal(map[string]metadataPatch{"metadata": e.patch(obj)})
}

var errUndone = errors.New("the API server's reply does not show the write; an admission webhook may have undone it")

// Refused reports whether a write has failed for a policy, such as a role or an admission webhook, which no quick retry will change.
func Refused(err error) bool {
	return errors.Is(err, errUndone) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// Edit applies the edit, with no request if it changes nothing, and returns the result.
func (m *Mirror[T]) Edit(ctx context.Context, obj T, edit Edit) (T, error) {
	if !edit.Changes(obj) {
		return obj, nil
	}
	body, err := edit.Body(obj)
	if err != nil {
		return obj, err
	}
	patched, err := m.patch(ctx, obj, body)
	if err == nil && edit.Changes(patched) {
		err = errUndone
	}
	return patched, err
}

// SetStatus merges status into that of the object with the same UID.
func SetStatus[T Object, S any](ctx context.Context, m *Mirror[T], obj T, status S) (T, error) {
	body, err := json.Marshal(struct {
		Metadata metadataPatch `json:"metadata"`
		Status   S             `json:"status"`
	}{metadataPatch{UID: obj.GetUID()}, status})
	if err != nil {
		return obj, err
	}
	return m.patch(ctx, obj, body, "status")
}

func (m *Mirror[T]) patch(ctx context.Context, obj T, body []byte, subresource ...string) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	patched, err := m.client.Patch(ctx, obj.GetName(), types.StrategicMergePatchType, body, metav1.PatchOptions{}, subresource...)
	switch {
	case apierrors.IsNotFound(err):
		m.forget(obj)
		return obj, ErrStale
	case err != nil:
		// Another UID or a new deletion is refused as invalid, and a write
		// without a reply may have landed. One read tells all of these apart.
		switch doubt := m.confirm(ctx, obj); {
		case errors.Is(doubt, ErrStale):
			return obj, ErrStale
		case doubt != nil:
			return obj, fmt.Errorf("%w: %w", ErrUnsure, err)
		}
		return obj, err
	case patched.GetDeletionTimestamp() != nil && len(patched.GetFinalizers()) == 0:
		m.forget(obj)
	default:
		m.Learn(patched)
	}
	return patched, nil
}

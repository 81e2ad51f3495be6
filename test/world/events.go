package world

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// Events returns the events with a reason on the named object, or on all of the world's pods if name is "".
func (w *World) Events(name, reason string) (events []corev1.Event) {
	namespace, selector := w.Name, fields.Set{"reason": reason}
	if name != "" {
		namespace, selector["involvedObject.name"] = "", name
	}
	w.Do(func(ctx context.Context) error {
		list, err := w.Admin.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
		if err == nil {
			events = list.Items
		}
		return err
	})
	return events
}

// AwaitEvent waits for an event whose message contains all the texts.
func (w *World) AwaitEvent(name, reason string, texts ...string) {
	w.T.Helper()
	w.Await("event "+reason+" on "+name+" that says "+strings.Join(texts, ", "), func() bool {
		return slices.ContainsFunc(w.Events(name, reason), func(e corev1.Event) bool {
			return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(e.Message, text) })
		})
	})
}

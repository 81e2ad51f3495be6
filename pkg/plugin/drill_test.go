package plugin

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	typed "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
)

// endingWatch has a PV at version 3, and a watch that ends once it has shown the given versions.
type endingWatch struct {
	typed.PersistentVolumeInterface
	shown []string
}

type coreOf struct {
	typed.CoreV1Interface
	pvs endingWatch
}

func (c coreOf) PersistentVolumes() typed.PersistentVolumeInterface { return c.pvs }

func pvAt(version string) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{ResourceVersion: version}}
}

func (endingWatch) Get(context.Context, string, metav1.GetOptions) (*corev1.PersistentVolume, error) {
	return pvAt("3"), nil
}

func (e endingWatch) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	changes := watch.NewRaceFreeFake()
	for _, version := range e.shown {
		changes.Modify(pvAt(version))
	}
	changes.Stop()
	return changes, nil
}

func TestDrillSaysThatThereWasNoRecordOnlyAfterEveryVersion(t *testing.T) {
	for _, c := range []struct {
		shown []string
		knows bool
	}{{[]string{"2", "3"}, true}, {[]string{"2"}, false}} {
		d := drill{session: &session{client: kube.Client{Core: coreOf{pvs: endingWatch{shown: c.shown}}}}}
		if kept, err := d.hadRecord(t.Context(), pvAt("1")); kept || (err == nil) != c.knows {
			t.Errorf("after versions %v: %v, %v", c.shown, kept, err)
		}
	}
}

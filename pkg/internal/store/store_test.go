package store

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/holdfast-csi/holdfast/pkg/api"
	"github.com/holdfast-csi/holdfast/pkg/internal/kube"
)

func TestCacheHasAWritesVersionWithoutItsHistory(t *testing.T) {
	client, err := kube.NewClient(&rest.Config{Host: "http://127.0.0.1:1"}) // it makes no request
	if err != nil {
		t.Fatal(err)
	}
	pv := &PV{}
	pv.Name, pv.ResourceVersion, pv.Annotations = "a", "7", map[string]string{api.AnnotationHistory: "{}", api.AnnotationHeld: "InUse"}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "driver", VolumeHandle: "v"}
	s := New(client, "driver", func(*corev1.PersistentVolumeSpec) error { return nil })
	s.LearnPV(pv)
	if cached := s.PV("a"); cached.ResourceVersion != "7" || len(cached.Annotations) != 1 || cached.Annotations[api.AnnotationHeld] == "" {
		t.Errorf("the cache has version %s, with %v", cached.ResourceVersion, cached.Annotations)
	}
}

// Package kube is how the sidecar talks to the API server: a fair rate limit,
// caches that never go back in time, and patches that race with nobody.
package kube

import (
	"errors"
	"net/http"

	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	storagev1 "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"
)

// Client has the four API groups that Holdfast uses. A full clientset would
// link every other group's client too, and cost memory.
type Client struct {
	Core          corev1.CoreV1Interface
	Storage       storagev1.StorageV1Interface
	Coordination  coordinationv1.CoordinationV1Interface
	Authorization authorizationv1.AuthorizationV1Interface
	Clock         *Clock
}

// NewClient returns a Client whose groups share one connection.
func NewClient(config *rest.Config) (Client, error) {
	config, clock := rest.CopyConfig(config), newClock()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return dated{next, clock} })
	shared, err := rest.HTTPClientFor(config)
	if err != nil {
		return Client{}, err
	}
	core, coreErr := corev1.NewForConfigAndClient(config, shared)
	storage, storageErr := storagev1.NewForConfigAndClient(config, shared)
	coordination, coordinationErr := coordinationv1.NewForConfigAndClient(config, shared)
	authorization, authorizationErr := authorizationv1.NewForConfigAndClient(config, shared)
	return Client{core, storage, coordination, authorization, clock}, errors.Join(coreErr, storageErr, coordinationErr, authorizationErr)
}

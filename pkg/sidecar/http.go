package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/clientgo/leaderelection" // leader_election_*
	_ "k8s.io/component-base/metrics/prometheus/workqueue"               // workqueue_*
	"k8s.io/klog/v2"

	"github.com/holdfast-csi/holdfast/pkg/internal/metrics"
)

const healthPath = "/healthz/leader-election"

// listen returns nil if no HTTP server is wanted.
func (o *options) listen(ctx context.Context) (net.Listener, error) {
	address := cmp.Or(o.HttpEndpoint, o.MetricsAddress)
	if address == "" {
		return nil, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--http-endpoint or --metrics-address: %w", err)
	}
	klog.InfoS("Listening", "address", listener.Addr().String())
	return listener, nil
}

func (s *sidecar) handler() http.Handler {
	mux := http.NewServeMux()
	s.conn.Metrics.WithAdditionalRegistry(legacyregistry.DefaultGatherer).WithAdditionalRegistry(metrics.Registry).RegisterToServer(mux, s.MetricsPath)
	mux.HandleFunc(healthPath, func(w http.ResponseWriter, r *http.Request) {
		if err := s.healthy(r); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		fmt.Fprint(w, "ok")
	})
	return mux
}

func serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving HTTP: %w", err)
	}
	return nil
}

package main

import (
	"context"
	"os"
	"time"

	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// registrar tells kubelet of a node plugin, as the sidecar of a driver's DaemonSet does.
type registrar struct {
	registration.UnimplementedRegistrationServer
	socket, driver string
}

func register(socket, driver string) error {
	for _, err := os.Stat(socket); err != nil; _, err = os.Stat(socket) {
		time.Sleep(time.Second)
	}
	return serve("/var/lib/kubelet/plugins_registry/driver.sock", func(server *grpc.Server) {
		registration.RegisterRegistrationServer(server, &registrar{socket: socket, driver: driver})
	})
}

func (r *registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: r.driver, Endpoint: r.socket, SupportedVersions: []string{"1.0.0"}}, nil
}

func (*registrar) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}

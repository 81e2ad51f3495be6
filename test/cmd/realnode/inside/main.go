// Command inside is what runs in the guests of make realnode: the node half of the
// test driver, a registrar, the writer, and with no arguments a pod's sandbox.
package main

import (
	"context"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"

	"google.golang.org/grpc"
)

func main() {
	switch args := os.Args[1:]; {
	case len(args) == 3 && args[0] == "plugin":
		log.Fatal(servePlugin(args[1], args[2]))
	case len(args) == 3 && args[0] == "register":
		log.Fatal(register(args[1], args[2]))
	case len(args) == 3 && args[0] == "write":
		if err := write(args[1], args[2]); err != nil {
			log.Fatal(err)
		}
	case len(args) == 0:
		<-terminated()
	default:
		log.Fatal("usage: inside [plugin SOCKET NODE_ID | register SOCKET DRIVER | write FILE LEDGER]")
	}
}

func serve(socket string, register func(*grpc.Server)) error {
	_ = os.Remove(socket) // an earlier boot may have left it
	listener, err := new(net.ListenConfig).Listen(context.Background(), "unix", socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	register(server)
	return server.Serve(listener)
}

func terminated() <-chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	return signals
}

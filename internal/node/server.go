package node

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/terrace-kv/terrace/internal/batch"
	"github.com/terrace-kv/terrace/internal/transport"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// maxMessageBytes holds a prompt of the longest context that a model may have.
const maxMessageBytes = 64 << 20

// Server is a node's gRPC server, with the services that every node has.
type Server struct {
	*grpc.Server
	health *health.Server
	loop   *batch.Loop
}

// NewServer returns a server that owns the loop.
func NewServer(name string, loop *batch.Loop) *Server {
	s := &Server{health: health.NewServer(), loop: loop}
	s.Server = grpc.NewServer(grpc.MaxRecvMsgSize(maxMessageBytes), transport.AllowPings())
	grpc_health_v1.RegisterHealthServer(s, s.health)
	pb.RegisterNodeServiceServer(s, &service{name: name, loop: loop})
	return s
}

// Shutdown takes no more requests, and lets those under way run until drain
// ends. It then writes the node's new pages to the store, until flush ends.
func (s *Server) Shutdown(drain, flush context.Context) {
	s.health.Shutdown()
	defer context.AfterFunc(drain, s.Stop)()
	s.GracefulStop()
	s.loop.Close(flush)
}

// Run serves until ctx ends. If the engine fails first, so do the node's health
// and its requests, and the process must exit without a Shutdown.
func (s *Server) Run(ctx context.Context, l net.Listener) error {
	failed := make(chan error, 1)
	go func() { failed <- s.Serve(l) }()
	select {
	case <-ctx.Done():
		return nil
	case err := <-failed:
		return err
	case err := <-s.loop.Failed():
		s.health.Shutdown()
		s.Stop()
		return err
	}
}

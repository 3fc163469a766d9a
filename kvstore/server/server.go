// Package server is the page store: a RAM tier that nodes on its host map, and
// a disk tier that outlives it. Package kvstore is its client.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	"github.com/terrace-kv/terrace/internal/store/disk"
	"github.com/terrace-kv/terrace/internal/store/space"
	"github.com/terrace-kv/terrace/internal/transport"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const socketName = "store.sock"

// maxMessageBytes holds both groups' keys for 2^24 tokens in pages of 16.
const maxMessageBytes = 65 << 20

// AutoDisk, as Config.DiskBytes, sizes the disk tier from the free space.
const AutoDisk = -1

// Config describes a store.
type Config struct {
	DataDir  string
	RAMBytes int64
	// DiskBytes may be AutoDisk. With zero there is no disk tier, and the pages
	// that the folder holds are left alone.
	DiskBytes int64
	// PageAddr is the host:port for page connections over TCP. The default is a
	// free port on loopback.
	PageAddr string
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// Server is a running store.
type Server struct {
	folder    *disk.Folder
	arenaFile *os.File
	tiers     *tiers
	epoch     uint64
	rpc       *grpc.Server
	unix, tcp net.Listener

	ctx   context.Context // ends when shutdown begins
	stop  context.CancelFunc
	conns sync.WaitGroup
}

// Open locks the data folder, reads its index and starts accepting page
// connections. The server must be shut down.
func Open(c Config) (_ *Server, err error) {
	if c.RAMBytes < space.Block {
		return nil, fmt.Errorf("the RAM tier needs at least %d bytes, not %d", space.Block, c.RAMBytes)
	}
	s := &Server{epoch: rand.Uint64()}
	s.ctx, s.stop = context.WithCancel(context.Background())
	if s.folder, err = disk.Lock(c.DataDir); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.release()
		}
	}()
	if c.PageAddr == "" {
		c.PageAddr = "127.0.0.1:0"
	}
	if s.tcp, err = net.Listen("tcp", c.PageAddr); err != nil {
		return nil, fmt.Errorf("page port: %w", err)
	}
	if s.unix, err = transport.ListenUnix(s.socketPath()); err != nil {
		return nil, err
	}
	if s.arenaFile, err = transport.NewArena(c.RAMBytes / space.Block * space.Block); err != nil {
		return nil, err
	}
	if s.tiers, err = openTiers(s.folder, s.arenaFile, c); err != nil {
		return nil, err
	}
	s.rpc = grpc.NewServer(grpc.WaitForHandlers(true), grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}))
	pb.RegisterStoreServiceServer(s.rpc, &service{server: s})
	grpc_health_v1.RegisterHealthServer(s.rpc, health.NewServer())
	s.conns.Go(func() { s.accept(s.unix) })
	s.conns.Go(func() { s.accept(s.tcp) })
	return s, nil
}

func (s *Server) socketPath() string { return filepath.Join(s.folder.Path, socketName) }

// Serve answers gRPC calls on l until Shutdown.
func (s *Server) Serve(l net.Listener) error {
	if err := s.rpc.Serve(l); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// Shutdown ends every connection, and writes the pages that are only in RAM to
// the disk, newest prefixes first, for as long as ctx allows.
func (s *Server) Shutdown(ctx context.Context) error {
	s.stop()
	s.rpc.Stop()
	_, _ = s.unix.Close(), s.tcp.Close()
	s.conns.Wait()
	err := s.tiers.close(ctx)
	s.release()
	return err
}

func (s *Server) release() {
	s.stop()
	if s.tcp != nil {
		_ = s.tcp.Close()
	}
	if s.unix != nil {
		_, _ = s.unix.Close(), os.Remove(s.socketPath())
	}
	if s.arenaFile != nil {
		_ = s.arenaFile.Close()
	}
	s.folder.Unlock()
}

func (s *Server) accept(l net.Listener) {
	for {
		sock, err := l.Accept()
		if err == nil {
			s.conns.Go(func() { s.servePages(sock) })
			continue
		}
		if s.ctx.Err() != nil {
			return
		}
		slog.Warn("cannot accept a page connection", "error", err)
		time.Sleep(100 * time.Millisecond) // out of descriptors, most likely
	}
}

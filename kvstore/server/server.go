// Package server is the page store: a RAM tier that nodes on its host map, and
// a disk tier that outlives it. Package kvstore is its client.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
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

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/kvstore/internal/disk"
	"github.com/terrace-kv/terrace/kvstore/internal/seal"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
	"github.com/terrace-kv/terrace/transfer/shm"
)

const socketName = "store.sock"

// maxMessageBytes holds both groups' keys for 2^24 tokens in pages of 16.
const maxMessageBytes = 65 << 20

// windowBytes lets a long prefix's keys arrive without a round trip on the way.
const windowBytes = 4 << 20

// BlockBytes is the unit in which both tiers hand out room.
const BlockBytes = space.Block

// ReadSecret reads a file for Config.DiskSecret.
func ReadSecret(path string) ([]byte, error) { return seal.ReadSecret(path) }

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
	// StripeDirs are folders on other disks, which share DiskBytes with DataDir.
	StripeDirs []string
	// DiskWriteLimit, if not zero, is the most bytes a second that go to the disks.
	DiskWriteLimit int64
	// The quotas are the most bytes that a tenant has in a tier, by its name.
	// One for "*" applies to each tenant that has none of its own.
	RAMQuotas, DiskQuotas map[string]int64
	// Token, if set, is needed by every call and page connection, and TLS secures
	// those over TCP. The Unix socket is open only to the store's own user.
	Token string
	TLS   *tls.Config
	// RequestLog is the most requests that gateways may have it remember. With zero it keeps no log.
	RequestLog int
	// DiskSecret, if set, is also needed to open the data folder. It keeps whoever has a
	// copy of the disk from confirming a guess at a page.
	DiskSecret []byte
}

// Server is a running store.
type Server struct {
	folders    disk.Folders
	arenaFile  *os.File
	tiers      *tiers
	log        *disk.Log
	connectors connectorService
	epoch      uint64
	started    time.Time
	link       link.Credentials
	rpc        *grpc.Server
	tcp        net.Listener

	socketMu sync.Mutex
	unix     net.Listener

	ctx   context.Context // ends when shutdown begins
	stop  context.CancelFunc
	conns sync.WaitGroup
}

// Open locks the data folder, reads its index and starts accepting page
// connections. The server must be shut down.
func Open(c Config) (*Server, error) { return open(c, disk.OS) }

func open(c Config, files disk.FS) (_ *Server, err error) {
	if c.RAMBytes < space.Block {
		return nil, fmt.Errorf("the RAM tier needs at least %d bytes, not %d", space.Block, c.RAMBytes)
	}
	s := &Server{epoch: rand.Uint64() | 1, started: time.Now(), link: link.Credentials{Token: c.Token, TLS: c.TLS}}
	s.connectors.watchers = map[chan *pb.WatchResponse]*pb.WatchRequest{}
	s.ctx, s.stop = context.WithCancel(context.Background())
	if s.folders, err = disk.Lock(files, seal.NewSecret(c.DiskSecret), c.DataDir, c.StripeDirs...); err != nil {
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
	if s.unix, err = shm.ListenUnix(s.socketPath()); err != nil {
		return nil, err
	}
	if s.arenaFile, err = shm.NewArena(c.RAMBytes / space.Block * space.Block); err != nil {
		return nil, err
	}
	if s.tiers, err = openTiers(s.folders, s.arenaFile, c); err != nil {
		return nil, err
	}
	s.log = s.folders.Log(c.RequestLog)
	inspected := s.tiers.inspection()
	if c.RequestLog > 0 {
		inspected.Log = s.log
	}
	s.rpc = s.link.NewServer(grpc.WaitForHandlers(true), grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.StaticStreamWindowSize(windowBytes), grpc.StaticConnWindowSize(4*windowBytes))
	pb.RegisterStoreServiceServer(s.rpc, &service{server: s})
	inspected.Register(s.rpc)
	pb.RegisterConnectorServiceServer(s.rpc, &s.connectors)
	grpc_health_v1.RegisterHealthServer(s.rpc, health.NewServer())
	s.startAccepting(s.unix)
	s.startAccepting(s.link.Listener(s.tcp))
	s.conns.Go(s.sealLog)
	return s, nil
}

func (s *Server) socketPath() string { return filepath.Join(s.folders[0].Path, socketName) }

// keepSocket listens again if the socket has been deleted, as it is with its folder.
func (s *Server) keepSocket() {
	s.socketMu.Lock()
	defer s.socketMu.Unlock()
	if _, err := os.Stat(s.socketPath()); !errors.Is(err, fs.ErrNotExist) {
		return
	}
	err := s.folders.Prepare()
	var l net.Listener
	if err == nil {
		l, err = shm.ListenUnix(s.socketPath())
	}
	if err != nil {
		slog.Warn("the store's socket was deleted, so new nodes cannot share its memory", "error", err)
		return
	}
	_ = s.unix.Close()
	s.unix = l
	s.startAccepting(l)
}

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
	err := errors.Join(s.tiers.close(ctx), s.log.Close())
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
	s.folders.Unlock()
}

func (s *Server) startAccepting(l net.Listener) { s.conns.Go(func() { s.accept(l) }) }

func (s *Server) accept(l net.Listener) {
	for {
		sock, err := l.Accept()
		if err == nil {
			s.conns.Go(func() { s.servePages(sock) })
			continue
		}
		if s.ctx.Err() != nil || errors.Is(err, net.ErrClosed) {
			return
		}
		slog.Warn("cannot accept a page connection", "error", err)
		time.Sleep(100 * time.Millisecond) // out of descriptors, most likely
	}
}

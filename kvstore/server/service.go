package server

import (
	"context"
	"net"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/catalog"
	"github.com/terrace-kv/terrace/kvstore/internal/index"
	"github.com/terrace-kv/terrace/kvstore/server/inspection"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const (
	// maxLease frees the pages of a holder that has frozen.
	maxLease   = 30 * time.Minute
	maxPinDays = 30
)

type service struct {
	pb.UnimplementedStoreServiceServer
	server *Server
}

func (s *service) Attach(_ *pb.AttachRequest, stream pb.StoreService_AttachServer) error {
	s.server.keepSocket()
	address := *s.server.tcp.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = nil
	}
	err := stream.Send(&pb.AttachResponse{
		Epoch: s.server.epoch, ArenaBytes: uint64(len(s.server.tiers.arena.bytes)),
		SocketPath: []byte(s.server.socketPath()), PageAddress: address.String(),
	})
	<-stream.Context().Done()
	return err
}

func (s *service) Lookup(_ context.Context, req *pb.LookupRequest) (*pb.LookupResponse, error) {
	ids, err := catalog.HashKeys(req.GetKeys())
	if err != nil {
		return nil, err
	}
	window, err := catalog.HashKeys(req.GetWindowKeys())
	if err != nil {
		return nil, err
	}
	if len(window) > 0 && len(window) != len(ids) {
		return nil, status.Errorf(codes.InvalidArgument, "got %d keys but %d window keys", len(ids), len(window))
	}
	var found []kvstore.Presence
	s.server.tiers.update(func(x *index.Index) { found = x.Match(ids, window, max(int(req.GetWindowPages()), 1)) })
	n := len(found)
	r := &pb.LookupResponse{Tiers: make([]pb.Tier, n), Evicted: make([]bool, n), Continued: make([]bool, n)}
	for i, p := range found {
		r.Tiers[i] = pb.Tier(p.Tier)
		r.Evicted[i] = p.Evicted
		r.Continued[i] = p.Continued
	}
	return r, nil
}

func (s *service) Lease(req *pb.LeaseRequest, stream pb.StoreService_LeaseServer) error {
	ids, err := catalog.HashKeys(req.GetKeys())
	if err != nil {
		return err
	}
	s.server.tiers.metrics.leases.Inc()
	defer s.server.tiers.metrics.leases.Dec()
	s.server.tiers.update(func(x *index.Index) { x.Lease(ids) })
	defer s.server.tiers.release(func(x *index.Index) { x.Unlease(ids) })
	if err := stream.Send(&pb.LeaseResponse{}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(stream.Context(), maxLease)
	defer cancel()
	<-ctx.Done()
	return nil
}

func (s *service) Pin(_ context.Context, req *pb.PinRequest) (*pb.PinResponse, error) {
	ids, err := catalog.HashKeys(req.GetKeys())
	if err != nil {
		return nil, err
	}
	listed, err := catalog.SplitIDs(req.GetIds())
	if err != nil {
		return nil, err
	}
	ids = append(ids, listed...)
	if req.GetMilliseconds() > maxPinDays*uint64(24*time.Hour/time.Millisecond) {
		return nil, status.Errorf(codes.InvalidArgument, "a pin lasts at most %d days", maxPinDays)
	}
	var pages int
	t := s.server.tiers
	t.release(func(x *index.Index) {
		if limit := time.Duration(req.GetMilliseconds()) * time.Millisecond; limit == 0 {
			pages = x.Unpin(ids)
		} else {
			pages, err = x.Pin(ids, time.Now().Add(limit).UnixNano())
		}
	})
	if err != nil {
		return nil, status.Error(codes.ResourceExhausted, err.Error())
	}
	if t.disk != nil {
		signal(t.disk.save)
	}
	return &pb.PinResponse{Pages: uint32(pages)}, nil
}

func (s *service) Demote(_ context.Context, req *pb.DemoteRequest) (*pb.DemoteResponse, error) {
	ids, err := catalog.HashKeys(req.GetKeys())
	if err != nil {
		return nil, err
	}
	s.server.tiers.update(func(x *index.Index) { x.Demote(ids) })
	return &pb.DemoteResponse{}, nil
}

func (s *service) Stats(context.Context, *pb.StatsRequest) (*pb.StatsResponse, error) {
	t := s.server.tiers
	return &pb.StatsResponse{
		Epoch:             s.server.epoch,
		StartedUnixMillis: s.server.started.UnixMilli(),
		Tiers:             inspection.Store{Lock: t.update, Tiers: t.names()}.Stats(),
	}, nil
}

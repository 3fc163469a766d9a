// Package node is what prefill and decode nodes share: sizing and loading an
// engine, the gRPC server, and the translation between its protocol and the loop.
package node

import (
	"context"
	"encoding/hex"
	"errors"
	"math"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/batch"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

type service struct {
	pb.UnimplementedNodeServiceServer
	role, name string
	life       uint64
	loop       *batch.Loop
	gate       *gate
}

func (s *service) Describe(_ context.Context, req *pb.DescribeRequest) (*pb.DescribeResponse, error) {
	config, device := s.loop.Config(), s.loop.Stats().Device
	bytes := func(blocks int) uint64 { return uint64(blocks * config.Layout.BlockBytes()) }
	root := config.Namespace.Root()
	var known uint64
	if req.GetLife() == s.life {
		known = req.GetServedCount()
	}
	epoch, _ := config.Store.Attached()
	return &pb.DescribeResponse{
		Role: s.role, Life: s.life, StoreEpoch: epoch, Draining: s.gate.state(), Load: s.loop.Load(known),
		Name: s.name, Fingerprint: hex.EncodeToString(root[:]),
		ContextLength: uint32(config.Context), VocabSize: uint32(config.Vocab),
		Device: &pb.TierStats{
			Tier: pb.Tier_TIER_DEVICE, CapacityBytes: bytes(config.Blocks),
			CachedBytes: bytes(device.Cached), InUseBytes: bytes(device.Used + device.Draining),
			Pages: uint64(device.Pages), Hits: uint64(device.Hits), Evictions: uint64(device.Evictions),
		},
	}, nil
}

func (s *service) Drain(_ context.Context, req *pb.DrainRequest) (*pb.DrainResponse, error) {
	if req.GetUndo() {
		return &pb.DrainResponse{}, s.gate.open()
	}
	s.gate.drain(time.Duration(min(req.GetMilliseconds(), math.MaxInt32)) * time.Millisecond)
	return &pb.DrainResponse{}, nil
}

// Job returns the job that computes a prompt.
func Job(p *pb.Prompt) batch.Job {
	return batch.Job{Prompt: p.GetTokens().GetIds(), Tenant: p.GetTenant(), Salt: p.GetCacheSalt(), PeerStores: p.GetPeerStores(), Marks: p.GetMarks()}
}

// Status gives an error from the loop the code that the protocol promises.
func Status(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	switch {
	case errors.Is(err, batch.ErrInvalid):
		return status.Error(codes.InvalidArgument, err.Error())
	case errors.Is(err, batch.ErrBusy):
		return status.Error(codes.ResourceExhausted, err.Error())
	case errors.Is(err, batch.ErrClosed):
		return status.Error(codes.Unavailable, err.Error())
	}
	return status.FromContextError(err).Err()
}

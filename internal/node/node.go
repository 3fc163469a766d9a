// Package node is what prefill and decode nodes share: sizing and loading an
// engine, the gRPC server, and the translation between its protocol and the loop.
package node

import (
	"context"
	"encoding/hex"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/batch"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

type service struct {
	pb.UnimplementedNodeServiceServer
	name string
	loop *batch.Loop
}

func (s *service) Describe(context.Context, *pb.DescribeRequest) (*pb.DescribeResponse, error) {
	config, device := s.loop.Config(), s.loop.Stats().Device
	bytes := func(blocks int) uint64 { return uint64(blocks * config.Layout.BlockBytes()) }
	root := config.Namespace.Root()
	return &pb.DescribeResponse{
		Name: s.name, Fingerprint: hex.EncodeToString(root[:]),
		ContextLength: uint32(config.Context), VocabSize: uint32(config.Vocab),
		Device: &pb.TierStats{
			Tier: pb.Tier_TIER_DEVICE, CapacityBytes: bytes(config.Blocks),
			CachedBytes: bytes(device.Cached), InUseBytes: bytes(device.Used + device.Draining),
			Pages: uint64(device.Pages), Hits: uint64(device.Hits), Evictions: uint64(device.Evictions),
		},
	}, nil
}

// Job returns the job that computes a prompt.
func Job(p *pb.Prompt) batch.Job {
	return batch.Job{Prompt: p.GetTokens().GetIds(), Tenant: p.GetTenant(), Salt: p.GetCacheSalt()}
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

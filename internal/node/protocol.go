package node

import (
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/node/batch"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Job returns the job that computes a prompt.
func Job(p *pb.Prompt) batch.Job {
	job := batch.Job{
		Prompt:     p.GetTokens().GetIds(),
		Tenant:     p.GetTenant(),
		Salt:       p.GetCacheSalt(),
		Weight:     p.GetWeight(),
		Priority:   p.GetPriority(),
		PeerStores: p.GetPeerStores(),
		Marks:      p.GetMarks(),
	}
	for _, keep := range p.GetKeep() {
		job.Keep = append(job.Keep, batch.Keep{Tokens: int(keep.GetTokens()), For: time.Duration(keep.GetSeconds()) * time.Second})
	}
	return job
}

// Delays puts a request's delays in the protocol's form.
func Delays(d batch.Delays) *pb.Delays {
	return &pb.Delays{QueueMicros: uint64(d.Queued.Microseconds()), Parked: uint32(d.Preemptions)}
}

// Status gives an error from the loop the code that the protocol promises.
func Status(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	switch {
	case errors.Is(err, batch.ErrInvalid):
		return redact.Status(codes.InvalidArgument, err)
	case errors.Is(err, batch.ErrBusy):
		return redact.Status(codes.ResourceExhausted, err)
	case errors.Is(err, batch.ErrClosed), errors.As(err, new(batch.StoreError)):
		return redact.Status(codes.Unavailable, err)
	}
	return redact.Status(status.FromContextError(err).Code(), err)
}

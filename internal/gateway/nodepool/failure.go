package nodepool

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// unsent is the failure of a call that never reached its node.
type unsent struct{ error }

func (u unsent) GRPCStatus() *status.Status { return status.Convert(u.error) }

// lost reports whether the node broke down under a call. Otherwise it never began it,
// or is being drained.
func (at placement) lost(err error) bool {
	s := status.Convert(err)
	draining := errors.Is(context.Cause(at.work), errDraining) || slices.ContainsFunc(s.Details(), func(detail any) bool {
		_, is := detail.(*pb.Draining)
		return is
	})
	return !draining && loadingDetail(err) == nil && !errors.As(err, new(unsent)) && !isRefusal(s.Code())
}

// isRefusal reports whether a code comes from a node that is full, or from another
// process that now has its address. One of another role answers Unimplemented.
func isRefusal(code codes.Code) bool {
	return code == codes.ResourceExhausted || code == codes.Unimplemented || code == codes.Unauthenticated || code == codes.Aborted
}

// cause says why a call to the node failed.
func (at placement) cause(err error) error {
	if at.work.Err() != nil {
		// This cause comes from heartbeats, so it quotes no request.
		return redact.As(context.Cause(at.work), "%s", redact.Safe(context.Cause(at.work).Error()))
	}
	return statusMessage(err)
}

// unavailable is ErrUnavailable, with what the decode nodes that answer are doing instead.
// Clients read it, so it names no node and no other model.
func (p *Pool) unavailable(what redact.Safe) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.members {
		switch {
		case m.role != Decode:
		case p.crashLooping(m):
			return redact.Errorf("%w: %s, and one keeps failing to start", ErrUnavailable, what)
		case errors.Is(m.down, errLoading):
			return redact.Errorf("%w: %s, and one is loading its model", ErrUnavailable, what)
		case m.down == nil && !p.usable(m):
			return redact.Errorf("%w: %s, and one is unpaired; terrace nodes says why", ErrUnavailable, what)
		}
	}
	return redact.Errorf("%w: %s", ErrUnavailable, what)
}

// statusMessage strips gRPC's "rpc error: code = ..." from an error that people will read.
func statusMessage(err error) error { return redact.FromStatus(err) }

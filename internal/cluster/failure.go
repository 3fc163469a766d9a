package cluster

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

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
	return !draining && !errors.As(err, new(unsent)) && !refusal(s.Code())
}

// refusal reports whether a code comes from a node that is full, or from another
// process that now has its address.
func refusal(code codes.Code) bool {
	return code == codes.ResourceExhausted || code == codes.Unimplemented || code == codes.Unauthenticated
}

// cause says why a call to the node failed.
func (at placement) cause(err error) error {
	if at.work.Err() != nil {
		return context.Cause(at.work)
	}
	return plain(err)
}

// plain strips gRPC's "rpc error: code = ..." from an error that people will read.
func plain(err error) error { return errors.New(status.Convert(err).Message()) }

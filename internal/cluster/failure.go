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

// refused reports whether a node failed a call without having begun it.
func refused(err error) bool {
	s := status.Convert(err)
	return errors.As(err, new(unsent)) || s.Code() == codes.ResourceExhausted || slices.ContainsFunc(s.Details(), func(detail any) bool {
		_, draining := detail.(*pb.Draining)
		return draining
	})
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

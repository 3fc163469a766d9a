package nodepool

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const tokenizeTimeout = time.Minute

// Tokenize asks an external engine for a prompt's tokens. Any node of the model will do.
func (p *Pool) Tokenize(ctx context.Context, req *pb.EngineRequest) ([]int32, error) {
	if _, err := p.AwaitContextLength(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, tokenizeTimeout)
	defer cancel()
	nodes := slices.DeleteFunc(p.Nodes(), func(s Status) bool { return s.State != Ready })
	failure := ErrUnavailable
	for _, i := range rand.Perm(len(nodes))[:min(len(nodes), maxFailures)] {
		r, err := pb.NewNodeServiceClient(nodes[i].conn).Tokenize(forLife(ctx, nodes[i].about.GetLife()), &pb.TokenizeRequest{Request: req})
		switch status.Code(err) {
		case codes.OK:
			return r.GetIds(), nil
		case codes.InvalidArgument:
			return nil, rejection(err)
		}
		failure = redact.Errorf("%w: %s: %w", ErrUnavailable, redact.Safe(nodes[i].Name), statusMessage(err))
	}
	return nil, failure
}

// TooLongError says that an external engine has no room for a reply to a prompt.
type TooLongError struct{ Tokens, Context int }

func (e *TooLongError) Error() string {
	return fmt.Sprintf("%d tokens leave no room in a context of %d", e.Tokens, e.Context)
}

// Redacted implements redact.Redacter.
func (e *TooLongError) Redacted() string { return e.Error() }

// rejection is the error for a node's INVALID_ARGUMENT.
func rejection(err error) error {
	for _, detail := range status.Convert(err).Details() {
		if long, ok := detail.(*pb.TooLong); ok {
			return redact.Errorf("%w: %w", ErrRejected, &TooLongError{int(long.GetTokens()), int(long.GetContextLength())})
		}
	}
	return redact.Errorf("%w: %w", ErrRejected, statusMessage(err))
}

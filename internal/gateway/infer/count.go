package infer

import (
	"context"

	"github.com/terrace-kv/terrace/internal/gateway/admission"
)

// Counter returns a function for Caller.Count, which works until ctx ends.
func (s *Service) Counter(ctx context.Context, tenant string) func(*Request) (int, error) {
	return func(req *Request) (int, error) {
		req.Tenant = tenant
		ids, err := s.Tokens(ctx, req)
		if err != nil {
			return 0, err
		}
		// A request may be counted several times, so each count gives back what it took.
		held := countedTokenBytes * int64(len(ids))
		if s.model.External {
			held = engineBytes(req)
		}
		admission.From(ctx).Shrink(held)
		return len(ids), nil
	}
}

package share

import (
	"cmp"
	"slices"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// maxReported bounds pb.Load's tenants.
const maxReported = 32

// Busiest returns the tenants that a node tells routers about. It reorders the list.
func Busiest(tenants []*pb.TenantLoad) []*pb.TenantLoad {
	slices.SortStableFunc(tenants, func(a, b *pb.TenantLoad) int {
		return cmp.Or(
			cmp.Compare(slices.Max(b.GetTokensAhead()), slices.Max(a.GetTokensAhead())),
			cmp.Compare(b.GetRunning()+b.GetQueued(), a.GetRunning()+a.GetQueued()),
		)
	})
	return tenants[:min(len(tenants), maxReported)]
}

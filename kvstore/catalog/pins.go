package catalog

import (
	"context"

	"github.com/terrace-kv/terrace/kvstore"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// listPins lists the page at which each pin ends. A pin holds every page before its last
// for as long as that, so it ends at a page that stays pinned for longer than any of its children.
func (s *Service) listPins(ctx context.Context, req *pb.ListRequest) (*pb.ListResponse, error) {
	// childrenUntil has the latest end of a pin among a page's children.
	childrenUntil := map[kvstore.ID]int64{}
	_, err := s.scan(ctx, 0, func(p *Entry) bool {
		if p.PinnedUntil != 0 && !p.Kind.Window {
			childrenUntil[p.Parent] = max(childrenUntil[p.Parent], p.PinnedUntil)
		}
		return true
	})
	if err != nil || len(childrenUntil) == 0 {
		return new(pb.ListResponse), err
	}
	return s.listWhere(ctx, req, func(p *Entry) bool {
		return p.PinnedUntil != 0 && !p.Kind.Window && p.PinnedUntil > childrenUntil[p.ID]
	})
}

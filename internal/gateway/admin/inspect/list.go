package inspect

import (
	"context"
	"strings"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// ListRequest asks for pages.
type ListRequest struct {
	Filter
	Tier   string `json:"tier,omitempty"`
	Pinned bool   `json:"pinned,omitempty"`
	Paging
}

// List is some pages, in no useful order.
type List struct {
	Pages []Page `json:"pages"`
	More
}

// List lists the pages of the stores, and then those of the nodes.
func (pool Pool) List(ctx context.Context, q ListRequest) (List, error) {
	filter, err := q.proto()
	if err != nil {
		return List{}, err
	}
	filter.Pinned = q.Pinned
	filter.Tier = pb.Tier(pb.Tier_value["TIER_"+strings.ToUpper(q.Tier)])
	if q.Tier != "" && (filter.Tier < pb.Tier_TIER_DEVICE || filter.Tier > pb.Tier_TIER_DISK) {
		return List{}, invalid("the tier must be device, ram or disk, not %.40q", q.Tier)
	}
	pages, more, err := append(pool.stores(), pool.nodes()...).listPages(ctx, q.Paging, &pb.ListRequest{Filter: filter})
	return List{pages, more}, err
}

// listPages sends a request to the processes in turn, and sets its From and Limit.
func (pool Pool) listPages(ctx context.Context, paging Paging, request *pb.ListRequest) ([]Page, More, error) {
	pages := []Page{}
	more, err := pool.paginate(ctx, paging, func(ctx context.Context, p *Process, at *cursor, limit uint32) (int, error) {
		request.From = at.From
		request.Limit = limit
		r, err := p.client().List(ctx, request)
		for _, page := range r.GetPages() {
			pages = append(pages, newPage(p.Name, page))
		}
		at.From = r.GetNext()
		return len(r.GetPages()), err
	})
	return pages, more, err
}

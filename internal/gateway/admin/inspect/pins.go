package inspect

import (
	"context"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// PinsRequest asks for pins.
type PinsRequest struct {
	Tenant *string `json:"tenant,omitempty"`
	Model  string  `json:"model,omitempty"`
	Paging
}

// ModelName points to the name that picks a model, so that a gateway can replace an alias.
func (q *PinsRequest) ModelName() *string { return &q.Model }

// Pins has the last page of some pinned prefixes, in no useful order. That page's id is the Key that Pin gave.
type Pins struct {
	Pins []Page `json:"pins"`
	More
}

// Pins lists each store's pins. One that lies inside a longer prefix's, and does not outlast it, is a part of that.
func (pool Pool) Pins(ctx context.Context, q PinsRequest) (Pins, error) {
	filter, err := Filter{Tenant: q.Tenant, Model: q.Model}.proto()
	if err != nil {
		return Pins{}, err
	}
	filter.Pinned = true // so a store that does not know of Pins lists every pinned page
	if q.Process == "" {
		pool = pool.stores()
	}
	pages, more, err := pool.listPages(ctx, q.Paging, &pb.ListRequest{Filter: filter, Pins: true})
	return Pins{pages, more}, err
}

package inspect

import (
	"context"
	"encoding/hex"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/catalog"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// TreeRequest asks for branches. Zero Depth and Width mean all.
type TreeRequest struct {
	// Prefix, if set, is where the tree starts.
	Prefix string  `json:"prefix,omitempty"`
	Tenant *string `json:"tenant,omitempty"`
	Model  string  `json:"model,omitempty"`
	Depth  uint32  `json:"depth,omitempty"`
	Width  uint32  `json:"width,omitempty"`
	Paging
}

// ModelName points to the name that picks a model, so that a gateway can replace an alias.
func (q *TreeRequest) ModelName() *string { return &q.Model }

// Tree is some branches, depth first and largest first.
type Tree struct {
	Branches []Branch `json:"branches"`
	More
}

// Branch is a run of full pages with no fork inside it.
type Branch struct {
	Process string `json:"process"`
	Level   int    `json:"level"`
	// TotalBytes, TotalPinnedPages and Leaves take in all that follows it.
	TotalBytes       uint64 `json:"total_bytes"`
	TotalPinnedPages int    `json:"total_pinned_pages"`
	Leaves           int    `json:"leaves"`
	// If Omitted is not zero, it stands for so many smaller branches, and the rest is empty.
	Omitted int `json:"omitted"`
	// Key is the id of its last page. After is the page before a branch that starts a tree in mid-chain.
	Key   string `json:"key"`
	After string `json:"after"`
	Kind
	// It has Pages pages, from this Depth on. Tiers counts them by the fastest that has them.
	Depth int           `json:"depth"`
	Pages int           `json:"pages"`
	Tiers report.Cached `json:"tiers"`
	Bytes uint64        `json:"bytes"`
	// Its first PinnedPages are pinned, and PinnedKey is the id of the last of those.
	PinnedPages int    `json:"pinned_pages"`
	PinnedKey   string `json:"pinned_key"`
	// Windows counts the whole ones that end in it, and WindowEnds has the lengths in pages at which the last eight do.
	Windows    int        `json:"windows"`
	WindowEnds []uint32   `json:"window_ends"`
	LastUsed   *time.Time `json:"last_used"`
}

// Tree lists each store's tree. A node's is listed only by name, or if there is no store.
func (pool Pool) Tree(ctx context.Context, q TreeRequest) (Tree, error) {
	filter, err := Filter{Tenant: q.Tenant, Model: q.Model}.proto()
	if err != nil {
		return Tree{}, err
	}
	// A whole id or key needs no search, which spares one for each part of the answer.
	start, err := hex.DecodeString(q.Prefix)
	if err == nil && len(start) == len(kvstore.ID{}) && q.After != "" {
		start = catalog.Join([]kvstore.ID{kvstore.ID(start), kvstore.Key(start).ID()})
	} else if q.Prefix != "" {
		c, err := pool.follow(ctx, Target{Prefix: q.Prefix})
		if err != nil {
			return Tree{}, err
		}
		start = c.last().id[:]
	}
	if q.Process == "" && len(pool.stores()) > 0 {
		pool = pool.stores()
	}
	out := Tree{Branches: []Branch{}}
	out.More, err = pool.paginate(ctx, q.Paging, func(ctx context.Context, p *Process, at *cursor, limit uint32) (int, error) {
		r, err := p.client().Tree(ctx, &pb.TreeRequest{
			Filter:  filter,
			Ids:     start,
			Levels:  q.Depth,
			Width:   q.Width,
			Listing: at.Listing,
			From:    at.From,
			Limit:   limit,
		})
		for _, b := range r.GetBranches() {
			out.Branches = append(out.Branches, newBranch(p.Name, b))
		}
		at.Listing = r.GetListing()
		at.From = r.GetNext()
		return len(r.GetBranches()), err
	})
	return out, err
}

func newBranch(process string, b *pb.Branch) Branch {
	out := Branch{
		Process:          process,
		Level:            int(b.Level),
		TotalBytes:       b.TotalBytes,
		TotalPinnedPages: int(b.TotalPinnedPages),
		Leaves:           int(b.Leaves),
		Omitted:          int(b.Omitted),
		WindowEnds:       append([]uint32{}, b.WindowEnds...),
	}
	if last := b.GetLast(); last != nil {
		out.Key = hex.EncodeToString(last.Id)
		out.After = hex.EncodeToString(b.After)
		out.Kind = newKind(last.Kind)
		out.LastUsed = optionalTime(last.Used)
		out.Depth = max(int(last.Depth)+1-int(b.Pages), 0)
		out.Pages = int(b.Pages)
		out.PinnedPages = int(b.PinnedPages)
		out.PinnedKey = hex.EncodeToString(b.LastPinned)
		out.Bytes = b.Bytes
		out.Windows = int(b.Windows)
		out.Tiers = report.Cached{Device: int64(b.DevicePages), RAM: int64(b.RamPages), Disk: int64(b.DiskPages)}
	}
	return out
}

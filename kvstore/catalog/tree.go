package catalog

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/kvstore"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const (
	listingLife = time.Minute
	windowEnds  = 8
)

// branch is an entry of a listing: a run of pages from first to last, or some that are omitted.
type branch struct {
	first, last    int32
	level, omitted uint32
	total          subtree
}

type subtree struct {
	bytes  int64
	leaves uint32
	// pinned counts full pages.
	pinned uint32
}

func (t *subtree) add(other subtree) {
	t.bytes += other.bytes
	t.leaves += other.leaves
	t.pinned += other.pinned
}

// listing is a tree in the order in which it is shown.
type listing struct {
	view     *view
	whole    []bool
	branches []branch
}

// Tree lists branches.
func (s *Service) Tree(ctx context.Context, req *pb.TreeRequest) (*pb.TreeResponse, error) {
	ids, err := SplitIDs(req.GetIds())
	if err := cmp.Or(err, checkPaging(req.GetFrom(), req.GetLimit())); err != nil {
		return nil, err
	}
	var l listing
	if req.GetListing() == 0 {
		_, err = s.withView(ctx, 0, func(v *view) { l = listing{v, v.wholeWindows(), v.branches(req, ids)} })
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.IndexFunc(s.listings[:], func(e expiring[listing]) bool { return e.value.view != nil && e.value.view.serial == req.GetListing() })
	switch {
	case err != nil:
		return nil, err
	case at >= 0:
		l = s.listings[at].value
		s.listings[at] = expiring[listing]{}
	case req.GetListing() != 0:
		return nil, status.Error(codes.NotFound, "the listing has expired; start it again")
	}
	out := new(pb.TreeResponse)
	from := min(int(req.GetFrom()), len(l.branches))
	to := min(from+int(req.GetLimit()), len(l.branches))
	for _, b := range l.branches[from:to] {
		out.Branches = append(out.Branches, l.describe(b))
	}
	if to < len(l.branches) {
		oldest := 0
		for i, e := range s.listings {
			if e.since.Before(s.listings[oldest].since) {
				oldest = i
			}
		}
		s.listings[oldest].keep(&s.mu, l, listingLife)
		out.Listing, out.Next = l.view.serial, uint64(to)
	}
	return out, nil
}

// weigh adds up what hangs on each row.
func (v *view) weigh() []subtree {
	totals := make([]subtree, len(v.rows))
	for _, i := range slices.Backward(v.order) {
		r, t := &v.rows[i], &totals[i]
		t.bytes += r.bytes()
		if r.child == 0 && v.inChain(i) {
			t.leaves++
		}
		if r.pinnedUntil != 0 && v.inChain(i) {
			t.pinned++
		}
		totals[r.parent].add(*t)
	}
	return totals
}

func (v *view) children(i int32) (rows []int32) {
	for child := v.rows[i].child; child != 0; child = v.rows[child].sibling {
		rows = append(rows, child)
	}
	return rows
}

// only returns the one page that follows a row, unless the chain ends or forks there.
func (v *view) only(i int32) int32 {
	if child := v.rows[i].child; v.rows[child].sibling == 0 && v.rows[i].tiers != 0 {
		return child
	}
	return 0
}

// tops returns the first pages of the first level.
func (v *view) tops(filter *pb.PageFilter, ids []kvstore.ID) (tops []int32) {
	for _, i := range v.find(ids) {
		if v.rows[i].tiers == 0 {
			tops = append(tops, v.children(i)...)
			continue
		}
		if !v.inChain(i) {
			continue
		}
		for v.only(v.rows[i].parent) == i {
			i = v.rows[i].parent
		}
		tops = append(tops, i)
	}
	if len(ids) > 0 {
		return tops
	}
	for _, i := range v.order {
		if r := &v.rows[i]; r.tiers != 0 && v.rows[r.parent].tiers == 0 && v.inChain(i) && passes(filter, v.kinds[r.kind], r.tiers, r.pinnedUntil) {
			tops = append(tops, i)
		}
	}
	return tops
}

func (v *view) branches(req *pb.TreeRequest, ids []kvstore.ID) (all []branch) {
	totals := v.weigh()
	levels := cmp.Or(req.GetLevels(), math.MaxUint32)
	width := int(cmp.Or(req.GetWidth(), math.MaxInt32))
	var stack []branch
	push := func(firsts []int32, level uint32) {
		slices.SortFunc(firsts, func(a, b int32) int { return cmp.Or(cmp.Compare(totals[b].bytes, totals[a].bytes), cmp.Compare(a, b)) })
		if len(firsts) > width {
			rest := branch{level: level, omitted: uint32(len(firsts) - width)}
			for _, i := range firsts[width:] {
				rest.total.add(totals[i])
			}
			firsts = firsts[:width]
			stack = append(stack, rest)
		}
		for _, i := range slices.Backward(firsts) {
			stack = append(stack, branch{first: i, last: i, level: level, total: totals[i]})
		}
	}
	push(v.tops(req.GetFilter(), ids), 0)
	for len(stack) > 0 {
		b := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		for v.only(b.last) != 0 {
			b.last = v.only(b.last)
		}
		all = append(all, b)
		if b.omitted == 0 && b.level+1 < levels {
			push(v.children(b.last), b.level+1)
		}
	}
	return all
}

func (l listing) describe(b branch) *pb.Branch {
	v := l.view
	out := &pb.Branch{Level: b.level, Omitted: b.omitted, TotalBytes: uint64(b.total.bytes), Leaves: b.total.leaves, TotalPinnedPages: b.total.pinned}
	if b.omitted > 0 {
		return out
	}
	out.Last = info(v.page(b.last))
	if parent := v.rows[b.first].parent; b.level == 0 && parent != 0 {
		out.After = v.rows[parent].id[:]
	}
	for i := b.first; i != 0; i = v.only(i) {
		r := &v.rows[i]
		out.Pages++
		out.Bytes += uint64(r.bytes() + v.rows[r.window].bytes() + v.tailBytes[i])
		out.Last.Used = max(out.Last.Used, r.used)
		switch {
		case r.tiers&In(kvstore.Device) != 0:
			out.DevicePages++
		case r.tiers&In(kvstore.RAM) != 0:
			out.RamPages++
		default:
			out.DiskPages++
		}
		if r.pinnedUntil != 0 {
			out.PinnedPages++
			out.LastPinned = r.id[:]
		}
		if l.whole[i] {
			out.Windows++
			out.WindowEnds = append(out.WindowEnds[max(len(out.WindowEnds)-windowEnds+1, 0):], r.depth+1)
		}
	}
	return out
}

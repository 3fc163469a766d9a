package catalog

import (
	"context"
	"os"
	"runtime"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/kvstore"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const (
	// scanPages is how many pages one hold of the lock deals with: about 0.1 ms of work.
	scanPages = 512
	// maxRows is the most pages or branches in an answer.
	maxRows = 10_000
)

// Index is a store's index, or a node's device tier.
type Index interface {
	Tallies() []Tally
	Scan(pages []Entry, from, n int) (_ []Entry, next int)
	Peek(kvstore.ID) kvstore.Presence
	Evict(id kvstore.ID, dryRun bool) Outcome
}

// Source is a process.
type Source struct {
	// Lock runs a function that has the index to itself.
	Lock  func(func(Index))
	Tiers func() []*pb.TierStats
	// The rest is nil for a device tier. Unpin returns how many pins it ended, Save
	// makes changes durable, and Erase also wipes what evicted pages left.
	// Audit checks the page in a slot, if there is one.
	Unpin func([]kvstore.ID) int
	Save  func(context.Context) error
	Erase func(ctx context.Context, all bool) error
	Audit func(slot int32) Audit
}

// Service is the InspectService.
type Service struct {
	pb.UnimplementedInspectServiceServer
	source Source

	// mu is held while a view is made or used, so that there is only ever one.
	mu         sync.Mutex
	view       expiring[*view]
	windowless windowless
	listings   [3]expiring[listing]
}

// NewService returns the service of a process.
func NewService(source Source) *Service { return &Service{source: source} }

// EmptyService returns the service of a node whose engine keeps its device's index to itself.
func EmptyService() *Service {
	return NewService(Source{Lock: func(f func(Index)) { f(emptyIndex{}) }, Tiers: func() []*pb.TierStats { return nil }})
}

type emptyIndex struct{}

func (emptyIndex) Tallies() []Tally                            { return nil }
func (emptyIndex) Scan(pages []Entry, _, _ int) ([]Entry, int) { return pages, 0 }
func (emptyIndex) Peek(kvstore.ID) kvstore.Presence            { return kvstore.Presence{} }
func (emptyIndex) Evict(kvstore.ID, bool) Outcome              { return Absent }

// lock lets whoever waits for the index go first afterwards.
func (s *Service) lock(f func(Index)) {
	s.source.Lock(f)
	runtime.Gosched()
}

// scan visits the pages from a slot on, until visit says no. It returns the slot to go on from.
func (s *Service) scan(ctx context.Context, from int, visit func(*Entry) bool) (next int, err error) {
	pages := make([]Entry, 0, scanPages)
	for more := true; more && ctx.Err() == nil; more = from != 0 {
		s.lock(func(x Index) { pages, from = x.Scan(pages[:0], from, scanPages) })
		for i := range pages {
			if !visit(&pages[i]) {
				return int(pages[i].Slot), nil
			}
		}
	}
	return 0, status.FromContextError(ctx.Err()).Err()
}

func checkPaging(from uint64, limit uint32) error {
	if from >= 1<<31 || limit < 1 || limit > maxRows {
		return status.Errorf(codes.InvalidArgument, "cannot list %d from %d; the most is %d", limit, from, maxRows)
	}
	return nil
}

// List implements the protocol, as do the other exported methods.
func (s *Service) List(ctx context.Context, req *pb.ListRequest) (*pb.ListResponse, error) {
	if err := checkPaging(req.GetFrom(), req.GetLimit()); err != nil {
		return nil, err
	}
	if req.GetPins() {
		return s.listPins(ctx, req)
	}
	return s.listWhere(ctx, req, func(*Entry) bool { return true })
}

// listWhere lists the wanted pages that pass the request's filter.
func (s *Service) listWhere(ctx context.Context, req *pb.ListRequest, wanted func(*Entry) bool) (*pb.ListResponse, error) {
	out := new(pb.ListResponse)
	next, err := s.scan(ctx, int(req.GetFrom()), func(p *Entry) bool {
		if !passes(req.GetFilter(), p.Kind, p.Tiers, p.PinnedUntil) || !wanted(p) {
			return true
		}
		if len(out.Pages) == int(req.GetLimit()) {
			return false
		}
		out.Pages = append(out.Pages, info(*p))
		return true
	})
	out.Next = uint64(next)
	return out, err
}

// Peek says where pages are.
func (s *Service) Peek(_ context.Context, req *pb.PeekRequest) (*pb.PeekResponse, error) {
	ids, err := HashKeys(req.GetKeys())
	out := new(pb.PeekResponse)
	s.each(ids, func(x Index, i int) {
		p := x.Peek(ids[i])
		out.Tiers = append(out.Tiers, pb.Tier(p.Tier))
		out.Evicted = append(out.Evicted, p.Evicted)
		out.Continued = append(out.Continued, p.Continued)
	})
	return out, err
}

func (s *Service) each(ids []kvstore.ID, f func(x Index, i int)) {
	for i := 0; i < len(ids); {
		s.lock(func(x Index) {
			for end := min(i+scanPages, len(ids)); i < end; i++ {
				f(x, i)
			}
		})
	}
}

// Usage counts pages by kind and tier.
func (s *Service) Usage(ctx context.Context, req *pb.UsageRequest) (_ *pb.UsageResponse, err error) {
	var tallies []Tally
	s.lock(func(x Index) { tallies = x.Tallies() })
	var windowless map[place]Count
	if !req.GetQuick() {
		windowless, err = s.unreachable(ctx, tallies)
	}
	host, _ := os.Hostname() // which is only shown
	out := &pb.UsageResponse{Host: strings.ToValidUTF8(host, "?"), Tiers: s.source.Tiers()}
	for _, t := range tallies {
		lost := windowless[place{t.Kind, t.Tier}]
		out.Kinds = append(out.Kinds, &pb.KindUsage{
			Kind: kindProto(t.Kind), Tier: pb.Tier(t.Tier), Pages: uint64(t.Pages), Bytes: uint64(t.Bytes), Hits: uint64(t.Hits), Evictions: uint64(t.Evictions),
			HintedBytes:      uint64(t.HintedBytes),
			UnreachablePages: uint64(min(lost.Pages, t.Pages)), UnreachableBytes: uint64(min(lost.Bytes, t.Bytes)),
		})
	}
	return out, err
}

// minFingerprint keeps a short name from passing for the start of a fingerprint.
const minFingerprint = 8

func passes(f *pb.PageFilter, k Kind, tiers Tiers, pinnedUntil int64) bool {
	model := f.GetModel()
	return f == nil || (f.Tenant == nil || *f.Tenant == k.Tenant) && (f.Window == nil || *f.Window == k.Window) &&
		(model == "" || strings.EqualFold(model, k.Model.Name) || sameFingerprint(model, k.Model.Fingerprint)) &&
		(f.Tier == 0 || tiers&In(kvstore.Tier(f.Tier)) != 0) && (!f.Pinned || pinnedUntil != 0)
}

func sameFingerprint(a, b string) bool {
	n := min(len(a), len(b))
	return n >= minFingerprint && strings.EqualFold(a[:n], b[:n])
}

func kindProto(k Kind) *pb.PageKind {
	return &pb.PageKind{Tenant: k.Tenant, Model: ModelProto(k.Model), Window: k.Window}
}

func info(p Entry) *pb.PageInfo {
	id, parent := p.ID, p.Parent
	out := &pb.PageInfo{Id: id[:], Kind: kindProto(p.Kind), Size: uint64(p.Size), Depth: p.Depth, Used: p.Used, PinnedUntil: p.PinnedUntil}
	out.TailTokens = p.TailTokens
	if parent != (kvstore.ID{}) {
		out.Parent = parent[:]
	}
	for tier := range p.Tiers.All() {
		out.Tiers = append(out.Tiers, pb.Tier(tier))
	}
	return out
}

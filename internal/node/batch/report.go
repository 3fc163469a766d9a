package batch

import (
	"math/bits"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/share"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const (
	// maxMarks bounds a job's marks, and maxServed the prompts that a node can tell
	// a new gateway about.
	maxMarks  = 64
	maxServed = 512
	// aheadSizes covers prompts of up to 2^24 tokens.
	aheadSizes = 25
)

// A cost that is this old is no longer reported. Otherwise a node that was slow once
// would get no work, and so no chance to do better.
const costLife = time.Minute

// cost is a moving average of seconds for each unit, in which large samples weigh more.
type cost struct {
	seconds, units float64
	at             time.Time
}

func (c *cost) add(took time.Duration, units int) {
	const kept = 0.95
	c.seconds = kept*c.seconds + took.Seconds()
	c.units = kept*c.units + float64(units)
	c.at = time.Now()
}

func (c cost) each(now time.Time) float32 {
	if now.Sub(c.at) > costLife {
		return 0
	}
	return float32(c.seconds / c.units)
}

// costs are those of pb.Costs.
type costs struct{ compute, load, peerLoad, stream, request cost }

// noteServed tells routers that a sequence's pages are on the device now, or are about to be.
func (sc *scheduler) noteServed(s *seq) {
	if len(s.marks) > 0 {
		now, _ := sc.pool.Clock()
		sc.served = append(sc.served[max(len(sc.served)+1-maxServed, 0):], &pb.Served{Marks: s.marks, Clock: now})
		sc.servedCount++
	}
}

// Load describes the loop to a router that knows of so many served prompts.
func (l *Loop) Load(known uint64) *pb.Load {
	l.mu.Lock()
	defer l.mu.Unlock()
	sc := &l.mu.sched
	c := &l.mu.costs
	now := time.Now()
	news := min(sc.servedCount-min(known, sc.servedCount), uint64(len(sc.served)))
	load := &pb.Load{
		Running: uint32(len(sc.active)), Queued: uint32(sc.queued), TokensAhead: make([]uint64, aheadSizes),
		Served: slices.Clone(sc.served[len(sc.served)-int(news):]), ServedCount: sc.servedCount,
		Costs: &pb.Costs{Compute: c.compute.each(now), Load: c.load.each(now), PeerLoad: c.peerLoad.each(now), Stream: c.stream.each(now), Request: c.request.each(now)},
	}
	load.Clock, load.EvictedBefore = sc.pool.Clock()
	for _, q := range sc.tenants {
		own := q.report()
		load.Tenants = append(load.Tenants, own)
		load.Blocked += own.Blocked
		for k, tokens := range own.TokensAhead {
			load.TokensAhead[k] += tokens
		}
	}
	load.Tenants = share.Busiest(load.Tenants)
	room := sc.room()
	places := sc.limits.Running - len(sc.active)
	for _, s := range sc.active {
		if s.inHandOff() {
			room += s.kv.held + sc.owed(s)
			places++
		}
	}
	if places > 0 {
		load.RoomTokens = uint64(MaxContext(sc.layout, room, sc.limits.Chunk, 1<<30))
	}
	return load
}

func (q *tenantQueue) report() *pb.TenantLoad {
	load := &pb.TenantLoad{
		Tenant:      q.Name,
		Weight:      q.Weight,
		Running:     uint32(len(q.active)),
		Queued:      uint32(len(q.waiting)),
		TokensAhead: q.tokensAhead(),
	}
	for _, s := range q.waiting {
		if !s.inHandOff() && !s.place.following {
			load.Blocked++
		}
	}
	return load
}

// tokensAhead is pb.TenantLoad's TokensAhead.
func (q *tenantQueue) tokensAhead() []uint64 {
	ahead := make([]uint64, aheadSizes)
	for _, s := range slices.Concat(q.active, q.waiting) {
		tokens := s.place.missing
		if s.state == running {
			tokens = s.pending()
		}
		if s.state != ended && !s.inHandOff() && s.place.deadline != unknown && tokens > 1 {
			ahead[min(bits.Len(uint(max(s.place.deadline-q.prefilled, 1)-1)), aheadSizes-1)] += uint64(tokens)
		}
	}
	for k := 1; k < aheadSizes; k++ {
		ahead[k] += ahead[k-1]
	}
	return ahead
}

package replay

import (
	"encoding/binary"
	"math"
	"strconv"
	"time"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/index"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
)

// mostIndexedBytes is the largest page that an index takes.
const mostIndexedBytes = 1 << 30

// store stands for all of a pool's stores. A page stays in the store that got it first, and every node reads every store.
type store struct {
	index *index.Index
	// shapes has each model's pages as they are played, in the index's units.
	shapes []Shape
	// stubShapes has their true sizes, in the same units.
	stubShapes []Shape
	now        int64
	// refused says that RAM once had no room for a page.
	refused bool

	// full and window are the ids of the request that is being played.
	full, window []kvstore.ID
}

func newStore(t *Trace, sizes Sizes, step int) *store {
	s := new(store)
	// Pages that stand for many may be too large for the index, so all sizes are divided by unit.
	unit := int64(1)
	for _, m := range t.Models {
		rounded := Shape{PageBytes: space.Round(m.PageBytes), WindowPageBytes: space.Round(m.WindowPageBytes), WindowPages: m.WindowPages}
		shape := stepped(rounded, step)
		s.shapes = append(s.shapes, shape)
		s.stubShapes = append(s.stubShapes, rounded)
		largest := max(shape.PageBytes, shape.WindowPageBytes)
		if step > 1 {
			largest = max(largest, stub{step, m.WindowPages, m.WindowPages}.bytes(rounded))
		}
		unit = max(unit, (largest+mostIndexedBytes-1)/mostIndexedBytes)
	}
	for _, shapes := range [][]Shape{s.shapes, s.stubShapes} {
		for i := range shapes {
			shapes[i].PageBytes = max(shapes[i].PageBytes/unit, 1)
			shapes[i].WindowPageBytes = max(shapes[i].WindowPageBytes/unit, 1)
		}
	}
	joint := func(each int64) int64 {
		return min(min(each, space.StripeBytes)*int64(max(t.Stores.Count, 1))/unit, space.StripeBytes)
	}
	budgets := index.Budgets{
		RAM:        joint(sizes.RAMBytes),
		Stripes:    []int64{joint(sizes.DiskBytes)},
		RAMQuotas:  map[string]int64{},
		DiskQuotas: map[string]int64{},
	}
	for tenant, quota := range t.Quotas {
		if quota.RAMBytes != nil {
			budgets.RAMQuotas[strconv.Itoa(tenant)] = joint(*quota.RAMBytes)
		}
		if quota.DiskBytes != nil {
			budgets.DiskQuotas[strconv.Itoa(tenant)] = joint(*quota.DiskBytes)
		}
	}
	s.index = index.NewUnplaced(budgets)
	return s
}

func (s *store) advance(now time.Duration) {
	s.now = int64(now)
	s.index.Advance(s.now)
}

// The kinds of pages. Each has its own ids.
const (
	fullKind = iota
	windowKind
	stubKind
)

// idOf takes a page's number, or for a stub its request's index.
func idOf(number int, kind byte) (id kvstore.ID) {
	binary.LittleEndian.PutUint64(id[:], uint64(number))
	id[len(id)-1] = kind
	return id
}

// name sets the ids to those of a turn.
func (s *store) name(t *turn) {
	s.full = s.full[:0]
	s.window = s.window[:0]
	for _, p := range t.chain {
		s.full = append(s.full, idOf(p.number, fullKind))
		if t.WindowPages > 0 {
			s.window = append(s.window, idOf(p.number, windowKind))
		}
	}
}

// lookUp sets the tiers of a turn's reusable pages.
func (s *store) lookUp(t *turn) {
	s.name(t)
	reusable := t.played(t.Reusable)
	found := s.index.Match(s.full[:reusable], s.window[:min(reusable, len(s.window))], t.WindowPages)
	t.full = appendTiers(t.full[:0], found[:reusable])
	t.window = appendTiers(t.window[:0], found[reusable:])
}

func appendTiers(tiers []kvstore.Tier, found []kvstore.Presence) []kvstore.Tier {
	for _, presence := range found {
		tiers = append(tiers, presence.Tier)
	}
	return tiers
}

// read follows lookUp, and loads the pages that the turn hits.
func (s *store) read(t *turn) {
	shape := s.shapes[t.Model]
	for i := range t.usable {
		if t.full[i] == kvstore.Disk {
			s.load(s.full[i], shape.PageBytes)
		}
		if i >= t.usable-t.WindowPages && t.window[i] == kvstore.Disk {
			s.load(s.window[i], shape.WindowPageBytes)
		}
	}
}

// write stores the pages that a turn computes.
func (s *store) write(t *turn) {
	s.name(t)
	shape := s.shapes[t.Model]
	tenant := strconv.Itoa(t.Tenant)
	putWindow := func(i int) {
		s.put(index.Page{ID: s.window[i], Parent: s.full[i], Size: shape.WindowPageBytes, Depth: uint32(i), Window: true, Tenant: tenant})
	}
	for i := t.stored; i < len(s.full); i++ {
		page := index.Page{ID: s.full[i], Size: shape.PageBytes, Depth: uint32(i), Tenant: tenant}
		if i > 0 {
			page.Parent = s.full[i-1]
		}
		s.put(page)
		if t.takesWindow[i] {
			putWindow(i)
		}
	}
	for _, i := range t.standIns {
		putWindow(i)
	}
	stubID := idOf(t.index, stubKind)
	if last := len(s.full) - 1; t.stub.pages > 0 && last >= 0 {
		// As a window page it holds its parent without making a fork there.
		s.put(index.Page{ID: stubID, Parent: s.full[last], Size: t.stub.bytes(s.stubShapes[t.Model]), Depth: uint32(last), Window: true, Tenant: tenant})
	}
	if len(t.Hints) > 0 {
		terms := kvstore.HintTerms{Tenant: tenant, WindowPages: t.WindowPages}
		for _, hint := range t.Hints {
			terms.Prefixes = append(terms.Prefixes, kvstore.HintedPrefix{Pages: t.played(hint.Pages), For: hint.For})
		}
		s.index.Keep(s.full, s.window, terms, s.now)
	}
	if t.EndsTurn {
		s.index.Demote(s.full)
		s.index.Demote(s.window)
		s.index.Demote([]kvstore.ID{stubID})
	}
}

// leaveStub ages a request's stub, if it has one. The store does so to a branch that a prompt of a model with windows leaves.
func (s *store) leaveStub(request int) { s.index.Leave(idOf(request, stubKind)) }

func (s *store) load(id kvstore.ID, size int64) {
	held := s.index.Read(id, size)
	if held.Tier == kvstore.None {
		return
	}
	if room := s.index.Reserve(index.Page{ID: id, Size: size, Tenant: held.Tenant}, true); room != nil {
		s.index.Loaded(room)
	}
	s.index.Release(id)
}

func (s *store) put(page index.Page) {
	if s.index.Offered(page.ID) == kvstore.None {
		if room := s.index.Reserve(page, true); room != nil {
			s.index.Publish(room)
		} else {
			s.index.Refuse(page)
			s.refused = true
		}
	}
	s.index.Written(s.index.Writes(math.MaxInt64))
	s.index.Removed()
}

func (s *store) filled() map[kvstore.Tier]bool {
	_, skipped := s.index.Backlog()
	disk := s.index.Stats(kvstore.Disk)
	return map[kvstore.Tier]bool{
		kvstore.RAM:  s.refused || s.index.Stats(kvstore.RAM).Evictions > 0,
		kvstore.Disk: skipped > 0 || disk.Evictions > 0 || disk.Pages == 0,
	}
}

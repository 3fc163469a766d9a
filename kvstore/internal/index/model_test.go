package index

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
)

func TestWithoutHintsItIsPlainLRU(t *testing.T) {
	random, x := rand.New(rand.NewPCG(1, 1)), blocks(300, 0)
	want, _ := simplelru.NewLRU[kvstore.ID, bool](300, nil)
	for step := range 20000 {
		k := kvstore.ID{1, byte(random.IntN(256)), byte(random.IntN(3))}
		if random.IntN(2) == 0 {
			put(x, Page{ID: k})
			want.Add(k, true)
		} else if _, has := want.Get(k); has != (x.Match([]kvstore.ID{k}, nil, 0)[0].Tier == kvstore.RAM) {
			t.Fatalf("step %d: LRU says %v", step, has)
		}
	}
}

// world is an index, and a model of what its RAM, disk and records hold. Each
// block has the key that was last written to it.
type world struct {
	*testing.T
	*Index
	random  *rand.Rand
	budgets Budgets
	memory  [2]map[int64]kvstore.ID
	records map[kvstore.ID]Record
	now     int64
	// open has what ends each reservation, read, lease and write under way.
	open []func()
	// promised counts the leases on pages that were there when they began.
	promised map[kvstore.ID]int
	writing  int
}

func (w *world) fill(t int, runs []space.Run, k kvstore.ID) {
	for _, r := range runs {
		for at := r.Start; at < r.End(); at += space.Block {
			w.memory[t][at] = k
		}
	}
}

func (w *world) expect(t int, runs []space.Run, k kvstore.ID) {
	w.Helper()
	for _, r := range runs {
		for at := r.Start; at < r.End(); at += space.Block {
			if w.memory[t][at] != k {
				w.Fatalf("tier %d has %s where %s should be", t, w.memory[t][at], k)
			}
		}
	}
}

// prefix returns a chain in one of three trees, and its window pages.
func (w *world) prefix() (full, window []Page) {
	name := string("abc"[w.random.IntN(3)])
	for depth := range 1 + w.random.IntN(7) {
		p := Page{ID: key(name), Parent: key(name[:depth]), Size: int64(1 + depth%3*5000), Depth: uint32(depth), Tenant: name[:1]}
		full = append(full, p)
		p.ID, p.Parent, p.Size, p.Window = key("w"+name), p.ID, 9000, true
		window, name = append(window, p), name+string("xxy"[w.random.IntN(3)])
	}
	return full, window
}

func keysOf(pages []Page) (keys []kvstore.ID) {
	for _, p := range pages {
		keys = append(keys, p.ID)
	}
	return keys
}

func (w *world) reserve(p Page, end func(*Reservation)) bool {
	r := w.Reserve(p, w.random.IntN(2) == 0)
	if r != nil {
		w.fill(ram, r.Runs, p.ID)
		w.open = append(w.open, func() { end(r) })
		if w.random.IntN(8) > 0 {
			w.end(len(w.open) - 1)
		}
	}
	return r != nil
}

func (w *world) end(i int) {
	f := w.open[i]
	w.open = slices.Delete(w.open, i, i+1)
	f()
}

func (w *world) commit(set ...Record) {
	for _, k := range w.Removed() {
		delete(w.records, k)
	}
	for _, r := range set {
		w.records[r.ID] = r
	}
}

func (w *world) step() {
	full, window := w.prefix()
	w.now += w.random.Int64N(2e9)
	w.Advance(w.now)
	switch op := w.random.IntN(23); {
	case op < 6:
		for _, p := range append(full, window[len(window)-1]) {
			end := []func(*Reservation){w.Abort, w.Publish}[min(w.random.IntN(20), 1)]
			if w.Offered(p.ID) == kvstore.None && !w.reserve(p, end) {
				w.Refuse(p)
			}
		}
	case op < 8:
		w.Match(keysOf(full), keysOf(window), 1+w.random.IntN(2))
	case op < 10:
		w.read(full[len(full)-1])
	case op < 13:
		w.writeRound()
	case op == 13:
		w.lease(keysOf(full))
	case op == 14:
		_, _ = w.Pin(keysOf(full), w.now+w.random.Int64N(20e9))
	case op == 15:
		w.Unpin(keysOf(full))
		w.Demote(keysOf(window))
	case op < 19:
		w.hint(full, window)
	default:
		for i := 0; i < 2 && len(w.open) > 0; i++ {
			w.end(w.random.IntN(len(w.open)))
		}
	}
}

func (w *world) read(p Page) {
	c := w.Read(p.ID, p.Size)
	if c.Tier == kvstore.None {
		return
	}
	t := int(c.Tier - kvstore.RAM)
	if t == disk {
		if r := w.Reserve(Page{ID: p.ID, Size: p.Size, Tenant: c.Tenant}, true); r != nil {
			w.fill(ram, r.Runs, p.ID)
			w.Loaded(r)
		}
	}
	w.open = append(w.open, func() {
		w.expect(t, c.Runs, p.ID)
		w.Release(p.ID)
	})
}

func (w *world) writeRound() {
	if w.writing > 0 {
		return
	}
	writes, ok := w.Writes(20*space.Block), w.random.IntN(10) > 0
	w.commit()
	w.writing++
	for _, write := range writes {
		w.fill(disk, write.Runs, write.ID)
	}
	w.open = append(w.open, func() {
		for _, write := range writes {
			w.expect(ram, write.From.Runs, write.ID)
			if ok {
				w.records[write.ID] = write.Record
			}
		}
		w.writing--
		if ok {
			w.Written(writes)
		} else {
			w.Failed(writes)
		}
	})
}

func (w *world) lease(keys []kvstore.ID) {
	w.Lease(keys)
	there := slices.DeleteFunc(slices.Clone(keys), func(k kvstore.ID) bool { return !w.entries.find(k).present() })
	for _, k := range there {
		w.promised[k]++
	}
	w.open = append(w.open, func() {
		w.Unlease(keys)
		for _, k := range there {
			w.promised[k]--
		}
	})
}

// restart takes new budgets, after a crash or a clean stop.
func (w *world) restart() {
	for len(w.open) > 0 {
		w.end(0)
	}
	if w.Index != nil && w.random.IntN(2) == 0 {
		w.commit(w.Touched(1 << 20)...)
	}
	some := func(most int64) int64 { return w.random.Int64N(most) * space.Block }
	w.budgets = Budgets{
		RAM: 20*space.Block + some(40), Stripes: []int64{some(60), some(60)},
		RAMQuotas: map[string]int64{"a": some(20)}, DiskQuotas: map[string]int64{"b": 1 << 30, EveryTenant: some(50)},
	}
	w.Index, w.memory[ram] = New(w.budgets), map[int64]kvstore.ID{}
	for _, k := range slices.SortedFunc(maps.Keys(w.records), func(a, b kvstore.ID) int { return slices.Compare(a[:], b[:]) }) {
		w.Restore(w.records[k])
	}
	w.Advance(w.now)
	moves := w.Fit()
	w.commit()
	for _, m := range moves {
		w.expect(disk, m.From, m.ID)
		w.fill(disk, m.Runs, m.ID)
		w.commit(m.Record)
	}
}

// check recounts the totals from the entries.
func (w *world) check() {
	var used, pinned [2]int64
	tenants, children := map[string][2]int64{}, map[ref][2]int32{}
	for i := ref(1); i <= w.entries.last; i++ {
		e := w.entries.at(i)
		if e.ref == 0 {
			continue
		}
		if w.entries.find(e.id) != e || !e.present() && (w.promised[e.id] > 0 || w.pins.byRef[i].ref != 0 || e.holds+e.leases+e.links == 0 && !e.hinted()) {
			w.Fatalf("lost or leaked: %+v", *e)
		}
		for t := range w.tiers {
			if (e.slot[t] != 0) != (e.class(t) != kept) {
				w.Fatalf("tier %d misfiled %+v", t, *e)
			}
			if e.in[t] && w.tenants.hasVictims(w.tenants.all[e.tenant], t) && (e.slot[2+t] != 0) != (e.slot[t] != 0) {
				w.Fatalf("in tier %d, its tenant misfiled %+v", t, *e)
			}
			if e.in[t] {
				w.expect(t, w.runs(e, t), e.id)
				name := w.tenants.all[e.tenant].name
				bytes, count := tenants[name], children[e.parent]
				bytes[t], count[t], used[t] = bytes[t]+e.bytes(), count[t]+1, used[t]+e.bytes()
				tenants[name], children[e.parent] = bytes, count
				pinned[t] += w.pins.byRef[i].bytes
			}
		}
	}
	for parent, count := range children {
		if parent != 0 && w.entries.at(parent).children != count {
			w.Fatalf("%+v has %v children", *w.entries.at(parent), count)
		}
	}
	for name, who := range w.tenants.byName {
		// Readers may hold more than a quota of RAM.
		if who.used[disk] > who.quota[disk] || len(w.open) == 0 && (who.used != tenants[name] || who.used[ram] > who.quota[ram]) {
			w.Fatalf("tenant %+v holds %v", *who, tenants[name])
		}
	}
	for t, capacity := range []int64{w.budgets.RAM, w.budgets.Stripes[0] + w.budgets.Stripes[1]} {
		if s := w.Stats(kvstore.RAM + kvstore.Tier(t)); s.Capacity != capacity || s.Pinned != pinned[t] || len(w.open) == 0 && s.Cached+s.InUse != used[t] {
			w.Fatalf("tier %d holds %d of %d bytes, and says %+v", t, used[t], capacity, s)
		}
	}
	w.checkHints()
	for k, r := range w.records { // whenever the power fails
		w.expect(disk, r.Runs, k)
	}
}

func TestSeededWorkloadsKeepTheIndexConsistent(t *testing.T) {
	var hits, evictions int64
	for seed := range uint64(8) {
		w := &world{
			T: t, random: rand.New(rand.NewPCG(seed, 1)), now: 1e15, records: map[kvstore.ID]Record{}, promised: map[kvstore.ID]int{},
			memory: [2]map[int64]kvstore.ID{{}, {}},
		}
		for range 10 {
			w.restart()
			for range 200 {
				w.check()
				w.step()
			}
			hits, evictions = hits+w.Stats(kvstore.Disk).Hits, evictions+w.Stats(kvstore.Disk).Evictions
		}
	}
	if hits < 50 || evictions < 50 {
		t.Errorf("the disk had only %d hits and %d evictions", hits, evictions)
	}
}

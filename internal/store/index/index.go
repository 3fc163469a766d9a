// Package index keeps the store's books: where each page is, who holds it, and
// which page goes next. It has no goroutine, I/O or clock, and is not safe for
// concurrent use.
//
// Pages form a forest through their parent hints. A tier evicts its least
// recently used leaf, so that what remains of a chain is always a prefix.
package index

import (
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/terrace-kv/terrace/internal/store/space"
	"github.com/terrace-kv/terrace/kvstore"
)

// rememberedKeys is how many dropped pages a lookup can still tell from pages
// that never existed.
const rememberedKeys = 1 << 17

// Page describes a page, apart from where it is.
type Page struct {
	Key, Parent       kvstore.Key
	Size              int64
	Depth             uint32
	Window, Transient bool
}

// Stats describes a tier. Capacity, less Cached and InUse, is free.
type Stats struct {
	Capacity, Cached, InUse int64
	Pages, Hits, Evictions  int64
}

// Index is the books of a RAM tier and a disk tier.
type Index struct {
	entries table
	tiers   [2]tier
	dropped *simplelru.LRU[kvstore.Key, struct{}]
	clock   int64
	prefix  []*entry

	// queue waits for the disk. Its entries count only while they are queued.
	queue              []id
	unwritten, skipped int64
	// touched and removed are what the disk's records have yet to learn.
	touched []id
	removed []kvstore.Key
}

// New returns an empty index. A store without a disk has no disk bytes.
func New(ramBytes, diskBytes int64) *Index {
	x := &Index{entries: newTable()}
	x.dropped, _ = simplelru.NewLRU[kvstore.Key, struct{}](rememberedKeys, nil)
	for t, bytes := range [...]int64{ram: ramBytes, disk: diskBytes} {
		x.tiers[t] = tier{space: space.New(bytes), scattered: map[id][]space.Run{}, victims: victims{entries: &x.entries, tier: t}}
	}
	return x
}

// Advance moves the clock on to a time in Unix nanoseconds.
func (x *Index) Advance(now int64) { x.clock = max(x.clock, now) }

// Stats describes the RAM or the disk tier.
func (x *Index) Stats(which kvstore.Tier) Stats {
	t := &x.tiers[which-kvstore.RAM]
	s := t.stats
	s.Capacity = t.space.Capacity()
	s.InUse = s.Capacity - t.space.Free() - s.Cached
	return s
}

// Lookup says where each page is, and marks those that it finds as used. Keys
// come root first, and the root ends up the most recent.
func (x *Index) Lookup(keys []kvstore.Key) []kvstore.Presence {
	found := make([]kvstore.Presence, len(keys))
	x.lookup(keys, found)
	return found
}

// lookup returns the entries of the leading pages that it found. They are valid
// until the next call.
func (x *Index) lookup(keys []kvstore.Key, found []kvstore.Presence) []*entry {
	x.clock, x.prefix = x.clock+int64(len(keys)), x.prefix[:0]
	var e *entry
	for i, key := range keys {
		if e = x.entries.after(e, key); e != nil {
			found[i] = kvstore.Presence{Tier: e.fastest(), Continued: e.continued > 0}
		}
		if found[i].Tier == kvstore.None {
			found[i].Evicted = x.dropped.Contains(key)
		} else {
			if x.touch(e, x.clock-int64(i)); i == len(x.prefix) {
				x.prefix = append(x.prefix, e)
			}
		}
	}
	return x.prefix
}

// Lease keeps a copy of each page, written yet or not, until Unlease.
func (x *Index) Lease(keys []kvstore.Key) {
	for _, key := range keys {
		e := x.entries.ensure(key)
		e.leases++
		x.settle(e)
	}
}

// Unlease ends a Lease.
func (x *Index) Unlease(keys []kvstore.Key) {
	for _, key := range keys {
		e := x.entries.find(key)
		e.leases--
		x.settle(e)
	}
}

// Leased reports whether a page has a lease.
func (x *Index) Leased(key kvstore.Key) bool {
	e := x.entries.find(key)
	return e != nil && e.leases > 0
}

// Copy is a page's place in one tier.
type Copy struct {
	Tier kvstore.Tier
	Runs []space.Run
	// Sum is the checksum of a copy on disk.
	Sum uint64
}

// Read pins a page of this size and returns its fastest copy. There is nothing
// to unpin if that has no tier.
func (x *Index) Read(key kvstore.Key, size int64) Copy {
	e := x.entries.find(key)
	if e == nil || e.fastest() == kvstore.None || int64(e.size) != size {
		return Copy{}
	}
	t := int(e.fastest() - kvstore.RAM)
	x.pin(e)
	x.tiers[t].stats.Hits++
	return Copy{e.fastest(), x.runs(e, t), e.sum}
}

// Unpin lets go of a page that Read returned.
func (x *Index) Unpin(key kvstore.Key) { x.unpin(x.entries.find(key)) }

func (x *Index) pin(e *entry) {
	e.pins++
	x.settle(e)
}

func (x *Index) unpin(e *entry) {
	e.pins--
	x.settle(e)
}

func (x *Index) touch(e *entry, now int64) {
	e.used = max(e.used, now) // the heaps find out when it reaches the top
	x.enqueue(e)
	x.changed(e)
}

// changed notes that a page's record has another recency.
func (x *Index) changed(e *entry) {
	if e.in[disk] && !e.touched {
		e.touched, x.touched = true, append(x.touched, e.id)
	}
}

func (x *Index) tick() int64 {
	x.clock++
	return x.clock
}

// Package index keeps the store's books: where each page is, who holds it, and
// which page goes next. It has no goroutine, I/O or clock, and is not safe for
// concurrent use.
//
// Pages form a forest through their parent hints. A tier evicts its least
// recently used leaf, so that what remains of a chain is always a prefix.
package index

import (
	"github.com/terrace-kv/terrace/internal/store/space"
	"github.com/terrace-kv/terrace/kvstore"
)

// Page describes a page, apart from where it is.
type Page struct {
	Key, Parent       kvstore.Key
	Size              int64
	Depth             uint32
	Window, Transient bool
	Tenant            string
	Model             kvstore.Model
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
	tenants tenants
	models  models
	pins    pins
	dropped dropped
	clock   int64
	prefix  []*entry
	stripes []int64

	queue              []waiter
	tickets            uint32
	unwritten, skipped int64
	// touched and removed are what the disk's records have yet to learn.
	touched []id
	removed []kvstore.Key
}

// Budgets are sizes in bytes.
type Budgets struct {
	RAM int64
	// Stripes has the size of each part of the disk tier. A store without a disk has none.
	Stripes []int64
	// The quotas are the most that a tenant has in a tier, by its name or EveryTenant.
	RAMQuotas, DiskQuotas map[string]int64
}

// New returns an empty index.
func New(b Budgets) *Index {
	x := &Index{entries: newTable(), models: newModels(), pins: newPins(), stripes: b.Stripes}
	x.tenants = tenants{
		entries: &x.entries, quotas: [2]map[string]int64{ram: b.RAMQuotas, disk: b.DiskQuotas},
		byName: map[string]*tenant{}, all: []*tenant{nil},
	}
	for t, sizes := range [...][]int64{ram: {b.RAM}, disk: b.Stripes} {
		x.tiers[t] = tier{
			space: space.NewStripes(sizes...), scattered: map[id][]space.Run{}, victims: victims{entries: &x.entries, tier: t, slot: t},
		}
	}
	return x
}

// Advance moves the clock on to a time in Unix nanoseconds.
func (x *Index) Advance(now int64) {
	x.clock = max(x.clock, now)
	x.endPins(now)
}

// Stats describes the RAM or the disk tier.
func (x *Index) Stats(which kvstore.Tier) Stats {
	t := &x.tiers[which-kvstore.RAM]
	s := t.stats
	s.Capacity = t.space.Capacity()
	s.InUse = s.Capacity - t.space.Free() - s.Cached
	return s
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
	// Sum is the page's checksum, if Summed. A page on the disk has one.
	Sum    uint64
	Summed bool
	Tenant string
}

// Read holds a page of this size and returns its fastest copy. There is nothing
// to release if that has no tier.
func (x *Index) Read(key kvstore.Key, size int64) Copy {
	e := x.entries.find(key)
	if e == nil || e.fastest() == kvstore.None || int64(e.size) != size {
		return Copy{}
	}
	t := int(e.fastest() - kvstore.RAM)
	x.hold(e)
	x.tiers[t].stats.Hits++
	x.count(e, t).Hits++
	return Copy{e.fastest(), x.runs(e, t), e.sum, e.summed, x.tenants.all[e.tenant].name}
}

// SetSum records the checksum of a held page, so that it is worked out only once.
func (x *Index) SetSum(key kvstore.Key, sum uint64) {
	e := x.entries.find(key)
	e.sum, e.summed = sum, true
}

// Release lets go of a page that Read returned.
func (x *Index) Release(key kvstore.Key) {
	e := x.entries.find(key)
	who := x.tenants.all[e.tenant]
	if x.letGo(e); who != nil {
		x.meetQuota(who, ram, backed)
	}
}

func (x *Index) hold(e *entry) {
	e.holds++
	x.settle(e)
}

func (x *Index) letGo(e *entry) {
	e.holds--
	x.settle(e)
}

func (x *Index) touch(e *entry, now int64) {
	e.used = max(e.used, now) // the heaps find out when it reaches the top
	x.enqueue(e)
	x.changed(e)
}

// changed notes that a page's record has another recency or pin.
func (x *Index) changed(e *entry) {
	if e.in[disk] && !e.touched {
		e.touched, x.touched = true, append(x.touched, e.id)
	}
}

func (x *Index) tick() int64 {
	x.clock++
	return x.clock
}

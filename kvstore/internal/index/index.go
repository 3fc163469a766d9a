// Package index tracks a store's pages: where each page is, who holds it, and
// which page goes next. It has no goroutine, I/O or clock, and is not safe for
// concurrent use.
//
// Pages form a forest through their parent hints. A tier evicts its least
// recently used leaf, so that what remains of a chain is always a prefix. Between
// tenants, the pages of one that holds more age faster.
package index

import (
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
)

// Page describes a page, apart from where it is.
type Page struct {
	ID, Parent kvstore.ID
	// Key is set for a page that is in RAM, or on its way there.
	Key               kvstore.Key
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
	// Pinned is the part of InUse that pinned pages hold.
	Pinned int64
	// DisplacedHints counts the hints that gave way to later ones of their tenant.
	DisplacedHints int64
}

// Index tracks a RAM tier and a disk tier.
type Index struct {
	entries table
	tiers   [2]tier
	tenants tenants
	models  models
	pins    pins
	dropped dropped
	seals   seals
	// inRAM has what is known of a page only while RAM holds it.
	inRAM map[ref]ramCopy
	clock int64
	// horizon is the latest use of any full page that has been evicted from its last tier, or
	// else the time of the start. So a page that is used now can expect to stay for clock less horizon.
	horizon int64
	// partings has the first missing page of recent prompts that match only in part.
	partings map[kvstore.ID]bool
	prefix   []*entry
	stripes  []int64

	queue              []waiter
	tickets            uint32
	unwritten, skipped int64
	// touched and removed are what the disk's records have yet to learn.
	touched []ref
	removed []kvstore.ID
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
	x.inRAM = map[ref]ramCopy{}
	x.seals.long = map[ref][]byte{}
	x.tenants = tenants{
		entries: &x.entries, quotas: [2]map[string]int64{ram: b.RAMQuotas, disk: b.DiskQuotas},
		byName: map[string]*tenant{}, all: []*tenant{nil},
	}
	for t, sizes := range [...][]int64{ram: {b.RAM}, disk: b.Stripes} {
		x.tiers[t] = tier{
			space: space.NewStripes(sizes...), scattered: map[ref][]space.Run{}, victims: victims{entries: &x.entries, tier: t, slot: t},
			hints: newHints(),
		}
		x.tenants.largeOver[t] = x.tiers[t].space.Capacity() / largeShare
	}
	return x
}

// Advance moves the clock on to a time in Unix nanoseconds.
func (x *Index) Advance(now int64) {
	x.clock = max(x.clock, now)
	if x.horizon == 0 {
		x.horizon = now
	}
	x.endPins(now)
	x.endHints(now)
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
func (x *Index) Lease(ids []kvstore.ID) {
	for _, id := range ids {
		e := x.entries.ensure(id)
		e.leases++
		x.refile(e)
	}
}

// Unlease ends a Lease.
func (x *Index) Unlease(ids []kvstore.ID) {
	for _, id := range ids {
		e := x.entries.find(id)
		e.leases--
		x.refile(e)
	}
}

// Leased reports whether a page has a lease.
func (x *Index) Leased(id kvstore.ID) bool {
	e := x.entries.find(id)
	return e != nil && e.leases > 0
}

// Copy is a page's place in one tier.
type Copy struct {
	Tier   kvstore.Tier
	Runs   []space.Run
	Tenant string
	// A copy in RAM has its Key, and if Summed the checksum of that and its bytes.
	Key    kvstore.Key
	Sum    uint64
	Summed bool
	// A copy on the disk has a Seal.
	Seal Seal
}

func (x *Index) copyIn(e *entry, t int) Copy {
	c := Copy{Tier: kvstore.RAM + kvstore.Tier(t), Runs: x.runs(e, t), Tenant: x.tenants.all[e.tenant].name}
	if t == disk {
		c.Seal = x.seals.of(e)
		return c
	}
	known := x.inRAM[e.ref]
	c.Key = known.key
	c.Sum = known.sum
	c.Summed = known.summed
	return c
}

// Read holds a page of this size and returns its fastest copy. There is nothing
// to release if that has no tier.
func (x *Index) Read(id kvstore.ID, size int64) Copy {
	e := x.entries.find(id)
	if e == nil || e.fastest() == kvstore.None || int64(e.size) != size {
		return Copy{}
	}
	t := int(e.fastest() - kvstore.RAM)
	x.hold(e)
	x.tiers[t].stats.Hits++
	x.count(e, t).Hits++
	return x.copyIn(e, t)
}

// SetSum records the checksum of a held page's RAM copy, so that it is worked out only once.
func (x *Index) SetSum(id kvstore.ID, sum uint64) {
	e := x.entries.find(id)
	if known, ok := x.inRAM[e.ref]; ok {
		x.inRAM[e.ref] = ramCopy{known.key, sum, true}
	}
}

// Release lets go of a page that Read returned.
func (x *Index) Release(id kvstore.ID) {
	e := x.entries.find(id)
	who := x.tenants.all[e.tenant]
	x.letGo(e)
	if who != nil {
		x.meetQuota(who, ram, hintedSpare)
	}
}

func (x *Index) hold(e *entry) {
	e.holds++
	x.refile(e)
}

func (x *Index) letGo(e *entry) {
	e.holds--
	x.refile(e)
}

func (x *Index) touch(e *entry, now int64) {
	e.used = max(e.used, now) // the heaps find out when it reaches the top
	x.enqueue(e)
	x.changed(e)
}

// changed notes that a page's record has another recency or pin.
func (x *Index) changed(e *entry) {
	if e.in[disk] && !e.touched {
		e.touched, x.touched = true, append(x.touched, e.ref)
	}
}

func (x *Index) tick() int64 {
	x.clock++
	return x.clock
}

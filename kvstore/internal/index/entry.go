package index

import (
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/catalog"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
)

// The tiers, as indexes into an entry's arrays.
const (
	ram  = 0
	disk = 1
)

// ref numbers an entry. Zero is none.
type ref int32

// entry is a page, or a placeholder: an id with no copy that a child, a lease, a hint or
// a hold still names. It holds no pointer, so a million cost the collector nothing.
type entry struct {
	id    kvstore.ID
	used  int64
	seal  storedSeal // of the disk's copy
	start [2]int64   // of a copy's only run, or scatteredRuns

	ref, parent   ref
	next          ref // a guess at the page that a lookup asks for after this one
	windowPage    ref // the window page that named it as its parent last, which may have gone
	tenant        tenantID
	size, depth   uint32
	holds, leases int32
	// links counts the pages that name it as their parent, continued those of
	// them that are full pages, and children those in each tier.
	links, continued int32
	children         [2]int32
	// ticket is that of its place in the queue for the disk, if it has one.
	ticket uint32
	// slot is one more than its place among each tier's victims, and then among
	// those of its tenant.
	slot [4]int32
	// hint is the hint that keeps it in each tier.
	hint  [2]hintID
	model modelID

	in, cached        [2]bool
	window, transient bool
	pinned, touched   bool
	// countedAsPinned has the tiers whose counts of pinned bytes include it.
	countedAsPinned catalog.Tiers
	// countedAsHinted says that a tier's count of hinted bytes includes it.
	countedAsHinted [2]bool
	// endsHint marks the window page at which a hinted prefix ends.
	endsHint bool
	// plain says that the disk's copy is not sealed yet.
	plain      bool
	sealLength uint8
}

// ramCopy is apart from entry, since most pages are only on the disk.
type ramCopy struct {
	key    kvstore.Key
	sum    uint64
	summed bool
}

const scatteredRuns = -1

func (e *entry) fastest() kvstore.Tier {
	switch {
	case e.in[ram]:
		return kvstore.RAM
	case e.in[disk]:
		return kvstore.Disk
	}
	return kvstore.None
}

// tiers returns those that have a copy.
func (e *entry) tiers() (set catalog.Tiers) {
	for t, in := range e.in {
		if in {
			set |= catalog.In(kvstore.RAM + kvstore.Tier(t))
		}
	}
	return set
}

func (e *entry) queued() bool { return e.ticket != 0 }

func (e *entry) present() bool { return e.in[ram] || e.in[disk] }

func (e *entry) hinted() bool { return e.hint != [2]hintID{} }

func (e *entry) bytes() int64 { return space.Round(int64(e.size)) }

// describe gives a placeholder the attributes of a page.
func (x *Index) describe(e *entry, p Page) {
	if p.Transient || space.Round(p.Size) != e.bytes() { // it is not the page that a hint expected
		x.forgetHints(e)
	}
	e.tenant, e.model = x.tenants.named(p.Tenant).id, x.models.id(p.Model)
	e.size = uint32(p.Size)
	e.depth = p.Depth
	e.window = p.Window
	e.transient = p.Transient
	x.dropped.forget(p.ID)
}

// link gives a page that has no copy yet its parent, unless that is zero.
func (x *Index) link(e *entry, to kvstore.ID) {
	if to == (kvstore.ID{}) {
		return
	}
	parent := x.entries.ensure(to)
	e.parent = parent.ref
	parent.links++
	if e.window {
		parent.windowPage = e.ref
	} else {
		parent.continued++
		parent.next = e.ref
	}
}

// unlink is the reverse of link. The parent must be refiled afterwards.
func (e *entry) unlink(parent *entry) {
	e.parent = 0
	parent.links--
	if !e.window {
		parent.continued--
	}
}

// descends guards against hints that form a loop, in which no page is a leaf.
func (x *Index) descends(e, from *entry) bool {
	for e != nil && e != from && from.links > 0 {
		e = x.entries.at(e.parent)
	}
	return e == from
}

// attach records a copy, for which its tenant has been charged.
func (x *Index) attach(e *entry, t int, runs []space.Run) {
	e.in[t] = true
	x.place(e, t, runs)
	x.tiers[t].stats.Pages++
	count := x.count(e, t)
	count.Pages, count.Bytes = count.Pages+1, count.Bytes+e.bytes()
	if parent := x.entries.at(e.parent); parent != nil {
		parent.children[t]++
		x.refile(parent)
	}
	x.refile(e)
}

func (x *Index) place(e *entry, t int, runs []space.Run) {
	e.start[t] = runs[0].Start
	if len(runs) > 1 {
		e.start[t] = scatteredRuns
		x.tiers[t].scattered[e.ref] = runs
	}
}

func (x *Index) runs(e *entry, t int) []space.Run {
	if e.start[t] == scatteredRuns {
		return x.tiers[t].scattered[e.ref]
	}
	return []space.Run{{Start: e.start[t], Len: e.bytes()}}
}

// detach frees a copy. The entry may be gone afterwards.
func (x *Index) detach(e *entry, t int) {
	tier := &x.tiers[t]
	tier.space.Give(x.runs(e, t))
	delete(tier.scattered, e.ref)
	tier.stats.Pages--
	count := x.count(e, t)
	count.Pages, count.Bytes = count.Pages-1, count.Bytes-e.bytes()
	e.in[t] = false
	if t == disk {
		x.seals.forget(e)
		e.touched = false
		x.removed = append(x.removed, e.id)
	} else {
		delete(x.inRAM, e.ref)
		if x.dequeue(e) {
			x.skipped++
		}
	}
	if parent := x.entries.at(e.parent); parent != nil {
		parent.children[t]--
		if !e.present() {
			e.unlink(parent)
		}
		x.refile(parent)
	}
	if !e.present() && !e.transient {
		x.dropped.add(e.id)
		x.forgetHints(e)
	}
	owner, bytes := x.tenants.all[e.tenant], e.bytes()
	x.refile(e)
	x.tenants.charge(owner, t, -bytes)
}

// refile must follow any change to an entry. It updates the counts and the eviction
// heaps, and deletes the entry if nothing needs it.
func (x *Index) refile(e *entry) {
	held := e.holds > 0 || e.leases > 0
	if e.transient && e.in[ram] && !held {
		x.detach(e, ram)
		return
	}
	x.countPinned(e)
	for t := range x.tiers {
		tier := &x.tiers[t]
		if cached := e.in[t] && !held; cached != e.cached[t] {
			e.cached[t] = cached
			if cached {
				tier.stats.Cached += e.bytes()
			} else {
				tier.stats.Cached -= e.bytes()
			}
		}
		x.countHinted(e, t)
		tier.victims.file(e)
		if owner := x.tenants.all[e.tenant]; owner != nil && x.tenants.hasVictims(owner, t) {
			owner.victims[t].file(e)
		}
	}
	if !e.present() {
		e.tenant = 0
	}
	if !e.present() && !held && !e.hinted() && e.links == 0 {
		x.entries.delete(e)
	}
}

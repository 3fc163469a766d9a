package index

import (
	"github.com/terrace-kv/terrace/internal/store/space"
	"github.com/terrace-kv/terrace/kvstore"
)

// The tiers, as indexes into an entry's arrays.
const (
	ram  = 0
	disk = 1
)

// id numbers an entry. Zero is none.
type id int32

// entry is a page, or a ghost: a key with no copy that a child, a lease or a pin
// still names. It holds no pointer, so a million cost the collector nothing.
type entry struct {
	key   kvstore.Key
	used  int64
	sum   uint64
	start [2]int64 // of a copy's only run, or scatteredRuns

	id, parent   id
	next         id // a guess at the page that a lookup asks for after this one
	size, depth  uint32
	pins, leases int32
	// links counts the pages that name it as their parent, continued those of
	// them that are full pages, and children those in each tier.
	links, continued int32
	children         [2]int32
	slot             [2]int32 // one more than its place among a tier's victims

	in, cached        [2]bool
	window, transient bool
	queued, touched   bool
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

func (e *entry) present() bool { return e.in[ram] || e.in[disk] }

func (e *entry) bytes() int64 { return space.Round(int64(e.size)) }

const slabEntries = 4096

// table stores entries in slabs, so that growing it moves none.
type table struct {
	ids   map[kvstore.Key]id
	slabs []*[slabEntries]entry
	last  id
	free  []id
}

func newTable() table { return table{ids: map[kvstore.Key]id{}} }

func (t *table) at(i id) *entry {
	if i == 0 {
		return nil
	}
	return &t.slabs[i/slabEntries][i%slabEntries]
}

func (t *table) find(key kvstore.Key) *entry { return t.at(t.ids[key]) }

// after is find for a key that follows another entry's. Chains are walked the
// same way again and again, so that seldom needs the map.
func (t *table) after(before *entry, key kvstore.Key) *entry {
	if before == nil {
		return t.find(key)
	}
	if e := t.at(before.next); e != nil && e.id != 0 && e.key == key {
		return e
	}
	before.next = t.ids[key]
	return t.at(before.next)
}

// ensure returns the key's entry, which is a new ghost if it had none.
func (t *table) ensure(key kvstore.Key) *entry {
	if e := t.find(key); e != nil {
		return e
	}
	var i id
	if n := len(t.free); n > 0 {
		i, t.free = t.free[n-1], t.free[:n-1]
	} else {
		t.last++
		if i = t.last; int(i/slabEntries) == len(t.slabs) {
			t.slabs = append(t.slabs, new([slabEntries]entry))
		}
	}
	e := t.at(i)
	e.key, e.id, t.ids[key] = key, i, i
	return e
}

func (t *table) delete(e *entry) {
	delete(t.ids, e.key)
	t.free = append(t.free, e.id)
	*e = entry{}
}

// describe gives a ghost the attributes of a page, and links it to its parent.
func (x *Index) describe(e *entry, p Page) {
	e.size, e.depth, e.window, e.transient = uint32(p.Size), p.Depth, p.Window, p.Transient
	x.dropped.Remove(p.Key)
	if p.Parent == (kvstore.Key{}) || p.Transient || x.descends(x.entries.find(p.Parent), e) {
		return
	}
	parent := x.entries.ensure(p.Parent)
	e.parent = parent.id
	if parent.links++; !e.window {
		parent.continued++
	}
}

// descends guards against hints that form a loop, in which no page is a leaf.
func (x *Index) descends(e, from *entry) bool {
	for e != nil && e != from && from.links > 0 {
		e = x.entries.at(e.parent)
	}
	return e == from
}

// attach records a copy.
func (x *Index) attach(e *entry, t int, runs []space.Run) {
	e.in[t] = true
	x.place(e, t, runs)
	x.tiers[t].stats.Pages++
	if parent := x.entries.at(e.parent); parent != nil {
		parent.children[t]++
		x.settle(parent)
	}
	x.settle(e)
}

func (x *Index) place(e *entry, t int, runs []space.Run) {
	if e.start[t] = runs[0].Start; len(runs) > 1 {
		e.start[t], x.tiers[t].scattered[e.id] = scatteredRuns, runs
	}
}

func (x *Index) runs(e *entry, t int) []space.Run {
	if e.start[t] == scatteredRuns {
		return x.tiers[t].scattered[e.id]
	}
	return []space.Run{{Start: e.start[t], Len: e.bytes()}}
}

// detach frees a copy. The entry may be gone afterwards.
func (x *Index) detach(e *entry, t int) {
	tier := &x.tiers[t]
	tier.space.Give(x.runs(e, t))
	delete(tier.scattered, e.id)
	tier.stats.Pages--
	e.in[t] = false
	if t == disk {
		e.touched, x.removed = false, append(x.removed, e.key)
	} else if x.dequeue(e) {
		x.skipped++
	}
	if parent := x.entries.at(e.parent); parent != nil {
		parent.children[t]--
		if !e.present() {
			e.parent = 0
			if parent.links--; !e.window {
				parent.continued--
			}
		}
		x.settle(parent)
	}
	if !e.present() && !e.transient {
		x.dropped.Add(e.key, struct{}{})
	}
	x.settle(e)
}

// settle files an entry where it belongs after a change, or deletes it.
func (x *Index) settle(e *entry) {
	held := e.pins > 0 || e.leases > 0
	if e.transient && e.in[ram] && !held {
		x.detach(e, ram)
		return
	}
	for t := range x.tiers {
		tier := &x.tiers[t]
		if cached := e.in[t] && !held; cached != e.cached[t] {
			if e.cached[t] = cached; cached {
				tier.stats.Cached += e.bytes()
			} else {
				tier.stats.Cached -= e.bytes()
			}
		}
		tier.victims.file(e)
	}
	if !e.present() && !held && e.links == 0 {
		x.entries.delete(e)
	}
}

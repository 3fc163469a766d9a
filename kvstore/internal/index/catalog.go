package index

import (
	"math"
	"slices"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/catalog"
)

// Nothing in this file counts as a use of a page.

// modelID numbers a model. Zero is none, which is also what a page gets once the numbers run out.
type modelID uint16

type models struct {
	all []kvstore.Model
	ids map[kvstore.Model]modelID
}

func newModels() models {
	return models{all: []kvstore.Model{{}}, ids: map[kvstore.Model]modelID{{}: 0}}
}

func (ms *models) id(m kvstore.Model) modelID {
	id, known := ms.ids[m]
	if !known && len(ms.all) <= math.MaxUint16 {
		id = modelID(len(ms.all))
		ms.all, ms.ids[m] = append(ms.all, m), id
	}
	return id
}

// kind is a catalog.Kind that is quicker to hash.
type kind struct {
	tenant string
	model  modelID
	window bool
}

func (x *Index) count(e *entry, t int) *catalog.Count {
	return x.tiers[t].counts.Of(kind{x.tenants.all[e.tenant].name, e.model, e.window})
}

// Tallies counts the pages of each kind.
func (x *Index) Tallies() (all []catalog.Tally) {
	for t := range x.tiers {
		for k, count := range x.tiers[t].counts.All() {
			all = append(all, catalog.Tally{
				Kind: catalog.Kind{Tenant: k.tenant, Model: x.models.all[k.model], Window: k.window}, Tier: kvstore.RAM + kvstore.Tier(t), Count: *count,
			})
		}
	}
	return all
}

// Scan appends the pages in n slots, and returns the slot after them, or zero at the end.
func (x *Index) Scan(pages []catalog.Entry, from, n int) (_ []catalog.Entry, next int) {
	end := int(x.entries.last) + 1
	for next = max(from, 1); next < min(from+n, end); next++ {
		if e := x.entries.at(ref(next)); e.present() {
			pages = append(pages, x.page(e))
		}
	}
	if next >= end {
		next = 0
	}
	return pages, next
}

func (x *Index) page(e *entry) catalog.Entry {
	p := catalog.Entry{
		ID: e.id, Slot: int32(e.ref), Size: e.size, Depth: e.depth, Used: e.used, Tiers: e.tiers(),
		Kind: catalog.Kind{Tenant: x.tenants.all[e.tenant].name, Model: x.models.all[e.model], Window: e.window},
	}
	if e.pinned {
		p.PinnedUntil = x.pins.byRef[e.ref].until
	}
	if parent := x.entries.at(e.parent); parent != nil {
		p.Parent = parent.id
		if parent.present() {
			p.ParentSlot = int32(parent.ref)
		}
	}
	return p
}

// Peek says where a page is.
func (x *Index) Peek(id kvstore.ID) (p kvstore.Presence) {
	if e := x.entries.find(id); e != nil {
		p = kvstore.Presence{Tier: e.fastest(), Continued: e.continued > 0}
	}
	p.Evicted = p.Tier == kvstore.None && x.dropped.has(id)
	return p
}

// Evict drops a page from both tiers, unless it is pinned or in use.
func (x *Index) Evict(id kvstore.ID, dryRun bool) catalog.Outcome {
	e := x.entries.find(id)
	switch {
	case e == nil || !e.present():
		return catalog.Absent
	case e.pinned:
		return catalog.Pinned
	case e.holds > 0 || e.leases > 0:
		return catalog.Busy
	case dryRun:
		return catalog.Removed
	}
	x.dequeue(e) // which is no dropped write
	for t, in := range e.in {
		if in {
			x.detach(e, t)
		}
	}
	return catalog.Removed
}

// Audit is a held page's copies, to compare with its checksum.
type Audit struct {
	catalog.Entry
	Copies []Copy
	// Skipped counts those that cannot be checked now.
	Skipped int
}

// Audit holds the page in a slot, if there is one. EndAudit must follow.
func (x *Index) Audit(slot int32) (a Audit, ok bool) {
	e := x.entries.at(ref(slot))
	if !e.present() {
		return a, false
	}
	a.Entry = x.page(e)
	for t, in := range e.in {
		if !in {
			continue
		}
		c := x.copyIn(e, t)
		c.Runs = slices.Clone(c.Runs)
		// A page that is on its way to the disk has its place there already.
		writing := t == disk && e.in[ram] && e.holds > 0
		if writing || t == ram && !c.Summed {
			a.Skipped++
		} else {
			a.Copies = append(a.Copies, c)
		}
	}
	x.hold(e)
	return a, true
}

// EndAudit drops the damaged copies, unless another holder may be using them.
func (x *Index) EndAudit(id kvstore.ID, damaged catalog.Tiers) {
	e := x.entries.find(id)
	for tier := range damaged.All() {
		if t := int(tier - kvstore.RAM); e.holds == 1 && e.in[t] {
			x.detach(e, t)
		}
	}
	x.enqueue(e) // a sound copy in RAM replaces a damaged one
	x.letGo(e)
}

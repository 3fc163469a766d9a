package index

import (
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
)

// Reservation is RAM that one writer fills. Writers of the same page each get
// their own, so a stalled one holds up nobody.
type Reservation struct {
	Runs []space.Run
	// Sum is the checksum of what it was filled with, if Summed.
	Sum    uint64
	Summed bool

	page   Page
	parent *entry // held, so that it is not evicted to make room for its child
}

// Offered marks a page as used, if the store has it, and returns its tier.
func (x *Index) Offered(id kvstore.ID) kvstore.Tier {
	e := x.entries.find(id)
	if e == nil || !e.present() {
		return kvstore.None
	}
	x.touch(e, x.tick())
	return e.fastest()
}

// Reserve sets RAM aside for a page, or returns nil. Only an urgent call evicts
// hinted pages, or pages that wait for the disk.
func (x *Index) Reserve(p Page, urgent bool) *Reservation {
	r := &Reservation{page: p}
	if parent := x.entries.find(p.Parent); parent != nil && p.Parent != (kvstore.ID{}) {
		r.parent = parent
		x.hold(parent)
	}
	worst := backed
	if x.unwanted(p) {
		worst = nothing
	} else if urgent {
		worst = hinted
	}
	r.Runs = x.makeRoom(ram, p.Tenant, p.Size, worst, x.loading(p))
	if r.Runs == nil {
		x.Abort(r)
		return nil
	}
	x.dropped.forget(p.ID)
	return r
}

// WorthWaiting reports whether a Reserve that failed may succeed once the
// copies and disk writes under way have ended.
func (x *Index) WorthWaiting(p Page, copying bool) bool {
	fits := x.couldFit(ram, p.Tenant, p.Size) || x.loading(p) && space.Round(p.Size) <= x.tiers[ram].space.Capacity()
	return (copying || x.unwritten > 0) && fits && !x.unwanted(p)
}

// unwanted reports whether a page is an orphan that no lease or hint waits for.
func (x *Index) unwanted(p Page) bool {
	if !x.orphan(p.Parent, ram) {
		return false
	}
	e := x.entries.find(p.ID)
	return e == nil || e.leases == 0 && !e.hinted()
}

// loading reports whether a page is being read from the disk. A reader holds many
// at once, so its tenant's quota is met again only when it lets go.
func (x *Index) loading(p Page) bool {
	e := x.entries.find(p.ID)
	return e != nil && e.in[disk] && e.holds > 0
}

// Refuse records that a page found no room, which makes orphans of its children.
func (x *Index) Refuse(p Page) {
	if !p.Transient {
		x.dropped.add(p.ID)
		if x.couldFit(disk, p.Tenant, p.Size) {
			x.skipped++
		}
	}
}

// Abort frees a reservation.
func (x *Index) Abort(r *Reservation) {
	if r.Runs != nil {
		x.tiers[ram].space.Give(r.Runs)
		x.tenants.charge(x.tenants.named(r.page.Tenant), ram, -space.Round(r.page.Size))
	}
	if r.parent != nil {
		x.letGo(r.parent)
	}
}

// Publish makes a filled reservation the page, unless another writer was first.
// A transient page must be leased by now, or it goes at once.
func (x *Index) Publish(r *Reservation) {
	if e := x.entries.ensure(r.page.ID); !e.present() {
		x.describe(e, r.page)
		if !e.transient && !x.descends(x.entries.find(r.page.Parent), e) {
			x.beginBranch(r.page)
			x.link(e, r.page.Parent)
		}
		e.used = x.tick()
		x.inRAM[e.ref] = ramCopy{r.page.Key, r.Sum, r.Summed}
		x.attach(e, ram, r.Runs)
		x.enqueue(e)
		r.Runs = nil
	}
	x.Abort(r)
}

// Loaded makes a reservation, filled from the disk, a held page's RAM copy.
// It must have been made for the page's own tenant.
func (x *Index) Loaded(r *Reservation) {
	e := x.entries.find(r.page.ID)
	x.inRAM[e.ref] = ramCopy{r.page.Key, r.Sum, r.Summed}
	x.attach(e, ram, r.Runs)
}

// Damaged forgets the disk copy of a held page.
func (x *Index) Damaged(id kvstore.ID) { x.detach(x.entries.find(id), disk) }

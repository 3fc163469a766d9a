package index

import (
	"github.com/terrace-kv/terrace/internal/store/space"
	"github.com/terrace-kv/terrace/kvstore"
)

// Reservation is RAM that one writer fills. Writers of the same page each get
// their own, so a stalled one holds up nobody.
type Reservation struct {
	Runs   []space.Run
	page   Page
	parent *entry // pinned, so that it is not evicted to make room for its child
}

// Offered marks a page as used, if the store has it, and returns its tier.
func (x *Index) Offered(key kvstore.Key) kvstore.Tier {
	e := x.entries.find(key)
	if e == nil || !e.present() {
		return kvstore.None
	}
	x.touch(e, x.tick())
	return e.fastest()
}

// Reserve sets RAM aside for a page, or returns nil. Only an urgent call evicts
// pages that wait for the disk.
func (x *Index) Reserve(p Page, urgent bool) *Reservation {
	r := &Reservation{page: p}
	if parent := x.entries.find(p.Parent); parent != nil && p.Parent != (kvstore.Key{}) {
		r.parent = parent
		x.pin(parent)
	}
	switch {
	case x.orphan(p.Parent, ram) && !x.Leased(p.Key):
		r.Runs = x.tiers[ram].space.Take(p.Size)
	case urgent:
		r.Runs = x.makeRoom(ram, p.Size, unwritten)
	default:
		r.Runs = x.makeRoom(ram, p.Size, backed)
	}
	if r.Runs == nil {
		x.Abort(r)
		return nil
	}
	x.dropped.Remove(p.Key)
	return r
}

// WorthWaiting reports whether a Reserve that failed may succeed once the
// copies and disk writes under way have ended.
func (x *Index) WorthWaiting(p Page, copying bool) bool {
	return (copying || x.unwritten > 0) && space.Round(p.Size) <= x.tiers[ram].space.Capacity() &&
		(!x.orphan(p.Parent, ram) || x.Leased(p.Key))
}

// Refuse records that a page found no room, which makes orphans of its children.
func (x *Index) Refuse(p Page) {
	if !p.Transient {
		x.dropped.Add(p.Key, struct{}{})
	}
}

// Abort frees a reservation.
func (x *Index) Abort(r *Reservation) {
	x.tiers[ram].space.Give(r.Runs)
	if r.parent != nil {
		x.unpin(r.parent)
	}
}

// Publish makes a filled reservation the page, unless another writer was first.
// A transient page must be leased by now, or it goes at once.
func (x *Index) Publish(r *Reservation) {
	if e := x.entries.ensure(r.page.Key); !e.present() {
		x.describe(e, r.page)
		e.used = x.tick()
		x.attach(e, ram, r.Runs)
		x.enqueue(e)
		r.Runs = nil
	}
	x.Abort(r)
}

// Loaded makes a reservation, filled from the disk, a pinned page's RAM copy.
func (x *Index) Loaded(r *Reservation) {
	x.attach(x.entries.find(r.page.Key), ram, r.Runs)
}

// Damaged forgets the disk copy of a pinned page.
func (x *Index) Damaged(key kvstore.Key) { x.detach(x.entries.find(key), disk) }

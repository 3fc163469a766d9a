package index

import (
	"cmp"
	"slices"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
)

// Record is what the disk remembers of a page.
type Record struct {
	Page
	// Times are in Unix nanoseconds. PinnedUntil is zero without a pin.
	Used, PinnedUntil int64
	Seal              Seal
	Runs              []space.Run
}

// Write is a held page to copy from RAM to the disk.
type Write struct {
	Record
	// From is its copy in RAM.
	From Copy
}

// Backlog returns the number of pages that wait for the disk, and of those that
// have been given up.
func (x *Index) Backlog() (waiting, skipped int64) { return x.unwritten, x.skipped }

// Stale reports whether the disk's records lag behind the index.
func (x *Index) Stale() bool { return len(x.touched)+len(x.removed) > 0 }

// waiter is a place in the queue for the disk. It is void once its entry has
// another ticket: the page may have gone, and its entry been used again.
type waiter struct {
	ref    ref
	ticket uint32
}

func (x *Index) void(w waiter) bool { return x.entries.at(w.ref).ticket != w.ticket }

func (x *Index) enqueue(e *entry) {
	if !e.in[ram] || e.in[disk] || e.queued() || e.transient || !x.couldFit(disk, x.tenants.all[e.tenant].name, e.bytes()) {
		return
	}
	// A disk that takes nothing must not let the queue grow.
	if int64(len(x.queue)) > 2*x.unwritten {
		x.queue = slices.DeleteFunc(x.queue, x.void)
	}
	x.tickets = max(x.tickets+1, 1)
	e.ticket = x.tickets
	x.queue = append(x.queue, waiter{e.ref, x.tickets})
	x.unwritten++
	x.refile(e)
}

func (x *Index) dequeue(e *entry) bool {
	was := e.queued()
	e.ticket = 0
	if was {
		x.unwritten--
	}
	return was
}

// NewestFirst reorders the queue for a flush that may not finish: the prefix
// used last comes first, root to leaf.
func (x *Index) NewestFirst() {
	x.queue = slices.DeleteFunc(x.queue, x.void)
	slices.SortFunc(x.queue, func(a, b waiter) int { return cmp.Compare(x.entries.at(b.ref).used, x.entries.at(a.ref).used) })
	var order []waiter
	placed := map[ref]bool{}
	for _, w := range x.queue {
		from := len(order)
		for e := x.entries.at(w.ref); e != nil && e.queued() && !placed[e.ref]; e = x.entries.at(e.parent) {
			order = append(order, waiter{e.ref, e.ticket})
			placed[e.ref] = true
		}
		slices.Reverse(order[from:])
	}
	x.queue = order
}

// Writes takes about this many bytes off the queue and finds room for them.
// Whatever Removed returns next must be off the disk's records before they are
// written, and they must end in Written or Failed.
func (x *Index) Writes(bytes int64) []Write {
	var writes []Write
	for len(x.queue) > 0 && bytes > 0 {
		next := x.queue[0]
		x.queue = x.queue[1:]
		if x.void(next) {
			continue
		}
		e := x.entries.at(next.ref)
		x.dequeue(e)
		x.hold(e)
		runs := x.diskRoom(e)
		if runs == nil {
			x.skipped++
			x.letGo(e)
			continue
		}
		x.attach(e, disk, runs)
		writes, bytes = append(writes, Write{x.record(e), x.copyIn(e, ram)}), bytes-e.bytes()
	}
	return writes
}

func (x *Index) diskRoom(e *entry) []space.Run {
	worst := hinted
	if parent := x.entries.at(e.parent); parent != nil {
		if x.orphan(parent.id, disk) && e.leases == 0 && e.hint[disk] == 0 {
			worst = nothing
		}
		x.hold(parent)
		defer x.letGo(parent)
	}
	return x.makeRoom(disk, x.tenants.all[e.tenant].name, e.bytes(), worst, false)
}

// Written ends writes whose Seal has been filled in.
func (x *Index) Written(writes []Write) {
	for _, w := range writes {
		e := x.entries.find(w.ID)
		x.seals.set(e, w.Seal)
		x.letGo(e)
	}
}

// Failed ends writes, and puts their pages first in the queue.
func (x *Index) Failed(writes []Write) {
	pages := make([]*entry, len(writes))
	for i, w := range writes {
		pages[i] = x.entries.find(w.ID)
		x.detach(pages[i], disk)
	}
	x.hurry(pages)
	for _, e := range pages {
		x.letGo(e)
	}
}

// hurry puts the pages that the disk lacks first in the queue.
func (x *Index) hurry(pages []*entry) {
	later := x.queue
	x.queue = nil
	for _, e := range pages {
		x.dequeue(e)
		x.enqueue(e)
	}
	if len(x.queue) > 0 {
		later = append(x.queue, later...)
	}
	x.queue = later
}

// Withhold keeps pages out of what is free of these parts of the disk, until the
// returned function is called.
func (x *Index) Withhold(parts []space.Run) (end func()) {
	var runs []space.Run
	for _, part := range parts {
		runs = append(runs, x.tiers[disk].space.TakeWithin(part)...)
	}
	return func() { x.tiers[disk].space.Give(runs) }
}

// Avoid keeps new pages out of a stripe until the returned function is called,
// unless there is no other.
func (x *Index) Avoid(stripe int) (end func()) {
	stripes := x.tiers[disk].space
	stripes.SetClosed(stripe, true)
	if _, capacity := stripes.Room(); capacity == 0 {
		stripes.SetClosed(stripe, false)
	}
	return func() { stripes.SetClosed(stripe, false) }
}

// Removed takes the ids whose records must go.
func (x *Index) Removed() []kvstore.ID {
	removed := x.removed
	x.removed = nil
	return removed
}

// Touched takes up to limit records whose recency or pin has changed. No write may be
// under way.
func (x *Index) Touched(limit int) []Record {
	var records []Record
	for ; len(x.touched) > 0 && len(records) < limit; x.touched = x.touched[1:] {
		if e := x.entries.at(x.touched[0]); e.touched {
			e.touched, records = false, append(records, x.record(e))
		}
	}
	return records
}

func (x *Index) record(e *entry) Record {
	r := Record{
		Page: Page{ID: e.id, Size: int64(e.size), Depth: e.depth, Window: e.window, Tenant: x.tenants.all[e.tenant].name, Model: x.models.all[e.model]},
		Used: e.used, PinnedUntil: x.pins.byRef[e.ref].until, Seal: x.seals.of(e), Runs: x.runs(e, disk),
	}
	if parent := x.entries.at(e.parent); parent != nil {
		r.Parent = parent.id
	}
	return r
}

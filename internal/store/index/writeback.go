package index

import (
	"cmp"
	"slices"

	"github.com/terrace-kv/terrace/internal/store/space"
	"github.com/terrace-kv/terrace/kvstore"
)

// Record is what the disk remembers of a page.
type Record struct {
	Page
	Used int64
	Sum  uint64
	Runs []space.Run
}

// Write is a pinned page to copy from RAM to the disk.
type Write struct {
	Record
	From []space.Run
}

// Backlog returns the number of pages that wait for the disk, and of those that
// have been given up.
func (x *Index) Backlog() (waiting, skipped int64) { return x.unwritten, x.skipped }

// Stale reports whether the disk's records lag behind the index.
func (x *Index) Stale() bool { return len(x.touched)+len(x.removed) > 0 }

func (x *Index) enqueue(e *entry) {
	if e.in[ram] && !e.in[disk] && !e.queued && !e.transient && e.bytes() <= x.tiers[disk].space.Capacity() {
		e.queued, x.queue = true, append(x.queue, e.id)
		x.unwritten++
		x.settle(e)
	}
}

func (x *Index) dequeue(e *entry) bool {
	was := e.queued
	if e.queued = false; was {
		x.unwritten--
	}
	return was
}

// NewestFirst reorders the queue for a flush that may not finish: the prefix
// used last comes first, root to leaf.
func (x *Index) NewestFirst() {
	slices.SortFunc(x.queue, func(a, b id) int { return cmp.Compare(x.entries.at(b).used, x.entries.at(a).used) })
	var order []id
	placed := map[id]bool{}
	for _, i := range x.queue {
		from := len(order)
		for e := x.entries.at(i); e != nil && e.queued && !placed[e.id]; e = x.entries.at(e.parent) {
			order, placed[e.id] = append(order, e.id), true
		}
		slices.Reverse(order[from:])
	}
	x.queue = order
}

// Writes takes about this many bytes off the queue and finds room for them.
// Whatever Removed returns next must be off the disk's records before they are
// written, and each must end in Written.
func (x *Index) Writes(bytes int64) []Write {
	var writes []Write
	for len(x.queue) > 0 && bytes > 0 {
		e := x.entries.at(x.queue[0])
		if x.queue = x.queue[1:]; !x.dequeue(e) {
			continue
		}
		x.pin(e)
		runs := x.diskRoom(e)
		if runs == nil {
			x.skipped++
			x.unpin(e)
			continue
		}
		x.attach(e, disk, runs)
		writes, bytes = append(writes, Write{x.record(e), x.runs(e, ram)}), bytes-e.bytes()
	}
	return writes
}

func (x *Index) diskRoom(e *entry) []space.Run {
	if parent := x.entries.at(e.parent); parent != nil {
		if x.orphan(parent.key, disk) && e.leases == 0 {
			return x.tiers[disk].space.Take(e.bytes())
		}
		x.pin(parent)
		defer x.unpin(parent)
	}
	return x.makeRoom(disk, e.bytes(), leaf)
}

// Written ends a write whose Sum has been filled in.
func (x *Index) Written(w Write, ok bool) {
	e := x.entries.find(w.Key)
	if e.sum = w.Sum; !ok {
		x.detach(e, disk)
		x.skipped++
	}
	x.unpin(e)
}

// Removed takes the keys whose records must go.
func (x *Index) Removed() []kvstore.Key {
	removed := x.removed
	x.removed = nil
	return removed
}

// Touched takes up to limit records whose recency has changed. No write may be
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
	r := Record{Page{Key: e.key, Size: int64(e.size), Depth: e.depth, Window: e.window}, e.used, e.sum, x.runs(e, disk)}
	if parent := x.entries.at(e.parent); parent != nil {
		r.Parent = parent.key
	}
	return r
}

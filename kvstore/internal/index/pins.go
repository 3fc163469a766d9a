package index

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/google/btree"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/catalog"
)

// pin is a lease that ends by the clock, and that the disk remembers.
type pin struct {
	until, bytes int64
	ref          ref
}

type pins struct {
	byRef  map[ref]pin
	byTime *btree.BTreeG[pin]
	// inRAM is the part of bytes that the disk lacks, and so RAM cannot give up.
	bytes, inRAM int64
}

func newPins() pins {
	return pins{byRef: map[ref]pin{}, byTime: btree.NewG(32, func(a, b pin) bool {
		return cmp.Or(cmp.Compare(a.until, b.until), cmp.Compare(a.ref, b.ref)) < 0
	})}
}

// pinLimit leaves the cache room to work in.
func (x *Index) pinLimit() int64 {
	return max(x.tiers[ram].space.Capacity(), x.tiers[disk].space.Capacity()) / 2
}

// Pinned returns the bytes of the pinned pages.
func (x *Index) Pinned() int64 { return x.pins.bytes }

// Pin keeps a copy of each page that the store has until a time, or a later one
// that it has already, and so of the pages before it. It returns how many of ids
// the store has, or pins nothing.
func (x *Index) Pin(ids []kvstore.ID, until int64) (stored int, err error) {
	var pages []*entry
	asked := map[ref]bool{} // false for a page that only comes before one
	total, inRAM := x.pins.bytes, x.pins.inRAM
	for _, id := range ids {
		first := x.entries.find(id)
		if first == nil || !first.present() || first.transient || asked[first.ref] {
			continue
		}
		from := len(pages)
		for e := first; e != nil && e.present(); e = x.entries.at(e.parent) {
			if _, seen := asked[e.ref]; seen {
				break
			}
			pages, asked[e.ref], total = append(pages, e), false, total+e.bytes()-x.pins.byRef[e.ref].bytes
			if !e.pinned && !e.in[disk] {
				inRAM += e.bytes()
			}
		}
		slices.Reverse(pages[from:])
		asked[first.ref], stored = true, stored+1
	}
	over := func(what string, bytes, limit int64, tier string) error {
		return fmt.Errorf("pins would hold %s%s, and the limit is %s, half of the store's %s",
			humanize.IBytes(uint64(bytes)), what, humanize.IBytes(uint64(limit)), tier)
	}
	if total > x.pinLimit() {
		return 0, over("", total, x.pinLimit(), "larger tier")
	}
	if limit := x.tiers[ram].space.Capacity() / 2; inRAM > limit {
		return 0, over(" that the disk does not have", inRAM, limit, "RAM")
	}
	for _, e := range pages {
		x.pin(e, max(until, x.pins.byRef[e.ref].until))
		x.changed(e)
	}
	x.hurry(pages)
	return stored, nil
}

// Unpin ends the pins of these pages, and returns how many had one.
func (x *Index) Unpin(ids []kvstore.ID) (ended int) {
	for _, id := range ids {
		if e := x.entries.find(id); e != nil && e.pinned {
			x.unpin(e)
			ended++
		}
	}
	return ended
}

func (x *Index) pin(e *entry, until int64) {
	if !x.pins.remove(e.ref) {
		e.pinned, e.leases = true, e.leases+1
	}
	p := pin{until, e.bytes(), e.ref}
	x.pins.byRef[e.ref] = p
	x.pins.bytes += p.bytes
	x.pins.byTime.ReplaceOrInsert(p)
	x.refile(e)
}

func (x *Index) unpin(e *entry) {
	x.pins.remove(e.ref)
	e.pinned, e.leases = false, e.leases-1
	x.changed(e)
	x.refile(e)
}

// countPinned brings the counts of pinned bytes up to date with an entry.
func (x *Index) countPinned(e *entry) {
	var now catalog.Tiers
	if e.pinned {
		now = e.tiers()
	}
	if now != e.countedAsPinned {
		x.addPinned(e.countedAsPinned, -e.bytes())
		x.addPinned(now, e.bytes())
		e.countedAsPinned = now
	}
}

func (x *Index) addPinned(tiers catalog.Tiers, bytes int64) {
	for tier := range tiers.All() {
		x.tiers[tier-kvstore.RAM].stats.Pinned += bytes
	}
	if tiers == catalog.In(kvstore.RAM) {
		x.pins.inRAM += bytes
	}
}

func (ps *pins) remove(i ref) bool {
	p, ok := ps.byRef[i]
	if ok {
		delete(ps.byRef, i)
		ps.byTime.Delete(p)
		ps.bytes -= p.bytes
	}
	return ok
}

// endPins ends those that last no longer than this time.
func (x *Index) endPins(now int64) {
	for p, ok := x.pins.byTime.Min(); ok && p.until <= now; p, ok = x.pins.byTime.Min() {
		x.unpin(x.entries.at(p.ref))
	}
}

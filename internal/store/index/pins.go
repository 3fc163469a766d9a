package index

import (
	"cmp"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/google/btree"

	"github.com/terrace-kv/terrace/kvstore"
)

// pin is a lease that ends by the clock, and that the disk remembers.
type pin struct {
	until, bytes int64
	id           id
}

type pins struct {
	byID   map[id]pin
	byTime *btree.BTreeG[pin]
	bytes  int64
}

func newPins() pins {
	return pins{byID: map[id]pin{}, byTime: btree.NewG(32, func(a, b pin) bool {
		return cmp.Or(cmp.Compare(a.until, b.until), cmp.Compare(a.id, b.id)) < 0
	})}
}

// pinLimit leaves the cache room to work in.
func (x *Index) pinLimit() int64 {
	return max(x.tiers[ram].space.Capacity(), x.tiers[disk].space.Capacity()) / 2
}

// Pinned returns the bytes of the pinned pages.
func (x *Index) Pinned() int64 { return x.pins.bytes }

// Pin keeps a copy of each page that the store has until a time, or a later one
// that it has already. It returns how many those are, or pins none.
func (x *Index) Pin(keys []kvstore.Key, until int64) (int, error) {
	pages, total := map[*entry]struct{}{}, x.pins.bytes
	for _, key := range keys {
		e := x.entries.find(key)
		if _, twice := pages[e]; e != nil && e.present() && !e.transient && !twice {
			pages[e], total = struct{}{}, total+e.bytes()-x.pins.byID[e.id].bytes
		}
	}
	if total > x.pinLimit() {
		return 0, fmt.Errorf("pins would hold %s, and the limit is %s, half of the store's larger tier",
			humanize.IBytes(uint64(total)), humanize.IBytes(uint64(x.pinLimit())))
	}
	for e := range pages {
		x.pin(e, max(until, x.pins.byID[e.id].until))
		x.changed(e)
	}
	return len(pages), nil
}

// Unpin ends the pins of these pages, and returns how many had one.
func (x *Index) Unpin(keys []kvstore.Key) (ended int) {
	for _, key := range keys {
		if e := x.entries.find(key); e != nil && x.pins.byID[e.id].id != 0 {
			x.unpin(e)
			ended++
		}
	}
	return ended
}

func (x *Index) pin(e *entry, until int64) {
	if !x.pins.remove(e.id) {
		e.leases++
	}
	p := pin{until, e.bytes(), e.id}
	x.pins.byID[e.id], x.pins.bytes = p, x.pins.bytes+p.bytes
	x.pins.byTime.ReplaceOrInsert(p)
	x.settle(e)
}

func (x *Index) unpin(e *entry) {
	x.pins.remove(e.id)
	e.leases--
	x.changed(e)
	x.settle(e)
}

func (ps *pins) remove(i id) bool {
	p, ok := ps.byID[i]
	if ok {
		delete(ps.byID, i)
		ps.byTime.Delete(p)
		ps.bytes -= p.bytes
	}
	return ok
}

// endPins ends those that last no longer than this time.
func (x *Index) endPins(now int64) {
	for p, ok := x.pins.byTime.Min(); ok && p.until <= now; p, ok = x.pins.byTime.Min() {
		x.unpin(x.entries.at(p.id))
	}
}

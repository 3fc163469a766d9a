package index

import (
	"slices"

	"github.com/terrace-kv/terrace/kvstore"
)

// anchorRatio limits the windows kept in case of a fork: the full pages between
// two of them are at least this many times their size.
const anchorRatio = 16

// Match is Lookup for a prefix that has a window group, whose answers follow
// those of the full pages. It also decides which of the prefix's windows stay.
// Only the window at the end of the matched pages, or past it, is reported as evicted.
func (x *Index) Match(full, window []kvstore.Key, windowPages int) []kvstore.Presence {
	found := make([]kvstore.Presence, len(full)+len(window))
	prefix := x.lookup(full, found)
	var held []heldWindow
	for i, key := range window {
		// A matched page that only full pages name has no window page.
		if i < len(prefix)-windowPages && prefix[i].links == prefix[i].continued {
			continue
		}
		if e := x.entries.find(key); e == nil || !e.present() {
			found[len(full)+i].Evicted = x.dropped.Contains(key)
		} else if found[len(full)+i].Tier = e.fastest(); i < len(prefix) {
			held = append(held, heldWindow{i, e})
		}
	}
	x.retain(prefix, held, windowPages)
	return found
}

// heldWindow is a window page and its place along a prefix.
type heldWindow struct {
	at int
	*entry
}

// retain keeps a prefix's newest whole window, those where it forks, and anchors
// whose gaps grow with their distance from its end. Each is as recent as its full
// page, so a prefix that loses its end still has a window. Every turn leaves
// windows behind, and all the others go first when room is needed.
func (x *Index) retain(prefix []*entry, held []heldWindow, windowPages int) {
	last, keepFrom := len(prefix), len(prefix)
	for n, w := range slices.Backward(held) {
		if back := min(windowPages-1, w.at); n >= back && held[n-back].at == w.at-back {
			page, gap := prefix[w.at], last-w.at
			anchor := int64(gap)*page.bytes() >= anchorRatio*int64(windowPages)*w.bytes() && 2*gap >= len(prefix)-last
			if last == len(prefix) || page.continued > 1 || anchor {
				last, keepFrom = w.at, w.at-back
			}
		}
		if w.at >= keepFrom {
			x.touch(w.entry, x.clock-int64(w.at))
		} else if w.used != 0 {
			w.used = 0
			x.changed(w.entry)
			x.settle(w.entry)
		}
	}
}

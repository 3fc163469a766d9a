package index

import (
	"time"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/retention"
)

// turnPause is about the median wait for an agent's next request after a
// finished turn. After a tool call it is a tenth of that.
const turnPause = 3 * time.Minute

// Match says where each page of a prefix is, and marks those that it finds as
// used. Ids come root first, and the root ends up the most recent.
//
// The answers for a window group follow those for the full pages. Match also
// decides which of the prefix's windows stay, and notes where it parts from
// the stored pages. Only the window at the end of the matched pages, or past it, is reported as evicted.
func (x *Index) Match(full, window []kvstore.ID, windowPages int) []kvstore.Presence {
	found := make([]kvstore.Presence, len(full)+len(window))
	prefix := x.lookup(full, found)
	var places []int
	var held []*entry
	for i, id := range window {
		// A matched page that only full pages name has no window page.
		if i < len(prefix)-windowPages && prefix[i].links == prefix[i].continued {
			continue
		}
		answer := &found[len(full)+i]
		e := x.entries.find(id)
		if e == nil || !e.present() {
			answer.Evicted = x.dropped.has(id)
			continue
		}
		answer.Tier = e.fastest()
		if i < len(prefix) {
			places = append(places, i)
			held = append(held, e)
		}
	}
	if len(held) > 0 {
		x.retain(prefix, places, held, windowPages)
	}
	if len(window) > 0 && 0 < len(prefix) && len(prefix) < len(full) {
		x.noteParting(full[len(prefix)])
	}
	return found
}

// lookup returns the entries of the leading pages that it found. They are valid
// until the next call.
func (x *Index) lookup(ids []kvstore.ID, found []kvstore.Presence) []*entry {
	x.clock += int64(len(ids))
	x.prefix = x.prefix[:0]
	var e *entry
	for i, id := range ids {
		e = x.entries.after(e, id)
		if e != nil {
			found[i] = kvstore.Presence{Tier: e.fastest(), Continued: e.continued > 0}
		}
		if found[i].Tier == kvstore.None {
			found[i].Evicted = x.dropped.has(id)
			continue
		}
		x.touch(e, x.clock-int64(i))
		if i == len(x.prefix) {
			x.prefix = append(x.prefix, e)
		}
	}
	return x.prefix
}

// retain makes each window that is worth keeping as recent as its full page, so
// that a prefix that loses its end still has one. The others go first.
func (x *Index) retain(prefix []*entry, places []int, held []*entry, windowPages int) {
	for n, keep := range (retention.Prefix{
		Pages: len(prefix), WindowPages: windowPages, PageBytes: prefix[0].bytes(), WindowPageBytes: held[0].bytes(),
		Held: places, Needed: func(at int) bool { return prefix[at].continued > 1 },
	}).Retain() {
		if keep {
			x.touch(held[n], x.clock-int64(places[n]))
		} else {
			x.backdate(held[n], 0)
		}
	}
}

// Demote counts pages that are not expected soon as last used a turn's pause ago.
func (x *Index) Demote(ids []kvstore.ID) {
	var e *entry
	for _, id := range ids {
		e = x.entries.after(e, id)
		if e != nil && e.present() {
			x.backdate(e, max(x.clock-int64(turnPause)-int64(e.depth), 0))
		}
	}
}

func (x *Index) backdate(e *entry, used int64) {
	if used < e.used {
		e.used = used
		x.changed(e)
		x.refile(e)
	}
}

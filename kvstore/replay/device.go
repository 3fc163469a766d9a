package replay

import (
	"container/list"
	"slices"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/retention"
)

// device evicts as a node's device tier does: the page that was released first, where a chain is
// released from its end. Package devicetier also hands out blocks and hashes keys, at many times the cost.
type device struct {
	free int64
	// tailBytes is the room that a partial last page takes.
	tailBytes int64
	pages     map[deviceKey]*devicePage
	// order has the pages that may be evicted, with the next to go at its back. It may also have pages in use.
	order list.List
	// filled says that it was once short of room.
	filled bool

	// windows has the places of the last sequence's window pages.
	windows []int
}

// deviceKey is a page's number and one of the kinds below. A tail has the number of the page before it.
type deviceKey int

const (
	fullKind = iota
	windowKind
	tailKind
	kinds
)

func keyOf(p page, kind int) deviceKey { return deviceKey(p.number*kinds + kind) }

type devicePage struct {
	key   deviceKey
	bytes int64
	// place is nil while it is out of the order.
	place *list.Element
	// users counts the running requests that hold it.
	users int
	// next is the number of the full page that followed it last, and forks says that another did before.
	next  int
	forks bool
}

func newDevice(bytes int64, shape Shape) *device {
	return &device{free: bytes, tailBytes: shape.PageBytes + shape.WindowPageBytes, pages: map[deviceKey]*devicePage{}}
}

// lookUp marks a turn's pages that the device has. Unless it is asked first, it marks only those that no other tier has.
func (d *device) lookUp(t *turn, first bool) {
	for i := range t.full {
		if d.pages[keyOf(t.chain[i], fullKind)] == nil {
			return
		}
		if first || t.full[i] == kvstore.None {
			t.full[i] = kvstore.Device
		}
		if t.WindowPages > 0 && (first || t.window[i] == kvstore.None) && d.pages[keyOf(t.chain[i], windowKind)] != nil {
			t.window[i] = kvstore.Device
		}
	}
}

// serve makes so many of a turn's pages the most recent, and adds to the users of the full ones.
func (d *device) serve(t *turn, pages, users int) {
	if pages == 0 {
		return
	}
	chain := t.chain[:pages]
	// A prompt that goes on from an earlier sequence makes its tail redundant.
	if shared := min(t.played(t.Shared), pages); shared > 0 {
		d.remove(d.pages[keyOf(chain[shared-1], tailKind)])
	}
	d.use(keyOf(chain[pages-1], tailKind), d.tailBytes)

	d.windows = d.windows[:0]
	for i, p := range slices.Backward(chain) {
		loadedOrTaken := t.usable-t.WindowPages <= i && i < t.usable || i >= t.usable && t.takesWindow[i]
		if t.WindowPages > 0 && (loadedOrTaken || d.pages[keyOf(p, windowKind)] != nil) {
			d.use(keyOf(p, windowKind), t.WindowPageBytes)
			d.windows = append(d.windows, i)
		}
		full := d.use(keyOf(p, fullKind), t.PageBytes)
		full.users += users
		if i+1 < pages {
			full.forks = full.forks || full.next != 0 && full.next != chain[i+1].number
			full.next = chain[i+1].number
		}
	}
	slices.Reverse(d.windows)
	d.retainWindows(t, chain)
	d.evict()
}

func (d *device) evict() {
	for d.free < 0 && d.order.Len() > 0 {
		oldest := d.order.Back().Value.(*devicePage)
		if oldest.users > 0 {
			d.order.Remove(oldest.place)
			oldest.place = nil
		} else {
			d.remove(oldest)
		}
		d.filled = true
	}
}

// retainWindows makes the window pages that are not worth keeping the first to go.
func (d *device) retainWindows(t *turn, chain []page) {
	prefix := retention.Prefix{
		Pages: len(chain), WindowPages: t.WindowPages, PageBytes: t.PageBytes, WindowPageBytes: t.WindowPageBytes, Held: d.windows,
		Needed: func(at int) bool {
			return slices.Contains(t.ends, at+1) || d.pages[keyOf(chain[at], fullKind)].forks
		},
	}
	for n, keep := range prefix.Retain() {
		if !keep {
			d.order.MoveToBack(d.pages[keyOf(chain[d.windows[n]], windowKind)].place)
		}
	}
}

// use makes a page the last to go, and adds it if it is new.
func (d *device) use(key deviceKey, bytes int64) *devicePage {
	p := d.pages[key]
	if p == nil {
		p = &devicePage{key: key, bytes: bytes}
		d.pages[key] = p
		d.free -= bytes
	}
	if p.place == nil {
		p.place = d.order.PushFront(p)
	} else {
		d.order.MoveToFront(p.place)
	}
	return p
}

// remove takes a page that has no user, or nil.
func (d *device) remove(p *devicePage) {
	if p == nil {
		return
	}
	d.order.Remove(p.place)
	delete(d.pages, p.key)
	d.free += p.bytes
}

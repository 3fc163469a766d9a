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
	pages     map[deviceKey]*list.Element
	// order has a devicePage for each page, and the next to go at its back.
	order list.List
	// filled says that it has evicted a page.
	filled bool

	held []int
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
	// next is the number of the full page that followed it last, and forks says that another did before.
	next  int
	forks bool
}

func newDevice(bytes int64, shape Shape) *device {
	return &device{free: bytes, tailBytes: shape.PageBytes + shape.WindowPageBytes, pages: map[deviceKey]*list.Element{}}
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

// serve holds and then releases so many of a turn's pages.
func (d *device) serve(t *turn, pages int) {
	if pages == 0 {
		return
	}
	chain := t.chain[:pages]
	// A prompt that goes on from an earlier sequence makes its tail redundant.
	if shared := min(t.played(t.Shared), pages); shared > 0 {
		d.remove(d.pages[keyOf(chain[shared-1], tailKind)])
	}
	d.use(keyOf(chain[pages-1], tailKind), d.tailBytes)

	d.held = d.held[:0]
	for i, p := range slices.Backward(chain) {
		loadedOrTaken := t.usable-t.WindowPages <= i && i < t.usable || i >= t.usable && t.takesWindow[i]
		if t.WindowPages > 0 && (loadedOrTaken || d.pages[keyOf(p, windowKind)] != nil) {
			d.use(keyOf(p, windowKind), t.WindowPageBytes)
			d.held = append(d.held, i)
		}
		full := d.use(keyOf(p, fullKind), t.PageBytes)
		if i+1 < pages {
			full.forks = full.forks || full.next != 0 && full.next != chain[i+1].number
			full.next = chain[i+1].number
		}
	}
	slices.Reverse(d.held)
	d.retainWindows(t, chain)
	for d.free < 0 {
		d.remove(d.order.Back())
		d.filled = true
	}
}

// retainWindows makes the window pages that are not worth keeping the first to go.
func (d *device) retainWindows(t *turn, chain []page) {
	prefix := retention.Prefix{
		Pages: len(chain), WindowPages: t.WindowPages, PageBytes: t.PageBytes, WindowPageBytes: t.WindowPageBytes, Held: d.held,
		Needed: func(at int) bool {
			return slices.Contains(t.ends, at+1) || d.pages[keyOf(chain[at], fullKind)].Value.(*devicePage).forks
		},
	}
	for n, keep := range prefix.Retain() {
		if !keep {
			d.order.MoveToBack(d.pages[keyOf(chain[d.held[n]], windowKind)])
		}
	}
}

// use makes a page the last to go, and adds it if it is new.
func (d *device) use(key deviceKey, bytes int64) *devicePage {
	element := d.pages[key]
	if element == nil {
		element = d.order.PushFront(&devicePage{key: key, bytes: bytes})
		d.pages[key] = element
		d.free -= bytes
	}
	d.order.MoveToFront(element)
	return element.Value.(*devicePage)
}

// remove takes nil too.
func (d *device) remove(element *list.Element) {
	if element == nil {
		return
	}
	p := d.order.Remove(element).(*devicePage)
	delete(d.pages, p.key)
	d.free += p.bytes
}

package replay

import (
	"slices"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/retention"
)

// device evicts as a node's device tier does: the page that was released first, where a chain is
// released from its end. Package devicetier also hands out blocks and hashes keys, at many times the cost.
type device struct {
	free int64
	// shape has the true sizes, also if only some pages are played.
	shape Shape
	// places is by page number, and has those with any page on the device.
	places map[int]*place
	// order heads a ring of the pages that may be evicted, with the next to go first. It may also have pages in use.
	order devicePage
	// filled says that it was once short of room.
	filled bool

	// chain has the places of the last sequence, and windows the indexes of those with a window page.
	chain   []*place
	windows []int
}

// place is what a device has of one page number: the full page, its window page, and the tail that follows it.
type place struct {
	number             int
	full, window, tail devicePage
	// next followed it last, and may have gone. forks says that another did before.
	next  *place
	forks bool
}

func newPlace(number int) *place {
	p := &place{number: number}
	p.full.place = p
	p.window.place = p
	p.tail.place = p
	return p
}

func (p *place) empty() bool { return !p.full.held && !p.window.held && !p.tail.held }

type devicePage struct {
	place *place
	held  bool
	bytes int64
	// users counts the running requests that hold it.
	users int
	// older and newer are nil while it is out of the order. They are not a container/list, which would take half of a replay's allocations.
	older, newer *devicePage
}

func (p *devicePage) unlink() {
	if p.older != nil {
		p.older.newer = p.newer
		p.newer.older = p.older
		p.older = nil
		p.newer = nil
	}
}

// moveAfter makes it the next to go after another page.
func (p *devicePage) moveAfter(other *devicePage) {
	p.unlink()
	p.older = other
	p.newer = other.newer
	p.older.newer = p
	p.newer.older = p
}

func newDevice(bytes int64, shape Shape) *device {
	d := &device{free: bytes, shape: shape, places: map[int]*place{}}
	d.order.older = &d.order
	d.order.newer = &d.order
	return d
}

// find returns a page's place, or nil. It is quick for the page that followed before last time.
func (d *device) find(p page, before *place) *place {
	if before != nil && before.next != nil && before.next.number == p.number && !before.next.empty() {
		return before.next
	}
	return d.places[p.number]
}

// lookUp marks a turn's pages that the device has. Unless it is asked first, it marks only those that no other tier has.
func (d *device) lookUp(t *turn, first bool) {
	var at *place
	for i := range t.full {
		at = d.find(t.chain[i], at)
		if at == nil || !at.full.held {
			return
		}
		if first || t.full[i] == kvstore.None {
			t.full[i] = kvstore.Device
		}
		if at.window.held && (first || t.window[i] == kvstore.None) {
			t.window[i] = kvstore.Device
		}
	}
}

// finish serves a whole turn, with its stub.
func (d *device) finish(t *turn, users int) {
	if t.stub.pages > 0 {
		d.use(&newPlace(0).full, t.stub.bytes(d.shape)) // which no lookup finds, since numbers start at 1
	}
	d.serve(t, len(t.chain), users)
}

// serve makes so many of a turn's pages the most recent, and adds to the users of the full ones.
func (d *device) serve(t *turn, pages, users int) {
	if pages == 0 {
		return
	}
	// A prompt that goes on from an earlier sequence makes its tail redundant.
	if shared := min(t.played(t.Shared), pages); shared > 0 {
		if at := d.places[t.chain[shared-1].number]; at != nil {
			d.remove(&at.tail)
		}
	}
	d.follow(t.chain[:pages])
	d.use(&d.chain[pages-1].tail, d.shape.PageBytes+d.shape.WindowPageBytes)

	d.windows = d.windows[:0]
	for i, at := range slices.Backward(d.chain) {
		if at.window.held || t.hasWindow(i) {
			d.use(&at.window, t.WindowPageBytes)
			d.windows = append(d.windows, i)
		}
		d.use(&at.full, t.PageBytes)
		at.full.users += users
	}
	slices.Reverse(d.windows)
	d.retainWindows(t)
	d.evict()
}

// follow sets the chain. It adds the places that are missing, in each of which a page must then be used.
func (d *device) follow(chain []page) {
	d.chain = d.chain[:0]
	var before *place
	for _, p := range chain {
		at := d.find(p, before)
		if at == nil {
			at = newPlace(p.number)
			d.places[p.number] = at
		}
		if before != nil {
			before.forks = before.forks || before.next != nil && before.next.number != at.number
			before.next = at
		}
		d.chain = append(d.chain, at)
		before = at
	}
}

func (d *device) evict() {
	for d.free < 0 && d.order.newer != &d.order {
		oldest := d.order.newer
		if oldest.users > 0 {
			oldest.unlink()
		} else {
			d.remove(oldest)
		}
		d.filled = true
	}
}

// retainWindows makes the window pages that are not worth keeping the first to go.
func (d *device) retainWindows(t *turn) {
	prefix := retention.Prefix{
		Pages: len(d.chain), WindowPages: t.WindowPages, PageBytes: t.PageBytes, WindowPageBytes: t.WindowPageBytes, Held: d.windows,
		Needed: func(at int) bool { return slices.Contains(t.ends, at+1) || d.chain[at].forks },
	}
	for n, keep := range prefix.Retain() {
		if !keep {
			d.chain[d.windows[n]].window.moveAfter(&d.order)
		}
	}
}

// use makes a page the last to go, and adds it if it is new.
func (d *device) use(p *devicePage, bytes int64) {
	if !p.held {
		p.held = true
		p.bytes = bytes
		d.free -= bytes
	}
	p.unlink()
	p.moveAfter(d.order.older)
}

// remove takes a page that has no user. It need not be on the device.
func (d *device) remove(p *devicePage) {
	if !p.held {
		return
	}
	p.unlink()
	p.held = false
	d.free += p.bytes
	if p == &p.place.full {
		p.place.next = nil
		p.place.forks = false
	}
	if p.place.empty() {
		delete(d.places, p.place.number)
	}
}

// Package devicetier tracks an engine's own page memory: which
// blocks are free, which pages are shared, and which to evict next.
//
// It moves no bytes and is not safe for concurrent use.
package devicetier

import (
	"container/heap"
	"slices"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/catalog"
)

// Page is a list of blocks. It is private to its allocator until published, and
// immutable from then on.
type Page struct {
	blocks    []int32
	key       kvstore.Key
	id        kvstore.ID
	published bool
	tail      bool   // published without a key, and only to be copied
	users     int    // sequences that hold it
	pins      int    // copies that read it
	released  uint64 // the pool's clock when a user last let go
	index     int    // in the eviction heap
	// branches are the last two pages that Retain saw after this one.
	branches [2]*Page
	label    Label
	count    *catalog.Count // of its kind, with blocks for bytes
}

func (p *Page) slot() int32 { return p.blocks[0] + 1 }

// Blocks returns the page's blocks, in order. The caller must not change them.
func (p *Page) Blocks() []int32 { return p.blocks }

// Published reports whether the page is shared.
func (p *Page) Published() bool { return p.published }

// Stats counts blocks by state, and pages. The four states add up to the pool.
type Stats struct {
	Free, Cached, Used int
	// Draining blocks have no user, and wait only for a copy to end.
	Draining               int
	Pages, Hits, Evictions int
}

// Pool is a fixed number of equal blocks.
type Pool struct {
	blocks int
	free   []int32
	byKey  map[kvstore.Key]*Page
	byID   map[kvstore.ID]*Page // for inspection
	bySlot []*Page
	counts catalog.Counts[kind]
	// siblings has the pages that extend each key, sorted by their tokens.
	siblings map[kvstore.Key][]*Page
	// whole and tails have the cached pages.
	whole, tails         oldestFirst
	clock, evictedBefore uint64
	stats                Stats
}

// New returns a pool whose blocks are numbered from zero.
func New(blocks int) *Pool {
	p := &Pool{
		blocks:   blocks,
		free:     make([]int32, blocks),
		byKey:    map[kvstore.Key]*Page{},
		byID:     map[kvstore.ID]*Page{},
		bySlot:   make([]*Page, blocks+1),
		siblings: map[kvstore.Key][]*Page{},
	}
	for i := range p.free {
		p.free[i] = int32(blocks - 1 - i)
	}
	return p
}

// Stats returns the current counts.
func (p *Pool) Stats() Stats {
	s := p.stats
	s.Free = len(p.free)
	s.Pages = len(p.byID)
	return s
}

// Clock returns a time that advances as pages are released, and the one before which
// eviction has reached the pages that were last released.
func (p *Pool) Clock() (now, evictedBefore uint64) { return p.clock, p.evictedBefore }

// Alloc returns a private page, evicting others if it must. It returns nil, and
// evicts nothing, if too many blocks are held.
func (p *Pool) Alloc(blocks int) *Page {
	if len(p.free)+p.stats.Cached < blocks {
		return nil
	}
	for len(p.free) < blocks {
		old := p.victim()
		p.unpublish(old)
		old.count.Evictions++
		p.stats.Evictions++
		if !old.tail { // which may go before older pages
			p.evictedBefore = max(p.evictedBefore, old.released+1)
		}
	}
	page := &Page{users: 1}
	for range blocks {
		last := len(p.free) - 1
		page.blocks = append(page.blocks, p.free[last])
		p.free = p.free[:last]
	}
	p.stats.Used += blocks
	return page
}

// unpublish frees a page that nobody holds.
func (p *Pool) unpublish(page *Page) {
	p.change(page, func() { page.published, page.branches = false, [2]*Page{} })
	if !page.tail {
		delete(p.byKey, page.key)
	}
	if len(page.Tokens()) > 0 {
		p.removeSibling(page)
	}
	delete(p.byID, page.id)
	p.bySlot[page.slot()] = nil
	page.count.Pages--
	page.count.Bytes -= int64(len(page.blocks))
}

// Has reports whether a page is published under key.
func (p *Pool) Has(key kvstore.Key) bool { return p.byKey[key] != nil }

// InUse reports whether the page under key has a user, so that one more costs
// no memory.
func (p *Pool) InUse(key kvstore.Key) bool { return p.Has(key) && p.byKey[key].users > 0 }

// Acquire makes the caller a user of the page under key, or returns nil.
func (p *Pool) Acquire(key kvstore.Key) *Page {
	page := p.byKey[key]
	if page != nil {
		p.change(page, func() { page.users++ })
		p.countHit(page)
	}
	return page
}

func (p *Pool) countHit(page *Page) {
	p.stats.Hits++
	if page.published {
		page.count.Hits++
	}
}

// Publish shares a private page under key. The first writer wins: the result is
// the page that the caller holds from now on.
func (p *Pool) Publish(page *Page, key kvstore.Key) *Page { return p.PublishAs(page, key, Label{}) }

// PublishAs is Publish for a page with a label.
func (p *Pool) PublishAs(page *Page, key kvstore.Key, label Label) *Page {
	if first := p.byKey[key]; first != nil {
		p.change(first, func() { first.users++ })
		p.Release(page)
		return first
	}
	page.key = key
	page.id = key.ID()
	p.byKey[key] = page
	p.publish(page, label)
	return page
}

// publish lists a page that has its id.
func (p *Pool) publish(page *Page, label Label) {
	page.published = true
	page.label = label
	page.label.Tokens = slices.Clone(label.Tokens) // or the page would keep a whole prompt in memory
	p.byID[page.id] = page
	p.bySlot[page.slot()] = page
	page.count = p.counts.Of(label.kind())
	page.count.Pages++
	page.count.Bytes += int64(len(page.blocks))
	if len(label.Tokens) > 0 {
		p.addSibling(page)
	}
}

// Release ends one use of a page. Pages are evicted in the order of their last
// release, so releasing a chain from its end makes leaves go first.
func (p *Pool) Release(page *Page) {
	p.clock += 2 // leaves room for a window page just before this one
	p.change(page, func() { page.users, page.released = page.users-1, p.clock })
}

// Pin keeps a page's bytes in place for a copy, without counting as a use.
func (p *Pool) Pin(page *Page) { p.change(page, func() { page.pins++ }) }

// Unpin ends a Pin.
func (p *Pool) Unpin(page *Page) { p.change(page, func() { page.pins-- }) }

// change takes a page out of the counts and the eviction heap, edits it, and puts it back by its new state.
func (p *Pool) change(page *Page, edit func()) {
	switch n := len(page.blocks); {
	case page.users > 0:
		p.stats.Used -= n
	case page.pins > 0:
		p.stats.Draining -= n
	case page.published:
		p.stats.Cached -= n
		heap.Remove(p.heapOf(page), page.index)
	default:
		panic("devicetier: page used after it was freed")
	}
	edit()
	switch n := len(page.blocks); {
	case page.users < 0 || page.pins < 0:
		panic("devicetier: page released twice")
	case page.users > 0:
		p.stats.Used += n
	case page.pins > 0:
		p.stats.Draining += n
	case page.published:
		p.stats.Cached += n
		heap.Push(p.heapOf(page), page)
	default:
		p.free = append(p.free, page.blocks...)
	}
}

func (p *Pool) heapOf(page *Page) *oldestFirst {
	if page.tail {
		return &p.tails
	}
	return &p.whole
}

// oldestFirst is a heap of pages, with the number of their blocks.
type oldestFirst struct {
	pages  []*Page
	blocks int
}

func (h *oldestFirst) Len() int           { return len(h.pages) }
func (h *oldestFirst) Less(i, j int) bool { return h.pages[i].released < h.pages[j].released }

func (h *oldestFirst) Swap(i, j int) {
	h.pages[i], h.pages[j] = h.pages[j], h.pages[i]
	h.pages[i].index = i
	h.pages[j].index = j
}

func (h *oldestFirst) Push(x any) {
	page := x.(*Page)
	page.index = len(h.pages)
	h.pages = append(h.pages, page)
	h.blocks += len(page.blocks)
}

func (h *oldestFirst) Pop() any {
	last := len(h.pages) - 1
	page := h.pages[last]
	h.pages[last] = nil
	h.pages = h.pages[:last]
	h.blocks -= len(page.blocks)
	return page
}

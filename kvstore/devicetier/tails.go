package devicetier

import (
	"crypto/rand"
	"slices"

	"github.com/terrace-kv/terrace/kvstore"
)

// A tail is the partial last page of a sequence that has left. It has no key, and nobody
// shares it. A sequence that starts a page with the same tokens as a tail, or as a
// whole page, copies that page and goes on in the copy. A tail of recurrent state serves
// only a sequence that has all of its tokens, so no longer page can stand in for it.

// tailShare bounds what tails cost whole pages. While they hold more than one block in
// this many, they are evicted first.
const tailShare = 8

// LeastOpening is the fewest tokens that count as shared where two prompts part in their
// first page. Nearly all chats share a few with each other, and those do not repay a page's copy.
const LeastOpening = 16

// PromptTokens is Label.PromptTokens.
func (p *Page) PromptTokens() int { return p.label.PromptTokens }

// Tokens returns those whose KV a published page has. The caller must not change them.
func (p *Page) Tokens() []int32 { return p.label.Tokens }

// Idle reports whether no sequence holds the page and no copy reads it.
func (p *Page) Idle() bool { return p.users+p.pins == 0 }

// CommonPrefix returns the number of leading tokens that a and b share.
func CommonPrefix(a, b []int32) int {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// Closest returns the page after a key that starts with the most of these tokens, and how
// many that is. It returns nil if none starts with the first.
func (p *Pool) Closest(before kvstore.Key, tokens []int32) (closest *Page, common int) {
	pages := p.siblings[before]
	at := position(pages, tokens)
	// In sorted order, no page shares more with tokens than one of their two neighbours.
	for _, page := range pages[max(at-1, 0):min(at+1, len(pages))] {
		if n := CommonPrefix(page.Tokens(), tokens); n > common {
			closest = page
			common = n
		}
	}
	return closest, common
}

// LongestWithin returns the longest page after a key whose tokens all lead these, or nil.
func (p *Pool) LongestWithin(before kvstore.Key, tokens []int32) *Page {
	pages := p.siblings[before]
	for len(tokens) > 0 {
		at := position(pages, tokens)
		if at < len(pages) && slices.Equal(pages[at].Tokens(), tokens) {
			return pages[at]
		}
		if at == 0 {
			break
		}
		// Any such page also leads the one that sorts just before tokens.
		tokens = tokens[:CommonPrefix(pages[at-1].Tokens(), tokens)]
	}
	return nil
}

func position(siblings []*Page, tokens []int32) int {
	at, _ := slices.BinarySearchFunc(siblings, tokens, func(page *Page, tokens []int32) int {
		return slices.Compare(page.Tokens(), tokens)
	})
	return at
}

// KeepTail releases a private page that is partly filled, and keeps it as a tail. If
// another page has all of its tokens, that one counts as just released in its place.
func (p *Pool) KeepTail(page *Page, label Label) {
	longer, common := p.Closest(label.Before, label.Tokens)
	if common == len(label.Tokens) && (!label.State || common == len(longer.Tokens())) {
		p.Release(page)
		p.change(longer, func() { longer.released = p.clock })
		return
	}
	page.tail = true
	// A hash of so few tokens would give them away in a listing.
	_, _ = rand.Read(page.id[:])
	p.publish(page, label)
	p.Release(page)
}

// Borrow is Pin for a page that is copied in place of being computed, which is a hit.
func (p *Pool) Borrow(page *Page) {
	p.Pin(page)
	p.countHit(page)
}

// Take removes an idle page from the cache, and returns its bytes as a private page.
func (p *Pool) Take(page *Page) *Page {
	p.countHit(page)
	p.unpublish(page)
	p.free = p.free[:len(p.free)-len(page.blocks)] // where unpublish has just put them
	p.stats.Used += len(page.blocks)
	return &Page{blocks: page.blocks, users: 1}
}

// addSibling lets Closest find a page. It drops a tail that the page makes redundant.
func (p *Pool) addSibling(page *Page) {
	before := page.label.Before
	at := position(p.siblings[before], page.Tokens())
	p.siblings[before] = slices.Insert(p.siblings[before], at, page)
	if at == 0 || page.label.State {
		return
	}
	shorter := p.siblings[before][at-1]
	if shorter.tail && shorter.Idle() && CommonPrefix(shorter.Tokens(), page.Tokens()) == len(shorter.Tokens()) {
		p.unpublish(shorter)
	}
}

// dropTailsLike evicts the idle tails after a key that open as these tokens do.
func (p *Pool) dropTailsLike(before kvstore.Key, tokens []int32) {
	opening := tokens[:min(len(tokens), LeastOpening)]
	siblings := p.siblings[before]
	var alike []*Page
	for _, page := range siblings[position(siblings, opening):] {
		if CommonPrefix(page.Tokens(), opening) < len(opening) {
			break
		}
		if page.tail && page.Idle() {
			alike = append(alike, page)
		}
	}
	for _, page := range alike {
		p.unpublish(page)
	}
}

func (p *Pool) removeSibling(page *Page) {
	before := page.label.Before
	pages := p.siblings[before]
	if len(pages) == 1 {
		delete(p.siblings, before)
		return
	}
	at := position(pages, page.Tokens())
	p.siblings[before] = slices.Delete(pages, at, at+1)
}

// victim returns the page to evict next. Some page must be cached.
func (p *Pool) victim() *Page {
	switch {
	case len(p.tails.pages) == 0:
		return p.whole.pages[0]
	case len(p.whole.pages) == 0 || p.tails.blocks*tailShare > p.blocks:
		return p.tails.pages[0]
	case p.tails.pages[0].released < p.whole.pages[0].released:
		return p.tails.pages[0]
	}
	return p.whole.pages[0]
}

package devicetier

import (
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/catalog"
)

// Label says what a published page is.
type Label struct {
	// These are for those who inspect the cache.
	Parent kvstore.Key
	Depth  int
	Tenant string
	Window bool
	// State marks a window page of recurrent state, which is of use only with all of its tokens.
	State bool
	// Before is the key that the page extends in its own group, and Tokens are its own. They
	// serve only Closest, which never finds a page without tokens.
	Before kvstore.Key
	Tokens []int32
	// WindowBefore is the Before of the window page in the same place, if the model has those.
	WindowBefore kvstore.Key
	// PromptTokens is how many of the page's positions are the prompt's, if the prompt ends in it.
	PromptTokens int
}

type kind struct {
	tenant string
	window bool
	state  bool
}

func (l Label) kind() kind { return kind{l.Tenant, l.Window, l.State} }

// Catalog shows a pool to the inspection service. None of its calls counts as a use of a page.
type Catalog struct {
	*Pool
	Model      kvstore.Model
	BlockBytes int
}

func (c Catalog) describe(k kind) catalog.Kind {
	model := c.Model
	if k.state {
		model.Pool = kvstore.StatePool
	}
	return catalog.Kind{Tenant: k.tenant, Model: model, Window: k.window}
}

// Tallies counts the pages of each kind.
func (c Catalog) Tallies() (all []catalog.Tally) {
	for k, count := range c.counts.All() {
		t := catalog.Tally{Kind: c.describe(k), Tier: kvstore.Device, Count: *count}
		t.Bytes *= int64(c.BlockBytes)
		all = append(all, t)
	}
	return all
}

// Scan appends the pages in n slots, and returns the slot after them, or zero at the end.
func (c Catalog) Scan(pages []catalog.Entry, from, n int) (_ []catalog.Entry, next int) {
	for next = max(from, 1); next < min(from+n, len(c.bySlot)); next++ {
		page := c.bySlot[next]
		if page == nil {
			continue
		}
		p := catalog.Entry{
			ID: page.id, Parent: page.label.Parent.ID(), Slot: page.slot(), Depth: uint32(page.label.Depth), Tiers: catalog.In(kvstore.Device),
			Kind: c.describe(page.label.kind()), Size: uint32(len(page.blocks) * c.BlockBytes),
		}
		if page.tail {
			p.TailTokens = uint32(len(page.Tokens()))
		}
		if parent := c.byID[p.Parent]; parent != nil {
			p.ParentSlot = parent.slot()
		}
		pages = append(pages, p)
	}
	if next >= len(c.bySlot) {
		next = 0
	}
	return pages, next
}

// Peek says whether the pool has a page.
func (c Catalog) Peek(id kvstore.ID) (p kvstore.Presence) {
	if c.byID[id] != nil {
		p.Tier = kvstore.Device
	}
	return p
}

// Evict drops a page, unless it is in use.
func (c Catalog) Evict(id kvstore.ID, dryRun bool) catalog.Outcome {
	switch page := c.byID[id]; {
	case page == nil:
		return catalog.Absent
	case !page.Idle():
		return catalog.Busy
	case !dryRun:
		label := page.label
		first := label.Depth == 0 && !page.tail && !label.Window
		c.unpublish(page)
		// An earlier turn that ended in the first page has no parent that it could go with.
		if first {
			c.dropTailsLike(label.Before, label.Tokens)
			c.dropTailsLike(label.WindowBefore, label.Tokens)
		}
	}
	return catalog.Removed
}

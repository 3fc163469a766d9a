package batch

import (
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/devicetier"
	"github.com/terrace-kv/terrace/kvstore/retention"
)

// The layout's groups. A state group has the window group's place.
const (
	fullGroup   = 0
	windowGroup = 1
)

// pageTable is a sequence's KV on the device.
type pageTable struct {
	// chains has one chain for each of the layout's groups.
	chains []chain
	// computed is the number of leading tokens whose KV it has.
	computed int
	// held is the number of blocks that it has taken from the pool.
	held int
	// checkpoints are the positions whose window pages are worth keeping.
	checkpoints retention.Set
	// promptTokens is the prompt's length.
	promptTokens int
	// forksInFirstPage is set if its prompt parts from a cached one inside its first page.
	forksInFirstPage bool
}

// chain is a sequence's pages in one group.
type chain struct {
	root   kvstore.Key
	keys   []kvstore.Key      // one for each whole page of tokens
	pages  []*devicetier.Page // by position; nil where none is held
	blocks []int32            // pages, as the engine's block table
	first  int                // no page before this one is held
	held   int                // the number of pages that are not nil
}

func (c *chain) page(i int) *devicetier.Page {
	if i < len(c.pages) {
		return c.pages[i]
	}
	return nil
}

// before returns the key that page i's key extends.
func (c *chain) before(i int) kvstore.Key {
	if i == 0 {
		return c.root
	}
	return c.keys[i-1]
}

func roots(layout *engine.Layout, namespace kvstore.Namespace, tenant, salt string) (keys []kvstore.Key) {
	namespace.Tenant = tenant
	namespace.Salt = salt
	names := []string{"full", "window"}
	if layout.HasState() {
		names[windowGroup] = "state"
	}
	for _, name := range names[:len(layout.Groups)] {
		namespace.Group = name
		keys = append(keys, namespace.Root())
	}
	return keys
}

func (s *seq) hasWindow() bool { return len(s.kv.chains) > windowGroup }

// wholePages is the number of pages that are computed to their end.
func (s *seq) wholePages() int { return s.kv.computed / s.layout.PageSize }

// label names a page's parent. That of a full page is the one before it, and that
// of a window page is the full page at the same position.
func (s *seq) label(group, i int) devicetier.Label {
	l := s.labelOf(group, i, s.layout.PageSize)
	if l.Window {
		l.Parent = s.kv.chains[fullGroup].keys[i]
	}
	if l.State { // no tail can be copied out of a snapshot
		l.Tokens = nil
	}
	return l
}

// tailLabel is for the partial page that the computed tokens end in. In either group,
// its parent is the full page before it.
func (s *seq) tailLabel(group int) devicetier.Label {
	return s.labelOf(group, s.wholePages(), s.kv.computed%s.layout.PageSize)
}

func (s *seq) labelOf(group, i, tokens int) devicetier.Label {
	l := devicetier.Label{
		Parent: s.fullKeyBefore(i),
		Depth:  i,
		Tenant: s.tenant,
		Window: group == windowGroup,
		State:  s.isState(group),
		Before: s.kv.chains[group].before(i),
		Tokens: s.tokens[i*s.layout.PageSize:][:tokens],
	}
	if s.hasWindow() {
		l.WindowBefore = s.kv.chains[windowGroup].before(i)
	}
	if i == s.promptPages()-1 {
		l.PromptTokens = s.kv.promptTokens - i*s.layout.PageSize
	}
	return l
}

// promptPages is the number of pages that the prompt reaches into.
func (s *seq) promptPages() int { return s.layout.Pages(s.kv.promptTokens) }

// fullKeyBefore is the key of the full page before page i, or zero for the first.
func (s *seq) fullKeyBefore(i int) kvstore.Key {
	if i == 0 {
		return kvstore.Key{}
	}
	return s.kv.chains[fullGroup].keys[i-1]
}

func (s *seq) extendKeys() {
	size := s.layout.PageSize
	for g := range s.kv.chains {
		c := &s.kv.chains[g]
		for i := len(c.keys); i < len(s.tokens)/size; i++ {
			c.keys = append(c.keys, c.before(i).Next(s.tokens[i*size:(i+1)*size]))
		}
	}
}

// allKeys returns the keys of every group.
func (s *seq) allKeys() (all []kvstore.Key) {
	for _, c := range s.kv.chains {
		all = append(all, c.keys...)
	}
	return all
}

// reusableKeys names the pages of a group that a cache can supply.
func (s *seq) reusableKeys(group int) []kvstore.Key { return s.kv.chains[group].keys[:s.reusable()] }

// firstNeeded is the first page of the group that a prefix of this many pages needs.
func (s *seq) firstNeeded(group, pages int) int {
	return s.layout.FirstPage(group, pages*s.layout.PageSize)
}

// put replaces the page at a position, and returns the one that was there.
func (s *seq) put(group, i int, page *devicetier.Page) *devicetier.Page {
	c := &s.kv.chains[group]
	n := s.layout.PageBlocks(group)
	if grow := i + 1 - len(c.pages); grow > 0 {
		c.pages = append(c.pages, make([]*devicetier.Page, grow)...)
		c.blocks = append(c.blocks, slices.Repeat([]int32{s.noPage(group)}, grow*n)...)
	}
	old := c.pages[i]
	if old != nil {
		s.kv.held -= n
		c.held--
		s.queue.letGo(old, n)
	}
	c.pages[i] = page
	if page != nil {
		s.kv.held += n
		c.held++
		s.queue.hold(page, n)
		c.first = min(c.first, i)
		copy(c.blocks[i*n:], page.Blocks())
	} else if old != nil && s.isState(group) {
		copy(c.blocks[i*n:], slices.Repeat([]int32{engine.NoPage}, n))
	}
	return old
}

// noPage is a group's entry in the block table for a page that was never held.
func (s *seq) noPage(group int) int32 {
	if s.isState(group) {
		return engine.NoPage
	}
	return 0
}

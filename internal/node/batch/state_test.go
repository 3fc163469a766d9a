package batch

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/devicetier"
	"github.com/terrace-kv/terrace/kvstore/miss"
)

// broken has a bit for each invariant that does not hold.
type broken uint32

func (b broken) unless(invariant int, holds bool) broken {
	if holds {
		return b
	}
	return b | 1<<invariant
}

func (b broken) err() (err error) {
	for ; b != 0; b &= b - 1 {
		err = errors.Join(err, fmt.Errorf("invariant %d is broken", bits.TrailingZeros32(uint32(b))))
	}
	return err
}

// checkInvariants checks those that state.go lists, by their numbers there. It runs at
// every change, so it avoids maps and closures, which are slow under the race detector.
func (sc *scheduler) checkInvariants() error {
	var b broken
	b = b.unless(1, slices.IsSortedFunc(sc.active, func(a, b *seq) int { return cmp.Compare(a.place.arrival, b.place.arrival) }))
	b = b.unless(1, len(sc.active) <= sc.limits.Running)
	b = b.unless(13, len(sc.fetching) <= fetchers)
	for _, s := range sc.fetching {
		b = b.unless(13, s.state == waiting)
	}
	for _, s := range sc.active {
		b = b.unless(1, s.state == loading || s.state == running || s.state == ended)
		b = b.unless(1, slices.Contains(s.queue.active, s))
		b = b.unless(2, !s.place.following)
	}

	stats := sc.pool.Stats()
	// inUse has each page that a sequence holds, at the number of its first block.
	inUse := make([]*devicetier.Page, stats.Free+stats.Cached+stats.Used+stats.Draining)
	used, queued, active := 0, 0, 0
	for _, q := range sc.tenants {
		queued += len(q.waiting)
		active += len(q.active)
		b = b.unless(1, len(q.waiting)+len(q.active) > 0 && slices.IsSortedFunc(q.waiting, compareTurns))
		for _, s := range q.waiting {
			b = b.unless(1, s.state == waiting)
			b = b.unless(2, s.kv.held == 0 && s.kv.computed == 0)
		}
		held := 0
		for _, list := range [][]*seq{q.waiting, q.active} {
			for _, s := range list {
				blocks, inFlight, brokenByPages := s.checkPages(inUse)
				held += blocks
				used += blocks + inFlight
				b |= brokenByPages | s.checkState()
				b = b.unless(1, s.queue == q && s.tenant == q.Name)
			}
		}
		b = b.unless(12, held == q.blocks)
	}
	b = b.unless(1, queued == sc.queued && active == len(sc.active))
	return b.unless(3, used == stats.Used).err()
}

// checkPages adds the sequence's pages to those in use, and returns the blocks that this adds and those being loaded.
func (s *seq) checkPages(inUse []*devicetier.Page) (added, inFlight int, b broken) {
	inFlight = s.kv.held
	for g := range s.kv.chains {
		c := &s.kv.chains[g]
		b = b.unless(8, len(c.keys) == len(s.tokens)/s.layout.PageSize)
		for _, page := range c.pages {
			if page == nil {
				continue
			}
			blocks := page.Blocks()
			inFlight -= len(blocks)
			if other := inUse[blocks[0]]; other != nil {
				b = b.unless(5, other == page && page.Published())
				continue
			}
			inUse[blocks[0]] = page
			added += len(blocks)
		}
	}
	return added, inFlight, b.unless(3, inFlight == 0 || inFlight > 0 && s.state == loading)
}

func (s *seq) checkState() (b broken) {
	state := s.state
	if state == running {
		b = b.unless(4, s.pending() >= 1)
		b = b.unless(4, s.holdsWhatAttentionReads())
		b = b.unless(5, s.sharesOnlyWholePages())
	}
	b = b.unless(6, !s.stepping || state == running || state == ended)
	b = b.unless(6, !s.leaving || s.stepping)
	b = b.unless(7, !s.inHandOff() || state == waiting || state == loading)
	b = b.unless(7, s.handOff != fetchingPages || state == loading)
	b = b.unless(9, s.ownsItsPartialPages())
	b = b.unless(10, !s.layout.HasState() || s.holdsItsSnapshot())
	return b.unless(11, s.unscored() == 0 || s.kv.computed <= s.scoring.done)
}

func (s *seq) holdsWhatAttentionReads() bool {
	end := s.layout.Pages(s.kv.computed)
	for g := range s.kv.chains {
		first := s.layout.FirstPage(g, s.kv.computed)
		pages := s.kv.chains[g].pages
		if first < end && (len(pages) < end || slices.Contains(pages[first:end], nil)) {
			return false
		}
	}
	return true
}

func (s *seq) sharesOnlyWholePages() bool {
	wholePages := s.wholePages()
	for g := range s.kv.chains {
		for i, page := range s.kv.chains[g].pages {
			whole := i < wholePages
			if page != nil && page.Published() != whole && (g == fullGroup || !whole) {
				return false
			}
		}
	}
	return true
}

func (s *seq) ownsItsPartialPages() bool {
	if s.kv.computed%pageSize == 0 {
		return true
	}
	for g := range s.kv.chains {
		if page := s.kv.chains[g].page(s.wholePages()); page == nil || page.Published() {
			return false
		}
	}
	return true
}

func (s *seq) holdsItsSnapshot() bool {
	c := &s.kv.chains[windowGroup]
	pageBlocks := s.layout.PageBlocks(windowGroup)
	held := 0
	for i, page := range c.pages {
		if page != nil {
			held++
		}
		if (page == nil) != (c.blocks[i*pageBlocks] == engine.NoPage) {
			return false
		}
	}
	return held == c.held && held <= mostStatePages && (s.wholePages() == 0 || c.page(s.wholePages()-1) != nil)
}

func TestATransitionFromTheWrongStatePanics(t *testing.T) {
	defer func() {
		if got := recover(); got != "batch: a sequence cannot go from waiting to running" {
			t.Errorf("got %v", got)
		}
	}()
	p := newPrefiller(t, 10)
	p.start(p.add(20, 1))
}

func TestTheMissReasonCountsLossesAndThePrefillNode(t *testing.T) {
	const pages = 4
	inRAM := func(n int) []kvstore.Tier { return slices.Repeat([]kvstore.Tier{kvstore.RAM}, n) }
	for _, c := range []struct {
		found, remote int
		loss          loss
		want          miss.Reason
	}{
		{found: 0, want: miss.Cold},
		{found: pages, want: miss.None},
		{found: pages, loss: pageGone, want: miss.Evicted},
		{found: pages, loss: storeFailed, want: miss.StoreUnavailable},
		{found: 0, remote: 2, want: miss.NewSuffix},
		{found: 0, remote: pages, want: miss.None},
		{found: pages, loss: pageGone, remote: 2, want: miss.Evicted},
		{found: pages, loss: pageGone, remote: pages, want: miss.None},
	} {
		o := origin{remote: inRAM(c.remote)}
		o.found(miss.Prefix{Pages: pages, Matched: c.found, Usable: c.found, Full: make([]kvstore.Presence, pages)}, inRAM(pages))
		if c.loss != noLoss {
			o.lose(1, c.loss)
		}
		if got := o.missReason(pages, pages); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

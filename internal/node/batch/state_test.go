package batch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/devicetier"
	"github.com/terrace-kv/terrace/kvstore/miss"
)

// checkInvariants checks those that state.go lists, by their numbers there.
func (sc *scheduler) checkInvariants() error {
	var broken []error
	check := func(invariant int, holds bool) {
		if !holds {
			broken = append(broken, fmt.Errorf("invariant %d is broken", invariant))
		}
	}
	check(1, slices.IsSortedFunc(sc.waiting, func(a, b *seq) int { return cmp.Compare(a.turn(), b.turn()) }))
	check(1, slices.IsSortedFunc(sc.active, func(a, b *seq) int { return cmp.Compare(a.place.arrival, b.place.arrival) }))
	check(1, len(sc.active) <= sc.limits.Running)

	inUse := map[*devicetier.Page]bool{}
	used := 0
	for i, s := range slices.Concat(sc.waiting, sc.active) {
		check(1, s.state != left && (s.state == waiting) == (i < len(sc.waiting)))
		if s.state == waiting {
			check(2, s.kv.held == 0 && s.kv.computed == 0)
		} else {
			check(2, !s.place.following)
		}
		inFlight := s.kv.held
		for _, c := range s.kv.chains {
			check(8, len(c.keys) == len(s.tokens)/sc.layout.PageSize)
			for _, page := range c.pages {
				if page == nil {
					continue
				}
				inFlight -= len(page.Blocks())
				check(5, page.Published() || !inUse[page])
				if !inUse[page] {
					inUse[page] = true
					used += len(page.Blocks())
				}
			}
		}
		check(3, inFlight == 0 || inFlight > 0 && s.state == loading)
		used += inFlight
		if s.state == running {
			check(4, s.pending() >= 1)
			check(4, s.holdsWhatAttentionReads())
			check(5, s.sharesOnlyWholePages())
		}
		check(6, !s.stepping || s.state == running || s.state == ended)
		check(6, !s.leaving || s.stepping)
		check(7, !s.inHandOff() || s.state == waiting || s.state == loading)
		check(7, s.handOff != fetchingPages || s.state == loading)
		check(9, s.ownsItsPartialPages())
		check(10, !sc.layout.HasState() || s.holdsItsSnapshot())
		check(11, s.unscored() == 0 || s.kv.computed <= s.scoring.done)
	}
	check(3, used == sc.pool.Stats().Used)
	return errors.Join(broken...)
}

func (s *seq) holdsWhatAttentionReads() bool {
	for g := range s.kv.chains {
		for i := s.layout.FirstPage(g, s.kv.computed); i < s.layout.Pages(s.kv.computed); i++ {
			if s.kv.chains[g].page(i) == nil {
				return false
			}
		}
	}
	return true
}

func (s *seq) sharesOnlyWholePages() bool {
	for g, c := range s.kv.chains {
		for i, page := range c.pages {
			whole := i < s.wholePages()
			if page != nil && page.Published() != whole && (g == fullGroup || !whole) {
				return false
			}
		}
	}
	return true
}

func (s *seq) ownsItsPartialPages() bool {
	for g := range s.kv.chains {
		page := s.kv.chains[g].page(s.wholePages())
		if s.kv.computed%pageSize != 0 && (page == nil || page.Published()) {
			return false
		}
	}
	return true
}

func (s *seq) holdsItsSnapshot() bool {
	c := &s.kv.chains[windowGroup]
	held := 0
	for i, page := range c.pages {
		if page != nil {
			held++
		}
		if (page == nil) != (c.blocks[i*s.layout.PageBlocks(windowGroup)] == engine.NoPage) {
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

package devicetier

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/catalog"
)

var parent = kvstore.Key{1}

func keepTail(p *Pool, tokens ...int32) {
	p.KeepTail(p.Alloc(1), Label{Before: parent, Tokens: tokens})
}

func TestClosestFindsTheLongestMatch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(n int) (tokens []int32) {
		for range n {
			tokens = append(tokens, random.Int32N(3))
		}
		return tokens
	}
	p := New(40)
	for range 2000 {
		before := kvstore.Key{byte(random.IntN(2))}
		label := Label{Before: before, Tokens: draw(1 + random.IntN(6))}
		if len(label.Tokens) == 6 {
			p.Release(p.PublishAs(p.Alloc(1), before.Next(label.Tokens), label))
		} else {
			p.KeepTail(p.Alloc(1), label)
		}

		tokens := draw(5)
		want := 0
		for _, page := range p.byID {
			if page.label.Before == before {
				want = max(want, CommonPrefix(page.Tokens(), tokens))
			}
		}
		page, got := p.Closest(before, tokens)
		if got != want || got > 0 && (p.byID[page.id] != page || !slices.Equal(page.Tokens()[:got], tokens[:got])) {
			t.Fatalf("%v matched %d tokens, want %d", tokens, got, want)
		}
		if page != nil && random.IntN(4) == 0 {
			p.Release(p.Take(page))
		}
		if s := p.Stats(); s.Free+s.Cached != 40 || s.Pages != s.Cached {
			t.Fatalf("the counts are %+v", s)
		}
	}
}

func TestEveryDistinctStateTailIsKeptAndFoundOnlyWhole(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	draw := func(n int) (tokens []int32) {
		for range n {
			tokens = append(tokens, random.Int32N(3))
		}
		return tokens
	}
	p := New(200)
	var kept [][]int32
	for range 150 {
		tail := draw(2 + random.IntN(4))
		p.KeepTail(p.Alloc(1), Label{Before: parent, Tokens: tail, State: true})
		if !slices.ContainsFunc(kept, func(other []int32) bool { return slices.Equal(other, tail) }) {
			kept = append(kept, tail)
		}

		tokens := draw(random.IntN(7))
		var want, got []int32
		for _, other := range kept {
			if len(other) > len(want) && CommonPrefix(other, tokens) == len(other) {
				want = other
			}
		}
		if page := p.LongestWithin(parent, tokens); page != nil {
			got = page.Tokens()
		}
		if !slices.Equal(got, want) || p.Stats().Pages != len(kept) {
			t.Fatalf("%v matched %v, want %v, among %d pages of %d", tokens, got, want, p.Stats().Pages, len(kept))
		}
	}
}

func TestATailIsKeptOnlyIfNoOtherPageHasItsTokens(t *testing.T) {
	p := New(8)
	for _, c := range []struct {
		tokens []int32
		pages  int
	}{{[]int32{1, 2}, 1}, {[]int32{1, 2}, 1}, {[]int32{1}, 1}, {[]int32{1, 2, 3}, 1}, {[]int32{1, 4}, 2}} {
		keepTail(p, c.tokens...)
		if got := p.Stats().Pages; got != c.pages {
			t.Errorf("after %v there are %d pages, want %d", c.tokens, got, c.pages)
		}
	}
}

func TestTailsDisplaceOnlyTheirShareOfWholePages(t *testing.T) {
	const blocks = 64
	p := New(blocks)
	for i := range byte(blocks) {
		p.Release(p.Publish(p.Alloc(1), kvstore.Key{2, i}))
	}
	for i := range int32(1000) {
		keepTail(p, i)
	}
	if got, want := len(p.byKey), blocks-blocks/tailShare-1; got != want {
		t.Errorf("%d whole pages are left, want %d", got, want)
	}
	if _, common := p.Closest(parent, []int32{999}); common != 1 {
		t.Error("the newest tail is gone")
	}
	for i := range byte(blocks) {
		p.Release(p.Publish(p.Alloc(1), kvstore.Key{3, i}))
	}
	if len(p.siblings) > 0 {
		t.Error("old tails outlast newer whole pages")
	}
}

func TestABorrowedTailStaysUntilItsCopyEnds(t *testing.T) {
	p := New(2)
	keepTail(p, 1, 2)
	source, _ := p.Closest(parent, []int32{1})
	p.Borrow(source)
	keepTail(p, 1, 2, 3) // which would replace it
	if p.Alloc(2) != nil || (Catalog{Pool: p}).Evict(source.id, false) != catalog.Busy {
		t.Fatal("its block was given away")
	}
	p.Unpin(source)
	if p.Alloc(2) == nil {
		t.Error("it stayed")
	}
}

func TestATailsIDSaysNothingOfItsTokens(t *testing.T) {
	var ids []kvstore.ID
	for range 2 {
		p := New(1)
		keepTail(p, 1, 2)
		listed, _ := Catalog{Pool: p}.Scan(nil, 0, 10)
		if len(listed) != 1 || listed[0].TailTokens != 2 {
			t.Fatalf("listed %+v", listed)
		}
		ids = append(ids, listed[0].ID)
	}
	if ids[0] == ids[1] {
		t.Error("equal tails have equal ids")
	}
}

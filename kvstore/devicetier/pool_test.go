package devicetier

import (
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/kvstore"
)

func TestEvictsInOrderOfRelease(t *testing.T) {
	p := New(6)
	var pages []*Page
	for i := range byte(3) {
		pages = append(pages, p.Publish(p.Alloc(2), kvstore.Key{i}))
	}
	if p.Alloc(1) != nil {
		t.Fatal("allocated from a pool that is all in use")
	}
	for _, page := range slices.Backward(pages) {
		p.Release(page)
	}
	p.Alloc(3)
	if !p.Has(kvstore.Key{0}) || p.Has(kvstore.Key{1}) || p.Has(kvstore.Key{2}) {
		t.Error("the root should outlast its leaves")
	}
	if got, want := p.Stats(), (Stats{Free: 1, Cached: 2, Used: 3, Pages: 1, Evictions: 2}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestFirstWriterWinsAndPinsHoldBytes(t *testing.T) {
	p := New(2)
	first := p.Publish(p.Alloc(1), kvstore.Key{1})
	if p.Publish(p.Alloc(1), kvstore.Key{1}) != first {
		t.Fatal("the second writer replaced the page")
	}
	p.Pin(first)
	p.Release(first)
	p.Release(first)
	if p.Alloc(2) != nil || p.Stats().Draining != 1 {
		t.Fatalf("a pinned page was given away: %+v", p.Stats())
	}
	if p.Unpin(first); p.Alloc(2) == nil {
		t.Error("an unpinned page stayed")
	}
}

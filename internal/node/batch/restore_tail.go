package batch

import (
	"context"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/miss"
)

// A tail (tails.go) reaches a request in one of two ways. It is copied on the device, or
// it crosses the store as transient pages, which stay in RAM for the length of a lease.
// A hand-off uses the store both ways: the decode node lends the prefill node the tail
// that it has, and the prefill node leaves it the tail of the whole prompt.

// peekTail returns what the device has of the tail after so many whole pages.
func (r *request) peekTail(pages int) (tail miss.Tail) {
	r.loop.read(func() { tail = r.loop.mu.sched.tailOf(r.seq, pages).Tail })
	return tail
}

// copyTail follows load, and adds what the device has of the tail. The copies are
// complete on return, so no step can overtake them.
func (r *request) copyTail() miss.Tail {
	l, s := r.loop, r.seq
	sc := &l.mu.sched
	var tail miss.Tail
	var copies []pageCopy
	l.update(func() {
		tail, copies = sc.beginTail(s)
		if len(copies) == 0 {
			sc.endTail(s, nil, tail.Tokens)
		}
	})
	if len(copies) == 0 {
		return tail
	}
	// A device that hangs here would never reach a step, so the watchdog covers this too.
	_, err := l.watch(func() error { return l.copyPages(copies) })
	if err != nil {
		tail = miss.Tail{Wanted: tail.Wanted}
	}
	l.update(func() { sc.endTail(s, copies, tail.Tokens) })
	return tail
}

func (l *Loop) copyPages(copies []pageCopy) error {
	for _, c := range copies {
		for i, block := range c.from.Blocks() {
			l.copies.Copy(l.span(c.to.Blocks()[i]), l.span(block))
		}
	}
	return l.copies.Record().Wait()
}

// fetchTail follows a load of the whole pages before a position. It fetches the tail that
// another node has left for that position, and reports whether it came.
func (r *request) fetchTail(ctx context.Context, end int) bool {
	l, s := r.loop, r.seq
	index := end / s.layout.PageSize
	var wants []want
	for g, key := range s.tailKeys(end) {
		wants = append(wants, want{group: g, index: index, key: key, private: true})
	}
	l.update(func() { l.mu.sched.releaseFrom(s, index) })
	if !r.fetch(ctx, wants) {
		return false
	}
	r.advance(end)
	return true
}

// lendTail puts the device's tail after so many whole pages in this host's store, until
// ctx ends. It returns the position at which that tail ends, or zero if it lent none.
func (r *request) lendTail(ctx context.Context, pages int) int {
	l, s := r.loop, r.seq
	pool := l.mu.sched.pool
	var m tailMatch
	l.update(func() {
		m = l.mu.sched.tailOf(s, pages)
		if m.changing { // its bytes would not match their checksum
			m = tailMatch{}
		}
		for _, source := range m.sources {
			pool.Borrow(source)
		}
	})
	if m.Tokens == 0 {
		return 0
	}
	defer l.update(func() {
		for _, source := range m.sources {
			pool.Unpin(source)
		}
	})
	end := pages*s.layout.PageSize + m.Tokens
	if l.metrics.failed(l.config.Store.Lease(ctx, s.tailKeys(end))) != nil {
		return 0
	}
	lent := s.transientPages(end)
	for g, source := range m.sources {
		lent[g].Data = l.memory(l.stores, g, source)
		lent[g].Model = l.modelOf(g)
	}
	stored, err := l.config.Store.Put(ctx, lent)
	l.metrics.wrote(stored, err)
	if err != nil {
		return 0
	}
	return end
}

// loadLentTail is copyTail for a prefill that has loaded so many tokens. It takes the
// decode node's tail if that is longer than its own.
func (r *request) loadLentTail(ctx context.Context, loaded int) (tokens int) {
	s := r.seq
	size := s.layout.PageSize
	lent := r.lentTokens - loaded
	if lent < size && r.lentTokens < len(s.tokens) && lent > r.peekTail(loaded/size).Tokens {
		if r.hasPeers { // the view learns which store has it
			_, _ = s.stores.Lookup(ctx, s.tailKeys(r.lentTokens), nil, 0)
		}
		if r.fetchTail(ctx, r.lentTokens) {
			return lent
		}
	}
	return r.copyTail().Tokens
}

// tailKeys names, for each group, the partial page that ends at a position. There is none
// at the end of a whole page.
func (s *seq) tailKeys(end int) (keys []kvstore.Key) {
	index := end / s.layout.PageSize
	tokens := s.tokens[index*s.layout.PageSize : end]
	if len(tokens) == 0 {
		return nil
	}
	for g := range s.kv.chains {
		keys = append(keys, s.kv.chains[g].before(index).Next(tokens))
	}
	return keys
}

// transientPages describes the pages of tailKeys to the store, without their bytes.
func (s *seq) transientPages(end int) (pages []kvstore.Page) {
	index := end / s.layout.PageSize
	for g, key := range s.tailKeys(end) {
		pages = append(pages, kvstore.Page{
			Key:       key,
			Parent:    s.fullKeyBefore(index),
			Depth:     index,
			Window:    g == windowGroup,
			Transient: true,
			Tenant:    s.tenant,
		})
	}
	return pages
}

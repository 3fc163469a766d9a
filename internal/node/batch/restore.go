package batch

import (
	"context"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/tracing"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/devicetier"
	"github.com/terrace-kv/terrace/kvstore/miss"
	"github.com/terrace-kv/terrace/transfer"
)

// lookUp looks for the request's pages on the device and in the stores. It returns
// the length of the usable prefix in tokens, with its tail, and whether this host's store answered.
func (r *request) lookUp(ctx context.Context) (usable int, storeUp bool) {
	ctx, span := tracing.Start(ctx, "lookup")
	defer span.End()
	l, s := r.loop, r.seq
	n := s.reusable()
	prefix := miss.Prefix{Pages: n, WindowPages: windowPages(s.layout)}
	var window []kvstore.Key
	if s.hasWindow() {
		window = s.reusableKeys(windowGroup)
	}
	presence, err := s.stores.Lookup(ctx, s.reusableKeys(fullGroup), window, prefix.WindowPages)
	storeUp = l.metrics.failed(err) == nil

	r.inStore = nil
	if storeUp {
		for g := range s.kv.chains {
			r.inStore = append(r.inStore, presence[g*n:][:n])
		}
		prefix.Full = r.inStore[fullGroup]
		prefix.Window = r.inStore[len(r.inStore)-1]
	}
	r.tiers = make([][]kvstore.Tier, windowGroup+1)
	l.update(func() {
		for g := range s.kv.chains {
			r.tiers[g] = make([]kvstore.Tier, n)
			for i, key := range s.reusableKeys(g) {
				r.tiers[g][i] = presence[g*n+i].Tier
				if l.mu.sched.pool.Has(key) {
					r.tiers[g][i] = kvstore.Device
				}
			}
		}
		prefix.Matched, prefix.Usable = r.match()
		prefix.Tail = l.mu.sched.tailOf(s, prefix.Usable).Tail
		usable = prefix.Usable*s.layout.PageSize + prefix.Tail.Tokens
		s.kv.checkpoints.Add(prefix.Matched) // others may fork here too
		l.mu.sched.found(s, usable)
	})
	r.origin.found(prefix, r.tiers[fullGroup])
	if span.IsRecording() {
		span.SetAttributes(r.foundAttributes(usable)...)
	}
	if !storeUp && ctx.Err() == nil {
		tracing.Fail(span, "the store does not answer")
	}
	return usable, storeUp
}

func (r *request) match() (matched, usable int) {
	return kvstore.Match(r.tiers[fullGroup], r.tiers[windowGroup], windowPages(r.seq.layout))
}

// load brings the whole pages of the longest usable prefix that lookUp saw onto the
// device, or fewer if some have gone. It returns the number of their tokens.
func (r *request) load(ctx context.Context) int {
	ctx, span := tracing.Start(ctx, "load")
	defer span.End()
	loaded := r.loadWholePages(ctx)
	if span.IsRecording() {
		span.SetAttributes(r.foundAttributes(loaded)...)
	}
	r.origin.lose(loaded/r.seq.layout.PageSize, pageGone)
	return loaded
}

func (r *request) loadWholePages(ctx context.Context) (tokens int) {
	l, s := r.loop, r.seq
	size := s.layout.PageSize
	l.read(func() { tokens = s.kv.computed })
	for {
		_, usable := r.match()
		if usable*size <= tokens {
			return tokens
		}
		var wants []want
		l.read(func() {
			for g := range s.kv.chains {
				wants = append(wants, s.lacks(g, s.firstNeeded(g, usable), usable)...)
			}
		})
		if r.fetch(ctx, wants) {
			r.advance(usable * size)
			return usable * size
		}
		// Give back the window that was not enough, to make room for another.
		l.update(func() { l.mu.sched.releaseWindowFrom(s, s.wholePages()) })
	}
}

func (r *request) advance(tokens int) {
	r.loop.update(func() {
		r.seq.kv.computed = tokens
		r.loop.mu.sched.slideWindow(r.seq)
	})
}

// want is a page that the request should hold.
type want struct {
	group, index int
	key          kvstore.Key
	// private is set for a partial page, which the request goes on to fill.
	private bool
	// page is the memory that it is read into.
	page *devicetier.Page
}

// lacks lists the pages of a range that the sequence does not hold.
func (s *seq) lacks(group, from, to int) (wants []want) {
	c := &s.kv.chains[group]
	for i := from; i < to; i++ {
		if c.page(i) == nil {
			wants = append(wants, want{group: group, index: i, key: c.keys[i]})
		}
	}
	return wants
}

// fetch gets pages from the device or the stores, and reports whether all came.
func (r *request) fetch(ctx context.Context, wants []want) (complete bool) {
	var reads, noRoom []want
	r.loop.update(func() { reads, noRoom = r.loop.mu.sched.reserve(r.seq, wants) })
	for _, w := range noRoom {
		r.giveUp(w, pageGone)
	}
	allRead := len(reads) == 0 || r.readPages(ctx, reads)
	return allRead && len(noRoom) == 0
}

// reserve gives s the wanted pages that the device has, and finds memory for the others.
func (sc *scheduler) reserve(s *seq, wants []want) (reads, noRoom []want) {
	// Shared pages go first, or making room for the others could evict them.
	for _, w := range wants {
		if sc.pool.Has(w.key) {
			s.put(w.group, w.index, sc.pool.Acquire(w.key))
		}
	}
	for _, w := range wants {
		if s.kv.chains[w.group].page(w.index) != nil {
			continue
		}
		w.page = sc.alloc(w.group)
		if w.page == nil {
			noRoom = append(noRoom, w)
			continue
		}
		s.kv.held += len(w.page.Blocks())
		reads = append(reads, w)
	}
	return reads, noRoom
}

// readPages fills reserved pages from the stores, and reports whether all came.
// A page joins the sequence only when its bytes are complete.
func (r *request) readPages(ctx context.Context, reads []want) (complete bool) {
	l, s := r.loop, r.seq
	keys := make([]kvstore.Key, len(reads))
	memory := make([]transfer.Page, len(reads))
	for i, w := range reads {
		keys[i] = w.key
		memory[i] = l.memory(l.loads, w.group, w.page)
	}
	begun := time.Now()
	tiers, err := s.stores.Get(ctx, keys, memory)
	took := time.Since(begun)
	l.metrics.loaded(tiers, err)
	complete = !slices.Contains(tiers, kvstore.None)
	why := pageGone
	if err != nil {
		why = storeFailed
	}

	l.update(func() {
		if complete {
			cost := &l.mu.costs.load
			if slices.Contains(tiers, kvstore.Peer) {
				cost = &l.mu.costs.peerLoad
			}
			cost.add(took, len(reads)*s.layout.PageSize)
		}
		pool := l.mu.sched.pool
		for i, w := range reads {
			s.kv.held -= len(w.page.Blocks())
			switch {
			case tiers[i] == kvstore.None:
				pool.Release(w.page)
				r.giveUp(w, why)
			case w.private:
				s.put(w.group, w.index, w.page)
			default:
				s.put(w.group, w.index, pool.PublishAs(w.page, w.key, s.label(w.group, w.index)))
			}
		}
	})
	return complete
}

// giveUp notes that a page cannot be had, so that the next match does without it.
func (r *request) giveUp(w want, why loss) {
	if !w.private {
		r.tiers[w.group][w.index] = kvstore.None
	}
	if w.group == fullGroup {
		r.origin.lose(w.index, why)
	}
}

package batch

import (
	"context"
	"sync/atomic"

	"github.com/terrace-kv/terrace/internal/cluster/tracing"
	"github.com/terrace-kv/terrace/kvstore/miss"
)

// maxPrefills is how often a request asks for a remote prefill before this node
// computes the rest itself.
const maxPrefills = 2

// Prefiller has a prefill node make a prompt's pages.
type Prefiller interface {
	// Begin asks for a prefill.
	Begin(Need) error
	// Next waits for its progress, and names the store that it writes to. Empty is this
	// host's. A prefill that has failed is simply Done. If the request ends
	// meanwhile, Generate returns without waiting for Next.
	Next() (progress Progress, store string, err error)
}

// Need is what a decode node knows when it asks for a prefill.
type Need struct {
	// HeldTokens is the prefix that is on its device, and CachedTokens the one that it can load.
	HeldTokens, CachedTokens int
	// LentTokens, if not zero, is the position at which a tail ends that it has put in its
	// store for the prefill node.
	LentTokens int
	// FailedStores are other hosts' stores that it has been unable to read.
	FailedStores []string
}

// gather brings as much of the prompt as it can onto the device, with a prefill
// node's help where enough is missing. It ends with the sequence loading.
func (r *request) gather(ctx context.Context, caller Caller) (Hit, error) {
	size := r.seq.layout.PageSize
	cached, storeUp := r.lookUp(ctx)
	prefills := 0
	if r.seq.scoring != nil { // a prefill node computes no logits
		caller.RemotePrefillMin = 0
	}
	wantsPrefill := func() bool {
		canHandOff := caller.RemotePrefillMin > 0 && (storeUp || r.hasPeers) && prefills < maxPrefills
		// This node computes the last token in any case.
		return canHandOff && r.promptTokens-cached >= max(caller.RemotePrefillMin, 2)
	}
	for {
		// A prefill node starts at once, whether or not there is room here yet.
		if wantsPrefill() {
			prefills++
			r.origin.freeze()
			r.loop.update(r.seq.beginHandOff)
			// The few tokens that a cold prompt shares with others are not worth a page's trip.
			lend := storeUp && prefills == 1 && r.origin.prefix.Reason() != miss.Cold
			done, err := r.followPrefill(ctx, caller.Prefiller, cached, lend)
			if err != nil {
				return Hit{}, err
			}
			if prefills == 1 { // a second would count the first one's work as well
				r.origin.remote = done.Reused
				r.origin.remoteTail = done.ReusedTail
			}
			// The prefill's pages may have gone again, so look before relying on them.
			_, storeUp = r.lookUp(ctx)
			r.loop.update(r.seq.endHandOff)
		}
		if err := r.awaitAdmission(ctx); err != nil {
			return Hit{}, err
		}
		loaded := r.load(ctx)
		allButLast := len(r.seq.tokens) - 1
		if prefills > 0 && loaded == r.seq.reusable()*size && r.fetchTail(ctx, allButLast) {
			return r.hit(allButLast, miss.Tail{}, true), nil
		}
		cached = loaded + r.peekTail(loaded/size).Tokens
		if !wantsPrefill() {
			return r.hit(loaded, r.copyTail(), prefills > 0), nil
		}
	}
}

// followPrefill asks for a prefill, and loads its pages as they appear. It returns
// the last report. With lend, it offers the prefill node the device's tail.
func (r *request) followPrefill(ctx context.Context, prefiller Prefiller, cached int, lend bool) (Progress, error) {
	ctx, span := tracing.Start(ctx, "queue", tracing.WaitsFor.String("prefill_node"))
	defer span.End()
	stores := r.seq.stores
	need := Need{HeldTokens: r.heldTokens(), CachedTokens: cached, FailedStores: stores.Failed()}
	if lend {
		lease, endLease := context.WithCancel(ctx)
		defer endLease()
		need.LentTokens = r.lendTail(lease, cached/r.seq.layout.PageSize)
	}
	if err := prefiller.Begin(need); err != nil {
		return Progress{}, err
	}
	stored := cached
	for {
		r.prefetch(ctx, stored)
		progress, store, err := r.awaitProgress(ctx, prefiller)
		if err != nil {
			return Progress{}, err
		}
		if r.loop.config.Peer != nil {
			stores.Expect(store)
		}
		if progress.Done {
			return progress, nil
		}
		stored = progress.StoredTokens
	}
}

// awaitProgress is Prefiller.Next, for a request that may lose its place in the queue meanwhile.
func (r *request) awaitProgress(ctx context.Context, prefiller Prefiller) (Progress, string, error) {
	var progress Progress
	var store string
	var failure error
	var answered atomic.Bool
	go func() {
		progress, store, failure = prefiller.Next()
		answered.Store(true)
		signal(r.seq.wake)
	}()
	if err := r.wait(ctx, answered.Load); err != nil {
		return Progress{}, "", err
	}
	return progress, store, failure
}

// prefetch loads the full pages of this many leading tokens, while the prefill
// node works on the rest. It does nothing for a request that has no room.
func (r *request) prefetch(ctx context.Context, tokens int) {
	s := r.seq
	var hasRoom bool
	var wants []want
	r.loop.update(func() {
		hasRoom = s.state == loading
		if hasRoom {
			s.beginFetch()
			wants = s.lacks(fullGroup, 0, min(tokens/s.layout.PageSize, s.reusable()))
		}
	})
	if hasRoom {
		r.fetch(ctx, wants)
		r.loop.update(s.endFetch)
	}
}

// heldTokens returns the number of leading tokens whose full pages the request holds.
func (r *request) heldTokens() int {
	r.loop.mu.Lock()
	defer r.loop.mu.Unlock()
	s := r.seq
	pages := 0
	for pages < s.reusable() && s.kv.chains[fullGroup].page(pages) != nil {
		pages++
	}
	return pages * s.layout.PageSize
}

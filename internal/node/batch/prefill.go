package batch

import (
	"context"
	"fmt"

	"github.com/terrace-kv/terrace/kvstore"
)

// StoreError is why a prefill cannot use this host's store. Another node may do better.
type StoreError string

func (e StoreError) Error() string { return string(e) }

// Redacted implements redact.Redacter.
func (e StoreError) Redacted() string { return "its store does not answer" }

// Progress is how far a prefill has come.
type Progress struct {
	// StoredTokens is the number of leading tokens whose pages are in the store.
	StoredTokens int
	// Done is set when all are, or when the store has refused a page, which makes
	// the later ones useless to the decode node.
	Done bool
	// Reused has the tier of each leading page that was cached already, and ReusedTail counts
	// the tokens after them that came from a device. They and Delays come with Done.
	Reused     []kvstore.Tier
	ReusedTail int
	Delays     Delays
}

// Prefill puts the KV of all but the prompt's last token in the store, and reports its
// progress. The store keeps those pages until ctx ends, which may be after Prefill returns.
func (l *Loop) Prefill(ctx context.Context, job Job, report func(Progress) error) error {
	job.Sampling = nil
	r, err := l.submit(job)
	if err != nil {
		return err
	}
	defer r.close()
	return r.prefill(ctx, report)
}

func (r *request) prefill(ctx context.Context, report func(Progress) error) error {
	// Leasing before the wait also keeps the cached prefix from eviction.
	if err := r.lease(ctx); err != nil {
		return StoreError(fmt.Sprintf("lease pages in the store: %v", err))
	}
	if err := r.awaitLeader(ctx); err != nil {
		return err
	}
	if _, storeUp := r.lookUp(ctx); !storeUp {
		return StoreError("the store does not answer")
	}
	if err := r.awaitAdmission(ctx); err != nil {
		return err
	}
	loaded := r.load(ctx)
	tail := r.loadLentTail(ctx, loaded)
	r.start()
	defer r.traceRun(ctx, new(run))

	var p Progress
	for !p.Done {
		var stored int
		err := r.awaitNews(ctx, func() bool {
			stored, p.Done = r.seq.storedTokens()
			return p.Done || stored > p.StoredTokens
		})
		if err != nil {
			return err
		}
		p.StoredTokens = max(p.StoredTokens, stored)
		if p.Done {
			p.Reused = r.origin.tiers
			if len(p.Reused)*r.seq.layout.PageSize == loaded {
				p.ReusedTail = tail
			}
			p.Delays = r.delays()
		}
		if err := report(p); err != nil {
			return err
		}
	}
	return nil
}

// lease asks the store to keep the pages that the decode node will need, until ctx ends.
func (r *request) lease(ctx context.Context) error {
	s := r.seq
	var keys []kvstore.Key
	for g := range s.kv.chains {
		keys = append(keys, s.reusableKeys(g)[s.firstToStore(g, s.reusable()):]...)
	}
	keys = append(keys, s.tailKeys(len(s.tokens)-1)...)
	return r.loop.metrics.failed(r.loop.config.Store.Lease(ctx, keys))
}

// storedTokens returns a prefill's Progress.StoredTokens and Progress.Done.
func (s *seq) storedTokens() (tokens int, done bool) {
	if s.outbox.lost {
		return 0, true
	}
	pages := s.wholePages()
	done = s.state == ended && s.err == nil
	for _, w := range s.outbox.writes {
		if !w.meta.Window {
			pages = min(pages, w.meta.Depth)
		}
		if !w.optional {
			done = false
		}
	}
	return pages * s.layout.PageSize, done
}

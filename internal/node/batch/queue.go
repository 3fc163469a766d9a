package batch

import (
	"context"
	"sync"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/tracing"
	"github.com/terrace-kv/terrace/kvstore"
)

// awaitLeader waits for as long as another request is making pages that this one will share.
func (r *request) awaitLeader(ctx context.Context) error {
	begun := time.Now()
	followed := false
	err := r.waitInQueue(ctx, func() bool {
		followed = followed || r.seq.place.following
		return !r.seq.place.following
	})
	if followed {
		tracing.Record(ctx, "queue", begun, time.Now(), tracing.WaitsFor.String("shared_prefix"))
	}
	return err
}

func (r *request) waitInQueue(ctx context.Context, ready func() bool) error {
	begun := time.Now()
	err := r.wait(ctx, ready)
	r.queued += time.Since(begun)
	return err
}

// awaitAdmission follows a lookUp, and waits until the request's pages fit on the
// device. If they don't at once, it fetches them ahead meanwhile, and looks again after.
func (r *request) awaitAdmission(ctx context.Context) error {
	var atOnce bool
	r.loop.read(func() { atOnce = r.seq.state != waiting })
	var distant []kvstore.Key
	if !atOnce {
		distant = r.distantPages()
	}
	waiting, span := tracing.Start(ctx, "queue", tracing.WaitsFor.String("room"))
	err := r.waitForRoom(waiting, distant)
	span.End()
	if err != nil {
		return err
	}
	r.admittedAt = time.Now()
	if !atOnce {
		r.lookUp(ctx)
	}
	return nil
}

// distantPages names the usable full pages that are on a disk or on another host.
func (r *request) distantPages() (keys []kvstore.Key) {
	_, usable := r.match()
	for i, tier := range r.tiers[fullGroup][:usable] {
		if tier == kvstore.Disk || tier == kvstore.Peer {
			keys = append(keys, r.seq.kv.chains[fullGroup].keys[i])
		}
	}
	return keys
}

// waitForRoom waits until the request is admitted. It fetches pages ahead whenever the scheduler lets it.
func (r *request) waitForRoom(ctx context.Context, keys []kvstore.Key) error {
	l, s := r.loop, r.seq
	if len(keys) > 0 {
		l.apply(func() { s.place.wantsFetch = s.state == waiting })
	}
	stop := func() {}
	for fetching := false; ; fetching = !fetching {
		var admitted bool
		err := r.waitInQueue(ctx, func() bool {
			admitted = s.state != waiting
			return admitted || l.mu.sched.fetches(s) != fetching
		})
		stop()
		switch {
		case err != nil || admitted:
			return err
		case fetching:
			r.dropCopies()
		default:
			stop = r.fetchAhead(ctx, keys)
		}
	}
}

// fetchAhead brings pages into the RAM of this host's store, in the background,
// and returns a function that stops that.
func (r *request) fetchAhead(ctx context.Context, keys []kvstore.Key) (stop func()) {
	s := r.seq
	r.dropCopies()
	keep, drop := context.WithCancel(ctx)
	r.dropCopies = drop
	ctx, cancel := context.WithCancel(ctx)
	var fetcher sync.WaitGroup
	fetcher.Go(func() {
		fetched := s.stores.FetchAhead(ctx, keep, keys, s.layout.PageBytes(fullGroup), s.tenant)
		r.loop.metrics.fetchedAhead.Add(float64(fetched))
	})
	return func() {
		cancel()
		fetcher.Wait()
	}
}

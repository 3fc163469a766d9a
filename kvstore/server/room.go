package server

import (
	"time"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/index"
)

const (
	// patience is how long a page waits for RAM. Clients give up after four times
	// as long. It is also how long writers wait for a disk that has yet to catch up.
	patience = 500 * time.Millisecond
	// transientLife is the lease that a transient page gets if it has none.
	transientLife = 10 * time.Second
)

// purpose is what RAM is wanted for.
type purpose bool

const (
	forLoad  purpose = true
	forWrite purpose = false
)

// behind reports, under the lock, whether new pages have outrun the disk. RAM then
// gives up unwritten leaves instead of making writers wait.
func (t *tiers) behind() bool {
	return !t.waitingSince.IsZero() && time.Since(t.waitingSince) >= patience
}

// reserve sets RAM aside for a page, waiting for it until the deadline. A load
// outranks pages that wait for the disk. The result, unless nil, counts as copying.
func (t *tiers) reserve(p index.Page, why purpose, deadline time.Time) (r *index.Reservation) {
	for {
		var freed chan struct{}
		left := time.Until(deadline)
		t.update(func(x *index.Index) {
			r = x.Reserve(p, why == forLoad || left <= 0 || t.behind())
			if r != nil {
				t.copying++
				return
			}
			if waiting, _ := x.Backlog(); why == forWrite && waiting+int64(t.writing) > 0 && t.waitingSince.IsZero() {
				t.waitingSince = time.Now()
			}
			// With nothing else to drop, a page that nobody waits for is the leaf.
			if left > 0 && x.WorthWaiting(p, t.copying+t.writing > 0) && (why == forLoad || !t.behind() || x.Leased(p.ID)) {
				if t.freed == nil {
					t.freed = make(chan struct{})
				}
				freed = t.freed
				return
			}
			// Waiting is of no use, so hinted pages make room if nothing else can.
			r = x.Reserve(p, true)
			if r != nil {
				t.copying++
			}
		})
		if freed == nil {
			return r
		}
		select {
		case <-freed:
		case <-time.After(left):
		}
	}
}

// finish ends a client's reservation, under the lock.
func (t *tiers) finish(p index.Page, r *index.Reservation, filled bool) {
	t.copying--
	if !filled {
		t.index.Abort(r)
		return
	}
	if p.Transient && !t.index.Leased(p.ID) {
		ids := []kvstore.ID{p.ID}
		t.index.Lease(ids)
		time.AfterFunc(transientLife, func() { t.release(func(x *index.Index) { x.Unlease(ids) }) })
	}
	t.index.Publish(r)
}

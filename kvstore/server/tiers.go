package server

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/terrace-kv/terrace/internal/store/disk"
	"github.com/terrace-kv/terrace/internal/store/index"
	"github.com/terrace-kv/terrace/internal/store/space"
	"github.com/terrace-kv/terrace/internal/transport"
	"github.com/terrace-kv/terrace/kvstore"
)

const (
	// patience is how long a page waits for RAM before pages that the disk has
	// yet to take are dropped for it. Clients give up after four times as long.
	patience = 500 * time.Millisecond
	// transientLife is the lease that a transient page gets if it has none.
	transientLife = 10 * time.Second
)

// tiers puts the index under a lock, and joins it to the arena and the disk.
type tiers struct {
	arena   []byte
	disk    *diskTier // nil without one
	metrics *metrics

	mu      sync.Mutex
	index   *index.Index
	loads   map[kvstore.Key]*load
	copying int           // pins and reservations that will end soon
	freed   chan struct{} // if not nil, closed when any of those ends
}

func openTiers(folder *disk.Folder, arena *os.File, c Config) (t *tiers, err error) {
	if c.DiskBytes, err = diskBudget(folder, c.DiskBytes); err != nil {
		return nil, err
	}
	t = &tiers{index: index.New(c.RAMBytes, c.DiskBytes), loads: map[kvstore.Key]*load{}}
	if t.arena, err = transport.Map(arena); err != nil {
		return nil, err
	}
	if c.DiskBytes > 0 {
		if t.disk, err = openDisk(folder, t.index, c.DiskBytes); err != nil {
			transport.Unmap(t.arena)
			return nil, err
		}
	}
	t.metrics = newMetrics(c.Metrics, t)
	if t.disk != nil {
		go t.writeBack()
	}
	return t, nil
}

func (t *tiers) close(ctx context.Context) error {
	defer transport.Unmap(t.arena)
	if t.disk == nil {
		return nil
	}
	t.flush(ctx)
	return t.disk.close()
}

func (t *tiers) names() []kvstore.Tier {
	if t.disk == nil {
		return []kvstore.Tier{kvstore.RAM}
	}
	return []kvstore.Tier{kvstore.RAM, kvstore.Disk}
}

func (t *tiers) stats(tier kvstore.Tier) index.Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.index.Stats(tier)
}

// update changes the index, and wakes the disk's writer if that gave it work.
func (t *tiers) update(change func(*index.Index)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.index.Advance(time.Now().UnixNano())
	change(t.index)
	if waiting, _ := t.index.Backlog(); t.disk != nil && (waiting > 0 || t.index.Stale()) {
		select {
		case t.disk.wake <- struct{}{}:
		default:
		}
	}
}

// release is an update that may have made room.
func (t *tiers) release(change func(*index.Index)) {
	t.update(func(x *index.Index) {
		change(x)
		if t.freed != nil {
			close(t.freed)
			t.freed = nil
		}
	})
}

// reserve sets RAM aside for a page, waiting for it until the deadline. The
// result, unless nil, must go to finish.
func (t *tiers) reserve(p index.Page, deadline time.Time) (r *index.Reservation) {
	for {
		var freed chan struct{}
		left := time.Until(deadline)
		t.update(func(x *index.Index) {
			if r = x.Reserve(p, left <= 0); r != nil {
				t.copying++
			} else if left > 0 && x.WorthWaiting(p, t.copying > 0) {
				if t.freed == nil {
					t.freed = make(chan struct{})
				}
				freed = t.freed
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
	if keys := []kvstore.Key{p.Key}; p.Transient && !t.index.Leased(p.Key) {
		t.index.Lease(keys)
		time.AfterFunc(transientLife, func() { t.release(func(x *index.Index) { x.Unlease(keys) }) })
	}
	t.index.Publish(r)
}

// memory returns the first size bytes of runs in the arena.
func (t *tiers) memory(runs []space.Run, size int64) [][]byte {
	parts := make([][]byte, len(runs))
	for i, run := range runs {
		parts[i] = t.arena[run.Start:][:min(run.Len, size)]
		size -= run.Len
	}
	return parts
}

func (t *tiers) checksum(key kvstore.Key, runs []space.Run, size int64) uint64 {
	h := transport.NewChecksum(key)
	for _, part := range t.memory(runs, size) {
		_, _ = h.Write(part)
	}
	return h.Sum64()
}

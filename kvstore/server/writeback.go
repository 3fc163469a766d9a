package server

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/terrace-kv/terrace/internal/store/index"
	"github.com/terrace-kv/terrace/internal/store/space"
)

const (
	// A round of writes shares two syncs. It pins its pages, so it also takes
	// no more than a quarter of the RAM tier.
	roundBytes  = 64 << 20
	diskWriters = 4
	// Recency is saved this long after it changes, recencyRecords at a time.
	recencyDelay   = 30 * time.Second
	recencyRecords = 1 << 14
)

// writeBack copies pages to the disk as they arrive. It sleeps without a timer
// when nothing has changed.
func (t *tiers) writeBack() {
	defer close(t.disk.stopped)
	var save <-chan time.Time
	for {
		select {
		case <-t.disk.stop:
			return
		case <-save:
			save = nil
			t.saveRecency()
		case <-t.disk.wake:
			// If work is left, the round's last update has woken this again.
			t.writeRound()
			if save == nil {
				save = time.After(recencyDelay)
			}
		}
	}
}

// flush stops the writer and finishes its work, for as long as ctx allows.
func (t *tiers) flush(ctx context.Context) {
	t.update((*index.Index).NewestFirst)
	close(t.disk.stop)
	<-t.disk.stopped
	for ctx.Err() == nil && t.writeRound() {
	}
	t.saveRecency()
	if waiting, _ := t.backlog(); waiting > 0 {
		slog.Warn("the shutdown timeout left pages unwritten", "pages", waiting)
	}
}

func (t *tiers) backlog() (waiting, skipped int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.index.Backlog()
}

// writeRound reports whether it had pages to write. Records never name bytes
// that are not there: old ones go before their space is reused, and new ones
// come after their payloads are durable.
func (t *tiers) writeRound() bool {
	t.mu.Lock()
	writes := t.index.Writes(min(roundBytes, int64(len(t.arena))/4))
	removed := t.index.Removed()
	t.copying += len(writes)
	t.mu.Unlock()

	err := t.disk.records.Commit(removed, nil)
	if err == nil && len(writes) > 0 {
		err = t.write(writes)
	}
	t.diskFailed(err)
	if len(writes) == 0 {
		return false
	}
	t.release(func(x *index.Index) {
		for _, w := range writes {
			x.Written(w, err == nil)
		}
		t.copying -= len(writes)
	})
	return true
}

func (t *tiers) write(writes []index.Write) error {
	records := make([]index.Record, len(writes))
	var writers errgroup.Group
	writers.SetLimit(diskWriters)
	for i := range writes {
		writers.Go(func() error {
			w := &writes[i]
			w.Sum = t.checksum(w.Key, w.From, w.Size)
			records[i] = w.Record
			t.metrics.written.Add(float64(space.Round(w.Size)))
			return t.disk.extents.Write(w.Runs, t.memory(w.From, space.Round(w.Size)))
		})
	}
	if err := writers.Wait(); err != nil {
		return err
	}
	if err := t.disk.extents.Sync(); err != nil {
		return err
	}
	return t.disk.records.Commit(nil, records)
}

func (t *tiers) saveRecency() {
	for more := true; more; {
		t.mu.Lock()
		removed, touched := t.index.Removed(), t.index.Touched(recencyRecords)
		t.mu.Unlock()
		t.diskFailed(t.disk.records.Commit(removed, touched))
		more = len(touched) == recencyRecords
	}
}

func (t *tiers) diskFailed(err error) {
	if err != nil {
		t.metrics.diskErrors.Inc()
		t.disk.complain.Do(func() { slog.Warn("cannot write to the disk, so new pages stay in RAM only", "error", err) })
	}
}

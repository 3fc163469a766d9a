package server

import (
	"context"

	"github.com/terrace-kv/terrace/internal/store/books"
	"github.com/terrace-kv/terrace/internal/store/disk"
	"github.com/terrace-kv/terrace/internal/store/index"
	"github.com/terrace-kv/terrace/kvstore"
)

// books opens the tiers to inspection.
func (t *tiers) books(log *disk.Log) books.Store {
	return books.Store{Lock: t.release, Tiers: t.names(), Checksum: t.checksum, Save: t.save, Log: log}
}

func (t *tiers) checksum(key kvstore.Key, c index.Copy, size int64) (uint64, error) {
	if c.Tier == kvstore.RAM {
		return t.arena.checksum(key, c.Runs, size), nil
	}
	sum, err := t.disk.extents.Checksum(key, c.Runs, size)
	if err != nil || sum != c.Sum {
		t.metrics.corrupt.WithLabelValues("disk").Inc()
	}
	return sum, err
}

// save returns once the disk's records have caught up with the index, so that no
// crash brings back an evicted page.
func (t *tiers) save(ctx context.Context) error {
	if t.disk == nil {
		return nil
	}
	saved := make(chan error, 1)
	select {
	case t.disk.saveNow <- saved:
		return <-saved
	case <-ctx.Done():
		return ctx.Err()
	}
}

package server

import (
	"errors"
	"log/slog"
	"time"

	"github.com/terrace-kv/terrace/internal/store/index"
	"github.com/terrace-kv/terrace/internal/store/space"
	"github.com/terrace-kv/terrace/kvstore"
)

var errChecksum = errors.New("wrong checksum")

// load is a page on its way from the disk to RAM. Its readers share it.
type load struct {
	done chan struct{}
	runs []space.Run // set before done is closed; nil if it failed
}

// reading is a page that a client asked for. Unless it missed, it is pinned.
type reading struct {
	index.Page
	index.Copy
	load *load // if it is not in RAM yet
}

// startReads pins pages and starts loading those that are on the disk. Every
// load must be waited for before endReads.
func (t *tiers) startReads(pages []index.Page) []reading {
	reads := make([]reading, len(pages))
	var loads []reading
	t.update(func(x *index.Index) {
		for i, p := range pages {
			r := reading{Page: index.Page{Key: p.Key, Size: p.Size}, Copy: x.Read(p.Key, p.Size)}
			if r.Tier != kvstore.None {
				t.copying++
			}
			if r.Tier == kvstore.Disk {
				if r.load = t.loads[p.Key]; r.load == nil {
					r.load = &load{done: make(chan struct{})}
					t.loads[p.Key], loads = r.load, append(loads, r)
				}
			}
			reads[i] = r
		}
	})
	if len(loads) > 0 {
		go t.runLoads(loads)
	}
	return reads
}

func (t *tiers) endReads(reads []reading) {
	t.release(func(x *index.Index) {
		for _, r := range reads {
			if r.Tier != kvstore.None {
				x.Unpin(r.Key)
				t.copying--
			}
		}
	})
}

// runLoads starts loads in order, so that the page needed first comes first.
func (t *tiers) runLoads(loads []reading) {
	deadline := time.Now().Add(patience)
	for _, r := range loads {
		room := t.reserve(r.Page, deadline)
		if room == nil {
			t.update(func(*index.Index) { delete(t.loads, r.Key) })
			close(r.load.done)
			continue
		}
		t.disk.readers <- struct{}{}
		go func() {
			t.loadInto(r, room)
			<-t.disk.readers
			close(r.load.done)
		}()
	}
}

func (t *tiers) loadInto(r reading, room *index.Reservation) {
	err := t.disk.extents.Read(r.Runs, t.memory(room.Runs, space.Round(r.Size)))
	if err == nil && t.checksum(r.Key, room.Runs, r.Size) != r.Sum {
		err = errChecksum
	}
	if err != nil {
		t.metrics.corrupt.WithLabelValues("disk").Inc()
		t.disk.complain.Do(func() { slog.Warn("dropped a damaged page", "error", err) })
	}
	t.release(func(x *index.Index) {
		delete(t.loads, r.Key)
		if t.copying--; err != nil {
			x.Abort(room)
			x.Damaged(r.Key)
		} else {
			x.Loaded(room)
			r.load.runs = room.Runs
		}
	})
}

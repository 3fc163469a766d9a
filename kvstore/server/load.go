package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/terrace-kv/terrace/internal/store/disk"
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

// reading is a page that a client asked for. Unless it missed, it is held.
type reading struct {
	Key  kvstore.Key
	Size int64
	index.Copy
	load *load // if it is not in RAM yet
}

// startReads holds pages and starts loading those that are on the disk. Every
// load must be waited for before endReads.
func (t *tiers) startReads(pages []index.Page) []reading {
	reads := make([]reading, len(pages))
	var loads []reading
	t.update(func(x *index.Index) {
		for i, p := range pages {
			r := reading{Key: p.Key, Size: p.Size, Copy: x.Read(p.Key, p.Size)}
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
				if r.Summed && r.Tier == kvstore.RAM {
					x.SetSum(r.Key, r.Sum)
				}
				x.Release(r.Key)
				t.copying--
			}
		}
	})
}

// runLoads starts loads in order, so that the page needed first comes first.
func (t *tiers) runLoads(loads []reading) {
	deadline := time.Now().Add(patience)
	for group := range together(loads, func(r reading) int64 { return space.Round(r.Size) }) {
		var ready []reading
		var rooms []*index.Reservation
		for _, r := range group {
			page := index.Page{Key: r.Key, Size: r.Size, Tenant: r.Tenant}
			room := t.reserve(page, forLoad, time.Time{})
			if room == nil { // the pages before it need not wait
				t.startLoads(ready, rooms)
				ready, rooms = nil, nil
				room = t.reserve(page, forLoad, deadline)
			}
			if room == nil {
				t.update(func(*index.Index) { delete(t.loads, r.Key) })
				close(r.load.done)
				continue
			}
			ready, rooms = append(ready, r), append(rooms, room)
		}
		t.startLoads(ready, rooms)
	}
}

func (t *tiers) startLoads(loads []reading, rooms []*index.Reservation) {
	if len(loads) == 0 {
		return
	}
	calls := min(max(loads[0].Size/disk.CallBytes, 1), diskReaders/2)
	_ = t.disk.readers.Acquire(context.Background(), calls)
	go func() {
		pages := make([]disk.Transfer, len(loads))
		for i, r := range loads {
			t.arena.prepare(rooms[i].Runs)
			pages[i] = disk.Transfer{Runs: r.Runs, Memory: t.arena.memory(rooms[i].Runs, space.Round(r.Size))}
		}
		err := t.disk.extents.Read(pages...)
		t.disk.readers.Release(calls)
		for i, r := range loads {
			t.endLoad(r, rooms[i], err)
		}
	}()
}

// endLoad goes by the checksum alone, since a read that failed may have brought some pages.
func (t *tiers) endLoad(r reading, room *index.Reservation, readErr error) {
	sound := t.arena.checksum(r.Key, room.Runs, r.Size) == r.Sum
	if !sound {
		t.metrics.corrupt.WithLabelValues("disk").Inc()
		t.disk.complain.Do(func() { slog.Warn("dropped a damaged page", "error", cmp.Or(readErr, errChecksum)) })
	}
	t.release(func(x *index.Index) {
		delete(t.loads, r.Key)
		if t.copying--; sound {
			x.Loaded(room)
			r.load.runs = room.Runs
		} else {
			x.Abort(room)
			x.Damaged(r.Key)
		}
	})
	close(r.load.done)
}

package server

import (
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/terrace-kv/terrace/internal/device"
	"github.com/terrace-kv/terrace/internal/machine"
	"github.com/terrace-kv/terrace/internal/store/disk"
	"github.com/terrace-kv/terrace/internal/store/index"
	"github.com/terrace-kv/terrace/internal/store/space"
	"github.com/terrace-kv/terrace/kvstore"
)

// Each folder has this many calls under way at once. A large read counts as several,
// so that large pages come one after another and can be copied on meanwhile.
const (
	diskReaders = 8
	diskWriters = 4
)

type diskTier struct {
	records    *disk.Records
	extents    *disk.Extents
	readers    *semaphore.Weighted
	writers    int
	writeLimit int64
	complain   rate.Sometimes

	// These belong to the writer.
	wake, stale, save, stop, stopped chan struct{}
	saveNow                          chan chan<- error
}

// openDisk fills the index from the data folder's records.
func openDisk(folders disk.Folders, budgets []int64, x *index.Index, c Config) (*diskTier, error) {
	disks := 1 + len(c.StripeDirs)
	d := &diskTier{
		readers: semaphore.NewWeighted(int64(disks * diskReaders)), writers: disks * diskWriters, writeLimit: c.DiskWriteLimit,
		complain: rate.Sometimes{Interval: 10 * time.Second},
		wake:     make(chan struct{}, 1), stale: make(chan struct{}, 1), save: make(chan struct{}, 1),
		stop: make(chan struct{}), stopped: make(chan struct{}), saveNow: make(chan chan<- error),
	}
	var err error
	if d.extents, err = folders.OpenExtents(budgets); err != nil {
		return nil, err
	}
	if d.records, err = folders.OpenRecords(); err != nil {
		return nil, err
	}
	if err := d.restore(x); err != nil {
		return nil, errors.Join(fmt.Errorf("read the data folder %s: %w", folders[0].Path, err), d.close())
	}
	return d, nil
}

// restore keeps what fits the budgets. A crash at any point loses no more than
// that, because old places are cut off only after the records name new ones. On a
// full disk the records follow once the cut has made room.
func (d *diskTier) restore(x *index.Index) error {
	x.RestoreDropped(d.records.Dropped())
	elsewhere, err := d.records.Each(x.Restore)
	if err != nil {
		return err
	}
	if elsewhere > 0 {
		slog.Warn("some pages are in a stripe folder that was left out or emptied, and are forgotten a week after their last use", "pages", elsewhere)
	}
	x.Advance(time.Now().UnixNano())
	pinned := x.Pinned()
	moves := x.Fit()
	if ended := pinned - x.Pinned(); ended > 0 {
		slog.Warn("ended pins that the budgets have no room for", "bytes", machine.Size(ended))
	}
	if err := d.records.Commit(x.Removed(), nil); err != nil && !errors.Is(err, disk.ErrFull) {
		return err
	}
	if len(moves) > 0 {
		slog.Info("moving pages to fit the disk budget", "pages", len(moves))
	}
	moved := make([]index.Record, len(moves))
	var movers errgroup.Group
	movers.SetLimit(d.writers)
	for i, m := range moves {
		moved[i] = m.Record
		movers.Go(func() error { return d.move(m) })
	}
	if err := errors.Join(movers.Wait(), d.extents.Sync()); err != nil {
		return err
	}
	if err := d.records.Commit(nil, moved); err != nil && !errors.Is(err, disk.ErrFull) {
		return err
	}
	s := x.Stats(kvstore.Disk)
	slog.Info("opened the disk tier", "disk_cache", humanize.IBytes(uint64(s.Capacity)), "pages", s.Pages)
	err = d.extents.Trim()
	d.failed(d.records.Commit(nil, nil))
	return err
}

func (d *diskTier) failed(err error) {
	if err != nil {
		d.complain.Do(func() { slog.Warn("a write to the disk failed, and its pages wait in RAM", "error", err) })
	}
}

func (d *diskTier) move(m index.Move) error {
	buffer, err := device.Host{}.Alloc(int(space.Round(m.Size)))
	if err != nil {
		return err
	}
	defer buffer.Free()
	memory := [][]byte{buffer.Host()}
	_ = d.extents.Read(disk.Transfer{Runs: m.From, Memory: memory}) // its checksum will tell whoever asks for the page
	return d.extents.Write(disk.Transfer{Runs: m.Runs, Memory: memory})
}

// together yields runs of pages that are worth one call to the disk.
func together[T any](pages []T, size func(T) int64) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for len(pages) > 0 {
			n, bytes := 1, size(pages[0])
			for ; n < len(pages) && bytes+size(pages[n]) <= disk.CallBytes; n++ {
				bytes += size(pages[n])
			}
			if !yield(pages[:n]) {
				return
			}
			pages = pages[n:]
		}
	}
}

func (d *diskTier) close() error { return errors.Join(d.records.Close(), d.extents.Close()) }

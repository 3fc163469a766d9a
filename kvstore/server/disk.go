package server

import (
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/time/rate"

	"github.com/terrace-kv/terrace/internal/device"
	"github.com/terrace-kv/terrace/internal/machine"
	"github.com/terrace-kv/terrace/internal/store/disk"
	"github.com/terrace-kv/terrace/internal/store/index"
	"github.com/terrace-kv/terrace/internal/store/space"
)

// diskReaders is how many pages are read at once.
const diskReaders = 8

type diskTier struct {
	records  *disk.Records
	extents  *disk.Extents
	readers  chan struct{}
	complain rate.Sometimes

	// wake, stop and stopped belong to the writer.
	wake, stop, stopped chan struct{}
}

// diskBudget checks a budget against the disk, or picks one. The automatic one
// is never less than the folder holds, so a disk that others fill costs no page.
func diskBudget(folder *disk.Folder, want int64) (int64, error) {
	free, err := machine.DiskFree(folder.Path)
	if err != nil {
		return 0, err
	}
	held := folder.ExtentBytes()
	room := min(free+held, disk.MaxBytes)
	switch {
	case want < 0:
		want = max(room/4, held)
	case want > room:
		return 0, fmt.Errorf("--disk-cache %s does not fit: the disk of %s has room for %s", machine.Size(want), folder.Path, humanize.IBytes(uint64(room)))
	}
	return want / space.Block * space.Block, nil
}

// openDisk fills the index from the folder's records.
func openDisk(folder *disk.Folder, x *index.Index, budget int64) (*diskTier, error) {
	d := &diskTier{
		readers: make(chan struct{}, diskReaders), complain: rate.Sometimes{Interval: 10 * time.Second},
		wake: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	var err error
	if d.extents, err = folder.OpenExtents(budget); err != nil {
		return nil, err
	}
	if d.records, err = folder.OpenRecords(); err != nil {
		return nil, err
	}
	if err := d.restore(x, budget); err != nil {
		return nil, errors.Join(fmt.Errorf("read the data folder %s: %w", folder.Path, err), d.close())
	}
	return d, nil
}

// restore keeps what fits the budget. A crash at any point loses no more than
// that, because old places are cut off only after the records name new ones.
func (d *diskTier) restore(x *index.Index, budget int64) error {
	damaged, err := d.records.Each(x.Restore)
	if err != nil {
		return err
	}
	moves := x.Fit(budget)
	if err := d.records.Commit(append(damaged, x.Removed()...), nil); err != nil {
		return err
	}
	moved := make([]index.Record, len(moves))
	for i, m := range moves {
		if err := d.move(m); err != nil {
			return err
		}
		moved[i] = m.Record
	}
	if err := d.extents.Sync(); err != nil {
		return err
	}
	if err := d.records.Commit(nil, moved); err != nil {
		return err
	}
	return d.extents.Trim()
}

func (d *diskTier) move(m index.Move) error {
	buffer, err := device.Host{}.Alloc(int(space.Round(m.Size)))
	if err != nil {
		return err
	}
	defer buffer.Free()
	memory := [][]byte{buffer.Host()}
	_ = d.extents.Read(m.From, memory) // its checksum will tell whoever asks for the page
	return d.extents.Write(m.Runs, memory)
}

func (d *diskTier) close() error { return errors.Join(d.records.Close(), d.extents.Close()) }

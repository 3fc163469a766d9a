package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2"

	"github.com/terrace-kv/terrace/internal/store/index"
	"github.com/terrace-kv/terrace/internal/store/space"
	"github.com/terrace-kv/terrace/internal/transport"
	"github.com/terrace-kv/terrace/kvstore"
)

// A page's record is stored under this byte and its key.
const pagePrefix = 'p'

// A record's flags.
const (
	isWindow = 1 << iota
	hasParent
)

// MaxBytes bounds the disk tier, and with it every offset in a record.
const MaxBytes = 1 << 50

// Records is the database of pages on the disk.
type Records struct{ db *pebble.DB }

// OpenRecords opens the folder's database.
func (f *Folder) OpenRecords() (*Records, error) {
	path := filepath.Join(f.Path, recordsName)
	db, err := pebble.Open(path, &pebble.Options{FormatMajorVersion: pebble.FormatVirtualSSTables, Logger: logger{}})
	if err != nil {
		return nil, fmt.Errorf("open the page index %s (if it is damaged, delete it to start with an empty cache): %w", path, err)
	}
	return &Records{db}, nil
}

// Close closes the database.
func (r *Records) Close() error { return r.db.Close() }

// Each calls visit with every record, and returns the keys of unreadable ones.
func (r *Records) Each(visit func(index.Record)) (damaged []kvstore.Key, err error) {
	it, err := r.db.NewIter(&pebble.IterOptions{LowerBound: []byte{pagePrefix}, UpperBound: []byte{pagePrefix + 1}})
	if err != nil {
		return nil, err
	}
	for ok := it.First(); ok; ok = it.Next() {
		var key kvstore.Key
		copy(key[:], it.Key()[1:])
		if record, ok := decode(key, it.Value()); ok {
			visit(record)
		} else {
			damaged = append(damaged, key)
		}
	}
	return damaged, it.Close()
}

// Commit durably removes some records and then sets others.
func (r *Records) Commit(remove []kvstore.Key, set []index.Record) (err error) {
	if len(remove)+len(set) == 0 {
		return nil
	}
	b := r.db.NewBatch()
	for _, key := range remove {
		err = errors.Join(err, b.Delete(append([]byte{pagePrefix}, key[:]...), nil))
	}
	for _, record := range set {
		err = errors.Join(err, b.Set(append([]byte{pagePrefix}, record.Key[:]...), encode(record), nil))
	}
	if err == nil {
		err = b.Commit(pebble.Sync)
	}
	return errors.Join(err, b.Close())
}

// encode writes the fields that docs/store.md lists.
func encode(r index.Record) []byte {
	b := make([]byte, 1, 96)
	if r.Window {
		b[0] |= isWindow
	}
	if r.Parent != (kvstore.Key{}) {
		b[0] |= hasParent
		b = append(b, r.Parent[:]...)
	}
	for _, n := range []uint64{uint64(r.Size), uint64(r.Depth), uint64(r.Used), r.Sum, uint64(len(r.Runs))} {
		b = binary.AppendUvarint(b, n)
	}
	for _, run := range r.Runs {
		b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(run.Start/space.Block)), uint64(run.Len/space.Block))
	}
	return b
}

func decode(key kvstore.Key, b []byte) (r index.Record, ok bool) {
	if len(b) == 0 {
		return r, false
	}
	flags, b, ok := b[0], b[1:], true
	r.Key, r.Window = key, flags&isWindow != 0
	if flags&hasParent != 0 {
		b = b[copy(r.Parent[:], b):]
	}
	next := func(least, most uint64) uint64 {
		v, n := binary.Uvarint(b)
		if ok = ok && n > 0 && least <= v && v <= most; !ok {
			return 0
		}
		b = b[n:]
		return v
	}
	r.Size, r.Depth = int64(next(1, transport.MaxPageBytes)), uint32(next(0, math.MaxUint32))
	r.Used, r.Sum = int64(next(0, math.MaxInt64-math.MaxInt64/8)), next(0, math.MaxUint64)
	left := space.Round(r.Size)
	for n := next(1, uint64(left/space.Block)); n > 0 && ok; n-- {
		run := space.Run{Start: int64(next(0, MaxBytes/space.Block)) * space.Block}
		run.Len = int64(next(1, uint64(left/space.Block))) * space.Block
		r.Runs, left = append(r.Runs, run), left-run.Len
	}
	return r, ok && left == 0
}

// logger drops Pebble's routine messages.
type logger struct{}

func (logger) Infof(string, ...any) {}

func (logger) Errorf(format string, args ...any) {
	slog.Error("page index", "error", fmt.Sprintf(format, args...))
}

func (logger) Fatalf(format string, args ...any) { pebble.DefaultLogger.Fatalf(format, args...) }

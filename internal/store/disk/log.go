package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// An entry's record and landmarks are stored under these bytes and its id, so that
// a report reads only the records. The state is their count and droppedBefore.
const (
	recordPrefix    = 'r'
	landmarksPrefix = 'l'
	stateKey        = "s"
)

// logMargin makes the log stop before the pages' records must.
const logMargin = 3 * recordMargin

// batchBytes is about the most that one answer holds.
const batchBytes = 256 << 10

// Log is the newest entries of the request log. It is safe for concurrent use.
type Log struct {
	limit uint64

	mu sync.Mutex
	database
	count         uint64
	droppedBefore []byte
	readers       int
}

// Log returns the data folder's log of up to so many entries. It is opened at its
// first use, so a damaged one does not keep the store from serving.
func (folders Folders) Log(limit int) *Log {
	return &Log{limit: uint64(limit), database: database{folder: folders[0], name: logName, noun: "request log", contents: "log", margin: logMargin}}
}

func (l *Log) loadState() error {
	state, closer, err := l.db.Get([]byte(stateKey))
	if errors.Is(err, pebble.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	count, n := binary.Uvarint(state)
	l.count, l.droppedBefore = count, slices.Clone(state[max(n, 0):])
	return closer.Close()
}

func logKey(prefix byte, id []byte) []byte { return append([]byte{prefix}, id...) }

// Append adds entries, or replaces those of the same ids, and drops the oldest that are over the limit.
func (l *Log) Append(entries []*pb.LogEntry) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.writable && l.readers > 0 { // opening it again would end their reads
		return ErrFull
	}
	if err := l.Writable(); err != nil {
		return err
	}
	if err := l.loadState(); err != nil {
		return err
	}
	b := l.db.NewIndexedBatch()
	defer func() { _ = b.Close() }()
	if err := l.add(b, entries); err != nil {
		return err
	}
	if err := l.trim(b); err != nil {
		return err
	}
	if err := b.Set([]byte(stateKey), append(binary.AppendUvarint(nil, l.count), l.droppedBefore...), nil); err != nil {
		return err
	}
	return b.Commit(pebble.Sync)
}

func (l *Log) add(b *pebble.Batch, entries []*pb.LogEntry) error {
	for _, e := range entries {
		if bytes.Compare(e.Id, l.droppedBefore) < 0 {
			continue
		}
		key := logKey(recordPrefix, e.Id)
		_, closer, err := b.Get(key)
		if err == nil {
			err = closer.Close()
		} else if errors.Is(err, pebble.ErrNotFound) {
			l.count, err = l.count+1, nil
		}
		if err == nil && len(e.Landmarks) > 0 {
			err = b.Set(logKey(landmarksPrefix, e.Id), e.Landmarks, nil)
		}
		if err := errors.Join(err, b.Set(key, e.Record, nil)); err != nil {
			return err
		}
	}
	return nil
}

// trim goes a hundredth below the limit, since Pebble slows down among many deleted ranges.
func (l *Log) trim(b *pebble.Batch) error {
	if l.count <= l.limit {
		return nil
	}
	it, err := b.NewIter(&pebble.IterOptions{LowerBound: logKey(recordPrefix, l.droppedBefore), UpperBound: []byte{recordPrefix + 1}})
	if err != nil {
		return err
	}
	from := l.droppedBefore
	for it.First(); it.Valid() && l.count > l.limit-l.limit/100; it.Next() {
		l.count--
	}
	if it.Valid() {
		l.droppedBefore = slices.Clone(it.Key()[1:])
	}
	err = it.Close()
	for _, prefix := range []byte{recordPrefix, landmarksPrefix} {
		err = errors.Join(err, b.DeleteRange(logKey(prefix, from), logKey(prefix, l.droppedBefore), nil))
	}
	return err
}

// Read sends entries in batches, the first of them short, since a reader may want only a few.
func (l *Log) Read(req *pb.ReadRequest, send func(*pb.ReadResponse) error) error {
	db, first, err := l.beginRead()
	if db == nil {
		return err
	}
	defer l.endRead()
	bounds := &pebble.IterOptions{LowerBound: logKey(recordPrefix, req.From), UpperBound: []byte{recordPrefix + 1}}
	if len(req.To) > 0 {
		bounds.UpperBound = logKey(recordPrefix, req.To)
	}
	if bytes.Compare(bounds.LowerBound, bounds.UpperBound) >= 0 {
		return send(first)
	}
	it, err := db.NewIter(bounds)
	if err != nil {
		return err
	}
	start, step := it.First, it.Next
	if req.NewestFirst {
		start, step = it.Last, it.Prev
	}
	out, room := first, batchBytes/16
	for ok := start(); ok && err == nil; ok = step() {
		both := slices.Concat(it.Key()[1:], it.Value())
		e := &pb.LogEntry{Id: both[:len(it.Key())-1], Record: both[len(it.Key())-1:]}
		if req.WithLandmarks {
			e.Landmarks = get(db, logKey(landmarksPrefix, e.Id))
		}
		if out.Entries, room = append(out.Entries, e), room-len(both)-len(e.Landmarks); room <= 0 {
			err = send(out)
			out, room = new(pb.ReadResponse), batchBytes
		}
	}
	if err := errors.Join(err, it.Close()); err != nil {
		return err
	}
	return send(out)
}

func get(db *pebble.DB, key []byte) []byte {
	value, closer, err := db.Get(key)
	if err != nil {
		return nil
	}
	defer func() { _ = closer.Close() }()
	return slices.Clone(value)
}

// beginRead returns no database if there is no log yet.
func (l *Log) beginRead() (*pebble.DB, *pb.ReadResponse, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.db == nil {
		if _, err := l.folder.fs.Stat(l.path()); errors.Is(err, fs.ErrNotExist) {
			return nil, nil, nil
		}
		if err := l.open(); err != nil {
			return nil, nil, err
		}
	}
	if err := l.loadState(); err != nil {
		return nil, nil, err
	}
	l.readers++
	return l.db, &pb.ReadResponse{DroppedBefore: l.droppedBefore}, nil
}

func (l *Log) endRead() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.readers--
}

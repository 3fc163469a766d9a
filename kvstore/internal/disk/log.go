package disk

import (
	"bytes"
	"crypto/aes"
	"encoding/binary"
	"errors"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/kvstore/catalog"
	"github.com/terrace-kv/terrace/kvstore/internal/database"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// An entry's record, landmarks and marks are stored under these bytes and its id, so that
// a report reads only the records. The state is their count and droppedBefore.
const (
	recordPrefix    = 'r'
	landmarksPrefix = 'L'
	marksPrefix     = 'm'
	// Format 1 kept the landmarks' keys, and not their ids.
	format1LandmarksPrefix = 'l'
	stateKey               = "s"
)

// logMargin makes the log stop before the pages' records must.
const logMargin = 3 * recordMargin

// batchBytes is about the most that one answer holds.
const batchBytes = 256 << 10

// landmarksBytes is about the size of a request's eight, and marksBytes that of its marks.
const landmarksBytes, marksBytes = 272, 128

// Log is the newest entries of the request log. It is safe for concurrent use.
type Log struct {
	folder *Folder
	limit  uint64

	mu sync.Mutex
	db database.DB
	// copying is the replacement that Seal is filling, which also gets each new entry.
	copying *database.DB
}

// Log returns the data folder's log of up to so many entries. It is opened at its first use.
func (folders Folders) Log(limit int) *Log {
	f := folders[0]
	return &Log{folder: f, limit: uint64(limit), db: f.database(logName, "request log")}
}

// Close closes the database. Nothing may be under way.
func (l *Log) Close() error { return l.db.Close() }

// use runs f under the lock. If that meets damage, it repairs the log and runs f again.
func (l *Log) use(f func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := f()
	if !errors.Is(err, database.ErrDamaged) {
		return err
	}
	if failure := l.repair(); failure != nil {
		return errors.Join(err, failure)
	}
	return f()
}

func (l *Log) prepare() error {
	if err := l.folder.prepare(); err != nil {
		return errors.Join(err, l.folder.needRoom(logMargin))
	}
	return l.folder.needRoom(logMargin)
}

type logState struct {
	count         uint64
	droppedBefore []byte
}

func readState(from pebble.Reader) (logState, error) {
	value, err := database.Get(from, []byte(stateKey))
	count, n := binary.Uvarint(value)
	return logState{count, value[max(n, 0):]}, err
}

func (s logState) encode() []byte {
	return append(binary.AppendUvarint(nil, s.count), s.droppedBefore...)
}

func logKey(prefix byte, id []byte) []byte { return append([]byte{prefix}, id...) }

// mapLandmarks changes the hashes in encoded landmarks. What cannot be read is dropped.
func mapLandmarks(encoded []byte, change func(hashes []byte) []byte) []byte {
	var landmarks pb.Landmarks
	if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(encoded, &landmarks) != nil {
		return nil
	}
	landmarks.Keys = change(landmarks.Keys)
	encoded, _ = proto.Marshal(&landmarks) // which bytes and a number can be
	return encoded
}

// hideKeys turns landmarks with keys into those that the disk may hold.
func (l *Log) hideKeys(landmarks []byte) []byte {
	return mapLandmarks(landmarks, func(keys []byte) []byte {
		ids, _ := catalog.HashKeys(keys) // a bad list has none
		hidden := catalog.Join(ids)
		l.folder.secret.Hide(hidden)
		return hidden
	})
}

// hideMarks returns marks as the disk may hold them. Only whole blocks can be hidden, so it fills the last.
func (l *Log) hideMarks(marks []byte) []byte {
	hidden := make([]byte, (len(marks)+aes.BlockSize-1)/aes.BlockSize*aes.BlockSize)
	copy(hidden, marks)
	l.folder.secret.Hide(hidden)
	return hidden
}

// Append adds entries, or replaces those of the same ids, and drops the oldest that are over the limit.
func (l *Log) Append(entries []*pb.LogEntry) error {
	return l.use(func() error {
		if err := l.prepare(); err != nil {
			return err
		}
		db, err := l.db.Writer()
		if err != nil {
			return err
		}
		b := db.NewIndexedBatch()
		defer func() { _ = b.Close() }()
		if err := l.fill(b, entries); err != nil {
			return l.db.Fault(err)
		}
		l.mirror(b)
		if err := l.db.Commit(b, pebble.Sync); err != nil {
			l.stopCopying()
			return err
		}
		return nil
	})
}

func (l *Log) fill(b *pebble.Batch, entries []*pb.LogEntry) error {
	state, err := readState(b)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if bytes.Compare(e.Id, state.droppedBefore) < 0 {
			continue
		}
		key := logKey(recordPrefix, e.Id)
		old, err := database.Get(b, key)
		if old == nil {
			state.count++
		}
		if err == nil && len(e.Landmarks) > 0 {
			err = b.Set(logKey(landmarksPrefix, e.Id), l.hideKeys(e.Landmarks), nil)
		}
		if err == nil && len(e.Marks) > 0 {
			err = b.Set(logKey(marksPrefix, e.Id), l.hideMarks(e.Marks), nil)
		}
		if err := errors.Join(err, b.Set(key, e.Record, nil)); err != nil {
			return err
		}
	}
	if err := l.trim(b, &state); err != nil {
		return err
	}
	return b.Set([]byte(stateKey), state.encode(), nil)
}

// trim goes a hundredth below the limit, since Pebble slows down among many deleted ranges.
func (l *Log) trim(b *pebble.Batch, state *logState) error {
	if state.count <= l.limit {
		return nil
	}
	from := state.droppedBefore
	it, err := b.NewIter(&pebble.IterOptions{LowerBound: logKey(recordPrefix, from), UpperBound: []byte{recordPrefix + 1}})
	if err != nil {
		return err
	}
	it.First()
	for ; it.Valid() && state.count > l.limit-l.limit/100; it.Next() {
		state.count--
	}
	if it.Valid() {
		state.droppedBefore = slices.Clone(it.Key()[1:])
	}
	return errors.Join(it.Close(), deleteEntries(b, from, state.droppedBefore))
}

func deleteEntries(b *pebble.Batch, from, to []byte) (err error) {
	if bytes.Equal(from, to) {
		return nil
	}
	for _, prefix := range []byte{recordPrefix, landmarksPrefix, marksPrefix, format1LandmarksPrefix} {
		err = errors.Join(err, b.DeleteRange(logKey(prefix, from), logKey(prefix, to), nil))
	}
	return err
}

// Read sends entries in batches, the first of them short, since a reader may want
// only a few. Nothing is held while one is sent.
func (l *Log) Read(req *pb.ReadRequest, send func(*pb.ReadResponse) error) error {
	bounds := pebble.IterOptions{LowerBound: logKey(recordPrefix, req.From), UpperBound: []byte{recordPrefix + 1}}
	if len(req.To) > 0 {
		bounds.UpperBound = logKey(recordPrefix, req.To)
	}
	for room := batchBytes / 16; ; room = batchBytes {
		var batch *pb.ReadResponse
		var more bool
		err := l.use(func() (err error) {
			batch, more, err = l.readBatch(req, bounds, room)
			return err
		})
		if err == nil {
			err = send(batch)
		}
		if err != nil || !more {
			return err
		}
		last := logKey(recordPrefix, batch.Entries[len(batch.Entries)-1].Id)
		if req.NewestFirst {
			bounds.UpperBound = last
		} else {
			bounds.LowerBound = append(last, 0)
		}
	}
}

func (l *Log) readBatch(req *pb.ReadRequest, bounds pebble.IterOptions, room int) (out *pb.ReadResponse, more bool, err error) {
	db, err := l.db.Reader()
	if db == nil {
		return new(pb.ReadResponse), false, err
	}
	state, err := readState(db)
	out = &pb.ReadResponse{DroppedBefore: state.droppedBefore}
	if err != nil || bytes.Compare(bounds.LowerBound, bounds.UpperBound) >= 0 {
		return out, false, l.db.Fault(err)
	}
	it, err := db.NewIter(&bounds)
	if err != nil {
		return nil, false, l.db.Fault(err)
	}
	start, step := it.First, it.Next
	if req.NewestFirst {
		start, step = it.Last, it.Prev
	}
	for more = start(); more && room > 0; more = step() {
		both := slices.Concat(it.Key()[1:], it.Value())
		e := &pb.LogEntry{Id: both[:len(it.Key())-1], Record: both[len(it.Key())-1:]}
		out.Entries = append(out.Entries, e)
		room -= len(both)
		if req.WithLandmarks {
			room -= landmarksBytes
		}
		if req.WithMarks {
			room -= marksBytes
		}
	}
	err = it.Close()
	if err == nil && req.WithLandmarks {
		err = l.addLandmarks(db, out.Entries)
	}
	if err == nil && req.WithMarks {
		err = eachValue(db, marksPrefix, out.Entries, func(e *pb.LogEntry, hidden []byte) {
			e.Marks = slices.Clone(hidden)
			l.folder.secret.Reveal(e.Marks)
		})
	}
	return out, more, l.db.Fault(err)
}

// addLandmarks gives entries theirs, with ids.
func (l *Log) addLandmarks(db *pebble.DB, entries []*pb.LogEntry) error {
	for _, prefix := range []byte{format1LandmarksPrefix, landmarksPrefix} {
		err := eachValue(db, prefix, entries, func(e *pb.LogEntry, hidden []byte) {
			if prefix == format1LandmarksPrefix {
				hidden = l.hideKeys(hidden)
			}
			e.Landmarks = mapLandmarks(hidden, func(ids []byte) []byte {
				l.folder.secret.Reveal(ids)
				return ids
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// eachValue visits the entries that have a value under a prefix. They are a run of the
// log, in either order. The value is valid only during the visit.
func eachValue(db *pebble.DB, prefix byte, entries []*pb.LogEntry, visit func(*pb.LogEntry, []byte)) error {
	if len(entries) == 0 {
		return nil
	}
	if bytes.Compare(entries[0].Id, entries[len(entries)-1].Id) > 0 {
		entries = slices.Clone(entries)
		slices.Reverse(entries)
	}
	last := logKey(prefix, entries[len(entries)-1].Id)
	it, err := db.NewIter(&pebble.IterOptions{LowerBound: logKey(prefix, entries[0].Id), UpperBound: append(last, 0)})
	if err != nil {
		return err
	}
	for ok := it.First(); ok; ok = it.Next() {
		id := it.Key()[1:]
		for bytes.Compare(entries[0].Id, id) < 0 {
			entries = entries[1:]
		}
		if bytes.Equal(entries[0].Id, id) {
			visit(entries[0], it.Value())
		}
	}
	return it.Close()
}

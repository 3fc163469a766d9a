package disk

import (
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/terrace-kv/terrace/internal/store/index"
	"github.com/terrace-kv/terrace/internal/store/space"
	"github.com/terrace-kv/terrace/kvstore"
)

// A page's record is stored under this byte and its key.
const pagePrefix = 'p'

// droppedKey holds the hashes of the pages that went last, as they were at the last shutdown.
const droppedKey = "d"

// elsewhereLife is how long after its last use a page in a missing folder is remembered.
const elsewhereLife = 7 * 24 * time.Hour

// Records is the database of pages on the disk. It is not safe for concurrent use.
type Records struct {
	database
	folders Folders
	// pending is what Commit has yet to write. A nil value removes a record.
	pending map[kvstore.Key][]byte
}

// OpenRecords opens the data folder's database, on a full disk for reading only.
func (folders Folders) OpenRecords() (*Records, error) {
	r := &Records{folders: folders, pending: map[kvstore.Key][]byte{}}
	r.database = database{folder: folders[0], name: recordsName, noun: "page index", contents: "cache", margin: recordMargin}
	return r, r.open()
}

// Each calls visit with every usable record, in their order on the disk, which
// keeps chains together. Those of pages in a stripe folder that was not given stay
// a while for its return, and it counts them. The next Commit removes the rest.
func (r *Records) Each(visit func(index.Record)) (elsewhere int, err error) {
	it, err := r.db.NewIter(&pebble.IterOptions{LowerBound: []byte{pagePrefix}, UpperBound: []byte{pagePrefix + 1}})
	if err != nil {
		return 0, err
	}
	// Records wait encoded, by region, so that they shrink as the index grows.
	const regionBytes = 16 << 20
	regions := map[int64][]byte{}
	for ok := it.First(); ok; ok = it.Next() {
		var key kvstore.Key
		copy(key[:], it.Key()[1:])
		record, ok := decode(key, it.Value())
		switch here := r.runsHere(record); {
		case ok && here == len(record.Runs):
			n := record.Runs[0].Start / regionBytes
			regions[n] = append(binary.LittleEndian.AppendUint32(append(regions[n], key[:]...), uint32(len(it.Value()))), it.Value()...)
		case ok && here == 0 && time.Since(time.Unix(0, record.Used)) < elsewhereLife:
			elsewhere++
		default:
			r.pending[key] = nil
		}
	}
	var records []index.Record
	for _, n := range slices.Sorted(maps.Keys(regions)) {
		records = records[:0]
		for b := regions[n]; len(b) > 0; {
			key, rest := kvstore.Key(b), b[len(kvstore.Key{}):]
			size := binary.LittleEndian.Uint32(rest)
			record, _ := decode(key, rest[4:][:size])
			records, b = append(records, record), rest[4+size:]
		}
		delete(regions, n)
		slices.SortFunc(records, func(a, b index.Record) int { return cmp.Compare(a.Runs[0].Start, b.Runs[0].Start) })
		for _, record := range records {
			visit(record)
		}
	}
	return elsewhere, it.Close()
}

func (r *Records) runsHere(record index.Record) (here int) {
	for _, run := range record.Runs {
		if n := run.Start / space.StripeBytes; n < int64(len(r.folders)) && r.folders[n] != nil {
			here++
		}
	}
	return here
}

// Dropped returns what SaveDropped was last given.
func (r *Records) Dropped() (hashes []uint64) {
	for b := get(r.db, []byte(droppedKey)); len(b) >= 8; b = b[8:] {
		hashes = append(hashes, binary.LittleEndian.Uint64(b))
	}
	return hashes
}

// SaveDropped is for Index.Dropped.
func (r *Records) SaveDropped(hashes []uint64) error {
	var b []byte
	for _, hash := range hashes {
		b = binary.LittleEndian.AppendUint64(b, hash)
	}
	if err := r.Writable(); err != nil {
		return err
	}
	return r.db.Set([]byte(droppedKey), b, pebble.Sync)
}

// Commit durably removes some records and then sets others. If it fails, the
// next one does that first.
func (r *Records) Commit(remove []kvstore.Key, set []index.Record) (err error) {
	for _, key := range remove {
		r.pending[key] = nil
	}
	for _, record := range set {
		r.pending[record.Key] = encode(record)
	}
	if len(r.pending) == 0 {
		return nil
	}
	if err := r.Writable(); err != nil {
		return err
	}
	b := r.db.NewBatch()
	for key, value := range r.pending {
		if key := append([]byte{pagePrefix}, key[:]...); value == nil {
			err = errors.Join(err, b.Delete(key, nil))
		} else {
			err = errors.Join(err, b.Set(key, value, nil))
		}
	}
	if err == nil {
		err = b.Commit(pebble.Sync)
	}
	if err == nil {
		r.pending = map[kvstore.Key][]byte{}
	}
	return errors.Join(err, b.Close())
}

package index

import (
	"hash/maphash"

	"github.com/terrace-kv/terrace/kvstore"
)

const slabEntries = 4096

// table stores entries in slabs, so that growing it moves none. It finds them by
// linear probing: a map would hold each key again, at five times the memory.
type table struct {
	slabs []*[slabEntries]entry
	last  id
	free  []id

	seed    maphash.Seed
	buckets []bucket // a power of two, at most three quarters full
}

type bucket struct {
	hash uint32
	id   id
}

func newTable() table { return table{seed: maphash.MakeSeed(), buckets: make([]bucket, 64)} }

func (t *table) len() int { return int(t.last) - len(t.free) }

func (t *table) at(i id) *entry {
	if i == 0 {
		return nil
	}
	return &t.slabs[i/slabEntries][i%slabEntries]
}

func (t *table) mask() uint32 { return uint32(len(t.buckets) - 1) }

// probe returns the place of a key's bucket, or of the empty one where it belongs.
func (t *table) probe(key kvstore.Key) (at, hash uint32) {
	hash = uint32(maphash.Bytes(t.seed, key[:]))
	for at = hash & t.mask(); ; at = (at + 1) & t.mask() {
		if b := t.buckets[at]; b.id == 0 || b.hash == hash && t.at(b.id).key == key {
			return at, hash
		}
	}
}

func (t *table) find(key kvstore.Key) *entry {
	at, _ := t.probe(key)
	return t.at(t.buckets[at].id)
}

// after is find for a key that follows another entry's. Chains are walked the
// same way again and again, so that seldom needs a probe.
func (t *table) after(before *entry, key kvstore.Key) *entry {
	if before == nil {
		return t.find(key)
	}
	e := t.at(before.next)
	if e == nil || e.id == 0 || e.key != key {
		if e = t.find(key); e != nil {
			before.next = e.id
		}
	}
	return e
}

// ensure returns the key's entry, which is a new ghost if it had none.
func (t *table) ensure(key kvstore.Key) *entry {
	at, hash := t.probe(key)
	i := t.buckets[at].id
	if i != 0 {
		return t.at(i)
	}
	if n := len(t.free); n > 0 {
		i, t.free = t.free[n-1], t.free[:n-1]
	} else {
		t.last++
		if i = t.last; int(i/slabEntries) == len(t.slabs) {
			t.slabs = append(t.slabs, new([slabEntries]entry))
		}
	}
	e := t.at(i)
	e.key, e.id, t.buckets[at] = key, i, bucket{hash, i}
	if 4*t.len() > 3*len(t.buckets) {
		t.grow()
	}
	return e
}

func (t *table) grow() {
	old := t.buckets
	t.buckets = make([]bucket, 2*len(old))
	for _, b := range old {
		if b.id != 0 {
			at := b.hash & t.mask()
			for t.buckets[at].id != 0 {
				at = (at + 1) & t.mask()
			}
			t.buckets[at] = b
		}
	}
}

// delete moves later buckets back, so that no probe stops at the hole too soon.
func (t *table) delete(e *entry) {
	hole, _ := t.probe(e.key)
	for at := (hole + 1) & t.mask(); t.buckets[at].id != 0; at = (at + 1) & t.mask() {
		if b := t.buckets[at]; (at-b.hash)&t.mask() >= (at-hole)&t.mask() {
			t.buckets[hole], hole = b, at
		}
	}
	t.buckets[hole], t.free = bucket{}, append(t.free, e.id)
	*e = entry{}
}

package index

import (
	"hash/maphash"

	"github.com/terrace-kv/terrace/kvstore"
)

// rememberedKeys is how many dropped pages a lookup can still tell from pages
// that never existed.
const rememberedKeys = 1 << 17

// dropped remembers the pages that went last, by 64-bit hashes of their keys. It
// takes all its memory at the first, so that a full store does not go on growing.
type dropped struct {
	seed   maphash.Seed
	ring   []uint64
	next   uint32
	places map[uint64]uint32 // in the ring
}

func newDropped() dropped { return dropped{seed: maphash.MakeSeed()} }

func (d *dropped) add(key kvstore.Key) {
	if d.ring == nil {
		d.ring, d.places = make([]uint64, rememberedKeys), make(map[uint64]uint32, rememberedKeys)
	}
	if oldest := d.ring[d.next]; d.places[oldest] == d.next {
		delete(d.places, oldest)
	}
	hash := d.hash(key)
	d.ring[d.next], d.places[hash] = hash, d.next
	d.next = (d.next + 1) % rememberedKeys
}

func (d *dropped) forget(key kvstore.Key) { delete(d.places, d.hash(key)) }

func (d *dropped) has(key kvstore.Key) bool {
	_, found := d.places[d.hash(key)]
	return found
}

func (d *dropped) hash(key kvstore.Key) uint64 { return maphash.Bytes(d.seed, key[:]) }

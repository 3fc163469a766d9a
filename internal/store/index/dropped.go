package index

import (
	"hash/maphash"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/terrace-kv/terrace/kvstore"
)

// rememberedKeys is how many dropped pages a lookup can still tell from pages
// that never existed.
const rememberedKeys = 1 << 17

// dropped remembers the pages that went last, by 64-bit hashes of their keys.
type dropped struct {
	seed   maphash.Seed
	hashes *simplelru.LRU[uint64, struct{}]
}

func newDropped() dropped {
	hashes, _ := simplelru.NewLRU[uint64, struct{}](rememberedKeys, nil)
	return dropped{maphash.MakeSeed(), hashes}
}

func (d dropped) add(key kvstore.Key)      { d.hashes.Add(maphash.Bytes(d.seed, key[:]), struct{}{}) }
func (d dropped) forget(key kvstore.Key)   { d.hashes.Remove(maphash.Bytes(d.seed, key[:])) }
func (d dropped) has(key kvstore.Key) bool { return d.hashes.Contains(maphash.Bytes(d.seed, key[:])) }

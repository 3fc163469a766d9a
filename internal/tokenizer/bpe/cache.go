package bpe

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync/atomic"
)

const (
	cacheSlots    = 1 << 16
	maxCachedWord = 96 // bytes
)

// cache remembers recent words. Each word has one slot and replaces what is
// there, so a hit takes no lock and writes nothing, unlike in an LRU.
type cache struct {
	seed  maphash.Seed
	slots [cacheSlots]atomic.Pointer[entry]
}

type entry struct {
	word string
	ids  []int32
}

func newCache() *cache { return &cache{seed: maphash.MakeSeed()} }

func (c *cache) slot(word string) *atomic.Pointer[entry] {
	return &c.slots[maphash.String(c.seed, word)%cacheSlots]
}

// newEntry copies word, which would otherwise keep its whole prompt alive.
func newEntry(word string, ids []int32) *entry {
	return &entry{strings.Clone(word), slices.Clone(ids)}
}

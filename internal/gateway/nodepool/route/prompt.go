package route

import (
	"iter"
	"slices"
	"unsafe"

	"github.com/zeebo/xxh3"

	"github.com/terrace-kv/terrace/internal/cluster/share"
)

const blockTokens = 256

// Prompt is a prompt as the router sees it: a hash of each prefix that ends a block.
// A collision costs only a worse route.
type Prompt struct {
	tenant share.Tenant
	tokens int
	hashes []uint64
	// root is the hash that the first block's extends.
	root uint64
	ids  []int32
}

// NewPrompt hashes a prompt. Tenants and salts share no prefix. It keeps ids, which must not change.
func NewPrompt(tenant, salt string, ids []int32) Prompt {
	hash := xxh3.HashStringSeed(salt, xxh3.HashString(tenant))
	p := Prompt{tenant: share.Tenant{Name: tenant}, tokens: len(ids), hashes: make([]uint64, len(ids)/blockTokens), root: hash, ids: ids}
	for i := range p.hashes {
		hash = xxh3.HashSeed(unsafe.Slice((*byte)(unsafe.Pointer(&ids[i*blockTokens])), 4*blockTokens), hash)
		p.hashes[i] = hash
	}
	return p
}

// WithWeight returns the prompt with its tenant's weight, which is otherwise 1.
func (p Prompt) WithWeight(weight float64) Prompt {
	p.tenant.Weight = weight
	return p
}

// within yields the length and the hash of each prefix that ends inside a block.
func (p Prompt) within(block int) iter.Seq2[int, uint64] {
	return func(yield func(int, uint64) bool) {
		hash := p.root
		if block > 0 {
			hash = p.hashes[block-1]
		}
		for i := block * blockTokens; i < min((block+1)*blockTokens-1, p.tokens); i++ {
			hash = xxh3.HashSeed(unsafe.Slice((*byte)(unsafe.Pointer(&p.ids[i])), 4), hash)
			if !yield(i+1, hash) {
				return
			}
		}
	}
}

// Marks returns the prefixes by which the prompt is remembered. So that a long one
// costs few, they are at doubling distances from either end: forks tend to be near
// the start, and the next turn near the end. The whole prompt is one too, since only
// the device that served it has the tokens after its last page.
func (p Prompt) Marks() (marks []uint64) {
	for n := 1; n <= len(p.hashes); n *= 2 {
		marks = append(marks, p.hashes[n-1], p.hashes[len(p.hashes)-n])
	}
	for tokens, hash := range p.within(len(p.hashes)) {
		if tokens == p.tokens {
			marks = append(marks, hash)
		}
	}
	slices.Sort(marks)
	return slices.Compact(marks)
}

// Tokens returns the prompt's length.
func (p Prompt) Tokens() int { return p.tokens }

package cluster

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/zeebo/xxh3"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const (
	blockTokens     = 64
	affinityEntries = 1 << 17
)

// affinityKey names a prompt prefix. A collision costs only a worse route.
type affinityKey struct {
	role   Role
	prefix uint64
}

// choose picks among ready nodes: home, which served the prompt's prefix, unless
// it is much busier than the idlest. Equally idle nodes take turns.
func choose(ready []*member, home *member) *member {
	idlest := slices.MinFunc(ready, func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.inFlight, b.inFlight), cmp.Compare(a.lastPick, b.lastPick))
	})
	if slices.Contains(ready, home) && home.inFlight <= 2*idlest.inFlight+4 {
		return home
	}
	return idlest
}

// prefixHashes returns a hash of the prompt up to the end of each whole block.
func prefixHashes(prompt *pb.Prompt) []uint64 {
	hash := xxh3.HashStringSeed(prompt.GetCacheSalt(), xxh3.HashString(prompt.GetTenant()))
	ids := prompt.GetTokens().GetIds()
	hashes := make([]uint64, len(ids)/blockTokens)
	var block [4 * blockTokens]byte
	for i := range hashes {
		for j, id := range ids[i*blockTokens:][:blockTokens] {
			binary.LittleEndian.PutUint32(block[4*j:], uint32(id))
		}
		hash = xxh3.HashSeed(block[:], hash)
		hashes[i] = hash
	}
	return hashes
}

// home returns the node that served the longest known prefix, or nil.
func (p *Pool) home(role Role, hashes []uint64) *member {
	for _, hash := range slices.Backward(hashes) {
		if m, ok := p.affinity.Peek(affinityKey{role, hash}); ok {
			return m
		}
	}
	return nil
}

// remember notes that m serves a prompt. So that a long prompt costs few
// entries, it keeps the blocks at doubling distances from either end: forks
// tend to be near the start, and the next turn near the end.
func (p *Pool) remember(m *member, hashes []uint64) {
	for n := 1; n <= len(hashes); n *= 2 {
		p.affinity.Add(affinityKey{m.role, hashes[n-1]}, m)
		p.affinity.Add(affinityKey{m.role, hashes[len(hashes)-n]}, m)
	}
}

// placement is a request's turn on a node, and the node as it was then.
type placement struct {
	node        *member
	name        string
	fingerprint string
	epoch       int
}

// place routes a prompt to one of the ready nodes that pass the filter, which
// runs under p.mu. If there is one, the caller must release the placement.
func (p *Pool) place(role Role, hashes []uint64, filter func(*member) bool) (placement, bool) {
	home := p.home(role, hashes)
	p.mu.Lock()
	defer p.mu.Unlock()
	var ready []*member
	for _, m := range p.members {
		if m.role == role && m.down == nil && filter(m) {
			ready = append(ready, m)
		}
	}
	if len(ready) == 0 {
		return placement{}, false
	}
	m := choose(ready, home)
	p.picks++
	m.lastPick = p.picks
	m.inFlight++
	p.remember(m, hashes)
	return placement{node: m, name: m.name, fingerprint: m.fingerprint, epoch: m.epoch}, true
}

func (p *Pool) release(at placement) {
	p.mu.Lock()
	defer p.mu.Unlock()
	at.node.inFlight--
}

// canPrefill reports whether a ready prefill node makes pages with this fingerprint.
func (p *Pool) canPrefill(fingerprint string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.members, func(m *member) bool {
		return m.role == Prefill && m.down == nil && m.fingerprint == fingerprint
	})
}

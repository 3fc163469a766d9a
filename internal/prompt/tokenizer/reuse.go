package tokenizer

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/terrace-kv/terrace/internal/prompt/fair"
)

// A segment is the normalised text between two added tokens. Encoding makes these
// cuts anyway, with the whole text in view, and then reads nothing of a segment
// but its bytes and whether it starts the text. Its key covers both, so reuse
// cannot change a result.

const (
	reuseBytes = 256 << 20
	// entryBytes is what the list, the map and their two keys take for a segment.
	entryBytes = 200
	// minSegmentBytes is about where a look-up becomes cheaper than encoding.
	minSegmentBytes = 32
)

type segmentKey [sha256.Size]byte

// segments holds the ids of recent segments, and none of their text.
type segments struct {
	limit int

	mu  sync.Mutex
	ids *fair.Cache[segmentKey, []int32]
}

func newSegments(limit int) *segments {
	return &segments{limit: limit, ids: fair.New[segmentKey, []int32](limit, nil)}
}

func (s *segments) get(tenant string, key segmentKey) ([]int32, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ids.Get(tenant, key)
}

func (s *segments) add(tenant string, key segmentKey, ids []int32) {
	if 4*len(ids) > s.limit/8 {
		return // it would push out too many others
	}
	ids = slices.Clone(ids)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ids.Add(tenant, key, ids, entryBytes+4*cap(ids))
}

// reuse is one call's view of the segments of its tenant and salt.
type reuse struct {
	*segments
	tenant string
	salt   [sha256.Size]byte
	hashed []byte // scratch
}

func (r *reuse) key(segment string, first bool) segmentKey {
	place := byte(0)
	if first {
		place = 1
	}
	r.hashed = append(append(append(r.hashed[:0], r.salt[:]...), place), segment...)
	return sha256.Sum256(r.hashed)
}

// EncodeReusing returns what Encode does, and skips the segments that recent calls with the
// same tenant and salt have encoded. It never uses another tenant's or salt's.
// It fails once ctx has ended.
func (g *Guard) EncodeReusing(ctx context.Context, tenant, salt, text string) ([]int32, error) {
	plain, marks := g.findMarks(text)
	return g.t.encode(ctx, nil, plain, g, marks, g.newReuse(tenant, salt))
}

func (g *Guard) newReuse(tenant, salt string) *reuse {
	ownSalt := append(binary.BigEndian.AppendUint64(nil, g.owner), salt...)
	return &reuse{segments: g.segments, tenant: tenant, salt: sha256.Sum256(ownSalt)}
}

// guards counts the guards that have been made.
var guards atomic.Uint64

// ShareCache makes the guard keep its segments in another's cache, so that one limit holds
// for both. Neither finds the other's. It must be called before the guard is in use.
func (g *Guard) ShareCache(other *Guard) { g.segments = other.segments }

// CachedBytes is the memory that EncodeReusing keeps.
func (g *Guard) CachedBytes() int { return g.segments.ids.Size() }

package tokenizer

import (
	"crypto/sha256"
	"math"
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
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

	mu    sync.Mutex
	ids   *simplelru.LRU[segmentKey, []int32]
	bytes int
}

func newSegments(limit int) *segments {
	ids, _ := simplelru.NewLRU[segmentKey, []int32](math.MaxInt, nil) // fails only for a size below 1
	return &segments{limit: limit, ids: ids}
}

func cost(ids []int32) int { return entryBytes + 4*cap(ids) }

func (s *segments) get(key segmentKey) ([]int32, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ids.Get(key)
}

func (s *segments) add(key segmentKey, ids []int32) {
	if 4*len(ids) > s.limit/8 {
		return // it would push out too many others
	}
	ids = slices.Clone(ids)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ids.Contains(key) {
		return
	}
	s.ids.Add(key, ids)
	for s.bytes += cost(ids); s.bytes > s.limit; {
		_, oldest, _ := s.ids.RemoveOldest()
		s.bytes -= cost(oldest)
	}
}

// reuse is one call's view of the segments of its scope.
type reuse struct {
	*segments
	scope  [sha256.Size]byte
	hashed []byte // scratch
}

func (r *reuse) key(segment string, first bool) segmentKey {
	place := byte(0)
	if first {
		place = 1
	}
	r.hashed = append(append(append(r.hashed[:0], r.scope[:]...), place), segment...)
	return sha256.Sum256(r.hashed)
}

// EncodeReusing returns what Encode does, and skips the segments that recent calls
// with the same scope have encoded. It never finds those of another scope.
func (g *Guard) EncodeReusing(scope, text string) []int32 {
	plain, marks := g.findMarks(text)
	return g.t.encode(nil, plain, g, marks, &reuse{segments: g.segments, scope: sha256.Sum256([]byte(scope))})
}

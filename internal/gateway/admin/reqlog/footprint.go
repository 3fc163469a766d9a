package reqlog

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"sync/atomic"

	"github.com/terrace-kv/terrace/kvstore"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// These keep an entry within what a store takes.
const (
	// MaxSequences is the most footprints in a record.
	MaxSequences  = 16
	maxHints      = 4
	maxMarksBytes = 4 << 10
)

// rememberedBlocks is the size of a Marker's memory, at four bytes a block.
const rememberedBlocks = 1 << 20

// Sequence is a prompt and its first reply.
type Sequence struct {
	Tenant, Salt, Fingerprint string
	// Started is what the node found cached.
	Started *pb.Started
	// Prompt and Reply are the tokens whose KV was computed. If External is set, Prompt
	// has numbers that stand in for the prompt's text, and there is no Reply.
	Prompt, Reply             []int32
	PromptTokens, ReplyTokens int
	External                  bool
	EndedTurn                 bool
	Hints                     []*pb.Keep
}

// ModelID is the log's name for a fingerprint.
func ModelID(fingerprint string) uint32 {
	hash := sha256.Sum256([]byte(fingerprint))
	return binary.LittleEndian.Uint32(hash[:])
}

// Marker makes footprints. It is safe for concurrent use.
type Marker struct {
	// seen has a hash of each recent block, in a slot that another hash of it picks. It tells
	// exactly where a prompt leaves the earlier ones, also if the cache has lost those.
	seen []atomic.Uint32
}

// NewMarker returns a Marker that has seen nothing.
func NewMarker() *Marker { return &Marker{seen: make([]atomic.Uint32, rememberedBlocks)} }

// Footprints describes as many of a request's first sequences as an entry has room for.
func (m *Marker) Footprints(sequences []Sequence) (footprints []*pb.Footprint, marks []byte) {
	for _, s := range sequences[:min(len(sequences), MaxSequences)] {
		if s.Started.GetLandmarks().GetPageTokens() == 0 { // an engine whose connector is off
			continue
		}
		f := s.footprint()
		hashes := s.hashes(f)
		f.KnownBlocks = m.remember(hashes)
		if !f.External {
			f.KnownBlocks = max(f.KnownBlocks, f.CachedPages, s.Started.GetMatchedTokens()/f.PageTokens)
		}
		depths := markDepths(f)
		if len(marks)+markBytes*len(depths) > maxMarksBytes {
			break
		}
		for _, depth := range depths {
			marks = binary.LittleEndian.AppendUint32(marks, uint32(hashes[depth-1]))
		}
		footprints = append(footprints, f)
	}
	for len(marks)%marksAlignment != 0 {
		marks = append(marks, 0)
	}
	return footprints, marks
}

// footprint has all but the known blocks.
func (s Sequence) footprint() *pb.Footprint {
	found := s.Started
	size := found.GetLandmarks().GetPageTokens()
	prompt := uint32(s.PromptTokens)
	f := &pb.Footprint{
		Model:        ModelID(s.Fingerprint),
		PageTokens:   size,
		PromptTokens: prompt,
		ReplyPages:   (prompt+uint32(s.ReplyTokens))/size - prompt/size,
		CachedPages:  (found.DeviceTokens + found.RamTokens + found.DiskTokens + found.PeerTokens) / size,
		EndedTurn:    s.EndedTurn,
		Recomputed:   found.MissReason == pb.MissReason_MISS_REASON_PROMPT_LOGPROBS,
		Hints:        distinctHints(s.Hints),
		External:     s.External,
	}
	if s.External && prompt >= size { // a prompt without a page has no id on a disk, so it gets no mark
		f.TextBlocks = uint32(len(s.Prompt)) / size
		f.DevicePages = (found.DeviceTokens + found.EngineRamTokens) / size
	}
	return f
}

// distinctHints returns the hints that no longer one outlasts, longest first.
func distinctHints(hints []*pb.Keep) (distinct []*pb.Keep) {
	longestFirst := func(a, b *pb.Keep) int {
		return cmp.Or(cmp.Compare(b.Tokens, a.Tokens), cmp.Compare(b.Seconds, a.Seconds))
	}
	var lasts uint32
	for _, hint := range slices.SortedFunc(slices.Values(hints), longestFirst) {
		if hint.Seconds > lasts && len(distinct) < maxHints {
			distinct = append(distinct, hint)
			lasts = hint.Seconds
		}
	}
	return distinct
}

// hashes returns a hash of each prefix that ends a block. They are made as pages' keys are, so a
// guess takes as much knowledge and work to test. But their root is their own, so they open no page.
func (s Sequence) hashes(f *pb.Footprint) []uint64 {
	size := int(f.PageTokens)
	_, blocks := Blocks(f)
	hashes := make([]uint64, blocks)
	key := kvstore.Namespace{Model: s.Fingerprint, PageSize: size, Group: "marks", Tenant: s.Tenant, Salt: s.Salt}.Root()
	tokens := s.Prompt
	for i := range hashes {
		if len(tokens) < size {
			tokens = slices.Concat(tokens, s.Reply)
		}
		key = key.Next(tokens[:size])
		tokens = tokens[size:]
		hashes[i] = binary.LittleEndian.Uint64(key[:])
	}
	return hashes
}

// remember notes a sequence's blocks, and returns how many leading ones it had seen. A block's
// hash covers all before it, so the last one that is still remembered decides.
func (m *Marker) remember(hashes []uint64) (known uint32) {
	for i, hash := range hashes {
		if m.seen[hash>>32%rememberedBlocks].Swap(uint32(hash)) == uint32(hash) {
			known = uint32(i + 1)
		}
	}
	return known
}

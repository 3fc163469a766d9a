package reqlog

import (
	"encoding/binary"
	"math/bits"
	"slices"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// A request cannot name all its pages in a small record, so it names a few of its prefixes. Where
// those end follows from its own lengths alone, and they end at round numbers. So two requests
// that share a prefix have a mark in common near its end, whichever gateways served them, and
// whatever records were lost between them.
//
// These numbers are part of the log's format.
const (
	markBytes = 4
	// marksPerStep is how many of a sequence's last multiples of each power of two are marked.
	marksPerStep = 4
	// marksAlignment is what a store can hide.
	marksAlignment = 16
)

// Mark is a hash of a sequence's first Depth blocks.
type Mark struct{ Depth, Hash uint32 }

// Blocks returns the lengths that a footprint's marks go by: its prompt's, and that with its reply.
func Blocks(f *pb.Footprint) (prompt, all uint32) {
	if f.External {
		return f.TextBlocks, f.TextBlocks
	}
	prompt = f.PromptTokens / max(f.PageTokens, 1)
	return prompt, prompt + f.ReplyPages
}

// markDepths returns the depths of a footprint's marks, in order. They are close together at the
// prompt's start, where prompts fork, and before the ends of the prompt and the reply, where the next turn goes on.
func markDepths(f *pb.Footprint) (depths []uint32) {
	prompt, all := Blocks(f)
	for level := range bits.Len32(all) {
		step := uint32(1) << level
		if step <= prompt {
			depths = append(depths, step)
		}
		for back := range uint32(marksPerStep) {
			if back < prompt/step {
				depths = append(depths, (prompt/step-back)*step)
			}
			if back < all/step-prompt/step {
				depths = append(depths, (all/step-back)*step)
			}
		}
	}
	if 0 < f.KnownBlocks && f.KnownBlocks <= all {
		depths = append(depths, f.KnownBlocks)
	}
	slices.Sort(depths)
	return slices.Compact(depths)
}

// SplitMarks returns the marks of each of an entry's footprints. It returns nil if some are missing.
func (e Entry) SplitMarks() [][]Mark {
	all := make([][]Mark, len(e.Footprints))
	rest := e.Marks
	for i, f := range e.Footprints {
		depths := markDepths(f)
		if len(rest) < markBytes*len(depths) {
			return nil
		}
		all[i] = make([]Mark, len(depths))
		for n, depth := range depths {
			all[i][n] = Mark{depth, binary.LittleEndian.Uint32(rest)}
			rest = rest[markBytes:]
		}
	}
	return all
}

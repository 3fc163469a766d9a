package batch

import (
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
)

// byPrefix orders a step so that sequences with the same leading pages are neighbours,
// which lets attention read those pages once.
func (sc *scheduler) byPrefix(parts []part) []part {
	if sc.unshared {
		return parts
	}
	whole := func(s *seq) []int32 {
		return s.kv.chains[fullGroup].blocks[:s.wholePages()*sc.layout.PageBlocks(fullGroup)]
	}
	slices.SortStableFunc(parts, func(a, b part) int { return slices.Compare(whole(a.seq), whole(b.seq)) })
	return parts
}

func (sc *scheduler) engineBatch(parts []part) []engine.Seq {
	batch := make([]engine.Seq, 0, len(parts))
	for i, p := range parts {
		tokens := slices.Clip(p.seq.tokens[p.seq.kv.computed:][:p.tokens])
		for _, draft := range p.proposed[:p.drafts] {
			tokens = append(tokens, draft.ID)
		}
		batch = sc.appendSeq(batch, p.seq, tokens, p.samples)
		batch[i].Drafts = p.drafts
		batch[i].Scoring = p.scoring
	}
	return batch
}

func (sc *scheduler) appendSeq(batch []engine.Seq, s *seq, tokens []int32, samples bool) []engine.Seq {
	next := engine.Seq{Tokens: tokens, Pos: s.kv.computed, Before: s.tokens[:s.kv.computed]}
	for _, c := range s.kv.chains {
		next.Blocks = append(next.Blocks, c.blocks)
	}
	if samples {
		next.Sample = s.reply.sample
	}
	if len(batch) > 0 && !sc.unshared {
		next.Shared = sc.layout.Shared(batch[len(batch)-1], next)
	}
	return append(batch, next)
}

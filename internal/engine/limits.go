package engine

import (
	"fmt"
	"slices"
)

// Limits bound every step.
type Limits struct {
	PageSize int // tokens in a page
	Tokens   int // new tokens in a step
	Seqs     int // sequences in a step
	Context  int // tokens in a sequence
	// Drafts is the most draft tokens in a step, where they count as Tokens too, or in a
	// draft pass.
	Drafts int
	// Scored is the most rows that a step scores. Each takes memory for its logits.
	Scored int
}

// LogitRows is the most rows that get logits in a step.
func (l Limits) LogitRows() int { return l.Seqs + l.Drafts + l.Scored }

// CheckShape returns an error that continues a sentence about an engine.
func (l Limits) CheckShape(kv KVShape, maxHeadDim int) error {
	widest := kv.HeadDim
	for _, group := range kv.Groups {
		widest = max(widest, group.HeadDim)
	}
	if widest > maxHeadDim {
		return fmt.Errorf("takes a head_dim of at most %d, not %d", maxHeadDim, widest)
	}
	if l.PageSize <= 0 || l.PageSize%PageQuantum != 0 {
		return fmt.Errorf("needs a page size that is a multiple of %d, not %d", PageQuantum, l.PageSize)
	}
	return nil
}

// CheckStep checks every index that a step's kernels will follow.
func (l Limits) CheckStep(layout *Layout, batch []Seq, blocks, vocab int) error {
	tokens, drafts, scored := 0, 0, 0
	for i, s := range batch {
		if len(s.Tokens) == 0 || s.Pos < 0 || s.Pos+len(s.Tokens) > l.Context || len(s.Blocks) != len(layout.Groups) {
			return fmt.Errorf("sequence has %d tokens at %d and %d page tables", len(s.Tokens), s.Pos, len(s.Blocks))
		}
		for group := range s.Blocks {
			if _, table := layout.InUse(group, s); table == nil || !within(layout.needed(group, s, table), blocks) {
				return fmt.Errorf("page table of group %d lacks pages for position %d", group, s.Pos)
			}
		}
		if s.Shared != 0 && (i == 0 || s.Shared < 0 || s.Shared > layout.Shared(batch[i-1], s)) {
			return fmt.Errorf("sequence does not share %d positions with the one before", s.Shared)
		}
		drafts += s.Drafts
		if s.Drafts != 0 && (s.Drafts < 0 || s.Drafts >= len(s.Tokens) || s.Sample == nil || s.Sample.Mask != nil) {
			return fmt.Errorf("sequence of %d tokens cannot have %d drafts", len(s.Tokens), s.Drafts)
		}
		if err := s.checkScoring(vocab); err != nil {
			return err
		}
		scored += s.Scored()
		tokens += len(s.Tokens)
		if !within(s.Tokens, vocab) {
			return fmt.Errorf("token outside the vocabulary of %d", vocab)
		}
	}
	if len(batch) == 0 || len(batch) > l.Seqs || tokens > l.Tokens || drafts > l.Drafts || scored > l.Scored {
		return fmt.Errorf("step of %d tokens in %d sequences is outside %+v", tokens, len(batch), l)
	}
	return nil
}

// CheckDraft is CheckStep for a pass of the draft, which may be nil.
func (l Limits) CheckDraft(layout *Layout, d *Draft, batch []Seq, blocks int) error {
	if d == nil || slices.ContainsFunc(batch, func(s Seq) bool { return len(s.Tokens) != d.Block || s.Sample == nil || s.Drafts != 0 }) {
		return fmt.Errorf("a draft pass needs a draft, and a block to sample for each sequence")
	}
	l.Tokens = l.Drafts
	l.Scored = 0
	return l.CheckStep(layout, batch, blocks, d.Logits.Width)
}

// needed leaves out of the entries in use the snapshots that a step may skip. Those are all but
// the page that it starts from, and the pages in which it may end.
func (l *Layout) needed(group int, s Seq, table []int32) (entries []int32) {
	if l.Groups[group].PartBytes == 0 {
		return table
	}
	page := l.FirstPage(group, s.Pos)
	lastCertain := (s.Pos + len(s.Tokens) - s.Drafts - 1) / l.PageSize
	for blocks := range slices.Chunk(table, l.PageBlocks(group)) {
		optional := page*l.PageSize >= s.Pos && page < lastCertain
		if !optional || blocks[0] != NoPage {
			entries = append(entries, blocks...)
		}
		page++
	}
	return entries
}

func within(indexes []int32, n int) bool {
	for _, i := range indexes {
		if i < 0 || int(i) >= n {
			return false
		}
	}
	return true
}

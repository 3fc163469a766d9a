package batch

import (
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/node/speculate"
)

// A stream's drafts join its token in a step. Their KV lands past the computed tokens, in
// pages that are still private, and that count moves only over those that were right.
// So taking one back costs nothing, and none can reach a published page. The engine itself
// keeps a wrong one out of recurrent state.

// Speculation says where drafts come from. The zero value makes none.
type Speculation struct {
	Ngram bool
	// Block is not zero if the runner is an engine.Drafter, and Mask is the token that pads a block.
	Block int
	Mask  int32
	// Most is engine.Limits.Drafts.
	Most int
}

// speculator is the scheduler's state for speculative decoding.
type speculator struct {
	Speculation
	pacer       speculate.Pacer
	calibration speculate.Calibration
	// accepted counts the drafts that were right.
	accepted int
	// pass is the time of the draft pass before the step under way.
	pass time.Duration
	// pipelined is set if a step without drafts lets the next be queued behind it.
	pipelined bool
}

// worthwhile is the speed-up that drafts must promise, if they cost a step its pipelining.
const worthwhile = 1.05

// draftable is the most drafts that s could use. The engine takes none with a mask.
func (s *seq) draftable() int {
	if !s.replying() || s.pending() != 1 || s.reply.sample.Mask != nil {
		return 0
	}
	return s.reply.horizon() - len(s.tokens) - 1
}

// reach gives s pages for up to so many tokens, and returns how many fit. Drafts
// take no page that another request is owed.
func (sc *scheduler) reach(s *seq, tokens int) int {
	size := sc.layout.PageSize
	perPage := 0
	for g := range s.kv.chains {
		perPage += sc.layout.PageBlocks(g)
	}
	for page := s.kv.computed/size + 1; page*size < s.kv.computed+tokens; page++ {
		if s.kv.chains[len(s.kv.chains)-1].page(page) != nil {
			continue
		}
		fits := page*size - s.kv.computed
		if sc.room() < perPage || !sc.grow(s, fits+1) {
			return fits
		}
	}
	return tokens
}

// draftPass returns the batch for a pass of the draft model, if one is due, and the
// parts that it is for.
func (sc *scheduler) draftPass(parts []part, context int) (batch []engine.Seq, drafted []*part) {
	d := &sc.drafts
	if d.Block == 0 || !slices.ContainsFunc(parts, func(p part) bool { return p.seq.draftable() > 0 }) || d.pacer.Rests() {
		return nil, nil
	}
	for i := range parts {
		s := parts[i].seq
		fits := s.kv.computed+d.Block <= context && (len(batch)+1)*d.Block <= d.Most
		if s.draftable() == 0 || !fits || sc.reach(s, d.Block) < d.Block {
			continue
		}
		block := slices.Repeat([]int32{d.Mask}, d.Block)
		block[0] = s.tokens[s.kv.computed]
		batch = sc.appendSeq(batch, s, block, true)
		drafted = append(drafted, &parts[i])
	}
	return batch, drafted
}

// takeDrafts hands out the result of a draft pass.
func (sc *scheduler) takeDrafts(drafted []*part, proposed []engine.DraftToken) {
	for i, p := range drafted {
		for _, draft := range proposed[i*sc.drafts.Block:][:min(sc.drafts.Block, p.seq.draftable())] {
			if draft.ID == sample.Invalid {
				break
			}
			p.proposed = append(p.proposed, sc.drafts.calibration.Draft(draft.ID, draft.Confidence))
		}
	}
}

// ngramDrafts is nil without that kind of speculation.
func (s *seq) ngramDrafts() []speculate.Draft {
	if s.draftable() == 0 || s.reply.ngram == nil {
		return nil
	}
	s.reply.ngram.Extend(s.tokens)
	return s.reply.ngram.Drafts(s.tokens, s.draftable())
}

// addDrafts puts the drafts that are worth it into a step. A draft pass, if there
// was one, took so long.
func (sc *scheduler) addDrafts(parts []part, pass time.Duration) {
	d := &sc.drafts
	d.pass = pass
	if !d.Ngram && pass == 0 {
		return
	}
	proposed := make([][]speculate.Draft, len(parts))
	for i := range parts {
		if d.Ngram {
			parts[i].proposed = parts[i].seq.ngramDrafts()
		}
		parts[i].proposed = parts[i].seq.beforeStop(parts[i].proposed)
		proposed[i] = parts[i].proposed
	}
	counts, speed := d.pacer.Choose(proposed, d.Most, pass.Seconds())
	if pass > 0 {
		d.pacer.Drafted(speed)
	} else if d.pipelined && speed <= worthwhile {
		return
	}
	for i, count := range counts {
		parts[i].drafts = sc.reach(parts[i].seq, 1+count) - 1
	}
}

// wouldDraft reports whether the step after this one is likely to have drafts, and
// so should not be queued unseen. If not, that step counts toward a draft model's rest.
func (sc *scheduler) wouldDraft(parts []part) bool {
	d := &sc.drafts
	if !d.Ngram {
		return d.Block > 0 && !d.pacer.Rests()
	}
	proposed := make([][]speculate.Draft, len(parts))
	for i, p := range parts {
		own := p.seq.ngramDrafts()
		if len(own) > 1 { // the step under way takes the first
			own[1].Chance *= own[0].Chance
			proposed[i] = own[1:]
		}
	}
	_, speed := d.pacer.Choose(proposed, d.Most, 0)
	return speed > worthwhile
}

// verify adds a step's tokens to a reply, up to the first that differs from its draft.
func (sc *scheduler) verify(p part, sampled []sample.Token) {
	s := p.seq
	d := &sc.drafts
	if len(sampled) == 0 {
		return
	}
	first := len(s.reply.out)
	for i, token := range sampled {
		if token.ID == sample.Invalid {
			s.end(errNotANumber)
			break
		}
		s.accept(token)
		right := i < len(p.proposed) && token.ID == p.proposed[i].ID
		if i < len(p.proposed) && !d.Ngram {
			d.calibration.Learn(p.proposed[i], right)
		}
		if !right || i == p.drafts || s.state == ended {
			break
		}
		s.kv.computed++
	}
	if accepted := len(s.reply.out) - first - 1; p.drafts > 0 && accepted >= 0 {
		s.reply.out[first].Drafted = p.drafts
		s.reply.out[first].Accepted = accepted
		d.accepted += accepted
	}
}

package batch

import (
	"maps"
	"math"
	"math/bits"
	"slices"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
)

// A job can narrow the tokens that are picked in two ways, beside a grammar. Its allowed tokens
// are a mask. Its stop tokens are barred, until the reply is long enough, by a bias of minus
// infinity. Unlike a mask, a bias leaves the stream its drafts and its queued steps.

var errNoAllowedToken = redact.Errorf("none of allowed_token_ids can continue the reply's format")

// stopBar keeps a reply from stopping while it is too short.
type stopBar struct {
	// minLength is the fewest tokens of the prompt and the reply together.
	minLength int
	vocab     int
	// stops are the stop tokens in the vocabulary, each once.
	stops []int32
	// ownBias is the job's, and barringBias has the stop tokens barred too.
	ownBias, barringBias map[int32]float32
	// up is set while the sampler has barringBias.
	up bool
}

// restrict applies a job's allowed tokens and its least length, before the scheduler knows of it.
func (r *request) restrict(job Job) {
	reply, vocab := r.seq.reply, r.loop.config.Vocab
	if len(job.AllowedTokens) > 0 {
		r.allowed = maskOf(job.AllowedTokens, vocab)
		reply.sample.Mask = r.allowed
	}
	if job.MinTokens <= len(job.Emitted) || len(job.StopTokens) == 0 {
		return
	}
	bar := &stopBar{
		minLength:   len(job.Prompt) + job.MinTokens,
		vocab:       vocab,
		ownBias:     job.Sampling.Bias,
		barringBias: map[int32]float32{},
	}
	maps.Copy(bar.barringBias, bar.ownBias)
	for _, id := range slices.Compact(slices.Sorted(slices.Values(job.StopTokens))) {
		if id >= 0 && int(id) < vocab {
			bar.stops = append(bar.stops, id)
			bar.barringBias[id] = float32(math.Inf(-1))
		}
	}
	reply.bar = bar
	r.seq.updateStopBar()
}

// updateStopBar bars the stop tokens from the next pick, or frees them. It follows each
// change of the sequence's tokens or of its mask.
func (s *seq) updateStopBar() {
	bar, sampler := s.reply.bar, s.reply.sample
	if bar == nil {
		return
	}
	up := len(s.tokens) < bar.minLength && bar.leavesAChoice(sampler.Mask)
	if up == bar.up {
		return
	}
	bar.up = up
	if up {
		sampler.SetBias(bar.barringBias)
	} else {
		sampler.SetBias(bar.ownBias)
	}
}

// leavesAChoice reports whether a mask, which may be nil, has a token that is no stop token.
// It has none where a grammar's text must end.
func (b *stopBar) leavesAChoice(mask []uint32) bool {
	if mask == nil {
		return b.vocab > len(b.stops)
	}
	others := 0
	for _, word := range mask {
		others += bits.OnesCount32(word)
	}
	for _, id := range b.stops {
		others -= int(mask[id/32] >> (id % 32) & 1)
	}
	return others > 0
}

// horizon is the length up to which tokens are picked with the present bias. No draft
// and no queued step may reach past it.
func (r *reply) horizon() int {
	if r.bar != nil && r.bar.up {
		return min(r.bar.minLength, r.maxLength)
	}
	return r.maxLength
}

// nextMask returns the tokens that both the grammar and the job allow next. If there are
// none but the grammar's text is complete, it has the stop tokens.
func (r *request) nextMask() ([]uint32, error) {
	fitting, err := r.matcher.Mask()
	if err != nil || r.allowed == nil {
		return fitting, err
	}
	mask := intersect(fitting, r.allowed)
	if slices.Max(mask) == 0 {
		mask = intersect(fitting, maskOf(r.seq.reply.stopTokens, r.loop.config.Vocab))
	}
	if slices.Max(mask) == 0 {
		return nil, errNoAllowedToken
	}
	return mask, nil
}

// maskOf leaves out the ids that are not in the vocabulary.
func maskOf(ids []int32, vocab int) []uint32 {
	mask := make([]uint32, (vocab+31)/32)
	for _, id := range ids {
		if id >= 0 && int(id) < vocab {
			mask[id/32] |= 1 << (id % 32)
		}
	}
	return mask
}

func intersect(a, b []uint32) []uint32 {
	both := make([]uint32, len(a))
	for i := range both {
		both[i] = a[i] & b[i]
	}
	return both
}

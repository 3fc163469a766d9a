// Package sample picks the next token. The choice depends only on the logits,
// the request's parameters and history, its seed and the position, so any node
// continues a reply the same way.
package sample

import (
	"math"
	"math/bits"
)

// Params are a request's sampling settings. Zero turns a field off.
type Params struct {
	Temperature float32
	TopK        int
	TopP, MinP  float32
	// Presence and Frequency penalise tokens of the reply. Repetition scales
	// the logits of tokens in the prompt too.
	Presence, Frequency, Repetition float32
	Seed                            uint64
	Bias                            map[int32]float32
	// Logprobs asks for the token's logprob and for this many Alternatives.
	Logprobs     bool
	Alternatives int
}

// Request is the sampling state of one sequence.
type Request struct {
	Params
	// Mask, if not nil, has the tokens that may be picked: bit id%32 of word id/32
	// for each. It must cover the vocabulary.
	Mask []uint32
	// pos is the position of the token to pick.
	pos int
	// counts has every token seen, with its uses in the reply. It is nil when no
	// penalty is on.
	counts map[int32]int32
	// biasChanges counts the calls of SetBias.
	biasChanges int
}

// NewRequest returns the state at the end of a prompt.
func NewRequest(p Params, prompt []int32) *Request {
	if p.Repetition == 1 {
		p.Repetition = 0
	}
	r := &Request{Params: p, pos: len(prompt)}
	if p.Presence != 0 || p.Frequency != 0 || p.Repetition != 0 {
		r.counts = map[int32]int32{}
	}
	if p.Repetition != 0 {
		for _, id := range prompt {
			r.counts[id] = 0
		}
	}
	return r
}

// Pos returns the position of the token to pick.
func (r *Request) Pos() int { return r.pos }

// Counts returns every token that a penalty concerns, with its uses in the
// reply. It is nil when no penalty is on, and the caller must not change it.
func (r *Request) Counts() map[int32]int32 { return r.counts }

// SetBias replaces the bias from the next pick on. No step that has the request may be queued.
func (r *Request) SetBias(bias map[int32]float32) {
	r.Bias = bias
	r.biasChanges++
}

// BiasChanges counts the calls of SetBias, for a backend that keeps a copy of the bias.
func (r *Request) BiasChanges() int { return r.biasChanges }

// Accept adds a token to the reply.
func (r *Request) Accept(id int32) {
	r.pos++
	if r.counts != nil {
		r.counts[id]++
	}
}

// Unadjusted returns the request without its penalties, bias, mask and logprobs.
func (r *Request) Unadjusted() *Request {
	return &Request{Params: Params{Temperature: r.Temperature, TopK: r.TopK, TopP: r.TopP, MinP: r.MinP, Seed: r.Seed}, pos: r.pos}
}

// Invalid is the ID picked from logits that are not numbers.
const Invalid = -1

// Choice is a token with the model's own logprob: the one before mask, bias,
// penalties and temperature.
type Choice struct {
	ID      int32
	Logprob float32
}

// Token is a picked token and the likeliest ones, best first.
type Token struct {
	Choice
	Alternatives []Choice
}

// Sampler holds working memory. It is not safe for concurrent use.
type Sampler struct{ adjusted, weights, ranked []float32 }

// Pick samples the request's next token, or the one that would follow these drafts.
func (s *Sampler) Pick(logits []float32, r *Request, drafts ...int32) Token {
	adjusted := s.adjust(logits, r, drafts)
	id := argmax(adjusted)
	if best := float64(adjusted[id]); math.IsNaN(best) || math.IsInf(best, 0) {
		return Token{Choice: Choice{ID: Invalid}}
	}
	if r.Temperature > 0 {
		id = s.draw(adjusted, id, r, r.pos+len(drafts))
	}
	if !r.Logprobs {
		return Token{Choice: Choice{ID: int32(id)}}
	}
	return withLogprobs(logits, id, r.Alternatives)
}

// adjust applies the bias, penalties and mask to a copy, if there are any.
func (s *Sampler) adjust(logits []float32, r *Request, drafts []int32) []float32 {
	if len(r.Bias) == 0 && r.counts == nil && r.Mask == nil {
		return logits
	}
	s.adjusted = append(s.adjusted[:0], logits...)
	out := s.adjusted
	for id, bias := range r.Bias {
		out[id] += bias
	}
	for id, uses := range r.counts {
		out[id] = r.penalise(out[id], uses)
	}
	for i := 0; r.counts != nil && i < len(drafts); i++ {
		id, uses := drafts[i], r.counts[drafts[i]]
		for _, other := range drafts {
			if other == id {
				uses++
			}
		}
		out[id] = r.penalise(logits[id]+r.Bias[id], uses)
	}
	for i, word := range r.Mask {
		for barred := ^word; barred != 0; barred &= barred - 1 {
			if id := 32*i + bits.TrailingZeros32(barred); id < len(out) {
				out[id] = float32(math.Inf(-1))
			}
		}
	}
	return out
}

func (r *Request) penalise(logit float32, uses int32) float32 {
	switch {
	case r.Repetition == 0:
	case logit > 0:
		logit = min(logit/r.Repetition, math.MaxFloat32)
	default:
		logit = max(logit*r.Repetition, -math.MaxFloat32)
	}
	if uses > 0 {
		logit -= float32(r.Frequency*float32(uses)) + r.Presence
	}
	return logit
}

// draw filters in the order of transformers: top-k, top-p, then min-p.
func (s *Sampler) draw(logits []float32, best int, r *Request, pos int) int {
	s.weights = append(s.weights[:0], logits...)
	weights, top := s.weights, logits[best]
	scale := min(1/r.Temperature, math.MaxFloat32)
	for i, logit := range weights {
		weights[i] = exp((logit - top) * scale)
	}

	var floor float32
	if r.TopK > 0 && r.TopK < len(weights) {
		s.ranked = append(s.ranked[:0], weights...)
		floor = threshold(s.ranked, float64(r.TopK), false)
	}
	if r.TopP > 0 && r.TopP < 1 {
		total := sumFrom(weights, floor)
		// Tokens this light can't add up to the share that top-p leaves out.
		floor = max(floor, float32(total*float64(1-r.TopP)/float64(len(weights))))
		s.ranked = s.ranked[:0]
		for _, w := range weights {
			if w >= floor {
				s.ranked = append(s.ranked, w)
			}
		}
		floor = threshold(s.ranked, total*float64(r.TopP), true)
	}
	floor = max(floor, r.MinP) // the best token's weight is 1

	left := float64(uniform(r.Seed, pos) * sumFrom(weights, floor))
	for i, w := range weights {
		if w >= floor {
			left -= float64(w)
			if left < 0 {
				return i
			}
		}
	}
	return best
}

func withLogprobs(logits []float32, id, alternatives int) Token {
	top := logits[argmax(logits)]
	var sum float64
	for _, logit := range logits {
		sum += float64(exp(logit - top))
	}
	logSum := float32(math.Log(sum))
	t := Token{Choice{int32(id), logits[id] - top - logSum}, likeliest(logits, alternatives)}
	for i := range t.Alternatives {
		t.Alternatives[i].Logprob = t.Alternatives[i].Logprob - top - logSum
	}
	return t
}

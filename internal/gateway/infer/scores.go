package infer

import (
	"math"
	"unicode/utf8"

	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
)

// promptLogprobs returns Event.PromptLogprobs, which is nil unless a node was asked for scores.
// The first choice must have had a token.
func (g *generation) promptLogprobs() []*Logprobs {
	if g.work.Scores == nil {
		return nil
	}
	tokens := g.model.Tokenizer
	decoder := tokens.NewDecoder(nil)
	all := make([]*Logprobs, len(g.work.Route))
	characters := 0
	for i, id := range g.work.Route {
		entry := &Logprobs{Candidate: newCandidate(tokens, id, 0), Offset: characters}
		all[i] = entry
		characters += utf8.RuneCountInString(decoder.Next(id))
		if i == 0 {
			continue
		}
		score := g.work.Scores.Tokens[i-1]
		entry.Logprob = finite(score.GetLogprob())
		entry.Rank = int(score.GetRank())
		entry.Top = make([]Candidate, len(score.GetTop()))
		for place, other := range score.GetTop() {
			entry.Top[place] = newCandidate(tokens, other.GetId(), other.GetLogprob())
			entry.Top[place].Rank = place + 1
		}
	}
	return all
}

func newCandidate(tokens *tokenizer.Tokenizer, id int32, logprob float32) Candidate {
	return Candidate{ID: id, Bytes: tokens.TokenBytes(id), Logprob: finite(logprob)}
}

// finite returns a logprob that JSON can hold, which has neither infinities nor NaN.
func finite(logprob float32) float32 {
	const lowest = -9999
	if logprob < lowest || math.IsNaN(float64(logprob)) {
		return lowest
	}
	return logprob
}

package batch

import (
	"context"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
)

// A prompt token's score comes from the logits of the position before it, and pages hold no logits.
// So no cache may supply a position that has yet to give its score. The sequence computes such
// positions in pages of its own, as it does any miss, and publishing one that the device has already
// swaps it for that one. After a preemption, the cache may supply the positions that are done.

// scoring is the part of a sequence that scores its prompt.
type scoring struct {
	alternatives int
	// done counts the leading positions that have given their score.
	done int
	// out has the scores that the request has yet to collect.
	out []sample.Score
}

// unscored is the number of the prompt's tokens that still need a score. The first never does.
func (s *seq) unscored() int {
	if s.scoring == nil {
		return 0
	}
	return s.kv.promptTokens - 1 - s.scoring.done
}

// fitScores shortens a prompt's step so that it gives at most so many scores. It returns
// the step's tokens and its scores.
func (s *seq) fitScores(tokens, most int) (fitted, scores int) {
	if s.unscored() == 0 {
		return tokens, 0
	}
	again := s.scoring.done - s.kv.computed // lost in a preemption, after they gave their scores
	scores = min(max(tokens-again, 0), s.unscored())
	if scores > most {
		return again + most, most
	}
	return tokens, scores
}

// nextScoring asks the engine for so many more scores. It is nil for none.
func (s *seq) nextScoring(scores int) *engine.Scoring {
	if scores == 0 {
		return nil
	}
	return &engine.Scoring{Next: s.tokens[s.scoring.done+1:][:scores], Alternatives: s.scoring.alternatives}
}

// takeScores records the scores of a step, and reports whether they are numbers.
func (s *seq) takeScores(step *engine.Scoring) bool {
	if step == nil {
		return true
	}
	if slices.ContainsFunc(step.Scores, func(score sample.Score) bool { return score.Rank == 0 }) {
		return false
	}
	s.scoring.out = append(s.scoring.out, step.Scores...)
	s.scoring.done += len(step.Next)
	return true
}

// relayScores passes the prompt's scores on as they come, until all have.
func (r *request) relayScores(ctx context.Context, send func([]sample.Score) error) error {
	own := r.seq.scoring
	for left := r.promptTokens - 1; left > 0; {
		var scores []sample.Score
		err := r.awaitNews(ctx, func() bool {
			scores = own.out
			own.out = nil
			return len(scores) > 0
		})
		if err != nil {
			return err
		}
		if err := send(scores); err != nil {
			return err
		}
		left -= len(scores)
	}
	return nil
}

package engine

import (
	"fmt"
	"sync"

	"github.com/terrace-kv/terrace/internal/engine/sample"
)

// Scoring asks a step how likely the model finds tokens that are known already, as a prompt's are.
// It covers a sequence's last rows, or those just before the one that is sampled.
type Scoring struct {
	// Next has the token that follows each of those rows.
	Next []int32
	// Alternatives is how many of the likeliest tokens each score names.
	Alternatives int
	// Scores is set by the step. It has an entry for each of Next.
	Scores []sample.Score
}

// Fill sets Scores from each row's logits, on up to so many threads.
func (s *Scoring) Fill(threads int, logits func(row int) []float32) {
	s.Scores = make([]sample.Score, len(s.Next))
	var workers sync.WaitGroup
	for first := range min(threads, len(s.Next)) {
		workers.Go(func() {
			for row := first; row < len(s.Next); row += threads {
				s.Scores[row] = sample.NewScore(logits(row), s.Next[row], s.Alternatives)
			}
		})
	}
	workers.Wait()
}

// Scored is the number of the sequence's rows that are scored.
func (s Seq) Scored() int {
	if s.Scoring == nil {
		return 0
	}
	return len(s.Scoring.Next)
}

// LogitRows is how many of the sequence's last rows get logits: those scored, and then those picked from.
func (s Seq) LogitRows() int { return s.Scored() + s.Picks() }

func (s Seq) checkScoring(vocab int) error {
	if s.Scoring == nil {
		return nil
	}
	if s.Drafts != 0 || s.LogitRows() > len(s.Tokens) || !within(s.Scoring.Next, vocab) {
		return fmt.Errorf("sequence of %d tokens with %d drafts cannot score these %d", len(s.Tokens), s.Drafts, s.Scored())
	}
	return nil
}

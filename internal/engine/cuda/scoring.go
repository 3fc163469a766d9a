package cuda

import (
	"runtime"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
)

// Scored rows get their logits with the sampled ones, and the card picks a token for them that
// nobody reads. The host copies those logits, and scores them as the CPU backend does.

// score fills in a sequence's scores, from a row of the finished step's logits on.
func (r *runner) score(seq engine.Seq, first int) error {
	if seq.Scoring == nil {
		return nil
	}
	r.scoredLogits = slices.Grow(r.scoredLogits[:0], seq.Scored()*r.vocab)
	logits := r.scoredLogits[:seq.Scored()*r.vocab]
	if err := r.readLogits(logits, first, seq.Scored()); err != nil {
		return err
	}
	seq.Scoring.Fill(runtime.GOMAXPROCS(0), func(row int) []float32 { return logits[row*r.vocab:][:r.vocab] })
	return nil
}

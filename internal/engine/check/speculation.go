package check

import (
	"fmt"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/engine/trial"
)

// family is one stream by itself, and five with a prefix that is worth sharing.
var family = []int{0, 0, 256, 256, 256, 256}

// sideBySide gives try the same streams on a backend and on the reference.
func sideBySide(b engine.Backend, p *engine.Program, s Shape, try func(own, theirs *trial.Streams) (string, error)) (string, error) {
	reference, err := newReference()
	if err != nil {
		return "", err
	}
	var streams [2]*trial.Streams
	for i, b := range []engine.Backend{b, reference} {
		if streams[i], err = trial.NewStreams(b, p, s.PageSize, family); err != nil {
			return "", err
		}
		defer streams[i].Close()
	}
	return try(streams[0], streams[1])
}

// verification has a shared prefix under blocks of drafts, and then under single tokens.
func verification(b engine.Backend, s Shape) Check {
	builder := trial.NewBuilder(s.kv(0), hidden, vocab)
	p := builder.FinishWith(builder.Attention(s.Heads))
	return compareStreams(b, "drafts and a shared prefix, "+s.String(), p, s, []int{3, 0, 11, 1, 7, 0}, []int{0})
}

// compareStreams compares steps in which the streams have these numbers of drafts.
func compareStreams(b engine.Backend, name string, p *engine.Program, s Shape, steps ...[]int) Check {
	return Check{name, func() (string, error) {
		return sideBySide(b, p, s, func(own, theirs *trial.Streams) (string, error) {
			var logits [2][][]float32
			for i, streams := range []*trial.Streams{own, theirs} {
				for _, drafts := range steps {
					rows, err := streams.Verify(drafts...)
					if err != nil {
						return "", err
					}
					// A step is judged whole. With few and narrow heads, one FP8 rounding can move one row of so many far.
					logits[i] = append(logits[i], slices.Concat(rows...))
				}
			}
			return judge(logits[0], logits[1], s.tolerance())
		})
	}}
}

// draftCases have a bias and a penalty, which a draft must ignore.
var draftCases = []sample.Params{{}, {Temperature: 1, TopK: 3, Seed: 1}, {Presence: 9, Bias: map[int32]float32{1: 50}}}

// draft gives the draft model fewer query heads than the shape has.
func draft(b engine.Backend, s Shape) Check {
	builder := trial.NewBuilder(s.kv(0), hidden, vocab)
	builder.Draft(max(s.Heads/s.KVHeads/2, 1)*s.KVHeads, 3)
	p := builder.FinishWith(builder.AttentionAt(s.Heads, 0))
	return Check{"draft model, " + s.String(), func() (string, error) {
		return sideBySide(b, p, s, func(own, theirs *trial.Streams) (string, error) {
			return CompareDrafts(own, theirs, s.tolerance())
		})
	}}
}

// CompareDrafts runs a draft pass on both. It wants the draft tokens that package sample
// picks from the backend's own logits, and the reference's logits for as long as both
// have drafted alike.
func CompareDrafts(own, theirs *trial.Streams, allowed float64) (string, error) {
	draftTokens, logits, err := own.Draft(draftCases...)
	if err != nil {
		return "", err
	}
	theirDrafted, theirLogits, err := theirs.Draft(draftCases...)
	if err != nil {
		return "", err
	}
	var got, want [][]float32
	var confidences [2][]float32
	for i, seq := range own.Seqs {
		request, alike := seq.Sample.Unadjusted(), true
		for k := range seq.Tokens {
			at := i*len(seq.Tokens) + k
			if right := new(sample.Sampler).Pick(logits[at], request).ID; draftTokens[at].ID != right || right == sample.Invalid {
				return "", fmt.Errorf("with %+v its guess %d is %d, not %d", seq.Sample.Params, k, draftTokens[at].ID, right)
			}
			request.Accept(draftTokens[at].ID)
			if alike {
				got = append(got, logits[at])
				want = append(want, theirLogits[at])
				confidences[0], confidences[1] = append(confidences[0], draftTokens[at].Confidence), append(confidences[1], theirDrafted[at].Confidence)
				alike = draftTokens[at].ID == theirDrafted[at].ID
			}
		}
	}
	if 2*len(got) < len(draftTokens) {
		return "", fmt.Errorf("only %d of its %d guesses follow the same ones as the CPU's", len(got), len(draftTokens))
	}
	return judge(append(got, confidences[0]), append(want, confidences[1]), allowed)
}

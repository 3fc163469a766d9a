package cuda

import (
	"math"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// scoreBesideAStream scores two prompts beside a stream that has drafts, and then goes on with them all.
// It returns the scores and the picks, which masks and biases decide.
func scoreBesideAStream(b engine.Backend, p *engine.Program, tokens []int32) (scores []sample.Score, picks []sample.Token) {
	rig := must(trial.New(b, p, engine.Limits{PageSize: 64, Tokens: 64, Seqs: 3, Context: 64, Drafts: 2, Scored: 40}))
	defer rig.Close()
	step := func(seqs ...engine.Seq) {
		picks = append(picks, must(rig.Runner.Step(rig.KV, seqs))...)
		for _, seq := range seqs {
			if seq.Scoring != nil {
				scores = append(scores, seq.Scoring.Scores...)
			}
		}
	}
	// part has a sequence's tokens from one position to another, and scores those from first to last.
	part := func(seq, from, to, first, last int) engine.Seq {
		s := engine.Seq{Tokens: tokens[from:to], Pos: from, Before: tokens[:from], Blocks: rig.Seqs[seq].Blocks}
		if first < last {
			s.Scoring = &engine.Scoring{Next: tokens[first+1 : last+1], Alternatives: 2}
		}
		return s
	}
	favouring := func(id int32) map[int32]float32 { return map[int32]float32{id: 100} }

	stream := part(2, 0, 5, 0, 0)
	request := sample.NewRequest(sample.Params{Bias: favouring(tokens[5]), Logprobs: true}, tokens[:5])
	stream.Sample = request
	step(part(0, 0, 20, 7, 20), stream)

	ending := part(1, 0, 12, 0, 11)
	ending.Sample = &sample.Request{Params: sample.Params{Logprobs: true}, Mask: make([]uint32, (p.Logits.Width+31)/32)}
	ending.Sample.Mask[0] = 1 << 9
	// The card has the stream's old bias, and only the first draft fits the new one.
	request.Accept(tokens[5])
	request.SetBias(favouring(tokens[6]))
	stream = part(2, 5, 8, 0, 0)
	stream.Sample = request
	stream.Drafts = 2
	step(part(0, 20, 45, 20, 45), ending, stream)
	picks = picks[:len(picks)-1] // which follows the wrong draft

	step(part(0, 45, 46, 45, 46), part(1, 12, 15, 12, 15), part(2, 7, 10, 7, 10))
	return scores, picks
}

func TestScoresMatchTheCPUBesidePicks(t *testing.T) {
	b := fastest(t)
	for _, name := range []string{"gemma4shared", "qwen35"} {
		m, ref := testmodel.Open(t, name)
		gotScores, gotPicks := scoreBesideAStream(b, m.Program, ref.Tokens)
		wantScores, wantPicks := scoreBesideAStream(must(cpu.New("portable", 1)), m.Program, ref.Tokens)
		if len(gotScores) != 56 || len(gotPicks) != 4 {
			t.Fatalf("%s gave %d scores and %d picks", name, len(gotScores), len(gotPicks))
		}
		for i, score := range gotScores {
			gotPicks = append(gotPicks, score.Token)
			wantPicks = append(wantPicks, wantScores[i].Token)
		}
		for i, got := range gotPicks {
			want := wantPicks[i]
			if got.ID != want.ID || !(math.Abs(float64(got.Logprob-want.Logprob)) <= fixtureTolerance) {
				t.Errorf("%s: result %d is %+v, want %+v", name, i, got, want)
			}
		}
	}
}

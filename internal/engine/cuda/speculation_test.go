package cuda

import (
	"fmt"
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/check"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/internal/testutil/testgpu"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// sideBySide returns the same streams on the card and on the CPU.
func sideBySide(t *testing.T, p *engine.Program, pageSize int, shared ...int) (card, host *trial.Streams) {
	card = must(trial.NewStreams(fastest(t), p, pageSize, shared))
	t.Cleanup(card.Close)
	host = must(trial.NewStreams(must(cpu.New("portable", 1)), p, pageSize, shared))
	t.Cleanup(host.Close)
	return card, host
}

func expectSteps(t *testing.T, card, host *trial.Streams, allowed float64, steps ...[]int) {
	t.Helper()
	for i, drafts := range steps {
		if d := trial.Distance(must(card.Verify(drafts...)), must(host.Verify(drafts...))); !(d <= allowed) {
			t.Errorf("step %d, with drafts %v, has a relative error of %v", i, drafts, d)
		}
	}
}

func expectGraphs(t *testing.T, card *trial.Streams, want int) {
	t.Helper()
	if got := card.Runner.(*runner).graphs.kept.Len(); got != want {
		t.Errorf("%d graphs were captured, want %d", got, want)
	}
}

func smallKV(fp8 bool) engine.KVShape {
	return engine.KVShape{Heads: 2, HeadDim: 24, FP8: fp8, Groups: []engine.Group{{Layers: 2}}}
}

// The model has layers of both groups, on each side of its Select.
func TestLogitsOfVerifiedStepsWithWindows(t *testing.T) {
	m, _ := testmodel.Open(t, "gemma3")
	card, host := sideBySide(t, m.Program, 64, 0, 256, 256, 256, 256)
	// The third replays a graph with other tokens, positions and owners of the rows.
	expectSteps(t, card, host, 0.04, []int{16, 0, 2, 1, 0}, []int{0, 16, 0, 2, 1}, []int{1, 2, 0, 0, 16}, []int{0}, []int{-20, 4, 0, 0, -1})
	expectGraphs(t, card, 1)
}

// Two families, one with another inside it, and a stream that belongs to neither.
var families = []int{0, 512, 1024, 1024, 512, 0, 0, 512, 512}

func TestLogitsOfFamilies(t *testing.T) {
	for _, c := range []struct {
		fp8     bool
		allowed float64
	}{{false, 0.03}, {true, 0.12}} {
		t.Run(smallKV(c.fp8).DType(), func(t *testing.T) {
			b := trial.NewBuilder(smallKV(c.fp8), 32, 100)
			card, host := sideBySide(t, b.FinishWith(b.Attention(12)), 64, families...)
			// The last breaks up the first family, and takes one from the middle of the second.
			expectSteps(t, card, host, c.allowed, []int{0}, []int{7, 2, 9, 12, 0}, []int{0, -3, 1, 0, 0, 0, 2, -1, 0})
		})
	}
}

func TestLogitsOfRepeatedStepsOnASharedPrefix(t *testing.T) {
	b := trial.NewBuilder(smallKV(false), 32, 100)
	card, host := sideBySide(t, b.FinishWith(b.Attention(12)), 64, 0, 512, 512)
	for _, seqs := range [][]engine.Seq{card.Seqs, host.Seqs} {
		for i := range seqs {
			seqs[i].Tokens, seqs[i].Sample, seqs[i].Logits = []int32{int32(i)}, &sample.Request{}, make([]float32, 100)
		}
	}
	r := card.Runner.(*runner)
	if err := r.Start(card.KV, card.Seqs); err != nil {
		t.Fatal(err)
	}
	for step := range 4 {
		if step < 3 {
			r.Repeat()
		}
		must(host.Step())
		for i, token := range must(r.Finish()) {
			host.Seqs[i].Tokens = []int32{token.ID}
		}
	}
	for i := range card.Seqs {
		if d := trial.Distance([][]float32{card.Seqs[i].Logits}, [][]float32{host.Seqs[i].Logits}); !(d <= 0.03) {
			t.Errorf("stream %d has a relative error of %v", i, d)
		}
	}
	expectGraphs(t, card, 1)
}

func TestLogitsOfDraftsBetweenVerifiedSteps(t *testing.T) {
	for _, c := range []struct {
		fp8, chain bool
		allowed    float64
	}{{false, true, 0.03}, {true, false, 0.12}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			b := trial.NewBuilder(smallKV(c.fp8), 32, 100)
			b.Draft(8, 5)
			p := b.FinishWith(b.AttentionAt(4, 0))
			if !c.chain {
				p.Draft.Chain = nil
			}
			card, host := sideBySide(t, p, 64, 0, 0, 512, 512)
			for pass := range 3 {
				if _, err := check.CompareDrafts(card, host, c.allowed); err != nil {
					t.Errorf("pass %d: %v", pass, err)
				}
				expectSteps(t, card, host, c.allowed, []int{5, 1})
			}
			expectGraphs(t, card, 2)
		})
	}
}

func TestLogitsOfADSparkCheckpoint(t *testing.T) {
	testgpu.Device(t)
	m := must(model.Open(testmodel.Dir("qwen3"), model.Options{Draft: testmodel.Dir("qwen3-dspark")}))
	defer m.Close()
	card, host := sideBySide(t, m.Program, 64, 0, 64, 0)
	expectSteps(t, card, host, 0.04, []int{4, 0})
	if _, err := check.CompareDrafts(card, host, 0.04); err != nil {
		t.Error(err)
	}
}

func TestDraftTokensNeedNoLogitsOrConfidence(t *testing.T) {
	b := trial.NewBuilder(smallKV(false), 32, 100)
	b.Draft(2, 4)
	p := b.Finish(b.Normed)
	d := p.Draft
	d.Ops, d.Chain, d.Confidence = d.Ops[:len(d.Ops)-1], d.Chain[:len(d.Chain)-1], nil
	card, _ := sideBySide(t, p, 64, 0, 0)
	want, _, err := card.Draft(sample.Params{Temperature: 1})
	if err != nil {
		t.Fatal(err)
	}
	card.Seqs[0].Logits, card.Seqs[1].Logits = nil, nil
	if got := must(card.Runner.(engine.Drafter).Draft(card.KV, card.Seqs)); !slices.Equal(got, want) || got[0].Confidence != 0 {
		t.Errorf("got %v, want %v", got, want)
	}
}

// The biases and the penalty make a reply of 0, 1, 0, 2, 1, 0, 3, 2, 1, 0, 3.
func TestPenaltiesCountOnlyAcceptedDrafts(t *testing.T) {
	b := trial.NewBuilder(smallKV(false), 32, 100)
	rig := must(trial.New(fastest(t), b.Finish(b.Normed), engine.Limits{PageSize: 64, Tokens: 5, Seqs: 1, Context: 64, Drafts: 4}))
	defer rig.Close()
	seq, sampler := &rig.Seqs[0], &rig.Runner.(*runner).sampler
	seq.Tokens = []int32{9}
	seq.Sample = sample.NewRequest(sample.Params{Frequency: 100, Bias: map[int32]float32{0: 1000, 1: 925, 2: 850, 3: 775}}, seq.Tokens)
	for i, c := range []struct{ drafts, want []int32 }{
		{[]int32{0, 1, 1, 1}, []int32{0, 1, 0}},
		{[]int32{3, 2}, []int32{2}},
		{[]int32{1, 0, 3}, []int32{1, 0, 3, 2}},
		{nil, []int32{1}},
		{[]int32{0}, []int32{0, 3}},
	} {
		seq.Tokens, seq.Drafts = append(seq.Tokens, c.drafts...), len(c.drafts)
		picks := must(rig.Runner.Step(rig.KV, rig.Seqs))
		for k, id := range c.want {
			if picks[k].ID != id {
				t.Fatalf("step %d picked %v, want %v first", i, picks, c.want)
			}
			seq.Sample.Accept(id)
			seq.Pos, seq.Tokens = seq.Pos+1, []int32{id}
		}
		if i > 0 && sampler.dense != nil {
			t.Errorf("step %d uploaded the history again", i)
		}
		sampler.dense = nil
	}
}

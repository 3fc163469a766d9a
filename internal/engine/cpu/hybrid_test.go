package cpu_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/check"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/engine/trial"
)

const hybridVocab = 97

var smallKV = engine.KVShape{Heads: 2, HeadDim: 10, Groups: []engine.Group{{Layers: 2}}}

func hybridTokens(n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32((i*i*7 + i/3) % hybridVocab)
	}
	return tokens
}

// recurrentProgram has a delta rule with padded heads whose last slice is one strip, and a
// convolution of two spans whose history crosses parts. Each part has room left over.
func recurrentProgram(act engine.Activation) *engine.Program {
	shape := engine.DeltaShape{KeyHeads: 2, KeyDim: 11, ValueHeads: 4, ValueDim: 37}
	b := trial.NewBuilder(trial.WithState(smallKV, shape.StateBytes()+1024), 20, hybridVocab)
	conv := b.Conv(b.Lookup(280), 270, 4, 3)
	conv.SiLU = act == engine.SiLU
	b.Emit(conv)
	b.AddToResidual(b.Operand(conv.Out))
	rule := b.DeltaRule(shape)
	rule.Act = act
	b.Emit(rule)
	return b.Finish(rule.Out)
}

func sparseProgram(index engine.IndexShape, runs int, fp8 bool) *engine.Program {
	kv := smallKV
	kv.Index = index
	kv.FP8 = fp8
	b := trial.NewBuilder(kv, 20, hybridVocab)
	op := b.SparseAttention(6, b.ChooseRuns(2, runs, 1))
	b.Emit(op)
	return b.Finish(op.Out)
}

// expectDefinition compares every class with the reference, and wants the same bits from every way of batching.
func expectDefinition(t *testing.T, p *engine.Program, positions ...int) {
	t.Helper()
	tokens := hybridTokens(slices.Max(positions) + 1)
	want := referenceLogits(p, tokens, positions)
	for _, class := range cpu.Classes() {
		got := must(trial.Logits(must(cpu.New(class, 1)), p, trial.Setup{PageSize: 256, Chunk: len(tokens)}, tokens, positions))
		allowed := trial.Tolerance(p.KV.FP8)
		if class != "avx512-bf16" && p.KV.Index.Dim == 0 {
			allowed = 1e-3 // only a convolution's inputs are rounded
		}
		if distance := trial.Distance(got, want); !(distance <= allowed) {
			t.Errorf("%s: off by %g", class, distance)
		}
		for i, setup := range []trial.Setup{{PageSize: 16, Chunk: 7, Others: 2}, {PageSize: 32, Chunk: 130, Others: 1, SkipSnapshots: true}} {
			for _, backend := range must(cpu.New(class, 1+i)).Equivalents() {
				if !slices.EqualFunc(must(trial.Logits(backend, p, setup, tokens, positions)), got, slices.Equal) {
					t.Errorf("%s: logits change with %+v", class, setup)
				}
			}
		}
	}
}

func TestRecurrentOperationsFollowTheirDefinitions(t *testing.T) {
	expectDefinition(t, recurrentProgram(engine.SiLU), 0, 1, 15, 16, 17, 255, 256, 270)
	expectDefinition(t, recurrentProgram(engine.Sigmoid), 0, 40)
}

func TestSparseAttentionFollowsItsDefinition(t *testing.T) {
	// Runs of three cross the ends of strips, pages and blocks. Just past the budget, scores of zero tie.
	expectDefinition(t, sparseProgram(engine.IndexShape{Dim: 18, Ratio: 3}, 12, false), 0, 2, 35, 38, 41, 42, 44, 47, 256, 257, 258, 300)
	expectDefinition(t, sparseProgram(engine.IndexShape{Dim: 32, Ratio: 4}, 3, true), 3, 100, 280)
	expectDefinition(t, sparseProgram(engine.IndexShape{Dim: 8, Ratio: 1}, 5, false), 4, 5, 90)
}

func TestRunsAreChosenFromALongContext(t *testing.T) {
	kv := smallKV
	kv.Index = engine.IndexShape{Dim: 8, Ratio: 5}
	b := trial.NewBuilder(kv, 20, hybridVocab)
	choice := b.ChooseRuns(3, hybridVocab, 0)
	b.Emit(engine.Select{Values: []*engine.Value{choice.Q}}, choice)
	p := b.Finish(b.Normed)
	p.Ops = p.Ops[:len(p.Ops)-2]
	p.Logits = choice.Out
	positions := []int{100, 1030, 1100}
	tokens := hybridTokens(1101)
	want := referenceLogits(p, tokens, positions)
	for _, class := range cpu.Classes() {
		got := must(trial.Logits(must(cpu.New(class, 2)), p, trial.Setup{PageSize: 48, Chunk: 400, Others: 1}, tokens, positions))
		if !slices.EqualFunc(got, want, slices.Equal) {
			t.Errorf("%s: got the runs %v, want %v", class, got, want)
		}
	}
}

func TestStreamsAndGatesFollowTheirDefinitions(t *testing.T) {
	b := trial.NewBuilder(smallKV, 37, hybridVocab)
	rows := b.HostEmbed(19)
	b.Emit(rows)
	b.AddToResidual(rows.Out)
	b.EmitSigmoidGates(45)
	b.EmitStreams(3)
	expectDefinition(t, b.Finish(b.Normed), 0, 1, 20, 40)
}

// statePages returns the first pages of state after a prompt's tokens have run in one step.
func statePages(p *engine.Program, backend engine.Backend, tokens []int32) (pages [][]byte) {
	rig := must(trial.New(backend, p, engine.Limits{PageSize: 16, Tokens: 64, Seqs: 1, Context: 64}))
	defer rig.Close()
	rig.Seqs[0].Tokens = tokens
	must(rig.Runner.Step(rig.KV, rig.Seqs))
	for page := range 4 {
		pages = append(pages, must(rig.Page(0, engine.StateGroup, page)))
	}
	return pages
}

// Pages that the wrong drafts alone reach must stay untouched too.
func TestAStepLeavesTheStateOfItsRightDrafts(t *testing.T) {
	const drafts = 20
	p := recurrentProgram(engine.SiLU)
	tokens := make([]int32, 64)
	for i := range tokens {
		tokens[i] = int32(i * 5 % hybridVocab)
	}
	for _, class := range cpu.Classes() {
		backend := must(cpu.New(class, 2))
		cases := []struct{ pos, certain, right int }{
			{0, 1, 0}, {13, 1, 1}, {13, 1, 2}, {13, 1, 3}, {15, 1, 0}, {15, 1, 1}, {16, 1, 4}, {10, 9, 6}, {14, 1, drafts},
		}
		rig := must(trial.New(backend, p, engine.Limits{PageSize: 16, Tokens: 300, Seqs: len(cases), Context: 64, Drafts: len(cases) * drafts}))
		for i, c := range cases {
			s := &rig.Seqs[i]
			if c.pos > 0 {
				must(rig.Runner.Step(rig.KV, []engine.Seq{{Tokens: tokens[:c.pos], Blocks: s.Blocks}}))
			}
			s.Pos = c.pos
			s.Tokens = tokens[c.pos:][:c.certain+drafts]
			s.Drafts = drafts
			s.Sample = trial.Picking(append(slices.Clone(s.Tokens[c.certain:][:c.right]), tokens[63]))
		}
		must(rig.Runner.Step(rig.KV, rig.Seqs))
		for i, c := range cases {
			for page, want := range statePages(p, backend, tokens[:c.pos+c.certain+c.right]) {
				if !bytes.Equal(must(rig.Page(i, engine.StateGroup, page)), want) {
					t.Errorf("%s, %+v: page %d differs from that of a step without drafts", class, c, page)
				}
			}
		}
		rig.Close()
	}
}

func TestPagesKeepNothingOfTheirBlocksAndStayAsPublished(t *testing.T) {
	kv := trial.WithState(smallKV, 2048)
	kv.Index = engine.IndexShape{Dim: 6, Ratio: 3}
	b := trial.NewBuilder(kv, 20, hybridVocab)
	b.Emit(b.DeltaRule(engine.DeltaShape{KeyHeads: 1, KeyDim: 5, ValueHeads: 2, ValueDim: 7}))
	b.AttentionWith(2, engine.Slot{}, trial.AttentionOptions{}) // a layer without an index
	p := b.Finish(b.SparseAttention(2, b.ChooseRuns(1, 2, 1)).Q)

	var want [][]byte
	for _, leftOver := range []byte{0xff, 0x11} {
		rig := must(trial.New(must(cpu.New("auto", 2)), p, engine.Limits{PageSize: 16, Tokens: 40, Seqs: 1, Context: 64}))
		copy(rig.KV.Host(), bytes.Repeat([]byte{leftOver}, len(rig.KV.Host())))
		s := &rig.Seqs[0]
		for _, count := range []int{32, 5} {
			s.Tokens = hybridTokens(count)
			must(rig.Runner.Step(rig.KV, rig.Seqs))
			s.Pos += count
			var got [][]byte
			for page := range 2 {
				got = append(got, must(rig.Page(0, 0, page)), must(rig.Page(0, engine.StateGroup, page)))
			}
			if want == nil {
				want = got
			}
			if !slices.EqualFunc(got, want, bytes.Equal) {
				t.Errorf("the first two pages change in blocks of %#x after %d tokens", leftOver, s.Pos)
			}
		}
		rig.Close()
	}
}

func TestSharedPrefixesAndDraftsChangeNoSparseResult(t *testing.T) {
	for _, fp8 := range []bool{false, true} {
		p := sparseProgram(engine.IndexShape{Dim: 18, Ratio: 3}, 4, fp8)
		var results [2][][]float32
		for i := range results {
			streams := must(trial.NewStreams(must(cpu.New("auto", 1+i)), p, 32, []int{0, 256, 256, 256}))
			for j := 0; j < len(streams.Seqs) && i == 0; j++ {
				streams.Seqs[j].Shared = 0
			}
			results[i] = slices.Concat(must(streams.Verify(5, 0, 9)), must(streams.Verify(0)))
			streams.Close()
		}
		if !slices.EqualFunc(results[0], results[1], slices.Equal) {
			t.Errorf("FP8 %v: reading a prefix together changes the logits", fp8)
		}
	}
}

func TestHybridChecksPass(t *testing.T) {
	for _, c := range check.Hybrid(must(cpu.New("auto", 1)), check.Shape{Heads: 2, KVHeads: 1, HeadDim: 32, PageSize: 64}) {
		found, err := c.Run()
		t.Log(c.Name, found)
		if err != nil {
			t.Errorf("%s: %v", c.Name, err)
		}
	}
}

func TestLoadRefusesStateThatItCannotKeep(t *testing.T) {
	small := engine.DeltaShape{KeyHeads: 1, KeyDim: 8, ValueHeads: 1, ValueDim: 8}
	for want, build := range map[string]func(*trial.Builder){
		"looks back at most": func(b *trial.Builder) { b.Emit(b.Conv(b.Residual, 8, 9, 8)) },
		"at most 256": func(b *trial.Builder) {
			b.Emit(b.DeltaRule(engine.DeltaShape{KeyHeads: 1, KeyDim: 272, ValueHeads: 1, ValueDim: 8}))
		},
		"after Select": func(b *trial.Builder) { b.Emit(engine.Select{}, b.DeltaRule(small)) },
		"taken": func(b *trial.Builder) {
			rule := b.DeltaRule(small)
			b.Emit(rule, rule)
		},
	} {
		b := trial.NewBuilder(trial.WithState(smallKV, 1024), 20, hybridVocab)
		build(b)
		_, err := must(cpu.New("auto", 1)).Load(b.Finish(b.Normed), engine.Limits{PageSize: 16, Tokens: 4, Seqs: 1, Context: 32})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestAHostEmbedNeedsTheTokensBefore(t *testing.T) {
	b := trial.NewBuilder(smallKV, 20, hybridVocab)
	rows := b.HostEmbed(8)
	b.Emit(rows)
	rig := must(trial.New(must(cpu.New("auto", 1)), b.Finish(rows.Out), engine.Limits{PageSize: 16, Tokens: 4, Seqs: 1, Context: 32}))
	defer rig.Close()
	_, err := rig.Runner.Step(rig.KV, []engine.Seq{{Tokens: []int32{1}, Pos: 3, Blocks: rig.Seqs[0].Blocks, Sample: &sample.Request{}}})
	if !strings.Contains(fmt.Sprint(err), "0 tokens before") {
		t.Errorf("got %v", err)
	}
}

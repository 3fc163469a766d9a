package cuda

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/check"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/internal/testutil/testgpu"
)

// everyFormat reports whether to run the cases that take the emulator long.
func everyFormat() bool { return testgpu.Real() || os.Getenv("TERRACE_TEST_EVERY_FORMAT") != "" }

func runChecks(t *testing.T, checks ...check.Check) {
	for _, c := range checks {
		t.Run(c.Name, func(t *testing.T) {
			found, err := c.Run()
			if err != nil {
				t.Error(err)
			}
			t.Log(found)
		})
	}
}

// smallFP8 has attention kernels that other tests have compiled.
var smallFP8 = check.Shape{Heads: 2, KVHeads: 1, HeadDim: 24, PageSize: 16, FP8: true}

// unevenIndex has runs that straddle pages.
var unevenIndex = engine.IndexShape{Dim: 40, Ratio: 3}

func TestHybridOperations(t *testing.T) {
	b := fastest(t)
	runChecks(t, check.Recurrent(b, smallFP8, engine.DeltaShape{KeyHeads: 1, KeyDim: 24, ValueHeads: 2, ValueDim: 20})[:3]...)
	runChecks(t, check.Sparse(b, smallFP8, unevenIndex)[0], check.Streams(b, smallFP8), check.HostEmbed(b, smallFP8))
}

func TestHybridOperationsInEveryShape(t *testing.T) {
	if !everyFormat() {
		t.Skip("set TERRACE_TEST_EVERY_FORMAT")
	}
	b := fastest(t)
	runChecks(t, check.Hybrid(b, check.Shape{Heads: 8, KVHeads: 1, HeadDim: 256, PageSize: 256})...)
	runChecks(t, check.Recurrent(b.With(0), smallFP8, engine.DeltaShape{KeyHeads: 2, KeyDim: 40, ValueHeads: 2, ValueDim: 35})...)
	// These have two bands of queries, two KV heads beside Hopper's kernels, and heads in slices.
	for _, s := range []check.Shape{
		{Heads: 20, KVHeads: 1, HeadDim: 24, PageSize: 16, FP8: true},
		{Heads: 4, KVHeads: 2, HeadDim: 64, PageSize: 64},
		{Heads: 2, KVHeads: 1, HeadDim: 264, PageSize: 64, FP8: true},
	} {
		runChecks(t, check.Sparse(b, s, unevenIndex)...)
	}
}

func indexedKV() engine.KVShape {
	kv := smallFP8.KV()
	kv.Index = unevenIndex
	return kv
}

// The choice itself is the logits here. With one head half the scores are zero, so a wide choice ends among equals.
func TestHybridChoiceOfRunsIsTheCPUs(t *testing.T) {
	length, widths := 200, []int{50}
	if everyFormat() {
		length, widths = 3400, []int{50, 900}
	}
	random := rand.New(rand.NewPCG(7, 8))
	tokens := make([]int32, length)
	for i := range tokens {
		tokens[i] = random.Int32N(50)
	}
	for _, width := range widths {
		b := trial.NewBuilder(indexedKV(), 16, width)
		choice := b.ChooseRuns(1, width, 1)
		p := b.Finish(choice.Q)
		p.Ops[len(p.Ops)-1] = choice
		p.Logits = choice.Out
		setup := trial.Setup{PageSize: smallFP8.PageSize, Chunk: length}
		positions := []int{1, 3*width - 1, 3*width + 2, length - 2, length - 1}
		got := must(trial.Logits(fastest(t), p, setup, tokens, positions))
		want := must(trial.Logits(must(cpu.New("portable", 1)), p, setup, tokens, positions))
		for i, pos := range positions {
			if !slices.Equal(got[i], want[i]) {
				t.Errorf("position %d chose %v, want %v", pos, got[i], want[i])
			}
		}
	}
}

// A card of one processor has room for the scores of 390 of these rows. The choice is wide enough for several parts.
func TestHybridAttentionInPieces(t *testing.T) {
	if !everyFormat() {
		t.Skip("set TERRACE_TEST_EVERY_FORMAT")
	}
	b := trial.NewBuilder(indexedKV(), 16, 100)
	attend := b.SparseAttention(2, b.ChooseRuns(9, 50, 0))
	b.Emit(attend)
	p := b.Finish(attend.Out)
	card := fastest(t)
	card.gpu.Processors = 1
	expectTheCPUsLogits(t, card, p, trial.Setup{PageSize: smallFP8.PageSize, Chunk: 500}, 499, 500, 502)
	expectTheCPUsLogits(t, card, p, trial.Setup{PageSize: smallFP8.PageSize, Chunk: 20}, 0, 1, 70, 71)
}

// Scores for every row of such a chunk would take 2 GiB.
func TestHybridWorkingMemoryIsBounded(t *testing.T) {
	kv := engine.KVShape{Heads: 2, HeadDim: 256, Groups: []engine.Group{{Layers: 1}}, Index: engine.IndexShape{Dim: 256, Ratio: 4}}
	b := trial.NewBuilder(kv, 16, 100)
	attend := b.SparseAttention(16, b.ChooseRuns(16, 512, 0))
	b.Emit(attend)
	p := b.Finish(attend.Out)
	footprint := func(context int) int64 {
		return asH100(t).Footprint(p, engine.Limits{PageSize: 256, Tokens: 8192, Seqs: 16, Context: context})
	}
	if more := footprint(262144) - footprint(256); more > 40<<20 {
		t.Errorf("a long context takes %d MiB more", more>>20)
	}
}

// Without norms the matmul could write the pages itself, but it would take the further columns for heads.
func TestHybridQKVWithFurtherColumns(t *testing.T) {
	for _, gated := range []bool{false, true} {
		t.Run(fmt.Sprint("read by a gate: ", gated), func(t *testing.T) {
			b := trial.NewBuilder(engine.KVShape{Heads: 1, HeadDim: 32, FP8: true, Groups: []engine.Group{{Layers: 1}}}, 32, 100)
			qkv := &engine.Value{Width: 6 * 32}
			q := &engine.Value{Width: 2 * 32, Operand: true}
			out := &engine.Value{Width: q.Width, Operand: true}
			b.Emit(engine.Linear{Out: qkv, In: b.Normed, W: b.Matrix(qkv.Width, 32), Bias: b.Vector(qkv.Width, 0)},
				engine.WriteKV{Q: q, QKV: qkv, Rope: &engine.Rope{InvFreq: b.Vector(16, 0.5), Scale: 1}},
				engine.Attend{Out: out, Q: q, Scale: 0.2})
			if gated {
				b.Emit(engine.Gate{Out: out, Gates: qkv, Up: out, Act: engine.Sigmoid, First: 4 * 32})
			}
			expectTheCPUsLogits(t, fastest(t), b.Finish(out), trial.Setup{PageSize: 64, Chunk: 20}, 19, 22, 23)
		})
	}
}

func TestHybridShapesThatDoNotFitAreRefused(t *testing.T) {
	shape := engine.DeltaShape{KeyHeads: 1, KeyDim: 272, ValueHeads: 1, ValueDim: 16}
	recurrent := trial.NewBuilder(trial.WithState(smallFP8.KV(), shape.StateBytes()), 16, 100)
	recurrent.Emit(recurrent.DeltaRule(shape))
	kv := indexedKV()
	kv.Index.Dim = 272
	sparse := trial.NewBuilder(kv, 16, 100)
	sparse.Emit(sparse.ChooseRuns(1, 4, 0))
	for setting, b := range map[string]*trial.Builder{"linear_key_head_dim": recurrent, "indexer_head_dim": sparse} {
		_, err := fastest(t).Load(b.Finish(b.Normed), engine.Limits{PageSize: 16, Tokens: 16, Seqs: 1, Context: 16})
		if err == nil || !strings.Contains(err.Error(), setting) {
			t.Errorf("got %v, want a refusal that names %s", err, setting)
		}
	}
}

// The bundle's shape has to load on the smallest card that the bundle is for.
func TestHybridShapeOfTheBundleFitsAnH100(t *testing.T) {
	b := asH100(t)
	if testgpu.Real() {
		t.Skip("reads the repository")
	}
	m := must(model.Open("../../../scripts/gpu/qwen3.5-35b-a3b", model.Options{Random: true}))
	defer m.Close()
	limits := engine.Limits{PageSize: 256, Tokens: 8192, Seqs: 128, Context: 262144, Drafts: 512}
	if err := b.newRunner(m.Program, limits, make([]Paths, 2)).build(m.Program); err != nil {
		t.Fatal(err)
	}
	gib := float64(b.Footprint(m.Program, limits)) / (1 << 30)
	t.Logf("it takes %.1f GiB", gib)
	if gib > 72 {
		t.Error("that leaves no room for pages")
	}
}

package cpu_test

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
	"github.com/terrace-kv/terrace/transfer/device"
)

// smallTolerance is the largest difference allowed from transformers' float32 logits.
const smallTolerance = 0.15

type setup struct {
	class                            string
	threads, pageSize, chunk, others int
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func logitsAt(m *model.Model, s setup, tokens []int32, positions []int) [][]float32 {
	return must(trial.Logits(must(cpu.New(s.class, s.threads)), m.Program, trial.Setup{PageSize: s.pageSize, Chunk: s.chunk, Others: s.others}, tokens, positions))
}

func expectWithin(t *testing.T, tolerance float64, name string, m *model.Model, ref testmodel.Reference) {
	for _, class := range cpu.Classes() {
		worst := ref.Worst(logitsAt(m, setup{class, 2, 32, 100, 0}, ref.Tokens, ref.Positions))
		t.Logf("%s, %s: largest difference %.4f", name, class, worst)
		if !(worst <= tolerance) {
			t.Errorf("%s, %s: over the tolerance of %v", name, class, tolerance)
		}
	}
}

func TestLogitsMatchTransformers(t *testing.T) {
	for _, name := range testmodel.Names {
		m, ref := testmodel.Open(t, name)
		expectWithin(t, smallTolerance, name, m, ref)
	}
}

func TestOtherOptionsMatchTransformers(t *testing.T) {
	for _, name := range []string{"smollm3", "granitemoe", "qwen3moe"} {
		for _, variant := range testmodel.Variants(t, name) {
			m := must(model.Open(testmodel.WithOptions(t, name, variant.Options), model.Options{}))
			expectWithin(t, smallTolerance, name+" with "+string(variant.Options), m, variant.Reference)
			m.Close()
		}
	}
}

func TestLogitsAreBitIdentical(t *testing.T) {
	for i, name := range append([]string{"llama", "gemma3"}, testmodel.Names...) {
		m, ref := testmodel.Open(t, name)
		m.Program.KV.FP8 = i < 2
		for _, class := range cpu.Classes() {
			want := logitsAt(m, setup{class, 1, 256, 600, 0}, ref.Tokens, ref.Positions)
			for _, s := range []setup{
				{class, 2, 256, 1, 0}, {class, 3, 16, 7, 2}, {class, 2, 48, 130, 3}, {class, 1, 512, 33, 1}, {class, 5, 64, 600, 0},
			} {
				if got := logitsAt(m, s, ref.Tokens, ref.Positions); !slices.EqualFunc(got, want, slices.Equal) {
					t.Errorf("%s: logits change with %+v", name, s)
				}
			}
			if class == cpu.Classes()[0] && !slices.EqualFunc(logitsAt(m, setup{"auto", 2, 32, 50, 0}, ref.Tokens, ref.Positions), want, slices.Equal) {
				t.Errorf("%s: logits change with the instructions that auto picks", name)
			}
		}
	}
}

// These shapes reach what the checkpoints don't: sums split into passes, odd
// widths, wide and tiny heads, biases, and a window over several fold blocks.
func TestAwkwardShapes(t *testing.T) {
	for _, shape := range []string{
		`"model_type":"llama","hidden_size":37,"intermediate_size":2101,"num_attention_heads":7,"num_key_value_heads":1,"head_dim":6,"attention_bias":true,"mlp_bias":true`,
		`"model_type":"gemma3_text","hidden_size":64,"intermediate_size":33,"num_attention_heads":2,"num_key_value_heads":2,"head_dim":144,"sliding_window":300,"sliding_window_pattern":2`,
		`"model_type":"qwen3","hidden_size":64,"intermediate_size":64,"num_attention_heads":8,"head_dim":8,"use_sliding_window":true,"max_window_layers":0,"sliding_window":1`,
	} {
		dir := t.TempDir()
		config := `{"num_hidden_layers":2,"vocab_size":65,` + shape + `}`
		if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		m := must(model.Open(dir, model.Options{Random: true}))
		tokens, positions := make([]int32, 700), []int{0, 17, 299, 300, 699}
		for i := range tokens {
			tokens[i] = int32(i * i % 65)
		}
		portable := slices.Concat(logitsAt(m, setup{"portable", 1, 256, 700, 0}, tokens, positions)...)
		for _, class := range cpu.Classes() {
			whole := slices.Concat(logitsAt(m, setup{class, 1, 256, 700, 0}, tokens, positions)...)
			if !slices.Equal(whole, slices.Concat(logitsAt(m, setup{class, 3, 16, 5, 1}, tokens, positions)...)) {
				t.Errorf("%s: chunking changes the logits of %s", class, shape)
			}
			if class == cpu.Classes()[0] && !slices.Equal(whole, slices.Concat(logitsAt(m, setup{"auto", 2, 32, 50, 0}, tokens, positions)...)) {
				t.Errorf("the instructions that auto picks change the logits of %s", shape)
			}
			if !slices.EqualFunc(whole, portable, func(a, b float32) bool { return math.Abs(float64(a-b)) < 0.05 }) {
				t.Errorf("%s disagrees with the portable class on %s", class, shape)
			}
		}
	}
}

type convolve struct{ engine.Op }

func TestLoadRefusesAnUnknownOperation(t *testing.T) {
	m := must(model.Open(testmodel.Dir("qwen3"), model.Options{Draft: testmodel.Dir("qwen3-dspark")}))
	defer m.Close()
	for _, ops := range []*[]engine.Op{&m.Program.Ops, &m.Program.Draft.Ops, &m.Program.Draft.Chain} {
		known := *ops
		*ops = slices.Concat([]engine.Op{convolve{}}, known)
		_, err := must(cpu.New("auto", 1)).Load(m.Program, engine.Limits{PageSize: 16, Tokens: 4, Seqs: 1, Context: 32})
		if err == nil || !strings.Contains(err.Error(), "convolve") {
			t.Errorf("got %v", err)
		}
		*ops = known
	}
}

func TestStepRefusesBadIndexes(t *testing.T) {
	m, _ := testmodel.Open(t, "llama")
	runner := must(must(cpu.New("auto", 1)).Load(m.Program, engine.Limits{PageSize: 16, Tokens: 4, Seqs: 1, Context: 32}))
	defer runner.Close()
	kv := must(device.Host{}.Alloc(m.Program.KV.Layout(16).BlockBytes()))
	defer kv.Free()
	for _, c := range []struct {
		seq  engine.Seq
		want string
	}{
		{engine.Seq{Tokens: []int32{int32(m.Config.Vocab)}, Blocks: [][]int32{{0}}}, "vocabulary"},
		{engine.Seq{Tokens: []int32{1}, Blocks: [][]int32{{1}}}, "page table"},
		{engine.Seq{Tokens: []int32{1}, Pos: 16, Blocks: [][]int32{{0}}}, "page table"},
		{engine.Seq{Tokens: make([]int32, 5), Blocks: [][]int32{{0}}}, "outside"},
	} {
		if _, err := runner.Step(kv, []engine.Seq{c.seq}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v, want an error about %q", c.seq, err, c.want)
		}
	}
}

package cuda

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/check"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/internal/testutil/testgpu"
)

var (
	fp8Block = engine.Format{Code: engine.E4M3, Group: 128, Scales: engine.ScaleFloat32}
	mxfp4    = engine.Format{Code: engine.E2M1, Group: 32, Scales: engine.ScaleE8M0}
	nvfp4    = engine.Format{Code: engine.E2M1, Group: 16, Scales: engine.ScaleE4M3}
)

// awkwardFormats have every code and type of scale, no groups, and groups that cross slabs.
// Each takes a module, so they are few.
var awkwardFormats = []engine.Format{
	fp8Block, mxfp4, nvfp4,
	{Code: engine.Int8},
	{Code: engine.Int4, Group: 48, Scales: engine.ScaleFloat16, Zeros: true},
	{Code: engine.Int4, Group: 512, Scales: engine.ScaleBF16},
}

// testedFormats adds those of published checkpoints where compiling is quick.
func testedFormats() []engine.Format {
	formats := slices.Clone(awkwardFormats)
	if testgpu.Real() {
		for _, f := range trial.Formats {
			formats = withFormat(formats, f.Format)
		}
	}
	return formats
}

func asItIs(w *engine.Matrix) *engine.Matrix { return w }

// asBF16 returns the same weight, rounded.
func asBF16(w *engine.Matrix) *engine.Matrix {
	return &engine.Matrix{Rows: w.Rows, Cols: w.Cols, Read: w.Read}
}

// expectTheBF16TwinsLogits runs steps of so many rows. The CPU's weights are rounded to BF16,
// since with codes it would round the activations further.
func expectTheBF16TwinsLogits(t *testing.T, b *Backend, build func(convert func(*engine.Matrix) *engine.Matrix) *engine.Program, counts ...int) {
	t.Helper()
	got, _ := everyRow(b, build(asItIs), counts...)
	want, _ := everyRow(must(cpu.New("portable", 1)), build(asBF16), counts...)
	if d := trial.Distance(got, want); !(d <= trial.Tolerance(false)) {
		t.Errorf("relative error %v", d)
	}
}

// The widths end within a chunk, a group and a slab, and the longest takes more slabs than there are buffers.
func TestLogitsOfPackedMatmuls(t *testing.T) {
	const hidden, inner, wide = 40, 24, 1810
	for _, f := range testedFormats() {
		t.Run(fmt.Sprintf("%+v", f), func(t *testing.T) {
			build := func(convert func(*engine.Matrix) *engine.Matrix) *engine.Program {
				b := trial.NewBuilder(smallKV(false), hidden, 100)
				matrix := func(rows, cols int) *engine.Matrix { return convert(b.Quantized(rows, cols, f)) }
				embedded := &engine.Value{Width: wide}
				operand := &engine.Value{Width: wide, Operand: true}
				gated := &engine.Value{Width: inner, Operand: true}
				b.Emit(engine.Embed{Out: embedded, Table: matrix(100, wide), Scale: 40}, b.Norm(operand, embedded, false),
					engine.Linear{Out: b.Residual, In: operand, W: matrix(hidden, wide), Bias: b.Vector(hidden, 0), Add: true},
					b.Norm(b.Normed, b.Residual, false),
					engine.Gated{Out: gated, In: b.Normed, W: matrix(2*inner, hidden), Bias: b.Vector(2*inner, 0)})
				return b.Finish(gated)
			}
			expectTheBF16TwinsLogits(t, fastest(t), build, 1, 12, 20)
			expectTheBF16TwinsLogits(t, fastest(t).With(0), build, 3)
		})
	}
}

// Every token has the same embedding, so the logits are one product. The packed path rounds no weight.
func TestLogitsOfOnePackedProductMatchFloat64(t *testing.T) {
	const cols = 600
	for _, f := range testedFormats() {
		b := trial.NewBuilder(smallKV(false), cols, 100)
		input := b.Matrix(1, cols)
		table := &engine.Matrix{Rows: 100, Cols: cols, Read: func(_ int, dst []uint16) { input.Read(0, dst) }}
		w := b.Quantized(100, cols, f)
		logits := &engine.Value{Width: 100}
		p := &engine.Program{KV: smallKV(false), Logits: logits, Ops: []engine.Op{
			engine.Embed{Out: b.Residual, Table: table, Scale: 1}, engine.Cast{Out: b.Normed, In: b.Residual},
			engine.Select{Values: []*engine.Value{b.Normed}}, engine.Linear{Out: logits, In: b.Normed, W: w},
		}}
		x := trial.Row(input, 0)
		want := make([]float32, w.Rows)
		for row := range want {
			sum := 0.0
			for i, weight := range trial.Row(w, row) {
				sum += weight * x[i]
			}
			want[row] = float32(sum)
		}
		for paths, allowed := range map[Paths]float64{PackedMatmuls: 1e-5, 0: 0.003} {
			got, _ := everyRow(fastest(t).With(paths), p, 1)
			if d := trial.Distance(got, [][]float32{want}); !(d <= allowed) {
				t.Errorf("%+v with paths %b: relative error %v", f, paths, d)
			}
		}
	}
}

func TestLogitsOfPackedExperts(t *testing.T) {
	const hidden, inner = 136, 40
	for _, f := range testedFormats() {
		t.Run(fmt.Sprintf("%+v", f), func(t *testing.T) {
			expectTheBF16TwinsLogits(t, fastest(t), func(convert func(*engine.Matrix) *engine.Matrix) *engine.Program {
				return mixture(hidden, func(b *trial.Builder) engine.Experts {
					// Both experts are chosen, so that no near tie matters.
					op := b.WithEveryOption(b.Experts(2, 2, inner))
					op.GateUp = convert(b.Quantized(op.GateUp.Rows, hidden, f))
					op.Down = convert(b.Quantized(op.Down.Rows, inner, f))
					return op
				})
			}, 2, 24)
		})
	}
}

// Packed and BF16 matmuls follow each other both ways round, so each may be left a norm by the other.
func TestLogitsOfMixedFormatsOnEachMixOfPaths(t *testing.T) {
	build := func(convert func(*engine.Matrix) *engine.Matrix) *engine.Program {
		b := trial.NewBuilder(hopperKV, 48, 100)
		l := b.NewLayer(2, 32)
		packed := quantized(b, l, nvfp4)
		b.EmitLayer(trial.Layer{QKV: convert(packed.QKV), Out: l.Out, GateUp: convert(packed.GateUp), Down: convert(packed.Down)}, 0)
		b.EmitLayer(trial.Layer{QKV: l.QKV, Out: convert(packed.Out), GateUp: convert(b.Quantized(64, 48, fp8Block)), Down: l.Down}, 1)
		return b.Finish(b.Normed)
	}
	for _, paths := range []Paths{AllPaths, FusedMatmuls, PackedMatmuls} {
		expectTheBF16TwinsLogits(t, fastest(t).With(paths), build, 3)
	}
}

func TestLogitsOfAWeightThatIsWidenedInPanels(t *testing.T) {
	b := fastest(t).With(0)
	b.gpu.Processors = 1
	expectTheBF16TwinsLogits(t, b, func(convert func(*engine.Matrix) *engine.Matrix) *engine.Program {
		p := trial.NewBuilder(smallKV(false), 530, 100)
		gated := &engine.Value{Width: 140, Operand: true}
		p.Emit(engine.Linear{Out: p.Residual, In: p.Normed, W: convert(p.Quantized(530, 530, mxfp4)), Add: true}, p.Norm(p.Normed, p.Residual, false),
			engine.Gated{Out: gated, In: p.Normed, W: convert(p.Quantized(280, 530, mxfp4))})
		return p.Finish(gated)
	}, 3)
}

// The shapes are the experts' of Qwen3-30B-A3B, gpt-oss and Gemma 4 26B.
func TestPackedWeightsTakeLittleMoreThanTheirFormat(t *testing.T) {
	formats := slices.Clone(awkwardFormats)
	for _, f := range trial.Formats {
		formats = withFormat(formats, f.Format)
	}
	for _, f := range formats {
		for _, cols := range []int{768, 2048, 2880, 704} {
			var m memory
			w := &engine.Matrix{Rows: 128 * 1408, Cols: cols, Format: f}
			m.weight(w, 128)
			if ratio := float64(m.total) / float64(w.Rows*f.RowBytes(cols)); ratio < 1 || ratio > 1.05 {
				t.Errorf("%+v with %d columns takes %.3f times its size", f, cols, ratio)
			}
		}
	}
}

func TestScalesKeepTheirBits(t *testing.T) {
	for _, c := range []struct {
		scale float32
		of    engine.ScaleType
		want  uint32
	}{
		{-1.5, engine.ScaleFloat16, 0xbe00}, {0x1p-24, engine.ScaleFloat16, 1}, {65504, engine.ScaleFloat16, 0x7bff},
		{-448, engine.ScaleE4M3, 0xfe}, {0x1p-9, engine.ScaleE4M3, 1},
		{0x1p-127, engine.ScaleE8M0, 0}, {0x1p127, engine.ScaleE8M0, 254},
		{-2, engine.ScaleBF16, 0xc000}, {0.1, engine.ScaleFloat32, math.Float32bits(0.1)},
	} {
		if got := scaleBits(c.scale, c.of); got != c.want {
			t.Errorf("%+v: got %#x", c, got)
		}
	}
}

func TestAPackedPathIsTriedForTheModelsFormat(t *testing.T) {
	for _, c := range []struct {
		fault, verdict string
		takes          time.Duration
	}{
		{"none", `used \(2\.00×`, time.Second / 2},
		{"none", `not used \(0\.50×`, 2 * time.Second},
		{"wrong-matmul", `not used \(its results differ`, time.Second / 2},
	} {
		t.Run(c.verdict, func(t *testing.T) {
			forgetChoices(t)
			trace := traced(t, "hopper", c.fault)
			log := capturedLog(t)
			b := New(testgpu.Device(t))
			b.now = trace.clock(costing(c.takes, "matmul"))
			v := variantOf(hopperKV, 64)
			b.chosen[v] = 0
			v.weights = mxfp4
			onlyUntried(b, v, PackedMatmuls)

			expectTheBF16TwinsLogits(t, b, func(convert func(*engine.Matrix) *engine.Matrix) *engine.Program {
				p := trial.NewBuilder(hopperKV, 32, 100)
				out := &engine.Value{Width: 32, Operand: true}
				p.Emit(engine.Linear{Out: out, In: p.Normed, W: convert(p.Quantized(32, 32, mxfp4))})
				return p.Finish(out)
			}, 1)
			logged := regexp.MustCompile("packed products with fp4 weights in groups of 32 " + c.verdict).MatchString(log.String())
			if ran := countWith(trace.take(), "matmul") > 0; !logged || ran != strings.HasPrefix(c.verdict, "used") {
				t.Errorf("the path ran: %v; the log has:\n%s", ran, log)
			}
			shown := fmt.Sprint(must(b.PackedVerdicts(hopperKV, 64, mxfp4)))
			if !regexp.MustCompile("in groups of 32 " + c.verdict).MatchString(shown) {
				t.Errorf("the verdicts are %s", shown)
			}
		})
	}
}

// A node does not serve if one of these checks fails.
func TestAWrongKernelForTheModelsFormatFailsItsCheck(t *testing.T) {
	p := trial.NewBuilder(hopperKV, 32, 100)
	p.Emit(engine.Embed{Out: p.Residual, Table: p.Quantized(100, 32, mxfp4)})
	program := p.Finish(p.Normed)
	for _, kernel := range []string{"none", "embed_packed", "widen_rows"} {
		traced(t, "hopper", "wrong-"+kernel)
		b := New(testgpu.Device(t)).With(AllPaths)
		found, err := check.Program(b, program, check.Shape{Heads: 1, KVHeads: 1, HeadDim: 64, PageSize: 64})[0].Run()
		t.Log(kernel, found, err)
		if kernel == "none" && err != nil || kernel != "none" && !strings.Contains(fmt.Sprint(err), "differs from the CPU") {
			t.Errorf("with a wrong %s: got %v", kernel, err)
		}
	}
}

// The sizes are those of the weights in their checkpoints' types.
func TestPackedModelsTakeAboutTheSizeOfTheirCheckpoints(t *testing.T) {
	testgpu.Emulator(t)
	for name, checkpointGB := range map[string]float64{"gpt-oss-20b": 13.8, "qwen3-30b-a3b-fp8": 31.2} {
		m := must(model.Open("../../../scripts/gpu/"+name, model.Options{Random: true}))
		t.Cleanup(m.Close)
		gb := float64(fastest(t).Footprint(m.Program, engine.Limits{PageSize: 256, Tokens: 2048, Seqs: 16, Context: 8192})) / 1e9
		t.Logf("%s takes %.1f GB", name, gb)
		if gb < checkpointGB || gb > 1.1*checkpointGB+contextBytes/1e9 {
			t.Errorf("%s takes %.1f GB, and its checkpoint %.1f", name, gb, checkpointGB)
		}
	}
}

func TestGroupsThatSplitAnInstructionAreRefused(t *testing.T) {
	b := trial.NewBuilder(smallKV(false), 48, 100)
	b.Emit(engine.Embed{Out: b.Residual, Table: b.Quantized(100, 48, engine.Format{Code: engine.Int8, Group: 24})})
	_, err := fastest(t).Load(b.Finish(b.Normed), engine.Limits{PageSize: 64, Tokens: 8, Seqs: 1, Context: 8})
	if err == nil || !strings.Contains(err.Error(), "multiples of 16, not 24") {
		t.Errorf("got %v", err)
	}
}

package cuda

import (
	"fmt"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/internal/testutil/testgpu"
)

// These benchmarks time single operations as BenchmarkOp does. Under the emulator they
// are small, and show only that they run.

// shrunk returns a size on a card, and a small share of it under the emulator.
func shrunk(size, divisor int) int {
	if testgpu.Real() {
		return size
	}
	return ceilDiv(size, divisor)
}

// BenchmarkPacked has the experts and the QKV matmul of Qwen3-30B-A3B-FP8 and of gpt-oss-20b.
// The second keeps its QKV in BF16, so here that stands for a dense model of 4 bits.
func BenchmarkPacked(b *testing.B) {
	backend := fastest(b)
	kv := engine.KVShape{Heads: 1, HeadDim: 64, Groups: []engine.Group{{Layers: 1}}}
	for _, m := range []struct {
		name                                string
		format                              engine.Format
		hidden, qkv, experts, active, inner int
	}{
		{"qwen3-30b-fp8", fp8Block, 2048, 5120, 128, 8, 768},
		{"gpt-oss-20b", mxfp4, 2880, 5120, 32, 4, 2880},
	} {
		hidden := shrunk(m.hidden, 64)
		for _, rows := range []int{1, 16, 64, 8192} {
			b.Run(fmt.Sprintf("%s_experts_%d", m.name, rows), func(b *testing.B) {
				timeOp(b, backend, kv, hidden, shrunk(rows, 512), 0, func(p *trial.Builder, copies int) {
					op := p.Experts(m.experts, m.active, shrunk(m.inner, 128))
					op.GateUp = p.Quantized(op.GateUp.Rows, op.GateUp.Cols, m.format)
					op.Down = p.Quantized(op.Down.Rows, op.Down.Cols, m.format)
					for range copies {
						// Another router picks other experts, which are not in the L2 cache.
						op.Router = p.Matrix(m.experts, hidden)
						p.Emit(op)
					}
				})
			})
			b.Run(fmt.Sprintf("%s_qkv_%d", m.name, rows), func(b *testing.B) {
				timeOp(b, backend, kv, hidden, shrunk(rows, 512), 0, func(p *trial.Builder, copies int) {
					out := &engine.Value{Width: shrunk(m.qkv, 64), Operand: true}
					for range copies {
						p.Emit(engine.Linear{Out: out, In: p.Normed, W: p.Quantized(out.Width, hidden, m.format)})
					}
				})
			})
		}
	}
}

// BenchmarkHeads has the full attention of gpt-oss-20b, with its sinks, and of Gemma 4 26B.
func BenchmarkHeads(b *testing.B) {
	backend := fastest(b)
	for _, m := range []struct {
		name                    string
		heads, kvHeads, headDim int
		options                 trial.AttentionOptions
	}{
		{"gpt-oss-20b", 64, 8, 64, trial.AttentionOptions{Sinks: true}},
		{"gemma-4-26b", 16, 2, 512, trial.AttentionOptions{ValuesFromKeys: true, NormValues: true}},
	} {
		kv := engine.KVShape{Heads: shrunk(m.kvHeads, 8), HeadDim: m.headDim, Groups: []engine.Group{{Layers: opCopies}}}
		for _, c := range [][2]int{{8192, 0}, {1, 32767}} {
			b.Run(fmt.Sprintf("%s_attention_%d_at_%d", m.name, c[0], c[1]), func(b *testing.B) {
				timeOp(b, backend, kv, 64, shrunk(c[0], 4096), shrunk(c[1], 16384), func(p *trial.Builder, copies int) {
					var ops []engine.Op
					for layer := range opCopies {
						ops = append(ops, p.AttentionWith(shrunk(m.heads, 64), engine.Slot{Layer: layer}, m.options))
					}
					p.Emit(ops[:copies]...)
				})
			})
		}
	}
}

// BenchmarkHybrid has the delta rule of Qwen3.5-35B-A3B, and Qwen4's sparse attention with its choice of runs.
func BenchmarkHybrid(b *testing.B) {
	backend := fastest(b)
	shape := engine.DeltaShape{KeyHeads: shrunk(16, 16), KeyDim: 128, ValueHeads: shrunk(32, 16), ValueDim: 128}
	kv := engine.KVShape{Heads: shrunk(2, 2), HeadDim: 256, Groups: []engine.Group{{Layers: opCopies}}}
	// Every snapshot of the long chunk is taken, and the eight rows are a token and its drafts.
	for _, rows := range []int{8192, 8, 1} {
		b.Run(fmt.Sprint("qwen3.5-35b_delta_rule_", rows), func(b *testing.B) {
			timeOp(b, backend, trial.WithState(kv, shape.StateBytes()), 64, shrunk(rows, 4096), 1, func(p *trial.Builder, copies int) {
				var ops []engine.Op
				for range opCopies {
					ops = append(ops, p.DeltaRule(shape))
				}
				p.Emit(ops[:copies]...)
			})
		})
	}
	kv.Index = engine.IndexShape{Dim: 256, Ratio: 4}
	for _, c := range [][2]int{{8192, 0}, {8192, 122880}, {1, 131071}} {
		b.Run(fmt.Sprintf("qwen4_sparse_attention_%d_at_%d", c[0], c[1]), func(b *testing.B) {
			timeOp(b, backend, kv, 64, shrunk(c[0], 4096), shrunk(c[1], 16384), func(p *trial.Builder, copies int) {
				for layer := range opCopies {
					choice := p.ChooseRuns(shrunk(16, 16), shrunk(512, 512), layer)
					attend := p.AttentionAt(shrunk(16, 16), layer)
					attend.Runs = choice.Out
					if layer < copies {
						p.Emit(choice, attend)
					}
				}
			})
		})
	}
}

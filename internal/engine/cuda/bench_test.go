package cuda

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/internal/testgpu"
)

// BenchmarkOp times one operation of Nanbeige4.2-3B: the difference between a
// step that has it many times and one that lacks it. scripts/gpu/torch_ops.py
// times the same in PyTorch.
func BenchmarkOp(b *testing.B) {
	if !testgpu.Real() {
		b.Skip("needs a card")
	}
	backend := New(testgpu.Device(b))
	for _, c := range [][2]int{{8192, 0}, {8192, 122880}, {1, 8191}, {1, 131071}} {
		b.Run(fmt.Sprintf("attention_%d_at_%d", c[0], c[1]), func(b *testing.B) {
			timeOp(b, backend, 64, c[0], c[1], func(p *trial.Builder, copies int) {
				// Each copy has a layer of its own, or they would be read from the L2 cache.
				var ops []engine.Op
				for layer := range opCopies {
					ops = append(ops, p.AttentionAt(48, layer))
				}
				p.Emit(ops[:copies]...)
			})
		})
	}
	for _, rows := range []int{8192, 1} {
		for _, w := range [][2]int{{8192, 3072}, {3072, 6144}, {21504, 3072}, {3072, 10752}} {
			b.Run(fmt.Sprintf("product_%dx%dx%d", rows, w[0], w[1]), func(b *testing.B) {
				timeOp(b, backend, w[1], rows, 0, func(p *trial.Builder, copies int) {
					residual := w[0] == 3072
					out := &engine.Value{Width: w[0], Operand: !residual}
					for range copies {
						p.Emit(engine.Linear{Out: out, In: p.Normed, W: p.Matrix(w[0], w[1]), Add: residual})
					}
				})
			})
		}
	}
}

const opCopies = 8

func timeOp(b *testing.B, backend *Backend, hidden, tokens, pos int, emit func(*trial.Builder, int)) {
	median := func(copies int) time.Duration {
		p := trial.NewBuilder(engine.KVShape{Heads: 8, HeadDim: 128, Groups: []engine.Group{{Layers: opCopies}}}, hidden, 4096)
		emit(p, copies)
		rig := must(trial.New(backend, p.Finish(p.Normed), engine.Limits{PageSize: 256, Tokens: 8192, Seqs: 1, Context: pos + tokens}))
		defer rig.Close()
		ids, seq := make([]int32, 8192), &rig.Seqs[0]
		for i := range ids {
			ids[i] = int32(i * 31 % 4093)
		}
		for seq.Pos < pos {
			seq.Tokens = ids[:min(len(ids), pos-seq.Pos)]
			must(rig.Step())
		}
		seq.Tokens, seq.Sample = ids[:tokens], &sample.Request{}
		var times []time.Duration
		for begun := time.Now(); len(times) < 3 || time.Since(begun) < 200*time.Millisecond; {
			start := time.Now()
			must(rig.Runner.Step(rig.KV, rig.Seqs))
			times = append(times, time.Since(start))
		}
		slices.Sort(times)
		return times[len(times)/2]
	}
	b.ReportMetric(float64(median(opCopies)-median(0))/opCopies, "ns/op")
}

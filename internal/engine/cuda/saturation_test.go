package cuda

import (
	"math"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/engine/trial"
)

// saturatingProgram has no norm of queries or keys, so that a fused matmul may write its pages.
func saturatingProgram(fp8 bool, scales engine.KVScales) *engine.Program {
	b := trial.NewBuilder(engine.KVShape{Heads: 1, HeadDim: 32, FP8: fp8, Groups: []engine.Group{{Layers: 1}}}, 32, 100)
	attend := b.AttentionWith(2, engine.Slot{}, trial.AttentionOptions{PageScales: scales})
	b.Emit(attend)
	p := b.Finish(attend.Out)
	for i, op := range p.Ops {
		if write, ok := op.(engine.WriteKV); ok {
			write.QNorm = nil
			write.KNorm = nil
			p.Ops[i] = write
		}
	}
	return p
}

// saturatedAfterEachStep has a chunk that samples nothing, one that samples, five rows that
// are padded to six, and then decode steps, of which the last replays a graph.
func saturatedAfterEachStep(b engine.Backend, p *engine.Program) (counts []uint64) {
	rig := must(trial.New(b, p, engine.Limits{PageSize: 64, Tokens: 20, Seqs: 1, Context: 64, Drafts: 7}))
	defer rig.Close()
	seq := &rig.Seqs[0]
	for step, c := range []struct{ tokens, drafts int }{{20, 0}, {18, 0}, {5, 4}, {1, 0}, {1, 0}, {1, 0}} {
		seq.Tokens = nil
		for i := range c.tokens {
			seq.Tokens = append(seq.Tokens, int32(seq.Pos+i))
		}
		seq.Drafts = c.drafts
		if step > 0 {
			seq.Sample = &sample.Request{}
		}
		must(rig.Step())
		counts = append(counts, rig.Runner.(engine.SaturationCounter).SaturatedKV())
	}
	return counts
}

func TestSaturatedNumbersAreCountedAsOnTheCPU(t *testing.T) {
	onBothPaths(t, func(t *testing.T, b *Backend) {
		for _, c := range []struct {
			fp8    bool
			scales engine.KVScales
			// some says that the count is not zero, and slack is the share by which it may differ.
			some  bool
			slack float64
		}{
			{fp8: true},
			{fp8: false, scales: engine.KVScales{Key: 1e-12, Value: 1e-12}},
			{fp8: true, scales: engine.KVScales{Key: 1e-12}, some: true},
			{fp8: true, scales: engine.KVScales{Value: 1e-12}, some: true},
			// The card rounds to BF16 first, which moves a few numbers across the limit.
			{fp8: true, scales: engine.KVScales{Key: 0.002, Value: 0.002}, some: true, slack: 0.01},
		} {
			p := saturatingProgram(c.fp8, c.scales)
			got := saturatedAfterEachStep(b, p)
			want := saturatedAfterEachStep(must(cpu.New("portable", 1)), p)
			for step := range want {
				if (got[step] > 0) != c.some || math.Abs(float64(got[step])-float64(want[step])) > c.slack*float64(want[step]) {
					t.Errorf("%+v: counted %v, and the CPU %v", c, got, want)
					break
				}
			}
		}
	})
}

func TestCountingAddsNoLaunchToADecodeStep(t *testing.T) {
	launches := func(fp8 bool) int {
		trace := traced(t, "hopper", everyKernelDoesNothing)
		rig := must(trial.New(asH100(t), saturatingProgram(fp8, engine.KVScales{}), engine.Limits{PageSize: 64, Tokens: 1, Seqs: 1, Context: 1}))
		defer rig.Close()
		rig.Seqs[0].Tokens = []int32{1}
		rig.Seqs[0].Sample = &sample.Request{}
		trace.take()
		must(rig.Step())
		return len(trace.take())
	}
	if with, without := launches(true), launches(false); with != without {
		t.Errorf("%d launches with FP8 pages, and %d without", with, without)
	}
}

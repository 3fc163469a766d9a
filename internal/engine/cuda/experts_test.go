package cuda

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/engine/trial"
)

// mixture returns a program of one mixture.
func mixture(hidden int, build func(*trial.Builder) engine.Experts) *engine.Program {
	b := trial.NewBuilder(smallKV(false), hidden, 100)
	b.Emit(build(b), b.Norm(b.Normed, b.Residual, false))
	return b.Finish(b.Normed)
}

// everyRow runs steps of so many tokens, and returns the logits of all of them.
func everyRow(b engine.Backend, p *engine.Program, counts ...int) (logits [][]float32, graphs int) {
	most := slices.Max(counts)
	rig := must(trial.New(b, p, engine.Limits{PageSize: 64, Tokens: most, Seqs: 1, Context: most, Drafts: most}))
	defer rig.Close()
	random, seq := rand.New(rand.NewPCG(7, 8)), &rig.Seqs[0]
	for _, count := range counts {
		seq.Tokens = make([]int32, count)
		for i := range seq.Tokens {
			seq.Tokens[i] = random.Int32N(100)
		}
		seq.Drafts, seq.Sample, seq.Logits = count-1, &sample.Request{}, make([]float32, count*100)
		must(rig.Runner.Step(rig.KV, rig.Seqs))
		logits = append(logits, slices.Collect(slices.Chunk(seq.Logits, 100))...)
	}
	if r, ok := rig.Runner.(*runner); ok {
		graphs = r.graphs.kept.Len()
	}
	return logits, graphs
}

// widen makes the router's logits far apart for most tokens, so that a near tie, which
// two backends may break differently, is between experts of little weight.
func widen(router *engine.Matrix) {
	read := router.Read
	router.Read = func(row int, dst []uint16) {
		read(row, dst)
		for i := range dst {
			dst[i] += 2 << 7 // times four
		}
	}
}

func TestExpertsOfOddShapesMatchTheCPU(t *testing.T) {
	for _, c := range []struct {
		hidden, count, active, inner int
		normalize                    bool
		act                          engine.Activation
	}{
		{40, 1, 1, 8, false, engine.SiLU},
		{72, 3, 3, 100, true, engine.GELUTanh},
		{280, 7, 1, 24, false, engine.SiLU},
		{32, 70, 8, 16, true, engine.SiLU},
		{48, 4, 2, 270, false, engine.SiLU},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			p := mixture(c.hidden, func(b *trial.Builder) engine.Experts {
				op := b.Experts(c.count, c.active, c.inner)
				op.Normalize, op.Act = c.normalize, c.act
				widen(op.Router)
				return op
			})
			// Small tiles with routing in either kernel, and large ones that are ragged.
			counts := []int{1, 17, 33, 150}
			got, _ := everyRow(fastest(t), p, counts...)
			want, _ := everyRow(must(cpu.New("portable", 1)), p, counts...)
			if d := trial.Distance(got, want); !(d <= 0.03) {
				t.Errorf("relative error %v", d)
			}
		})
	}
}

// A graph is captured with one routing, and replayed with others.
func TestGraphsReplayExpertsWithOtherRoutes(t *testing.T) {
	p := mixture(40, func(b *trial.Builder) engine.Experts {
		op := b.Experts(12, 3, 24)
		widen(op.Router)
		return op
	})
	counts := slices.Repeat([]int{2}, 6)
	got, graphs := everyRow(fastest(t), p, counts...)
	want, _ := everyRow(must(cpu.New("portable", 1)), p, counts...)
	if d := trial.Distance(got, want); !(d <= 0.03) || graphs != 1 {
		t.Errorf("relative error %v, with %d graphs", d, graphs)
	}
}

// With a router of zeros the first experts win the tie. The others' weights are NaNs.
func TestExpertsThatNobodyChoseAreNotRead(t *testing.T) {
	const count, active = 6, 2
	p := mixture(40, func(b *trial.Builder) engine.Experts {
		op := b.Experts(count, active, 24)
		op.Router.Read = func(_ int, dst []uint16) { clear(dst) }
		for _, m := range []*engine.Matrix{op.GateUp, op.Down} {
			read := m.Read
			m.Read = func(row int, dst []uint16) {
				read(row, dst)
				if row >= m.Rows/count*active {
					dst[0] = 0x7fc0
				}
			}
		}
		return op
	})
	got, _ := everyRow(fastest(t), p, 1, 140)
	want, _ := everyRow(must(cpu.New("portable", 1)), p, 1, 140)
	if d := trial.Distance(got, want); !(d <= 0.03) {
		t.Errorf("relative error %v", d)
	}
}

func TestTilesOfExpertsSufficeForAnyRouting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		experts := 1 + random.IntN(1<<random.IntN(9))
		active, tokens := 1+random.IntN(min(experts, 10)), 1+random.IntN(1<<random.IntN(11))
		popular, counts := active+random.IntN(experts-active+1), make([]int, experts)
		for range tokens {
			for _, expert := range random.Perm(popular)[:active] {
				counts[expert]++
			}
		}
		tiling, needed := tileExperts(tokens, active, experts), 0
		for _, count := range counts {
			needed += ceilDiv(count, tiling.rows)
		}
		if needed > tiling.tiles {
			t.Fatalf("%d tokens with %d of %d experts need %d tiles, not %+v", tokens, active, experts, needed, tiling)
		}
	}
}

func TestTooManyExpertsAreRefused(t *testing.T) {
	p := mixture(16, func(b *trial.Builder) engine.Experts { return b.Experts(1025, 2, 16) })
	_, err := fastest(t).Load(p, engine.Limits{PageSize: 64, Tokens: 8, Seqs: 1, Context: 8})
	if err == nil || !strings.Contains(err.Error(), "at most 1024 experts in a layer, not 1025") {
		t.Errorf("got %v", err)
	}
}

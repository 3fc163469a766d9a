package check

import (
	"fmt"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/trial"
)

// Hybrid returns checks of every operation of the Qwen3.5 line and Qwen4, with their heads' sizes.
func Hybrid(b engine.Backend, s Shape) []Check {
	return slices.Concat(
		Recurrent(b, s, engine.DeltaShape{KeyHeads: 1, KeyDim: 128, ValueHeads: 3, ValueDim: 128}),
		Sparse(b, s, engine.IndexShape{Dim: 256, Ratio: 4}),
		[]Check{Streams(b, s), HostEmbed(b, s)})
}

// Recurrent returns checks of convolutions, of a delta rule with heads of this size, and of the
// sigmoid gates that go with them. The delta rule has at most two key heads.
func Recurrent(b engine.Backend, s Shape, shape engine.DeltaShape) []Check {
	share := shape.ValueHeads / shape.KeyHeads
	shape.KeyHeads = min(shape.KeyHeads, 2)
	shape.ValueHeads = shape.KeyHeads * share
	kv := trial.WithState(s.kv(0), shape.StateBytes())
	// Steps start and end within pages and at their ends, and one passes whole pages by if they are small.
	setup := trial.Setup{PageSize: s.PageSize, Chunk: 150, Others: 1, SkipSnapshots: true}
	positions := []int{0, 2, 40, 41, 133, 255, 256, 257, 290}

	gates := trial.NewBuilder(s.kv(0), hidden, vocab)
	gates.EmitSigmoidGates(301)

	convs := trial.NewBuilder(kv, hidden, vocab)
	dilated := convs.Conv(convs.Project(310), 301, 4, 3)
	plain := convs.Conv(dilated.Out, 40, 2, 1)
	plain.SiLU = false
	convs.Emit(dilated, plain)
	convs.AddToResidual(convs.Operand(dilated.Out))
	convs.AddToResidual(convs.Operand(plain.Out))

	deltas := trial.NewBuilder(kv, hidden, vocab)
	rule := deltas.DeltaRule(shape)
	deltas.Emit(rule)
	program := deltas.Finish(rule.Out)
	heads := fmt.Sprintf("%d/%d heads of %d × %d", shape.ValueHeads, shape.KeyHeads, shape.KeyDim, shape.ValueDim)

	// No attention reads the pages here, so FP8 earns no wider tolerance.
	s.FP8 = false
	return []Check{
		compare(b, "sigmoid gates", gates.Finish(gates.Normed), setup, []int{0, 20}, s.tolerance()),
		compare(b, "convolutions", convs.Finish(convs.Normed), setup, positions, s.tolerance()),
		compare(b, "delta rule, "+heads, program, setup, positions, s.tolerance()),
		compareStreams(b, "drafts over a recurrent state, "+heads, program, s, []int{3, 0, 11, 1, 7, 0}, []int{5, 2, -9}, []int{0}),
	}
}

// Sparse returns checks of sparse attention with this index, at positions within its budget and far past it.
func Sparse(b engine.Backend, s Shape, index engine.IndexShape) []Check {
	const indexHeads, runs = 3, 9
	kv := s.kv(0)
	kv.Index = index
	p := trial.NewBuilder(kv, hidden, vocab)
	op := p.SparseAttention(s.Heads, p.ChooseRuns(indexHeads, runs, 1))
	p.Emit(op)
	program := p.Finish(op.Out)
	setup := trial.Setup{PageSize: s.PageSize, Chunk: 150, Others: 1}
	return []Check{
		compare(b, "sparse attention, "+s.String(), program, setup, []int{0, 3, 40, 41, 133, 255, 256, 257, 258, 259, 290}, s.tolerance()),
		compareStreams(b, "drafts and a shared prefix under sparse attention, "+s.String(), program, s, []int{3, 0, 11, 1, 7, 0}, []int{0}),
	}
}

// Streams returns a check of the operations on a residual of several streams.
func Streams(b engine.Backend, s Shape) Check {
	p := trial.NewBuilder(s.kv(0), hidden, vocab)
	p.EmitStreams(4)
	setup := trial.Setup{PageSize: s.PageSize, Chunk: 18, Others: 1}
	return compare(b, "residual streams", p.Finish(p.Normed), setup, []int{0, 1, 20}, trial.Tolerance(false))
}

// HostEmbed returns a check of rows that the host looks up.
func HostEmbed(b engine.Backend, s Shape) Check {
	p := trial.NewBuilder(s.kv(0), hidden, vocab)
	op := p.HostEmbed(301)
	p.Emit(op)
	setup := trial.Setup{PageSize: s.PageSize, Chunk: 18, Others: 2}
	return compare(b, "rows from the host", p.Finish(op.Out), setup, []int{0, 1, 20, 21}, trial.Tolerance(false))
}

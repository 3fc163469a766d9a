package check

import (
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/trial"
)

// Options returns checks of the operations and settings that only some families use.
func Options(b engine.Backend, s Shape) []Check {
	return []Check{scaling(b, s), expertOptions(b, s), attentionOptions(b, s), unequalGroups(b, s), slicesAndGates(b, s), sharedKV(b, s)}
}

func scaling(b engine.Backend, s Shape) Check {
	p := trial.NewBuilder(s.kv(0), hidden, vocab)
	p.Emit(engine.Scale{Value: p.Residual, Factor: -0.3}, engine.Cast{Out: p.Normed, In: p.Residual})
	program := p.Finish(p.Normed)
	program.Ops = append(program.Ops, engine.Scale{Value: program.Logits, Factor: 20, Cap: 2})
	return compare(b, "scales and caps", program, trial.Setup{PageSize: s.PageSize, Chunk: 9, Others: 1}, []int{0, 12}, trial.Tolerance(false))
}

// slicesAndGates has slices that start within a vector, and are wider than a CUDA block.
func slicesAndGates(b engine.Backend, s Shape) Check {
	const width = 301
	p := trial.NewBuilder(s.kv(0), hidden, vocab)
	wide := &engine.Value{Width: 3 * width}
	p.Emit(engine.Embed{Out: wide, Table: p.Matrix(vocab, wide.Width), Scale: 40})
	for i, act := range []engine.Activation{engine.SiLU, engine.GELUTanh} {
		op := engine.Gate{Out: &engine.Value{Width: width, Operand: true}, Gates: &engine.Value{Width: width}, Up: &engine.Value{Width: width}, Act: act}
		p.Emit(engine.Slice{Out: op.Gates, In: wide, First: i * width}, engine.Slice{Out: op.Up, In: wide, First: (i + 1) * width},
			p.Norm(op.Up, op.Up, false), op, engine.Linear{Out: p.Residual, In: op.Out, W: p.Matrix(hidden, width), Add: true})
	}
	p.Emit(p.Norm(p.Normed, p.Residual, false))
	return compare(b, "slices and gates", p.Finish(p.Normed), trial.Setup{PageSize: s.PageSize, Chunk: 18, Others: 1}, []int{0, 20}, trial.Tolerance(false))
}

// sharedKV has queries that only the sampled rows compute, for the window of an earlier layer.
func sharedKV(b engine.Backend, s Shape) Check {
	p := trial.NewBuilder(s.kv(20), hidden, vocab)
	program := p.FinishWithNewQueries(p.Attention(s.Heads))
	setup := trial.Setup{PageSize: s.PageSize, Chunk: 40, Others: 1}
	return compare(b, "layers that share KV, "+s.String(), program, setup, []int{0, 2, 42, 43}, s.tolerance())
}

func expertOptions(b engine.Backend, s Shape) Check {
	p := trial.NewBuilder(s.kv(0), hidden, vocab)
	p.Emit(p.WithEveryOption(p.Experts(5, 2, 88)), p.Norm(p.Normed, p.Residual, false))
	setup := trial.Setup{PageSize: s.PageSize, Chunk: 100, Others: 1}
	return compare(b, "experts with biases, scales and a clamp", p.Finish(p.Normed), setup, []int{0, 1, 8, 100}, trial.Tolerance(false))
}

func attentionOptions(b engine.Backend, s Shape) Check {
	p := trial.NewBuilder(s.kv(0), hidden, vocab)
	op := p.AttentionWith(s.Heads, engine.Slot{Layer: 1}, trial.AttentionOptions{
		Sinks: true, ValuesFromKeys: true, NormValues: true, PageScales: engine.KVScales{Key: 0.03, Value: 0.07},
	})
	p.Emit(op)
	setup := trial.Setup{PageSize: s.PageSize, Chunk: 150, Others: 1}
	return compare(b, "sinks, value norms and page scales, "+s.String(), p.Finish(op.Out), setup, []int{0, 2, 133, 257, 258}, s.tolerance())
}

// unequalGroups has the widest heads in its full group, and the shape's in its window group.
func unequalGroups(b engine.Backend, s Shape) Check {
	kv := s.kv(20)
	kv.Groups[0].Heads = 1
	kv.Groups[0].HeadDim = 512
	p := trial.NewBuilder(kv, hidden, vocab)
	full := p.AttentionWith(2, engine.Slot{Layer: 1}, trial.AttentionOptions{})
	for _, op := range []engine.Attend{full, p.Attention(s.Heads)} {
		p.Emit(op, engine.Linear{Out: p.Residual, In: op.Out, W: p.Matrix(hidden, op.Out.Width), Add: true})
	}
	p.Emit(p.Norm(p.Normed, p.Residual, false))
	setup := trial.Setup{PageSize: s.PageSize, Chunk: 40, Others: 1}
	return compare(b, "groups with their own heads, "+s.String(), p.Finish(p.Normed), setup, []int{0, 2, 42, 43}, s.tolerance())
}

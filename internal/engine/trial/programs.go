package trial

import (
	"math"
	"math/rand/v2"

	"github.com/terrace-kv/terrace/internal/engine"
)

// Builder writes a small program of random weights, around the operations that
// are on trial. It starts with an embedding and a norm.
type Builder struct {
	// Residual is in float32, and Normed is its norm.
	Residual, Normed *engine.Value

	program engine.Program
	random  *rand.Rand
	vocab   int
	layer   *layerValues
}

// NewBuilder starts a program.
func NewBuilder(kv engine.KVShape, hidden, vocab int) *Builder {
	b := &Builder{
		Residual: &engine.Value{Width: hidden}, Normed: &engine.Value{Width: hidden, Operand: true},
		program: engine.Program{KV: kv}, random: rand.New(rand.NewPCG(1, 2)), vocab: vocab,
	}
	b.Emit(engine.Embed{Out: b.Residual, Table: b.Matrix(vocab, hidden), Scale: 3}, b.Norm(b.Normed, b.Residual, false))
	return b
}

// Emit adds operations.
func (b *Builder) Emit(ops ...engine.Op) { b.program.Ops = append(b.program.Ops, ops...) }

// Matrix returns a weight that keeps the size of its input.
func (b *Builder) Matrix(rows, cols int) *engine.Matrix {
	seed := b.random.Uint64()
	scale := float32(math.Sqrt(12 / float64(cols)))
	return &engine.Matrix{Rows: rows, Cols: cols, Read: func(row int, dst []uint16) {
		random := rand.New(rand.NewPCG(seed, uint64(row)*0x9e3779b97f4a7c15))
		for i := range dst {
			dst[i] = uint16(math.Float32bits((random.Float32()-0.5)*scale) >> 16)
		}
	}}
}

// Vector returns numbers within a half of centre.
func (b *Builder) Vector(n int, centre float32) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = centre + b.random.Float32() - 0.5
	}
	return values
}

// Norm returns a norm with new weights.
func (b *Builder) Norm(out, in *engine.Value, add bool) engine.Op {
	return engine.Norm{Out: out, In: in, Weight: b.Vector(in.Width, 1), Eps: 1e-5, Add: add}
}

// Attention writes the KV of the last layer of the last group, and returns the
// attention over it, which has yet to be emitted.
func (b *Builder) Attention(heads int) engine.Attend {
	groups := b.program.KV.Groups
	return b.AttentionAt(heads, groups[len(groups)-1].Layers-1)
}

// AttentionAt is Attention for another layer of that group.
func (b *Builder) AttentionAt(heads, layer int) engine.Attend {
	return b.AttentionWith(heads, engine.Slot{Group: len(b.program.KV.Groups) - 1, Layer: layer}, AttentionOptions{})
}

// AttentionOptions turn on the fields of WriteKV and Attend that have the same names.
type AttentionOptions struct {
	Sinks, ValuesFromKeys, NormValues bool
	PageScales                        engine.KVScales
}

// AttentionWith is Attention for any slot.
func (b *Builder) AttentionWith(heads int, slot engine.Slot, o AttentionOptions) engine.Attend {
	kvHeads, dim := b.program.KV.GroupHeads(slot.Group)
	qkv := &engine.Value{Width: (heads + 2*kvHeads) * dim}
	if o.ValuesFromKeys {
		qkv.Width -= kvHeads * dim
	}
	q := &engine.Value{Width: heads * dim, Operand: true}
	b.Emit(engine.Linear{Out: qkv, In: b.Normed, W: b.Matrix(qkv.Width, b.Normed.Width), Bias: b.Vector(qkv.Width, 0)},
		engine.WriteKV{
			Q: q, QKV: qkv, QNorm: b.Vector(dim, 1), KNorm: b.Vector(dim, 1), Eps: 1e-5, Rope: newRope(dim), Slot: slot,
			ValuesFromKeys: o.ValuesFromKeys, NormValues: o.NormValues, PageScales: o.PageScales,
		})
	attend := engine.Attend{
		Out: &engine.Value{Width: q.Width, Operand: true}, Q: q,
		// A sharp softmax, since an even one would hide a wrong key.
		Scale:  float32(1.5 / math.Sqrt(float64(dim))),
		Window: b.program.KV.Groups[slot.Group].Window, Slot: slot, PageScales: o.PageScales,
	}
	if o.Sinks {
		// From sinks that hardly count, to ones that outweigh hundreds of keys.
		attend.Sinks = b.Vector(heads, 0.4)
		for i := range attend.Sinks {
			attend.Sinks[i] *= 8
		}
	}
	return attend
}

func newRope(dim int) *engine.Rope {
	rope := &engine.Rope{Scale: 1.1}
	for i := range dim / 2 {
		rope.InvFreq = append(rope.InvFreq, float32(math.Pow(1e4, -2*float64(i)/float64(dim))))
	}
	return rope
}

// Draft gives the program a draft of one layer with both heads, and writes that
// layer's KV from the residual. The program must have no window group.
func (b *Builder) Draft(heads, block int) {
	const rank = 20
	kv, hidden := b.program.KV, b.Residual.Width
	d := NewBuilder(kv, hidden, b.vocab)
	attend := d.Attention(heads)
	attend.Whole = true

	tap := &engine.Value{Width: hidden, Operand: true}
	context := &engine.Value{Width: 2 * kv.Heads * kv.HeadDim}
	b.Emit(engine.Cast{Out: tap, In: b.Residual}, engine.Linear{Out: context, In: tap, W: b.Matrix(context.Width, hidden)},
		engine.WriteKV{QKV: context, KNorm: b.Vector(kv.HeadDim, 1), Eps: 1e-5, Rope: newRope(kv.HeadDim), Slot: attend.Slot})

	logits := &engine.Value{Width: b.vocab}
	confidence := &engine.Value{Width: 1}
	d.Emit(attend, engine.Linear{Out: logits, In: attend.Out, W: b.Matrix(b.vocab, attend.Out.Width)},
		engine.Linear{Out: confidence, In: attend.Out, W: b.Matrix(1, attend.Out.Width), Bias: b.Vector(1, 1)})
	latent := &engine.Value{Width: rank}
	operand := &engine.Value{Width: rank, Operand: true}
	b.program.Draft = &engine.Draft{Block: block, Ops: d.program.Ops, Logits: logits, Confidence: confidence, Chain: []engine.Op{
		engine.Embed{Out: latent, Table: b.Matrix(b.vocab, rank), Scale: 2}, engine.Cast{Out: operand, In: latent},
		engine.Linear{Out: logits, In: operand, W: b.Matrix(b.vocab, rank), Add: true},
		engine.Linear{Out: confidence, In: operand, W: b.Matrix(1, rank), Add: true},
	}}
}

// FinishWith is Finish for the last of some attentions that only the sampled rows
// go through, which makes a long prompt cheap.
func (b *Builder) FinishWith(ops ...engine.Attend) *engine.Program {
	var queries []*engine.Value
	for _, op := range ops {
		queries = append(queries, op.Q)
	}
	b.Emit(engine.Select{Values: queries})
	for _, op := range ops {
		b.Emit(op)
	}
	return b.project(ops[len(ops)-1].Out)
}

// FinishWithNewQueries is FinishWith for the attention that was made last. The sampled rows
// take it with queries of their own, as a layer that shares its KV does.
func (b *Builder) FinishWithNewQueries(op engine.Attend) *engine.Program {
	write := b.program.Ops[len(b.program.Ops)-1].(engine.WriteKV)
	write.QKV = &engine.Value{Width: op.Q.Width}
	write.QueriesOnly = true
	b.Emit(engine.Select{Values: []*engine.Value{b.Normed}},
		engine.Linear{Out: write.QKV, In: b.Normed, W: b.Matrix(op.Q.Width, b.Normed.Width)}, write, op)
	return b.project(op.Out)
}

// Finish returns the program, whose logits are a matmul of an operand.
func (b *Builder) Finish(operand *engine.Value) *engine.Program {
	b.Emit(engine.Select{Values: []*engine.Value{operand}})
	return b.project(operand)
}

func (b *Builder) project(operand *engine.Value) *engine.Program {
	b.program.Logits = &engine.Value{Width: b.vocab}
	b.Emit(engine.Linear{Out: b.program.Logits, In: operand, W: b.Matrix(b.vocab, operand.Width)})
	return &b.program
}

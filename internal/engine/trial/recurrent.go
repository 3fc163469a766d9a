package trial

import (
	"math"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
)

// WithState returns the shape's full group and an empty state group. A builder adds
// parts to that for each Conv and DeltaRule that it makes.
func WithState(kv engine.KVShape, partBytes int) engine.KVShape {
	kv.Groups = []engine.Group{kv.Groups[0], {Window: engine.StateWindow, PartBytes: partBytes}}
	return kv
}

// addParts returns the first of so many new parts of the state page.
func (b *Builder) addParts(n int) int {
	groups := slices.Clone(b.program.KV.Groups)
	first := groups[engine.StateGroup].Layers
	groups[engine.StateGroup].Layers += n
	b.program.KV.Groups = groups
	return first
}

// Project emits a matmul of Normed, and returns its result.
func (b *Builder) Project(width int) *engine.Value {
	out := &engine.Value{Width: width}
	b.Emit(engine.Linear{Out: out, In: b.Normed, W: b.Matrix(width, b.Normed.Width)})
	return out
}

// Lookup emits an embedding with numbers of about one, which are the same on every backend.
func (b *Builder) Lookup(width int) *engine.Value {
	out := &engine.Value{Width: width}
	b.Emit(engine.Embed{Out: out, Table: b.Matrix(b.vocab, width), Scale: float32(math.Sqrt(float64(width)))})
	return out
}

// Operand emits a cast, and returns its result.
func (b *Builder) Operand(v *engine.Value) *engine.Value {
	out := &engine.Value{Width: v.Width, Operand: true}
	b.Emit(engine.Cast{Out: out, In: v})
	return out
}

// AddToResidual emits a matmul of an operand that adds to Residual, and then the norm of that.
func (b *Builder) AddToResidual(operand *engine.Value) {
	b.Emit(engine.Linear{Out: b.Residual, In: operand, W: b.Matrix(b.Residual.Width, operand.Width), Add: true},
		b.Norm(b.Normed, b.Residual, false))
}

// Conv returns a convolution with SiLU of a value's first columns, which has yet to be emitted.
func (b *Builder) Conv(in *engine.Value, width, taps, dilation int) engine.Conv {
	op := engine.Conv{Out: &engine.Value{Width: width}, In: in, Dilation: dilation, SiLU: true}
	for range taps {
		op.Taps = append(op.Taps, b.Vector(width, 0.2))
	}
	op.Part = b.addParts(op.Parts(b.program.KV.Groups[engine.StateGroup].PartBytes))
	return op
}

// DeltaRule emits a matmul of Normed and a convolution of that. It returns the delta rule
// that reads them, which has yet to be emitted. The first head forgets over about a
// thousand tokens, so that old state matters, and the last over a few.
func (b *Builder) DeltaRule(shape engine.DeltaShape) engine.DeltaRule {
	values := shape.ValueHeads * shape.ValueDim
	convolved := 2*shape.KeyHeads*shape.KeyDim + values
	projected := b.Project(convolved + values + 2*shape.ValueHeads)
	conv := b.Conv(projected, convolved, 4, 1)
	b.Emit(conv)
	op := engine.DeltaRule{
		DeltaShape: shape, Out: &engine.Value{Width: values, Operand: true}, QKV: conv.Out,
		Z: projected, FirstZ: convolved, BA: projected, FirstB: convolved + values,
		Bias: b.Vector(shape.ValueHeads, 0), Norm: b.Vector(shape.ValueDim, 1), Eps: 1e-6, Act: engine.SiLU,
		Part: b.addParts(shape.ValueHeads),
	}
	for head := range shape.ValueHeads {
		op.Rates = append(op.Rates, float32(0.001*math.Pow(300, float64(head)/float64(max(shape.ValueHeads-1, 1)))))
	}
	return op
}

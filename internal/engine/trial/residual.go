package trial

import (
	"math"
	"math/rand/v2"

	"github.com/terrace-kv/terrace/internal/engine"
)

// HostEmbed returns a look-up by each token and the one before it, which has yet to be emitted.
func (b *Builder) HostEmbed(width int) engine.HostEmbed {
	seed := b.random.Uint64()
	return engine.HostEmbed{Out: &engine.Value{Width: width, Operand: true}, Fill: func(before, tokens []int32, dst []uint16) {
		last := int32(-1)
		if len(before) > 0 {
			last = before[len(before)-1]
		}
		for row, token := range tokens {
			random := rand.New(rand.NewPCG(seed, (uint64(last)<<32|uint64(token))*0x9e3779b97f4a7c15))
			for i := range width {
				dst[row*width+i] = uint16(math.Float32bits(4*random.Float32()-2) >> 16)
			}
			last = token
		}
	}}
}

// EmitStreams spreads Residual over streams, takes those through every operation that is made
// for them, and mixes them into Normed.
func (b *Builder) EmitStreams(streams int) {
	const rank, firstGate = 21, 23
	hidden := b.Residual.Width
	wide := func() *engine.Value { return &engine.Value{Width: streams * hidden} }
	norm := func(out, in *engine.Value) *engine.Value {
		b.Emit(engine.Norm{Out: out, In: in, Weight: b.Vector(in.Width, 1), Eps: 1e-5, Streams: streams})
		return out
	}
	residual := wide()
	b.Emit(engine.Spread{Out: residual, In: b.Residual, Replace: true})

	// The root in Match is steep near zero, so its inputs come from no matmul.
	matches := &engine.Value{Width: streams}
	b.Emit(engine.Match{Out: matches, Keys: norm(wide(), b.Lookup(streams*hidden)), Queries: b.Lookup(streams * hidden)})
	gated := wide()
	b.Emit(engine.Spread{Out: gated, In: b.Project(hidden), Gates: matches, Scale: 1, Factor: 1, Replace: true},
		engine.Add{Out: residual, In: gated})

	low := &engine.Value{Width: firstGate + streams}
	activated := &engine.Value{Width: rank, Operand: true}
	gates := wide()
	normed := norm(&engine.Value{Width: streams * hidden, Operand: true}, residual)
	b.Emit(engine.Linear{Out: low, In: normed, W: b.Matrix(low.Width, normed.Width)},
		engine.Activate{Out: activated, In: low, Scale: 1.5, Act: engine.SiLU},
		engine.Linear{Out: gates, In: activated, W: b.Matrix(gates.Width, rank)},
		engine.Spread{Out: residual, In: b.Project(hidden), Gates: low, First: firstGate, Scale: 0.75, Factor: 2})
	b.Emit(engine.MixStreams{Out: b.Normed, In: norm(wide(), residual), Gates: gates})
}

// EmitSigmoidGates gates an operand in place by some columns, and another value by a single one.
// Both are added to Residual.
func (b *Builder) EmitSigmoidGates(width int) {
	const first = 7
	gates := b.Lookup(first + width + 1)
	inPlace := b.Operand(b.Project(width))
	b.Emit(engine.Gate{Out: inPlace, Gates: gates, Up: inPlace, Act: engine.Sigmoid, First: first})
	b.AddToResidual(inPlace)
	single := engine.Gate{
		Out: &engine.Value{Width: width, Operand: true}, Gates: gates, Up: b.Project(width),
		Act: engine.Sigmoid, First: first + width, Single: true,
	}
	b.Emit(single)
	b.AddToResidual(single.Out)
}

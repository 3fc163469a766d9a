package model

import (
	"fmt"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model/quant"
)

// builder collects the operations of one pass, and holds the values that its layers share.
type builder struct {
	*Config
	ops []engine.Op
	// bidirectional lets a token attend to the later ones of its step.
	bidirectional bool
	// state is the state group, with the parts that have been taken so far.
	state engine.Group

	residual, normed, branch *engine.Value
	// streams is nil unless the model has several residual streams. Then residual holds only the
	// latest part's result, and spread is the operation that adds it to them.
	streams *engine.Value
	spread  engine.Spread
	// others are made when a layer first asks for them.
	others map[valueKey]*engine.Value
}

type valueKey struct {
	role string
	kind engine.Value
}

func newBuilder(c *Config) *builder {
	return &builder{
		Config:   c,
		residual: &engine.Value{Width: c.Hidden},
		normed:   &engine.Value{Width: c.Hidden, Operand: true},
		branch:   &engine.Value{Width: c.Hidden},
		others:   map[valueKey]*engine.Value{},
	}
}

// value returns the value that layers share for a role, if they agree on its kind.
func (b *builder) value(role string, kind engine.Value) *engine.Value {
	key := valueKey{role, kind}
	if b.others[key] == nil {
		b.others[key] = &kind
	}
	return b.others[key]
}

func (b *builder) emit(op engine.Op) { b.ops = append(b.ops, op) }

// norm sets out to the norm of the residual.
func (b *builder) norm(out *engine.Value, weight []float32) {
	b.emit(engine.Norm{Out: out, In: b.residual, Weight: weight, Eps: b.Eps})
}

// span is where one matrix's outputs start in the result of a matmul.
type span struct {
	value *engine.Value
	first int
}

// project multiplies one input by several matrices. Neighbours of the same format run as one
// matmul. The first matrix's outputs are the first of their value.
func (b *builder) project(role string, in *engine.Value, matrices ...*engine.Matrix) (spans []span) {
	for len(matrices) > 0 {
		alike := 1
		for alike < len(matrices) && matrices[alike].Format == matrices[0].Format {
			alike++
		}
		weight := quant.Stack(matrices[:alike])
		out := b.value(fmt.Sprint(role, len(spans)), engine.Value{Width: weight.Rows})
		b.emit(engine.Linear{Out: out, In: in, W: weight})
		first := 0
		for _, m := range matrices[:alike] {
			spans = append(spans, span{out, first})
			first += m.Rows
		}
		matrices = matrices[alike:]
	}
	return spans
}

// takeParts returns the first of so many parts of a state page, which nothing else will use.
func (b *builder) takeParts(count int) int {
	first := b.state.Layers
	b.state.Layers += count
	return first
}

// convolve gives a convolution room for its history, and runs it.
func (b *builder) convolve(op engine.Conv) {
	op.Part = b.takeParts(op.Parts(b.state.PartBytes))
	b.emit(op)
}

package model

import (
	"math"

	"github.com/terrace-kv/terrace/internal/engine"
)

// layerInputs are Gemma 4's per-layer embeddings. A token's input to a layer has two terms: its row
// of a table, and the norm of a projection of its embedding. Their sum is divided by √2.
type layerInputs struct {
	// width is that of one layer's input. The table and the projection have every layer's side by side.
	width             int
	table, projection *engine.Matrix
	norm              []float32
}

// layerInputs reads the parts that all layers share.
func (r reader) layerInputs(vocab, width int) *layerInputs {
	in := &layerInputs{width: width}
	in.table = r.table("embed_tokens_per_layer.weight", vocab, r.Layers*width)
	in.projection = r.matrix("per_layer_model_projection.weight", r.Layers*width, r.Hidden)
	in.norm = r.norm("per_layer_projection_norm", width)
	for i := range in.norm {
		in.norm[i] /= math.Sqrt2
	}
	return in
}

// terms returns the values that hold every layer's two terms.
func (in *layerInputs) terms(b *builder) (embedded, projected *engine.Value) {
	kind := engine.Value{Width: in.table.Cols}
	return b.value("embedded inputs", kind), b.value("projected inputs", kind)
}

// start computes the terms while the residual is still the embedding, and returns their values.
func (in *layerInputs) start(b *builder) []*engine.Value {
	embedded, projected := in.terms(b)
	b.emit(engine.Embed{Out: embedded, Table: in.table, Scale: float32(math.Sqrt(float64(in.width) / 2))})
	b.emit(engine.Cast{Out: b.normed, In: b.residual})
	b.emit(engine.Linear{Out: projected, In: b.normed, W: in.projection})
	return []*engine.Value{embedded, projected}
}

// layerInput is the end of one layer, where the residual gates the layer's input.
type layerInput struct {
	all *layerInputs
	// first is the layer's first column in both terms.
	first int
	gate  *engine.Matrix
	out   output
}

// layer reads one layer's own parts.
func (in *layerInputs) layer(r reader, index int) *layerInput {
	l := &layerInput{all: in, first: index * in.width}
	l.gate = r.matrix("per_layer_input_gate.weight", in.width, r.Hidden)
	l.out.weight = r.matrix("per_layer_projection.weight", r.Hidden, in.width)
	l.out.norm = r.norm("post_per_layer_input_norm", r.Hidden)
	return l
}

// forward adds the gated input to the residual.
func (l *layerInput) forward(b *builder) {
	embedded, projected := l.all.terms(b)
	kind := engine.Value{Width: l.all.width}
	input := b.value("layer input", kind)
	projection := b.value("layer projection", kind)
	b.emit(engine.Slice{Out: input, In: embedded, First: l.first})
	b.emit(engine.Slice{Out: projection, In: projected, First: l.first})
	// transformers divides the projection by √hidden before its norm, which comes to a larger epsilon.
	b.emit(engine.Norm{Out: input, In: projection, Weight: l.all.norm, Eps: b.Eps * float32(b.Hidden), Add: true})

	gates := b.value("input gates", kind)
	gated := b.value("gated", engine.Value{Width: kind.Width, Operand: true})
	b.emit(engine.Cast{Out: b.normed, In: b.residual})
	b.emit(engine.Linear{Out: gates, In: b.normed, W: l.gate})
	b.emit(engine.Gate{Out: gated, Gates: gates, Up: input, Act: activations[b.Act]})
	l.out.addToResidual(b, gated)
}

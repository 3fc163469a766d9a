package model

import "github.com/terrace-kv/terrace/internal/engine"

// layer is a mixer and a feed-forward. Each reads a norm of the residual, and adds to the residual.
type layer struct {
	mixerNorm       []float32
	mixer           mixer
	feedForwardNorm []float32
	feedForward     feedForward
	// The connections take the norms' place if the residual has several streams.
	mixerConnection, feedForwardConnection *hyperConnection
	// ngrams, if set, runs before all else.
	ngrams *ngramLayer
	// input, if set, then adds the layer's own input.
	input *layerInput
	// residualNorm, if set, then normalises the residual itself.
	residualNorm []float32
	// residualScale, if set, then multiplies it.
	residualScale *float32
}

// mixer is the half of a layer that looks at earlier tokens. A slot matters only to attention.
type mixer interface {
	// write takes the normed rows into the pages. It returns the values that read needs.
	write(b *builder, slot engine.Slot) []*engine.Value
	// read adds the mixer's result to the residual. It may run for fewer rows than write did.
	read(b *builder, slot engine.Slot)
}

// attention returns nil if the layer has another mixer.
func (l layer) attention() *attention {
	a, _ := l.mixer.(*attention)
	return a
}

// feedForward is the half of a layer that treats each token by itself.
type feedForward interface {
	// forward adds its result for the normed rows to the residual.
	forward(b *builder)
}

// layer reads the two norms that most families have, and joins them to the parts.
func (r reader) layer(mixer mixer, feedForward feedForward) layer {
	l := layer{mixer: mixer, feedForward: feedForward}
	l.mixerNorm = r.norm("input_layernorm", r.Hidden)
	l.feedForwardNorm = r.norm("post_attention_layernorm", r.Hidden)
	return l
}

// start runs the layer as far as its pages, which every row must reach. It returns the
// values that finish needs, apart from the residual.
func (l layer) start(b *builder, slot engine.Slot) []*engine.Value {
	if l.ngrams != nil {
		l.ngrams.forward(b)
	}
	kept := b.enter(l.mixerNorm, l.mixerConnection)
	return append(kept, l.mixer.write(b, slot)...)
}

// finish runs the rest of the layer.
func (l layer) finish(b *builder, slot engine.Slot) {
	l.mixer.read(b, slot)
	b.leave()
	b.enter(l.feedForwardNorm, l.feedForwardConnection)
	l.feedForward.forward(b)
	b.leave()
	if l.input != nil {
		l.input.forward(b)
	}
	if l.residualNorm != nil {
		b.norm(b.residual, l.residualNorm)
	}
	if l.residualScale != nil {
		b.emit(engine.Scale{Value: b.residual, Factor: *l.residualScale})
	}
}

// output is the last matmul of a mixer or a feed-forward.
type output struct {
	linear
	// norm, if set, applies to the matmul before it joins the residual.
	norm []float32
}

func (o output) addToResidual(b *builder, in *engine.Value) {
	if o.norm == nil {
		b.emit(engine.Linear{Out: b.residual, In: in, W: o.weight, Bias: o.bias, Add: b.streams == nil})
		return
	}
	b.emit(engine.Linear{Out: b.branch, In: in, W: o.weight, Bias: o.bias})
	b.emit(engine.Norm{Out: b.residual, In: b.branch, Weight: o.norm, Eps: b.Eps, Add: true})
}

package model

import "github.com/terrace-kv/terrace/internal/engine"

// builder collects the operations of one pass, and holds the values that its layers share.
type builder struct {
	*Config
	ops []engine.Op
	// bidirectional lets a token attend to the later ones of its step.
	bidirectional bool

	residual, normed, branch *engine.Value
	qkv, q, attended         *engine.Value
	gated                    *engine.Value
}

func newBuilder(c *Config) *builder {
	return &builder{
		Config:   c,
		residual: &engine.Value{Width: c.Hidden},
		normed:   &engine.Value{Width: c.Hidden, Operand: true},
		branch:   &engine.Value{Width: c.Hidden},
		qkv:      &engine.Value{Width: (c.Heads + 2*c.KVHeads) * c.HeadDim},
		q:        &engine.Value{Width: c.Heads * c.HeadDim, Operand: true},
		attended: &engine.Value{Width: c.Heads * c.HeadDim, Operand: true},
		gated:    &engine.Value{Width: c.Intermediate, Operand: true},
	}
}

func (b *builder) emit(op engine.Op) { b.ops = append(b.ops, op) }

// norm sets out to the norm of the residual.
func (b *builder) norm(out *engine.Value, weight []float32) {
	b.emit(engine.Norm{Out: out, In: b.residual, Weight: weight, Eps: b.Eps})
}

package model

import "github.com/terrace-kv/terrace/internal/engine"

// builder collects the operations of one pass, and holds the values that its layers share.
type builder struct {
	*Config
	ops []engine.Op
	// bidirectional lets a token attend to the later ones of its step.
	bidirectional bool

	residual, normed, branch *engine.Value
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

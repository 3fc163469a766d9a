package model

import "github.com/terrace-kv/terrace/internal/engine"

// mlp is the dense, gated feed-forward.
type mlp struct {
	gateUp linear
	down   output
}

// mlp reads a layer's mlp.
func (r reader) mlp(biased bool) *mlp { return r.mlpOfWidth(r.Intermediate, biased) }

// mlpOfWidth is mlp for a layer with an intermediate size of its own.
func (r reader) mlpOfWidth(width int, biased bool) *mlp { return r.in("mlp").gatedMLP(width, biased) }

// gatedMLP reads the three projections of this module.
func (r reader) gatedMLP(width int, biased bool) *mlp {
	m := &mlp{}
	m.gateUp = r.linear(r.Hidden, biased, projection{"gate_proj", width}, projection{"up_proj", width})
	m.down.linear = r.linear(width, biased, projection{"down_proj", r.Hidden})
	return m
}

// gate runs the first matmul, and returns the value that the down projection reads.
func (m *mlp) gate(b *builder) *engine.Value {
	gated := b.value("gated", engine.Value{Width: m.down.weight.Cols, Operand: true})
	b.emit(engine.Gated{Out: gated, In: b.normed, W: m.gateUp.weight, Bias: m.gateUp.bias, Act: activations[b.Act]})
	return gated
}

func (m *mlp) forward(b *builder) {
	gated := m.gate(b)
	m.down.addToResidual(b, gated)
}

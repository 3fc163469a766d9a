package model

import (
	"cmp"

	"github.com/terrace-kv/terrace/internal/engine"
)

// sharedExpertOptions are the fields of a family with routed experts beside a shared one.
type sharedExpertOptions struct {
	Experts     int `json:"num_experts"`
	Active      int `json:"num_experts_per_tok"`
	ExpertWidth int `json:"moe_intermediate_size"`
	SharedWidth int `json:"shared_expert_intermediate_size"`
}

func (o sharedExpertOptions) expertShape() expertShape {
	return expertShape{count: o.Experts, active: o.Active, width: o.ExpertWidth}
}

func (o sharedExpertOptions) checkExperts() error {
	return cmp.Or(
		o.expertShape().check("num_experts"),
		checkSize("moe_intermediate_size", o.ExpertWidth, maxIntermediate),
		checkSize("shared_expert_intermediate_size", o.SharedWidth, maxIntermediate),
	)
}

// sharedMixture is routed experts, and one more that every token takes with a weight of its own.
type sharedMixture struct {
	routed *experts
	shared *mlp
	// gate has one row, whose sigmoid is that weight.
	gate *engine.Matrix
}

// sharedMixture reads a layer's mlp.
func (r reader) sharedMixture(o sharedExpertOptions, normalize bool) *sharedMixture {
	r = r.in("mlp")
	shape := o.expertShape()
	shape.normalize = normalize
	m := &sharedMixture{}
	m.routed = r.anyExperts(shape, "gate.weight")
	m.shared = r.in("shared_expert").gatedMLP(o.SharedWidth, false)
	m.gate = r.router("shared_expert_gate.weight", 1)
	return m
}

func (m *sharedMixture) forward(b *builder) {
	m.routed.forward(b)
	weight := b.value("shared weight", engine.Value{Width: 1})
	b.emit(engine.Linear{Out: weight, In: b.normed, W: m.gate})
	gated := m.shared.gate(b)
	b.emit(engine.Gate{Out: gated, Gates: weight, Up: gated, Act: engine.Sigmoid, Single: true})
	b.emit(engine.Linear{Out: b.residual, In: gated, W: m.shared.down.weight, Add: true})
}

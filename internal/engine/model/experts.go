package model

import (
	"cmp"
	"fmt"

	"github.com/terrace-kv/terrace/internal/engine"
)

const maxExperts = 1024

// expertShape describes a layer of routed experts.
type expertShape struct {
	count, active int
	// width is each expert's intermediate size.
	width     int
	normalize bool
}

// check takes the name that the count has in config.json.
func (s expertShape) check(countName string) error {
	return cmp.Or(checkSize(countName, s.count, maxExperts), checkSize("num_experts_per_tok", s.active, s.count))
}

// experts is the routed feed-forward.
type experts struct {
	expertShape
	router, gateUp, down *engine.Matrix

	// The rest are as in engine.Experts, and zero in most families.
	routerBias, gateUpBias, downBias, scales []float32
	clamp                                    engine.ClampedSwiGLU
}

// anyExperts reads experts in whichever of the two usual layouts the checkpoint has.
func (r reader) anyExperts(s expertShape, router string) *experts {
	if r.has("experts.gate_up_proj") {
		return r.fusedExperts(s, router, "experts.gate_up_proj", "experts.down_proj")
	}
	return r.separateExperts(s, router)
}

// fusedExperts reads experts that are stacked in two tensors of three dimensions.
func (r reader) fusedExperts(s expertShape, router, gateUp, down string) *experts {
	e := &experts{expertShape: s}
	e.router = r.router(router, s.count)
	e.gateUp = r.matrix(gateUp, s.count, 2*s.width, r.Hidden)
	e.down = r.matrix(down, s.count, r.Hidden, s.width)
	return e
}

// separateExperts reads experts that each have three tensors of their own.
func (r reader) separateExperts(s expertShape, router string) *experts {
	e := &experts{expertShape: s}
	e.router = r.router(router, s.count)
	var gateUp, down []*engine.Matrix
	for i := range s.count {
		expert := r.in(fmt.Sprint("experts.", i))
		gateUp = append(gateUp, expert.matrix("gate_proj.weight", s.width, r.Hidden), expert.matrix("up_proj.weight", s.width, r.Hidden))
		down = append(down, expert.matrix("down_proj.weight", r.Hidden, s.width))
	}
	e.gateUp = r.stack(gateUp)
	e.down = r.stack(down)
	return e
}

// operation returns the one that adds the experts' result for the normed rows to the residual.
func (e *experts) operation(b *builder) engine.Experts {
	return engine.Experts{
		Out: b.residual, In: b.normed, Router: e.router, GateUp: e.gateUp, Down: e.down,
		Active: e.active, Normalize: e.normalize, Act: activations[b.Act],
		RouterBias: e.routerBias, GateUpBias: e.gateUpBias, DownBias: e.downBias, Scales: e.scales, Clamp: e.clamp,
		Replace: b.streams != nil,
	}
}

func (e *experts) forward(b *builder) { b.emit(e.operation(b)) }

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
}

// fusedExperts reads experts that are stacked in two tensors of three dimensions.
func (r reader) fusedExperts(s expertShape, router, gateUp, down string) *experts {
	e := &experts{expertShape: s}
	e.router = r.matrix(router, s.count, r.Hidden)
	e.gateUp = r.matrix(gateUp, s.count, 2*s.width, r.Hidden)
	e.down = r.matrix(down, s.count, r.Hidden, s.width)
	return e
}

// separateExperts reads experts that each have three tensors of their own.
func (r reader) separateExperts(s expertShape, router string) *experts {
	e := &experts{expertShape: s}
	e.router = r.matrix(router, s.count, r.Hidden)
	var gateUp, down []*engine.Matrix
	for i := range s.count {
		expert := r.in(fmt.Sprint("experts.", i))
		gateUp = append(gateUp, expert.matrix("gate_proj.weight", s.width, r.Hidden), expert.matrix("up_proj.weight", s.width, r.Hidden))
		down = append(down, expert.matrix("down_proj.weight", r.Hidden, s.width))
	}
	e.gateUp = stackRows(gateUp)
	e.down = stackRows(down)
	return e
}

func (e *experts) forward(b *builder) {
	b.emit(engine.Experts{
		Out: b.residual, In: b.normed, Router: e.router, GateUp: e.gateUp, Down: e.down,
		Active: e.active, Normalize: e.normalize, Act: activations[b.Act],
	})
}

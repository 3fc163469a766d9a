package cpu

// #include "cpu.h"
import "C"

import (
	"cmp"

	"github.com/terrace-kv/terrace/internal/engine"
)

// expertShape is what decides the size of an expertWorkspace.
type expertShape struct{ experts, active, width int }

// expertWorkspace is the working memory of routed experts. Layers of one shape share it.
type expertWorkspace struct {
	routing C.struct_routing
	// scores has the router's logits for each row.
	scores C.struct_value
	// gated has a row for each slot.
	gated C.struct_value
}

// experts lowers the operation to its four phases, which class_experts.h describes.
func (c *compiler) experts(op engine.Experts) {
	count := op.Router.Rows
	w := c.workspace(expertShape{experts: count, active: op.Active, width: op.Down.Cols})
	w.routing.normalize = flag(op.Normalize)
	w.routing.scales = c.floats(op.Scales)

	score := c.matmul(C.OP_LINEAR, w.scores, plainWeight(op.Router), op.RouterBias)
	score.in = c.input(score, c.value(cmp.Or(op.RouterIn, op.In)), 1)
	c.ops = append(c.ops, score, C.struct_op{kind: C.OP_ROUTE, in: w.scores, routing: w.routing})

	gated := c.matmul(C.OP_EXPERTS_GATED, w.gated, weight{matrix: op.GateUp, gated: true, parts: count}, op.GateUpBias)
	gated.in = c.input(gated, c.value(op.In), 1)
	gated.activation = c.matmulActivation(op.Act)
	if op.Clamp.Limit != 0 {
		gated.activation = C.ACT_CLAMPED_SWIGLU
		gated.alpha = C.float(op.Clamp.Alpha)
		gated.limit = C.float(op.Clamp.Limit)
	}
	gated.routing = w.routing
	c.ops = append(c.ops, gated)

	down := c.matmul(C.OP_EXPERTS_DOWN, c.value(op.Out), weight{matrix: op.Down, parts: count}, op.DownBias)
	down.in = c.input(down, w.gated, op.Active)
	down.add = flag(!op.Replace)
	down.routing = w.routing
	c.ops = append(c.ops, down)
}

func (c *compiler) workspace(s expertShape) expertWorkspace {
	w, ok := c.workspaces[s]
	if ok {
		return w
	}
	slots := c.rows * s.active
	integers := func(n int) *C.int32_t { return (*C.int32_t)(address(c.take(4 * n))) }
	floats := func(n int) *C.float { return (*C.float)(address(c.take(4 * n))) }
	w.routing = C.struct_routing{
		experts: C.int32_t(s.experts), active: C.int32_t(s.active),
		choices: integers(slots), choice_weights: floats(slots),
		slot_rows: integers(slots), slot_weights: floats(slots),
		first_slot: integers(s.experts + 1), chosen: integers(s.experts),
	}
	w.scores = c.newValue(engine.Value{Width: s.experts}, c.rows)
	w.gated = c.newValue(engine.Value{Width: s.width, Operand: true}, slots)
	c.workspaces[s] = w
	return w
}

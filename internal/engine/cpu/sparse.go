package cpu

// #include "cpu.h"
import "C"

import (
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
)

// index describes the index keys in a layer of the full group.
func (c *compiler) index() C.struct_index {
	layout := c.program.KV.Layout(c.limits.PageSize)
	shape := layout.Index
	if shape.Ratio < 1 || shape.Dim < 2 || shape.Dim%2 != 0 || shape.Dim > C.MAX_HEAD_DIM {
		c.refuse("sparse attention with index keys of %+v: they have an even number of dimensions up to %d", shape, C.MAX_HEAD_DIM)
		return C.struct_index{}
	}
	return C.struct_index{
		dim: C.int32_t(shape.Dim), ratio: C.int32_t(shape.Ratio),
		offset: C.int64_t(layout.KVBytes(0)), bytes: C.int64_t(shape.PageBytes(layout.PageSize)),
	}
}

// hasUnwrittenIndex reports whether a layer has room for index keys that nothing writes, as a draft's layers do.
func (c *compiler) hasUnwrittenIndex(slot engine.Slot) bool {
	return slot.Group == 0 && c.program.KV.Index.Dim > 0 && !slices.ContainsFunc(c.program.Ops, func(op engine.Op) bool {
		write, ok := op.(engine.WriteIndex)
		return ok && write.Slot == slot
	})
}

func (c *compiler) writeIndex(op engine.WriteIndex) C.struct_op {
	out := c.paged(C.OP_WRITE_INDEX, op.Slot, nil, engine.KVScales{})
	out.index = c.index()
	out.out = c.value(op.Q)
	out.in = c.value(op.In)
	out.first = C.int32_t(op.FirstQuery)
	out.other = c.value(op.Key)
	out.weight = c.floats(op.QNorm)
	out.k_weight = c.floats(op.KNorm)
	out.eps = C.float(op.Eps)
	out.angles = c.rope(rotation{rope: op.Rope})
	out.index.key_angles = c.rope(rotation{rope: op.Rope, back: c.program.KV.Index.Ratio - 1})
	return out
}

func (c *compiler) chooseRuns(op engine.ChooseRuns) C.struct_op {
	out := c.paged(C.OP_CHOOSE_RUNS, op.Slot, nil, engine.KVScales{})
	out.index = c.index()
	if c.err != nil {
		return out
	}
	shape := c.program.KV.Index
	if heads := op.Q.Width / shape.Dim; heads > C.MAX_INDEX_HEADS {
		c.refuse("sparse attention with %d index heads: it takes at most %d", heads, C.MAX_INDEX_HEADS)
	}
	if c.runScores.row_bytes == 0 {
		c.runScores = c.newValue(engine.Value{Width: c.limits.Context / shape.Ratio}, min(c.rows, C.CHOOSE_ROWS))
	}
	out.index.scores = c.runScores
	out.out = c.value(op.Out)
	out.in = c.value(op.Q)
	return out
}

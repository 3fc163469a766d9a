package cpu

// #include "cpu.h"
import "C"

import (
	"cmp"

	"github.com/terrace-kv/terrace/internal/engine"
)

func (c *compiler) writeKV(op engine.WriteKV) C.struct_op {
	out := c.paged(C.OP_WRITE_KV, op.Slot, op.Q, op.PageScales)
	out.in = c.value(op.QKV)
	out.angles = c.rope(rotation{rope: op.Rope})
	out.weight = c.floats(op.QNorm)
	out.k_weight = c.floats(op.KNorm)
	out.eps = C.float(op.Eps)
	out.values_from_keys = flag(op.ValuesFromKeys)
	out.norm_values = flag(op.NormValues)
	if op.QueriesOnly {
		out.pages.kv_heads = 0
	} else if c.hasUnwrittenIndex(op.Slot) {
		out.index = c.index()
		out.index.unwritten = 1
	}
	if op.Q != nil {
		out.out = c.value(op.Q)
	}
	return out
}

func (c *compiler) attend(op engine.Attend) C.struct_op {
	out := c.paged(C.OP_ATTEND, op.Slot, op.Q, op.PageScales)
	out.out = c.value(op.Out)
	out.in = c.value(op.Q)
	out.scale = C.float(op.Scale) * out.key_scale
	out.window = C.int32_t(op.Window)
	out.whole = flag(op.Whole)
	out.weight = c.floats(op.Sinks)
	if op.Runs != nil {
		if op.Window != 0 || op.Whole {
			c.refuse("sparse attention with a window or over a whole step")
		}
		out.index = c.index()
		out.other = c.value(op.Runs)
	}
	return out
}

// paged starts an operation on a layer's pages. The queries may be nil.
func (c *compiler) paged(kind C.int32_t, slot engine.Slot, queries *engine.Value, scales engine.KVScales) C.struct_op {
	layout := c.program.KV.Layout(c.limits.PageSize)
	kvHeads, headDim := layout.GroupHeads(slot.Group)
	if !layout.FP8 {
		scales = engine.KVScales{}
	}
	out := C.struct_op{
		kind: kind, group: C.int32_t(slot.Group), layer: C.int32_t(slot.Layer),
		key_scale: C.float(cmp.Or(scales.Key, 1)), value_scale: C.float(cmp.Or(scales.Value, 1)),
		pages: C.struct_pages{
			kv_heads: C.int32_t(kvHeads), head_dim: C.int32_t(headDim),
			layer_bytes: C.int64_t(layout.LayerBytes(slot.Group)), block_bytes: C.int64_t(layout.BlockBytes()),
		},
	}
	// Footprint may be asked about a page size of zero, which Load refuses.
	if layout.BlockBytes() > 0 {
		out.pages.block_layers = C.int32_t(layout.BlockLayers(slot.Group))
		out.pages.page_blocks = C.int32_t(layout.PageBlocks(slot.Group))
	}
	if queries != nil {
		out.heads = C.int32_t(queries.Width / headDim)
		c.heads = max(c.heads, int(out.heads))
	}
	return out
}

// rotation is a rotary embedding at so many positions before each token's.
type rotation struct {
	rope *engine.Rope
	back int
}

// rope returns the step's cosines and sines, which are computed once, before
// the first layer that needs them.
func (c *compiler) rope(r rotation) C.struct_value {
	v, ok := c.angles[r]
	if !ok {
		v = c.value(&engine.Value{Width: 2 * len(r.rope.InvFreq)})
		c.angles[r] = v
		c.ops = append(c.ops, C.struct_op{kind: C.OP_ANGLES, out: v, weight: c.floats(r.rope.InvFreq),
			scale: C.float(r.rope.Scale), back: C.int32_t(r.back)})
	}
	return v
}

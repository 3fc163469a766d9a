package cuda

// #include "kernels/args.h"
import "C"

import (
	"cmp"
	"math"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
)

func (r *runner) pages(s *step, slot engine.Slot) C.struct_pages {
	l := &r.layout
	return C.struct_pages{
		layer: s.kv + address(slot.Layer%l.BlockLayers(slot.Group)*l.LayerBytes(slot.Group)), blocks: s.blocks, block_bytes: C.longlong(l.BlockBytes()),
		group: C.int(slot.Group), page_size: C.int(l.PageSize), page_blocks: C.int(l.PageBlocks(slot.Group)), block: C.int(slot.Layer / l.BlockLayers(slot.Group)),
	}
}

// pageScales returns those that are in effect.
func (r *runner) pageScales(s engine.KVScales) (key, value float32) {
	if !r.layout.FP8 {
		return 1, 1
	}
	return cmp.Or(s.Key, 1), cmp.Or(s.Value, 1)
}

// writeKVArgs lacks what depends on the step, and the vectors.
func (l *lowering) writeKVArgs(op engine.WriteKV) C.struct_write_kv_args {
	qkv := l.value(op.QKV)
	g := l.groups[op.Slot.Group]
	keyScale, valueScale := l.pageScales(op.PageScales)
	args := C.struct_write_kv_args{
		qkv: qkv.at, wide: flag(qkv.element == 4), qkv_stride: C.int(qkv.stride), angles: l.rope(op.Rope), eps: C.float(op.Eps),
		kv_heads: C.int(g.kvHeads), head_dim: C.int(g.headDim),
		fp8: flag(l.layout.FP8), key_factor: C.float(1 / keyScale), value_factor: C.float(1 / valueScale),
		values_from_keys: flag(op.ValuesFromKeys), norm_values: flag(op.NormValues), saturated: l.saturated,
	}
	if op.QueriesOnly {
		args.kv_heads = 0
	}
	if op.Q != nil {
		args.q = l.value(op.Q).at
		args.heads = C.int(l.attention[op.Slot.Group].heads)
	}
	return args
}

func (l *lowering) writeKV(op engine.WriteKV) {
	r, args := l.runner, l.writeKVArgs(op)
	if l.isQKV[op.QKV] {
		args.bias = l.qkvBias
	}
	args.q_norm = l.memory.floats(op.QNorm, 1)
	args.k_norm = l.memory.floats(op.KNorm, 1)
	blocks := ceilDiv(int(args.heads+2*args.kv_heads), C.ROW_THREADS/warp)
	l.emitUnlessTaken(func(s *step, p *phase) {
		args.pages = r.pages(s, op.Slot)
		args.rows = p.rows
		r.queue.Launch(r.kernels.writeKV, [3]int{p.count, blocks}, &args)
	})
}

// attendArgs lacks what depends on the step.
func (l *lowering) attendArgs(op engine.Attend) C.struct_attend_args {
	out := l.value(op.Out)
	g := l.groups[op.Slot.Group]
	keyScale, valueScale := l.pageScales(op.PageScales)
	return C.struct_attend_args{
		out: out.at, q: l.value(op.Q).at, out_stride: C.int(out.stride), window: C.int(op.Window),
		heads: C.int(l.attention[op.Slot.Group].heads), kv_heads: C.int(g.kvHeads), head_dim: C.int(g.headDim),
		scale: C.float(op.Scale * keyScale * math.Log2E), value_scale: C.float(valueScale), sinks: l.memory.floats(inBase2(op.Sinks), 1),
	}
}

func (l *lowering) attend(op engine.Attend) {
	r := l.runner
	g := l.groups[op.Slot.Group]
	views := &l.views[l.phase]
	v := view{group: op.Slot.Group, window: op.Window, whole: op.Whole, shares: op.Slot.Group == 0 && op.Window == 0}
	if !slices.Contains(*views, v) {
		*views = append(*views, v)
	}
	index := slices.Index(*views, v)
	keyScale, _ := l.pageScales(op.PageScales)
	scale := op.Scale * keyScale
	args := l.attendArgs(op)
	l.emit(func(s *step, p *phase) {
		w := p.work[index]
		args.pages = r.pages(s, op.Slot)
		args.rows = p.rows
		args.partials = addressOf(r.partials)
		args.items = w.items
		for kind, count := range w.counts {
			if count > 0 {
				r.launchAttention(g, kind, count, &args)
			}
			args.items += address(count * sizeOf[C.struct_item]())
		}
		// Many queries have few parts each, and would leave most of a large block idle.
		merge := g.kernels.merge
		if w.joinCount*g.kvHeads > 8*r.card.Processors {
			merge = g.kernels.smallMerge
		}
		args.items, args.joins = w.items, w.joins
		if w.joinCount > 0 {
			r.queue.Launch(merge, [3]int{w.joinCount, g.kvHeads}, &args)
		}
		for _, chunk := range w.prefixed {
			r.attendToPrefix(chunk, &args, scale)
		}
	})
}

// inBase2 converts scores for a softmax of powers of two. Nil stays nil.
func inBase2(scores []float32) (converted []float32) {
	for _, score := range scores {
		converted = append(converted, score*math.Log2E)
	}
	return converted
}

func (r *runner) launchAttention(g *pageGroup, kind, items int, args *C.struct_attend_args) {
	grid := [3]int{items, g.kvHeads}
	if kind == prefill && g.paths.Has(HopperAttention) {
		r.queue.Launch(g.kernels.hopper, grid, &C.struct_hopper_args{_map: g.poolMap, attend: *args, pool: addressOf(&r.pool)})
		return
	}
	r.queue.Launch(g.kernels.attend[kind], grid, args)
}

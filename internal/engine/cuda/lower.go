package cuda

// #include "kernels/args.h"
import "C"

import (
	"math"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/gpu"
	"github.com/terrace-kv/terrace/internal/nvidia"
)

// launch queues one operation over the rows of a phase.
type launch func(*step, *phase)

// value is an activation on the card.
type value struct {
	buffer  *gpu.Buffer
	at      address
	stride  int // in elements
	element int // in bytes
}

// pass is the program's own operations, or its draft's, ready to queue.
type pass struct {
	attention attention
	// rows is the most in each phase.
	rows     [2]int
	launches [2][]launch
	views    [2][]view
	logits   value
}

// lowering turns a pass's operations into launches.
type lowering struct {
	*runner
	*pass
	phase  int
	values map[*engine.Value]value
	angles map[*engine.Rope]address
	// products holds a gated layer's product, by its width.
	products map[int]*engine.Value
	// WriteKV reads its input in BF16 and adds that product's bias itself. Its
	// queries have padded heads.
	isQKV, isQ map[*engine.Value]bool
	qkvBias    address
}

func (r *runner) newLowering(ops []engine.Op, rows [2]int) *lowering {
	l := &lowering{
		runner: r, values: map[*engine.Value]value{}, angles: map[*engine.Rope]address{},
		products: map[int]*engine.Value{}, isQKV: map[*engine.Value]bool{}, isQ: map[*engine.Value]bool{},
	}
	heads := r.layout.Heads
	for _, op := range ops {
		if op, ok := op.(engine.WriteKV); ok {
			if l.isQKV[op.QKV] = true; op.Q != nil {
				l.isQ[op.Q], heads = true, op.Q.Width/r.layout.HeadDim
			}
		}
	}
	l.pass = &pass{rows: rows, attention: newAttention(heads, r.layout.Heads, r.variant, r.card)}
	return l
}

func (r *runner) lowerProgram(p *engine.Program) *pass {
	l := r.newLowering(p.Ops, [2]int{allRows: r.limits.Tokens, sampledRows: r.mostPicks()})
	l.lower(p.Ops)
	l.logits = l.value(p.Logits)
	l.pick(l.logits)
	l.emit(func(s *step, p *phase) {
		r.queue.Launch(r.kernels.countPicks, [3]int{p.count}, r.sampler.args(s, r.target.logits))
	})
	return l.pass
}

func (l *lowering) lower(ops []engine.Op) {
	for _, op := range ops {
		switch op := op.(type) {
		case engine.Embed:
			l.embed(op)
		case engine.Norm:
			l.norm(op)
		case engine.Cast:
			l.cast(op)
		case engine.Linear:
			l.linear(op)
		case engine.Gated:
			l.gated(op)
		case engine.WriteKV:
			l.writeKV(op)
		case engine.Attend:
			l.attend(op)
		case engine.Select:
			l.gather(op)
		}
	}
}

func (l *lowering) emit(f launch) { l.launches[l.phase] = append(l.launches[l.phase], f) }

func (l *lowering) value(v *engine.Value) value {
	out, ok := l.values[v]
	if ok {
		return out
	}
	out = value{stride: pad(v.Width), element: 4}
	if v.Operand || l.isQKV[v] {
		out.element = 2
	}
	if l.isQ[v] {
		out.stride = l.attention.heads * l.variant.dim
	}
	out.buffer = l.memory.buffer(l.rows[l.phase] * out.stride * out.element)
	out.at = addressOf(out.buffer)
	l.values[v] = out
	return out
}

func (l *lowering) weight(w *engine.Matrix, parts int) address {
	if _, ok := l.weights[w]; !ok {
		l.weights[w] = l.memory.matrix(w, parts)
	}
	return l.weights[w]
}

func (l *lowering) embed(op engine.Embed) {
	r, out := l.runner, l.value(op.Out)
	args := C.struct_embed_args{out: out.at, table: l.weight(op.Table, 1), stride: C.int(out.stride), scale: C.float(op.Scale)}
	l.emit(func(_ *step, p *phase) {
		args.rows = p.rows
		r.queue.Launch(r.kernels.embed, [3]int{p.count}, &args)
	})
}

func (l *lowering) norm(op engine.Norm) {
	r, in := l.runner, l.value(op.In)
	args := C.struct_norm_args{
		out: l.value(op.Out).at, in: in.at, weight: l.memory.floats(op.Weight, 1),
		width: C.int(op.In.Width), stride: C.int(in.stride), mode: C.NORM_TO_FLOAT, eps: C.float(op.Eps),
	}
	if op.Out.Operand {
		args.mode = C.NORM_TO_BF16
	} else if op.Add {
		args.mode = C.NORM_ADD
	}
	l.emit(func(_ *step, p *phase) { r.queue.Launch(r.kernels.norm, [3]int{p.count}, &args) })
}

func (l *lowering) cast(op engine.Cast) {
	r, in := l.runner, l.value(op.In)
	args := C.struct_cast_args{out: l.value(op.Out).at, in: in.at, stride: C.int(in.stride)}
	l.emit(func(_ *step, p *phase) { r.queue.Launch(r.kernels.cast, [3]int{p.count}, &args) })
}

func (l *lowering) product(out, in value, w address, add bool) {
	r := l.runner
	l.emit(func(_ *step, p *phase) {
		shape := nvidia.Shape{Rows: p.count, Cols: out.stride, Inner: in.stride, Wide: out.element == 4}
		r.multiplier.Multiply(shape, raw(out.at), raw(in.at), raw(w), add)
	})
}

func (l *lowering) linear(op engine.Linear) {
	r, out, bias := l.runner, l.value(op.Out), l.memory.floats(op.Bias, 1)
	l.product(out, l.value(op.In), l.weight(op.W, 1), op.Add)
	if l.isQKV[op.Out] {
		l.qkvBias = bias
	} else if op.Bias != nil {
		args := C.struct_bias_args{out: out.at, bias: bias, stride: C.int(out.stride)}
		l.emit(func(_ *step, p *phase) { r.queue.Launch(r.kernels.bias, [3]int{p.count}, &args) })
	}
}

func (l *lowering) gated(op engine.Gated) {
	r, out := l.runner, l.value(op.Out)
	if l.products[out.stride] == nil {
		l.products[out.stride] = &engine.Value{Width: 2 * out.stride, Operand: true}
	}
	both := l.value(l.products[out.stride])
	l.product(both, l.value(op.In), l.weight(op.W, 2), false)
	args := C.struct_gate_args{
		out: out.at, in: both.at, bias: l.memory.floats(op.Bias, 2), stride: C.int(out.stride), gelu: flag(op.Act == engine.GELUTanh),
	}
	l.emit(func(_ *step, p *phase) {
		r.queue.Launch(r.kernels.gate, [3]int{p.count, ceilDiv(out.stride, 8*C.ROW_THREADS)}, &args)
	})
}

// rope returns the step's cosines and sines, which are computed once, before
// the first layer that needs them.
func (l *lowering) rope(rope *engine.Rope) address {
	if _, ok := l.angles[rope]; !ok {
		r, half := l.runner, len(rope.InvFreq)
		args := C.struct_angles_args{
			out: l.memory.take(l.rows[allRows] * half * 8), frequencies: l.memory.floats(rope.InvFreq, 1), half: C.int(half), scale: C.float(rope.Scale),
		}
		l.angles[rope] = args.out
		l.emit(func(_ *step, p *phase) {
			args.rows = p.rows
			r.queue.Launch(r.kernels.angles, [3]int{p.count}, &args)
		})
	}
	return l.angles[rope]
}

func (r *runner) pages(s *step, slot engine.Slot) C.struct_pages {
	l := &r.layout
	return C.struct_pages{
		layer: s.kv + address(slot.Layer%l.BlockLayers*l.LayerBytes), blocks: s.blocks, block_bytes: C.longlong(l.BlockBytes()),
		group: C.int(slot.Group), page_size: C.int(l.PageSize), page_blocks: C.int(l.PageBlocks(slot.Group)), block: C.int(slot.Layer / l.BlockLayers),
	}
}

func (l *lowering) writeKV(op engine.WriteKV) {
	r, qkv, q, heads := l.runner, l.value(op.QKV), value{}, 0
	if op.Q != nil {
		q, heads = l.value(op.Q), l.attention.heads
	}
	args := C.struct_write_kv_args{
		q: q.at, qkv: qkv.at, bias: l.qkvBias, q_norm: l.memory.floats(op.QNorm, 1), k_norm: l.memory.floats(op.KNorm, 1),
		angles: l.rope(op.Rope), qkv_stride: C.int(qkv.stride), eps: C.float(op.Eps),
		heads: C.int(heads), kv_heads: C.int(l.layout.Heads), head_dim: C.int(l.layout.HeadDim),
	}
	l.emit(func(s *step, p *phase) {
		args.pages, args.rows = r.pages(s, op.Slot), p.rows
		r.queue.Launch(r.kernels.writeKV, [3]int{p.count, ceilDiv(heads+2*r.layout.Heads, C.ROW_THREADS/warp)}, &args)
	})
}

func (l *lowering) attend(op engine.Attend) {
	r, out, views := l.runner, l.value(op.Out), &l.views[l.phase]
	v := view{window: op.Window, whole: op.Whole, shares: op.Slot.Group == 0 && op.Window == 0}
	if !slices.Contains(*views, v) {
		*views = append(*views, v)
	}
	index := slices.Index(*views, v)
	args := C.struct_attend_args{
		out: out.at, q: l.value(op.Q).at, out_stride: C.int(out.stride), window: C.int(op.Window),
		heads: C.int(l.attention.heads), kv_heads: C.int(l.layout.Heads), head_dim: C.int(l.layout.HeadDim), scale: C.float(op.Scale * math.Log2E),
	}
	l.emit(func(s *step, p *phase) {
		w := p.work[index]
		args.pages, args.rows, args.partials, args.items = r.pages(s, op.Slot), p.rows, r.partials, w.items
		for kind, count := range w.counts {
			if count > 0 {
				r.queue.Launch(r.kernels.attend[kind], [3]int{count, r.layout.Heads}, &args)
			}
			args.items += address(count * sizeOf[C.struct_item]())
		}
		// Many queries have few parts each, and would leave most of a large block idle.
		merge := r.kernels.merge
		if w.joinCount*r.layout.Heads > 64*r.card.Processors {
			merge = r.kernels.smallMerge
		}
		if args.items, args.joins = w.items, w.joins; w.joinCount > 0 {
			r.queue.Launch(merge, [3]int{w.joinCount, r.layout.Heads}, &args)
		}
	})
}

// gather starts the phase of sampled rows, whose values are all new.
func (l *lowering) gather(op engine.Select) {
	r, before := l.runner, l.values
	l.phase, l.values = sampledRows, map[*engine.Value]value{}
	for _, v := range op.Values {
		some, all := l.value(v), before[v]
		l.emit(func(s *step, _ *phase) { r.moveRows(s, some, all, 0, false) })
	}
}

// moveRows copies the sampled rows of all, or those so many further on, to some or back.
func (r *runner) moveRows(s *step, some, all value, further int, back bool) {
	bytes := some.stride * some.element
	r.queue.Launch(r.kernels.gather, [3]int{s.phases[sampledRows].count, ceilDiv(bytes, 16*C.ROW_THREADS)}, &C.struct_gather_args{
		some: some.at, all: all.at + address(further*bytes), from: s.sampledFrom, words: C.int(bytes / 4), back: flag(back),
	})
}

// pick samples every row, as many at a time as there is working memory for.
func (l *lowering) pick(logits value) {
	r := l.runner
	l.emit(func(s *step, p *phase) {
		args := r.sampler.args(s, logits)
		for first := 0; first < p.count; first += r.sampler.atOnce {
			args.first = C.int(first)
			r.queue.Launch(r.kernels.sample, [3]int{min(p.count-first, r.sampler.atOnce)}, args)
		}
	})
}

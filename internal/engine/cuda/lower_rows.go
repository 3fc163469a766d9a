package cuda

// #include "kernels/args.h"
import "C"

import (
	"errors"

	"github.com/terrace-kv/terrace/internal/engine"
)

// Embeddings, norms, casts, slices, scales, gates and angles each take one block for a row.
// Those that follow each other share a launch.

// scaledPerBlock is the most elements of a row that one block scales.
const scaledPerBlock = 8192

// rowLaunch is one launch of row_ops, which later operations may still join.
type rowLaunch struct {
	args C.struct_row_args
	// index is its place among its phase's launches.
	index int
}

func (r *rowLaunch) hasRoom() bool { return r != nil && r.args.count < C.MAX_ROW_OPS }

func (r *rowLaunch) add(op C.struct_row_op) {
	r.args.ops[r.args.count] = op
	r.args.count++
}

// emitRowOp joins the launch before it, if it can.
func (l *lowering) emitRowOp(op C.struct_row_op) {
	index := len(l.launches[l.phase])
	if l.lastRows.hasRoom() && l.lastRows.index == index-1 {
		l.lastRows.add(op)
		return
	}
	r := l.runner
	rows := &rowLaunch{index: index}
	rows.add(op)
	// A pass starts with such a launch. Since that never starts early, the step's input
	// is in place for all the kernels that do.
	startsPass := l.phase == allRows && index == 0
	if l.taken {
		// A norm that a matmul may take over has to stay by itself.
		l.lastRows = nil
	} else {
		l.lastRows = rows
	}
	if startsPass {
		l.firstRows = rows
	}
	l.emitUnlessTaken(func(_ *step, p *phase) {
		kernel := r.kernels.rowOps
		kernel.Early = kernel.Early && !startsPass
		rows.args.rows = p.rows
		r.queue.Launch(kernel, [3]int{p.count}, &rows.args)
	})
}

func (l *lowering) embed(op engine.Embed) {
	if op.Table.Format.Quantized() {
		l.embedPacked(op)
		return
	}
	out := l.value(op.Out)
	l.emitRowOp(C.struct_row_op{kind: C.ROW_EMBED, out: out.at, in: l.weight(op.Table, 1).args.elements, stride: C.int(out.stride), scale: C.float(op.Scale)})
}

func (l *lowering) norm(op engine.Norm) {
	if op.Streams > 1 {
		l.normStreams(op)
		return
	}
	in := l.value(op.In)
	norm := C.struct_row_op{
		kind: C.ROW_NORM_TO_FLOAT, out: l.value(op.Out).at, in: in.at, weight: l.memory.floats(op.Weight, 1),
		width: C.int(op.In.Width), stride: C.int(in.stride), eps: C.float(op.Eps),
	}
	if op.Out.Operand {
		norm.kind = C.ROW_NORM_TO_BF16
	} else if op.Add {
		norm.kind = C.ROW_NORM_ADD
	}
	l.emitRowOp(norm)
}

func (l *lowering) cast(op engine.Cast) {
	in := l.value(op.In)
	l.emitRowOp(C.struct_row_op{kind: C.ROW_CAST, out: l.value(op.Out).at, in: in.at, stride: C.int(in.stride)})
}

func (l *lowering) slice(op engine.Slice) {
	out := l.value(op.Out)
	in := l.value(op.In)
	l.emitRowOp(C.struct_row_op{
		kind: C.ROW_SLICE, out: out.at, in: in.column(op.First),
		width: C.int(op.Out.Width), stride: C.int(out.stride), in_stride: C.int(in.stride),
	})
}

func (l *lowering) gate(op engine.Gate) {
	out := l.value(op.Out)
	gates := l.value(op.Gates)
	gate := C.struct_row_op{
		kind: [...]C.int{engine.SiLU: C.ROW_SILU_GATE, engine.GELUTanh: C.ROW_GELU_GATE, engine.Sigmoid: C.ROW_SIGMOID_GATE}[op.Act],
		out:  out.at, in: gates.column(op.First), single: flag(op.Single),
		width: C.int(op.Out.Width), stride: C.int(out.stride), in_stride: C.int(gates.stride),
	}
	if op.Up != op.Out {
		gate.weight = l.value(op.Up).at
	}
	l.emitRowOp(gate)
}

func (l *lowering) scale(op engine.Scale) error {
	v := l.value(op.Value)
	if v.element != 4 {
		return errors.New("cannot scale a value that it keeps in BF16")
	}
	scale := C.struct_row_op{kind: C.ROW_SCALE, out: v.at, stride: C.int(v.stride), scale: C.float(op.Factor), cap: C.float(op.Cap)}
	if v.stride <= scaledPerBlock {
		l.emitRowOp(scale)
		return nil
	}
	// A row of logits is too long for one block, so it gets a launch of its own.
	r := l.runner
	var alone rowLaunch
	alone.add(scale)
	l.emit(func(_ *step, p *phase) {
		r.queue.Launch(r.kernels.rowOps, [3]int{p.count, ceilDiv(v.stride, scaledPerBlock)}, &alone.args)
	})
	return nil
}

// rope returns the step's cosines and sines. They depend on the positions alone, so
// the pass's first launch computes them if it has room.
func (l *lowering) rope(rope *engine.Rope) address {
	if at, ok := l.angles[rope]; ok {
		return at
	}
	half := len(rope.InvFreq)
	op := C.struct_row_op{
		kind: C.ROW_ANGLES, out: l.memory.take(l.rows[l.phase] * half * 8), in: l.memory.floats(rope.InvFreq, 1),
		width: C.int(half), scale: C.float(rope.Scale),
	}
	if l.firstRows.hasRoom() {
		l.firstRows.add(op)
	} else {
		l.emitRowOp(op)
	}
	l.angles[rope] = op.out
	return op.out
}

// selectRows carries values over to the phase of sampled rows, in the same buffers.
func (l *lowering) selectRows(op engine.Select) {
	r := l.runner
	before := l.values
	l.startSampledPhase()
	for _, v := range op.Values {
		kept := before[v]
		l.values[v] = kept
		words := kept.rowBytes() / 4
		l.emit(func(s *step, p *phase) {
			if s.generating { // every row is sampled
				return
			}
			args := C.struct_select_args{value: kept.at, from: s.sampledFrom, words: C.int(words), count: C.int(p.count)}
			r.queue.Launch(r.kernels.selectRows, [3]int{ceilDiv(words, 4*C.ROW_THREADS)}, &args)
		})
	}
}

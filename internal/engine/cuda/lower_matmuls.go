package cuda

// #include "kernels/args.h"
import "C"

import (
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cuda/nvidia"
)

// A matmul is lowered twice: for matmul.cu, which may take over the operation after
// it, and for cuBLASLt. The number of rows in a phase decides which of them runs.

// fuses reports whether a phase's matmuls run in matmul.cu.
func (r *runner) fuses(p *phase) bool {
	switch {
	case p.count <= 4:
		return r.paths.Has(FusedMatmuls)
	case p.count <= 8:
		return r.paths.Has(FusedMatmuls8)
	}
	return p.count <= C.FEW_ROWS && r.paths.Has(FusedMatmuls16)
}

// canFuse reports whether a matmul with this weight runs in matmul.cu whenever its phase fuses.
func (r *runner) canFuse(w *engine.Matrix) bool {
	return !w.Format.Quantized() || r.paths.Has(PackedMatmuls)
}

// emitUnlessTaken emits a launch that the matmul before it may have taken over.
func (l *lowering) emitUnlessTaken(f launch) {
	if !l.taken {
		l.emit(f)
		return
	}
	l.taken = false
	r := l.runner
	l.emit(func(s *step, p *phase) {
		if !r.fuses(p) {
			f(s, p)
		}
	})
}

// plainMatmulArgs are for a matmul that takes over nothing.
func plainMatmulArgs(out, in value, w weight, add bool) C.struct_matmul_args {
	args := C.struct_matmul_args{out: out.at, in: in.at, w: w.args, out_stride: C.int(out.stride), gap: C.STRIP / 2}
	if out.element == 2 {
		args.mode = C.MATMUL_TO_BF16
	} else if add {
		args.mode = C.MATMUL_ADD
	}
	return args
}

// matmulArgs starts the arguments of a fused matmul. That finishes the norm of its
// input, if the matmul before left it unfinished.
func (l *lowering) matmulArgs(out, in value, w weight, add bool) C.struct_matmul_args {
	args := plainMatmulArgs(out, in, w, add)
	args.before = l.unscaled
	l.unscaled = C.struct_split_norm{}
	return args
}

func (r *runner) launchFused(rows, weightRows int, w weight, args *C.struct_matmul_args) {
	kernel := r.kernels.byFormat[w.format].matmul
	kernel.SharedBytes = fewRowsSharedBytes(w.format, rows, int(w.args.inner))
	args.count = C.int(rows)
	r.queue.Launch(kernel, [3]int{weightRows / C.STRIP}, args)
}

func shapeOf(rows int, out, in value) nvidia.Shape {
	return nvidia.Shape{Rows: rows, Cols: out.stride, Inner: in.stride, Wide: out.element == 4}
}

// prepareMultiply notes what multiply will need.
func (l *lowering) prepareMultiply(out, in value, w weight, add bool) {
	if w.format.Quantized() {
		l.panelBytes = max(l.panelBytes, l.panelRows(out, in)*in.rowBytes())
		return
	}
	l.noteMatmul(out, in, w.args.elements, add)
}

// multiply queues a matmul that takes over nothing.
func (r *runner) multiply(p *phase, out, in value, w weight, add bool) {
	switch {
	case !w.format.Quantized():
		r.multiplier.Multiply(shapeOf(p.count, out, in), raw(out.at), raw(in.at), raw(w.args.elements), add)
	case r.multipliesPacked(p.count):
		r.multiplyPacked(p.count, out, in, w, add)
	default:
		r.multiplyWidened(p.count, out, in, w, add)
	}
}

// linear also takes the operations that follow, to see what it can take over.
func (l *lowering) linear(op engine.Linear, rest []engine.Op) {
	r := l.runner
	out := l.value(op.Out)
	in := l.value(op.In)
	w := l.weight(op.W, 1)
	bias := l.memory.floats(op.Bias, 1)
	if l.isQKV[op.Out] {
		l.qkvBias = bias
		bias = 0
	}
	l.prepareMultiply(out, in, w, op.Add)

	fusable := l.canFuse(op.W)
	args := l.matmulArgs(out, in, w, op.Add)
	slot := engine.Slot{}
	args.bias = bias
	if write, ok := l.fusableWrite(op, rest); ok && fusable {
		args.mode = C.MATMUL_WRITE_KV
		args.kv = l.writeKVArgs(write)
		args.bias = l.qkvBias
		args.gap = args.kv.head_dim / 2
		slot = write.Slot
		l.taken = true
	}
	if norm, ok := l.fusableNorm(op, rest); ok && fusable {
		args.after = l.splitNorm(norm)
		l.unscaled = args.after
		l.taken = true
	}

	l.emit(func(s *step, p *phase) {
		if fusable && r.fuses(p) {
			args.kv.pages = r.pages(s, slot)
			args.kv.rows = p.rows
			r.launchFused(p.count, out.stride, w, &args)
			return
		}
		r.multiply(p, out, in, w, op.Add)
		if bias != 0 {
			r.queue.Launch(r.kernels.bias, [3]int{p.count}, &C.struct_bias_args{out: out.at, bias: bias, stride: C.int(out.stride)})
		}
	})
}

func (l *lowering) gated(op engine.Gated) {
	r := l.runner
	out := l.value(op.Out)
	in := l.value(op.In)
	w := l.weight(op.W, 2)
	both := value{stride: 2 * out.stride, element: 2}
	both.buffer = l.temporaryBuffer("gates and up projections", l.rows[l.phase]*both.rowBytes())
	both.at = addressOf(both.buffer)
	l.prepareMultiply(both, in, w, false)
	gate := C.struct_gate_args{
		out: out.at, in: both.at, bias: l.memory.floats(op.Bias, 2), stride: C.int(out.stride), gelu: flag(op.Act == engine.GELUTanh),
	}

	fusable := l.canFuse(op.W)
	args := l.matmulArgs(out, in, w, false)
	args.mode = C.MATMUL_GATE
	args.gap = gate.stride
	args.bias = gate.bias
	args.gelu = gate.gelu

	l.emit(func(_ *step, p *phase) {
		if fusable && r.fuses(p) {
			r.launchFused(p.count, both.stride, w, &args)
			return
		}
		r.multiply(p, both, in, w, false)
		r.queue.Launch(r.kernels.gate, [3]int{p.count, ceilDiv(out.stride, 8*C.ROW_THREADS)}, &gate)
	})
}

// fusableWrite returns the KV write that follows a matmul, if a block of that has all
// that it needs. A block has only some of a head, so it cannot take the head's norm.
func (l *lowering) fusableWrite(op engine.Linear, rest []engine.Op) (engine.WriteKV, bool) {
	if len(rest) == 0 || op.Add {
		return engine.WriteKV{}, false
	}
	write, ok := rest[0].(engine.WriteKV)
	if !ok || write.QNorm != nil || write.KNorm != nil || write.NormValues || write.ValuesFromKeys || write.QueriesOnly {
		return write, false
	}
	g := l.groups[write.Slot.Group]
	width := 2 * g.kvHeads * g.headDim
	if write.Q != nil {
		width += write.Q.Width
	}
	// The matmul would take any further columns for more heads.
	onlyHeads := write.QKV == op.Out && op.Out.Width == width && l.isQKV[op.Out]
	return write, onlyHeads && g.headDim%C.STRIP == 0 && !isRead(op.Out, rest[1:])
}

// fusableNorm returns the norm that follows a matmul, if only the matmul right after
// that reads it. Any other reader would find it unscaled.
func (l *lowering) fusableNorm(op engine.Linear, rest []engine.Op) (engine.Norm, bool) {
	if len(rest) < 2 {
		return engine.Norm{}, false
	}
	norm, ok := rest[0].(engine.Norm)
	if !ok || norm.Streams > 1 || norm.In != op.Out || !norm.Out.Operand || norm.Out == op.In || isRead(norm.Out, rest[2:]) {
		return norm, false
	}
	switch next := rest[1].(type) {
	case engine.Linear:
		return norm, next.In == norm.Out && l.canFuse(next.W)
	case engine.Gated:
		return norm, next.In == norm.Out && l.canFuse(next.W)
	default:
		return norm, false
	}
}

func (l *lowering) splitNorm(op engine.Norm) C.struct_split_norm {
	out := l.value(op.Out)
	blocks := 4 * ceilDiv(out.stride/C.STRIP, 4)
	return C.struct_split_norm{
		out: out.at, weight: l.memory.floats(op.Weight, 1), squares: l.temporary(op.Out, C.FEW_ROWS*blocks*4),
		blocks: C.int(blocks), width: C.int(op.In.Width), eps: C.float(op.Eps),
	}
}

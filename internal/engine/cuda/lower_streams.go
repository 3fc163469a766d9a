package cuda

// #include "kernels/stream_args.h"
import "C"

import (
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cuda/nvidia"
)

// streamBlockColumns is how many of a stream's columns one block takes.
const streamBlockColumns = 2 * C.ROW_THREADS

// streamKernels are those of streams.cu.
type streamKernels struct{ norm, match, mix, spread, activate nvidia.Kernel }

func streamsSource(arch int) source { return moduleSource("streams.cu", arch) }

func needsStreamKernels(op engine.Op) bool {
	switch op := op.(type) {
	case engine.Norm:
		return op.Streams > 1
	case engine.MixStreams, engine.Spread, engine.Match, engine.Add, engine.Activate:
		return true
	}
	return false
}

// loadStreamKernels loads nothing for a program without their operations.
func (r *runner) loadStreamKernels(f *finder, p *engine.Program) {
	if !slices.ContainsFunc(p.AllOps(), needsStreamKernels) {
		return
	}
	f.load(streamsSource(r.card.Arch))
	r.kernels.streams = streamKernels{
		norm:     f.find("norm_streams", C.ROW_THREADS, C.REDUCE_BYTES),
		match:    f.find("match_streams", C.ROW_THREADS, C.REDUCE_BYTES),
		mix:      f.find("mix_streams", C.ROW_THREADS, 0),
		spread:   f.find("spread", C.ROW_THREADS, 0),
		activate: f.find("activate_columns", C.ROW_THREADS, 0),
	}
}

// streamArgs starts the arguments of an operation on streams of some width.
func (l *lowering) streamArgs(to, from *engine.Value, width int, add bool) C.struct_stream_args {
	out := l.value(to)
	in := l.value(from)
	args := C.struct_stream_args{out: out.at, in: in.at, out_stride: C.int(out.stride), in_stride: C.int(in.stride), width: C.int(width)}
	if to.Operand {
		args.store = C.STORE_BF16
	} else if add {
		args.store = C.STORE_ADD
	}
	return args
}

// readOther makes a value, from a column on, the operation's second input.
func (l *lowering) readOther(args *C.struct_stream_args, v *engine.Value, first int) {
	other := l.value(v)
	args.other = other.column(first)
	args.other_stride = C.int(other.stride)
}

// emitStreamOp launches y × z blocks for each row.
func (l *lowering) emitStreamOp(kernel *nvidia.Kernel, y, z int, args C.struct_stream_args) {
	r := l.runner
	l.emit(func(_ *step, p *phase) { r.queue.Launch(*kernel, [3]int{p.count, y, z}, &args) })
}

func (l *lowering) normStreams(op engine.Norm) {
	args := l.streamArgs(op.Out, op.In, op.In.Width/op.Streams, op.Add)
	args.other = l.memory.floats(op.Weight, 1)
	args.eps = C.float(op.Eps)
	l.emitStreamOp(&l.kernels.streams.norm, op.Streams, 1, args)
}

func (l *lowering) match(op engine.Match) {
	args := l.streamArgs(op.Out, op.Keys, op.Keys.Width/op.Out.Width, false)
	l.readOther(&args, op.Queries, 0)
	l.emitStreamOp(&l.kernels.streams.match, op.Out.Width, 1, args)
}

func (l *lowering) mixStreams(op engine.MixStreams) {
	args := l.streamArgs(op.Out, op.In, op.Out.Width, false)
	l.readOther(&args, op.Gates, 0)
	args.streams = C.int(op.In.Width / op.Out.Width)
	l.emitStreamOp(&l.kernels.streams.mix, ceilDiv(op.Out.Width, streamBlockColumns), 1, args)
}

func (l *lowering) spread(op engine.Spread) {
	args := l.streamArgs(op.Out, op.In, op.In.Width, !op.Replace)
	if op.Gates != nil {
		l.readOther(&args, op.Gates, op.First)
		args.scale = C.float(op.Scale)
		args.factor = C.float(op.Factor)
	}
	l.emitStreamOp(&l.kernels.streams.spread, ceilDiv(op.In.Width, streamBlockColumns), op.Out.Width/op.In.Width, args)
}

func (l *lowering) activate(op engine.Activate) {
	args := l.streamArgs(op.Out, op.In, op.Out.Width, false)
	args.scale = C.float(op.Scale)
	args.act = [...]C.int{engine.SiLU: C.ACT_SILU, engine.GELUTanh: C.ACT_GELU, engine.Sigmoid: C.ACT_SIGMOID}[op.Act]
	l.emitStreamOp(&l.kernels.streams.activate, ceilDiv(op.Out.Width, streamBlockColumns), 1, args)
}

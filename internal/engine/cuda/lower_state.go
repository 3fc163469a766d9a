package cuda

// #include "kernels/state_args.h"
import "C"

import (
	"fmt"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cuda/nvidia"
)

const (
	// maxDeltaKeyDim keeps a thread's share of the state in registers.
	maxDeltaKeyDim = 256
	// convChunkRows neighbouring rows of a prompt share a block, which finds most of their inputs in its cache.
	convChunkRows = 8
)

// stateKernels are those of state.cu.
type stateKernels struct{ clear, accept, conv, commitConv nvidia.Kernel }

// deltaKernels are compiled for each deltaVariant.
type deltaKernels struct{ prepare, rule, norm nvidia.Kernel }

// deltaVariant is the padded sizes of a DeltaRule's heads.
type deltaVariant struct{ keyDim, valueDim int }

func deltaVariantOf(s engine.DeltaShape) deltaVariant {
	return deltaVariant{keyDim: pad(s.KeyDim), valueDim: pad(s.ValueDim)}
}

// slice is the value dimensions in a block of delta_rule.
func (v deltaVariant) slice() int {
	if v.valueDim%32 == 0 {
		return 32
	}
	return C.STRIP
}

// keyLanes is the lanes that share a pair of value dimensions. Each takes four key dimensions at a time.
func (v deltaVariant) keyLanes() int {
	if v.keyDim%32 == 0 {
		return 8
	}
	return C.STRIP / 4
}

// sharedBytes is what delta_rule needs for runs of up to so many tokens. With less, more blocks run at once.
func (v deltaVariant) sharedBytes(tokens int) int {
	return min(tokens, 2*C.DELTA_TILE) * (4*(2*v.keyDim+v.slice()) + sizeOf[C.struct_delta_gates]())
}

func stateSource(arch int) source { return moduleSource("state.cu", arch) }

func deltaSource(arch int, v deltaVariant) source {
	return moduleSource("delta.cu", arch, fmt.Sprint("-DKEY_DIM=", v.keyDim), fmt.Sprint("-DVALUE_DIM=", v.valueDim),
		fmt.Sprint("-DSLICE=", v.slice()), fmt.Sprint("-DKEY_LANES=", v.keyLanes()))
}

// loadStateKernels loads nothing for a program without state or index keys.
func (r *runner) loadStateKernels(f *finder, p *engine.Program) {
	if !p.KV.HasState() && p.KV.Index.Dim == 0 {
		return
	}
	f.load(stateSource(r.card.Arch))
	r.kernels.state = stateKernels{
		clear:      f.find("clear_blocks", C.ROW_THREADS, 0),
		accept:     f.find("accept_drafts", warp, 0),
		conv:       f.find("conv", C.ROW_THREADS, 0),
		commitConv: f.find("commit_conv", C.ROW_THREADS, 0),
	}
	r.kernels.delta = map[deltaVariant]*deltaKernels{}
	for _, op := range p.Ops {
		rule, ok := op.(engine.DeltaRule)
		v := deltaVariantOf(rule.DeltaShape)
		if !ok || r.kernels.delta[v] != nil {
			continue
		}
		f.load(deltaSource(r.card.Arch, v))
		r.kernels.delta[v] = &deltaKernels{
			prepare: f.find("delta_prepare", C.ROW_THREADS, 0),
			rule:    f.find("delta_rule", v.slice()/2*v.keyLanes(), v.sharedBytes(2*C.DELTA_TILE)),
			norm:    f.find("delta_norm", C.ROW_THREADS, 0),
		}
	}
}

// statePartBytes returns the size of a part, or an error if an operation can have no state here.
func (l *lowering) statePartBytes(op engine.Op) (int, error) {
	if !l.layout.HasState() || l.drafting || l.phase != allRows {
		return 0, fmt.Errorf("cannot run the operation %T without a state group, in a draft, or after Select", op)
	}
	return l.layout.LayerBytes(engine.StateGroup), nil
}

// checkParts fails unless a state page has the parts that an operation names.
func (l *lowering) checkParts(op engine.Op, first, count int) error {
	parts := l.layout.Groups[engine.StateGroup].Layers
	if first < 0 || first+count > parts {
		return fmt.Errorf("cannot keep %d parts of the operation %T from part %d on, in a state page of %d", count, op, first, parts)
	}
	return nil
}

// keptDrafts returns room for one operation's inputs of every draft in a step.
func (l *lowering) keptDrafts(rowBytes int) address {
	if l.limits.Drafts == 0 {
		return 0
	}
	if l.accepted == 0 {
		l.accepted = l.memory.take(l.limits.Seqs * sizeOf[C.struct_state_run]())
	}
	return l.memory.take(l.limits.Drafts * rowBytes)
}

func (l *lowering) conv(op engine.Conv) error {
	partBytes, err := l.statePartBytes(op)
	if err != nil {
		return err
	}
	if err := l.checkParts(op, op.Part, op.Parts(partBytes)); err != nil {
		return err
	}
	r := l.runner
	out := l.value(op.Out)
	in := l.value(op.In)
	args := C.struct_conv_args{
		out: out.at, in: in.at, taps: l.memory.floats(slices.Concat(op.Taps...), len(op.Taps)), kept: l.keptDrafts(2 * out.stride),
		stride: C.int(out.stride), in_stride: C.int(in.stride), tap_count: C.int(len(op.Taps)), dilation: C.int(op.Dilation), silu: flag(op.SiLU),
	}
	columnBlocks := ceilDiv(out.stride, 4*C.ROW_THREADS)
	l.emit(func(s *step, p *phase) {
		blockRows := convChunkRows
		if s.generating {
			blockRows = 1
		}
		args.state = r.stateOf(s, s.state.runs, op.Part)
		args.count = C.int(p.count)
		args.block_rows = C.int(blockRows)
		r.queue.Launch(r.kernels.state.conv, [3]int{ceilDiv(p.count, blockRows), columnBlocks}, &args)
	})
	l.commits = append(l.commits, func(s *step) {
		args.state = r.stateOf(s, r.accepted, op.Part)
		r.queue.Launch(r.kernels.state.commitConv, [3]int{s.state.count, columnBlocks}, &args)
	})
	return nil
}

func (l *lowering) checkDeltaRule(op engine.DeltaRule) error {
	partBytes, err := l.statePartBytes(op)
	if err != nil {
		return err
	}
	if op.KeyDim > maxDeltaKeyDim {
		return fmt.Errorf("takes a linear_key_head_dim of at most %d, not %d", maxDeltaKeyDim, op.KeyDim)
	}
	if op.StateBytes() > partBytes {
		return fmt.Errorf("cannot keep a head's state of %d bytes in a part of %d", op.StateBytes(), partBytes)
	}
	return l.checkParts(op, op.Part, op.ValueHeads)
}

// deltaArgs lacks what depends on the step.
func (l *lowering) deltaArgs(op engine.DeltaRule, v deltaVariant) C.struct_delta_args {
	valuesAt := op.KeyHeads * v.keyDim
	gatesAt := valuesAt + op.ValueHeads*v.valueDim
	queriesAt := gatesAt + op.ValueHeads*sizeOf[C.struct_delta_gates]()/4
	stride := queriesAt + op.KeyHeads*v.keyDim
	out := l.value(op.Out)
	qkv := l.value(op.QKV)
	z := l.value(op.Z)
	ba := l.value(op.BA)
	return C.struct_delta_args{
		out: out.at, qkv: qkv.at, z: z.column(op.FirstZ), ba: ba.column(op.FirstB),
		out_stride: C.int(out.stride), qkv_stride: C.int(qkv.stride), z_stride: C.int(z.stride), ba_stride: C.int(ba.stride),
		rates: l.memory.floats(op.Rates, 1), bias: l.memory.floats(op.Bias, 1), norm: l.memory.floats(op.Norm, 1),
		prepared: l.temporary("prepared tokens", l.rows[allRows]*4*stride), kept: l.keptDrafts(4 * queriesAt),
		values_at: C.int(valuesAt), gates_at: C.int(gatesAt), queries_at: C.int(queriesAt), prepared_stride: C.int(stride),
		key_heads: C.int(op.KeyHeads), key_dim: C.int(op.KeyDim), value_heads: C.int(op.ValueHeads), value_dim: C.int(op.ValueDim),
		sigmoid: flag(op.Act == engine.Sigmoid), eps: C.float(op.Eps),
	}
}

func (l *lowering) deltaRule(op engine.DeltaRule) error {
	if err := l.checkDeltaRule(op); err != nil {
		return err
	}
	r := l.runner
	v := deltaVariantOf(op.DeltaShape)
	args := l.deltaArgs(op, v)
	recur := func(s *step, args *C.struct_delta_args, mostTokens int) {
		kernel := r.kernels.delta[v].rule
		kernel.SharedBytes = v.sharedBytes(mostTokens)
		r.queue.Launch(kernel, [3]int{v.valueDim / v.slice(), op.ValueHeads, s.state.count}, args)
	}
	l.emit(func(s *step, p *phase) {
		mostTokens := p.count
		if s.generating {
			mostTokens = min(mostTokens, 1+s.state.mostDrafts)
		}
		headGrid := [3]int{p.count, ceilDiv(op.ValueHeads, C.ROW_THREADS/warp)}
		args.state = r.stateOf(s, s.state.runs, op.Part)
		r.queue.Launch(r.kernels.delta[v].prepare, headGrid, &args)
		recur(s, &args, mostTokens)
		r.queue.Launch(r.kernels.delta[v].norm, headGrid, &args)
	})
	l.commits = append(l.commits, func(s *step) {
		accepted := args
		accepted.state = r.stateOf(s, r.accepted, op.Part)
		accepted.committing = 1
		recur(s, &accepted, s.state.mostDrafts)
	})
	return nil
}

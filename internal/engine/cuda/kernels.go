package cuda

// #include "kernels/args.h"
import "C"

import (
	"errors"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cuda/nvidia"
)

// kernels is the loaded modules. A fast path's kernels are found only if it is in use.
type kernels struct {
	rowOps, bias, gate, selectRows, gather, copy nvidia.Kernel
	sample, countPicks, advance                  nvidia.Kernel
	writeKV, route, group, combine               nvidia.Kernel

	scanLogits, sampleSpread nvidia.Kernel

	byFormat map[engine.Format]*weightKernels

	// These have modules of their own, which only the programs that use them load.
	state   stateKernels
	delta   map[deltaVariant]*deltaKernels
	streams streamKernels
	sparse  sparseKernels
}

// weightKernels are compiled for each format of weights.
type weightKernels struct {
	matmul, fewExperts, manyExperts nvidia.Kernel
	// BF16 needs neither of these.
	widen, embed nvidia.Kernel
}

// attentionKernels are compiled for each variant.
type attentionKernels struct {
	attend                    [kinds]nvidia.Kernel
	merge, smallMerge, hopper nvidia.Kernel
	gatherPrefix, foldPrefix  nvidia.Kernel
}

// fewRowsSharedBytes is the shared memory of a block of few_rows.cuh. A narrow weight
// fills only some of the buffers, and without the others more blocks run at once.
func fewRowsSharedBytes(f engine.Format, rows, inner int) int {
	const warpSumBytes = C.MATMUL_THREADS / warp * C.MATMUL_THREADS * 8
	return max(min(C.MATMUL_STAGES, ceilDiv(inner, C.SLAB))*(stripBytes(f)+rows*C.SLAB_PITCH), warpSumBytes)
}

// finder looks up a runner's kernels, and keeps the first failure.
type finder struct {
	runner   *runner
	compiler *nvidia.Compiler
	module   *nvidia.Module
	err      error
}

// load makes a module the one to look in.
func (f *finder) load(s source) {
	if f.err != nil {
		return
	}
	var image []byte
	image, f.err = s.cubin(f.compiler)
	if f.err != nil {
		return
	}
	f.module, f.err = f.runner.context.Load(image)
	if f.err == nil {
		f.runner.closers = append(f.runner.closers, f.module.Close)
	}
}

func (f *finder) find(name string, threads, sharedBytes int) nvidia.Kernel {
	if f.err != nil {
		return nvidia.Kernel{}
	}
	kernel, err := f.module.Kernel(name, threads, sharedBytes)
	kernel.Early = f.runner.paths.Has(EarlyLaunches)
	f.err = errors.Join(f.err, err)
	return kernel
}

// loadKernels loads the modules that the program and the runner's paths need.
func (r *runner) loadKernels(compiler *nvidia.Compiler, p *engine.Program) error {
	f := &finder{runner: r, compiler: compiler}
	f.load(mainSource(r.card.Arch))
	r.findRowKernels(f)
	r.kernels.byFormat = map[engine.Format]*weightKernels{}
	r.findWeightKernels(f, engine.Format{})
	for _, format := range r.formats {
		f.load(packedSource(r.card.Arch, format))
		r.findWeightKernels(f, format)
	}
	for _, g := range slices.Compact(slices.Clone(r.groups)) {
		g.loadKernels(f, r.card.Arch)
	}
	r.loadStateKernels(f, p)
	r.loadStreamKernels(f, p)
	r.loadSparseKernels(f, p.KV)
	return f.err
}

func (r *runner) findRowKernels(f *finder) {
	k := &r.kernels
	k.rowOps = f.find("row_ops", C.ROW_THREADS, C.REDUCE_BYTES)
	k.bias = f.find("add_bias", C.ROW_THREADS, 0)
	k.gate = f.find("gate", C.ROW_THREADS, 0)
	k.writeKV = f.find("write_kv", C.ROW_THREADS, 0)
	k.selectRows = f.find("select_rows", C.ROW_THREADS, 0)
	k.gather = f.find("gather", C.ROW_THREADS, 0)
	k.copy = f.find("copy_words", C.ROW_THREADS, 0)
	k.advance = f.find("advance", warp, 0)

	k.route = f.find("route", C.ROW_THREADS, 0)
	k.group = f.find("group_choices", C.GROUP_THREADS, 2*C.GROUP_THREADS*4)
	k.combine = f.find("combine_experts", C.ROW_THREADS, 0)

	k.sample = f.find("sample", C.SAMPLE_THREADS, C.REDUCE_BYTES+4)
	k.countPicks = f.find("count_picks", warp, 0)
	if r.paths.Has(SpreadSampling) {
		k.scanLogits = f.find("scan_logits", C.SAMPLE_THREADS, C.REDUCE_BYTES)
		k.sampleSpread = f.find("sample_spread", C.SAMPLE_THREADS, C.SPREAD_SHARED_BYTES)
	}
}

func (r *runner) findWeightKernels(f *finder, format engine.Format) {
	k := new(weightKernels)
	r.kernels.byFormat[format] = k
	matmulPaths := FusedMatmuls | FusedMatmuls8 | FusedMatmuls16
	if format.Quantized() {
		matmulPaths = packedPaths
		k.widen = f.find("widen_rows", C.ROW_THREADS, 0)
		k.embed = f.find("embed_packed", C.ROW_THREADS, 0)
	}
	mostBytes := fewRowsSharedBytes(format, C.FEW_ROWS, C.MATMUL_STAGES*C.SLAB)
	if r.paths.Has(matmulPaths) {
		k.matmul = f.find("matmul", C.MATMUL_THREADS, mostBytes)
	}
	k.fewExperts = f.find("experts_few", C.MATMUL_THREADS, mostBytes)
	k.manyExperts = f.find("experts_many", C.MATMUL_THREADS, C.MANY_STAGES*2*C.MANY_ROWS*C.MANY_PITCH)
}

func (g *pageGroup) loadKernels(f *finder, arch int) {
	k := &g.kernels
	f.load(attentionSource(arch, g.variant))
	for kind, name := range [...]string{decode: "attend_decode", verify: "attend_verify", prefill: "attend_prefill"} {
		threads, _, sharedBytes := g.variant.block(kind)
		k.attend[kind] = f.find(name, threads, sharedBytes)
	}
	merge := func(threads int) nvidia.Kernel {
		return f.find("attend_merge", threads, C.REDUCE_BYTES+threads/warp*g.variant.dim*4)
	}
	k.merge = merge(C.MERGE_THREADS)
	k.smallMerge = merge(2 * warp)
	if g.paths.Has(PrefixAttention) {
		k.gatherPrefix = f.find("gather_prefix", C.ROW_THREADS, 0)
		k.foldPrefix = f.find("fold_prefix", C.ROW_THREADS, 0)
	}
	if g.paths.Has(HopperAttention) {
		f.load(hopperSource(g.variant))
		k.hopper = f.find("attend_hopper", C.HOPPER_THREADS, g.variant.hopperSharedBytes())
	}
}

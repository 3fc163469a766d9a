package cuda

// #include "kernels/args.h"
import "C"

import (
	"fmt"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cuda/nvidia"
)

const (
	warp = 32
	// band is the queries in one matrix instruction, and in a decode block.
	band       = 16
	blockWarps = 4
	maxHeadDim = C.MAX_HEAD_DIM
	// maxSliceDim is the most dimensions of an output that fit in one warp's registers.
	maxSliceDim = 256
	// reservedSharedBytes is what the driver adds to each block's shared memory.
	reservedSharedBytes = 1024
)

// The attention kernels, by the queries in a block.
const (
	decode = iota
	verify
	prefill
	kinds
)

// variant is what the kernels are compiled for.
type variant struct {
	dim int // a head, padded
	fp8 bool
	// keys is the positions in a tile, and bands what a prefill warp takes.
	keys, bands int
	// verifyBlocks have the registers of one processor between them.
	verifyBlocks int
	// overlap chooses the FP8 tiles of OverlappedFP8.
	overlap bool
	// slices is the warps that share the dimensions of a query's output.
	slices int

	// weights is quantised only in the trials of that format's paths, which run beside some others.
	weights engine.Format
	beside  Paths
}

// variantOf returns the plain variant for some pages.
func variantOf(kv engine.KVShape, pageSize int) variant {
	v := variant{dim: pad(kv.HeadDim), fp8: kv.FP8, keys: 64, bands: 2, verifyBlocks: 3, slices: 1}
	if v.dim > 128 { // to fit in registers, and in sm_120's shared memory
		v.keys = 32
		v.bands = 1
		v.verifyBlocks = 2
	}
	if v.dim > maxSliceDim {
		v.keys = C.STRIP
		v.slices = 2
	}
	for v.keys > C.STRIP && pageSize%v.keys != 0 {
		v.keys /= 2
	}
	return v
}

// with returns the variant that some fast paths make of a plain one.
func (v variant) with(paths Paths, card nvidia.Card) variant {
	v.overlap = v.fp8 && paths.Has(OverlappedFP8)
	if !paths.Has(CompactTiles) {
		return v
	}
	for compact := v; compact.keys >= C.STRIP; compact.keys /= 2 {
		if compact.blocksThatFit(prefill, card) >= 2 {
			return compact
		}
	}
	return v
}

// withWeights returns the variant in which a format's paths are tried, beside those chosen for its pages.
func (v variant) withWeights(f engine.Format, chosen Paths) variant {
	v.weights = f
	v.beside = chosen &^ (PrefixAttention | packedPaths)
	return v
}

func pad(n int) int { return roundUp(n, C.STRIP) }

func roundUp(n, quantum int) int { return ceilDiv(n, quantum) * quantum }

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// block returns an attention kernel's threads, queries and shared memory, as
// attend.cu and tiles.cuh lay that out.
func (v variant) block(kind int) (threads, queries, sharedBytes int) {
	threads = [kinds]int{v.slices * warp, blockWarps * warp, blockWarps * warp}[kind]
	queries = [kinds]int{band, blockWarps / v.slices * band, blockWarps / v.slices * v.bands * band}[kind]
	wideTile := v.keys * (2*v.dim + 16)
	rawTile := v.keys * v.dim
	tiles := 2 * wideTile
	switch {
	case v.overlap && kind == decode:
		tiles = 4 * v.keys * (v.dim + 16)
	case v.overlap:
		tiles += 2 * rawTile
	case v.fp8:
		tiles += rawTile
	}
	return threads, queries, 2*queries*v.dim + tiles
}

// blocksThatFit is the most blocks of a kernel that one processor has shared memory for.
func (v variant) blocksThatFit(kind int, card nvidia.Card) int {
	_, _, sharedBytes := v.block(kind)
	return card.SharedBytes / (sharedBytes + reservedSharedBytes)
}

// suitsHopper reports whether attend_hopper.cu can read such pages.
func (v variant) suitsHopper() bool {
	return !v.fp8 && v.keys == C.BOX && (v.dim == C.BOX || v.dim == 2*C.BOX)
}

func (v variant) hopperSharedBytes() int {
	return 2*C.HOPPER_STAGES*C.HOPPER_KEYS*2*v.dim + C.HOPPER_BARRIER_BYTES
}

// tileDefines are those of attention's modules.
func (v variant) tileDefines(arch int) []string {
	return []string{
		fmt.Sprint("-DARCH=", arch),
		fmt.Sprint("-DDIM=", v.dim),
		fmt.Sprint("-DFP8=", flag(v.fp8)),
		fmt.Sprint("-DSLICES=", v.slices),
		fmt.Sprint("-DKEYS=", v.keys),
		fmt.Sprint("-DBLOCK_WARPS=", blockWarps),
		fmt.Sprint("-DPREFILL_BANDS=", v.bands),
		fmt.Sprint("-DVERIFY_BLOCKS=", v.verifyBlocks),
		fmt.Sprint("-DOVERLAP=", flag(v.overlap)),
	}
}

func flag(b bool) C.int {
	if b {
		return 1
	}
	return 0
}

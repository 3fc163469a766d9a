package cuda

// #include "kernels/sparse_args.h"
import "C"

import (
	"cmp"
	"fmt"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cuda/nvidia"
)

const (
	// scoreBytesPerProcessor bounds the runs' scores, so that they about fit in the L2 cache.
	// A step whose scores are larger takes some of its rows at a time.
	scoreBytesPerProcessor = 256 << 10
	// scoredChunkRows rows of a prompt share each read of the index keys.
	scoredChunkRows = 32
	// scoringWaves is how many blocks of score_runs each processor gets, if there are runs for them.
	scoringWaves = 4
	// partTiles is the fewest tiles of keys that are worth a part of their own.
	partTiles = 2
)

// sparseKernels are those of sparse.cu.
type sparseKernels struct{ writeIndex, score, choose, attend, merge nvidia.Kernel }

// sparseVariant returns the tiles of attend_runs. Their keys may lie in any pages, and each lane finds one.
func sparseVariant(kv engine.KVShape) variant { return groupVariant(kv, 0, warp) }

func sparseSource(arch int, kv engine.KVShape) source {
	defines := append(sparseVariant(kv).tileDefines(arch), fmt.Sprint("-DINDEX_DIM=", pad(kv.Index.Dim)))
	return source{"sparse.cu", fmt.Sprint("sm_", arch), defines}
}

// loadSparseKernels loads nothing for a program without index keys.
func (r *runner) loadSparseKernels(f *finder, kv engine.KVShape) {
	if kv.Index.Dim == 0 {
		return
	}
	v := sparseVariant(kv)
	threads, _, sharedBytes := v.block(decode)
	f.load(sparseSource(r.card.Arch, kv))
	r.kernels.sparse = sparseKernels{
		writeIndex: f.find("write_index", C.ROW_THREADS, 0),
		score:      f.find("score_runs", C.ROW_THREADS, 0),
		choose:     f.find("choose_runs", C.ROW_THREADS, C.CHOOSE_SHARED_BYTES),
		attend:     f.find("attend_runs", threads, sharedBytes),
		merge:      f.find("merge_runs", roundUp(v.dim/2, warp), 0),
	}
}

// checkIndex fails unless a slot has index keys that the kernels take.
func (l *lowering) checkIndex(op engine.Op, slot engine.Slot) error {
	dim := l.layout.Index.Dim
	if dim == 0 || slot.Group != 0 || l.drafting {
		return fmt.Errorf("cannot run the operation %T without index keys, or in a draft", op)
	}
	if dim > C.MAX_INDEX_DIM {
		return fmt.Errorf("takes an indexer_head_dim of at most %d, not %d", C.MAX_INDEX_DIM, dim)
	}
	return nil
}

// indexPages returns a layer's index keys, which follow its keys and values.
func (r *runner) indexPages(s *step, slot engine.Slot) C.struct_pages {
	pages := r.pages(s, slot)
	pages.layer += address(r.layout.KVBytes(slot.Group))
	return pages
}

func (l *lowering) writeIndex(op engine.WriteIndex) error {
	if err := l.checkIndex(op, op.Slot); err != nil {
		return err
	}
	r := l.runner
	index := l.layout.Index
	heads := op.Q.Width / index.Dim
	l.queryStrides[op.Q] = heads * pad(index.Dim)
	in := l.value(op.In)
	key := l.value(op.Key)
	args := C.struct_write_index_args{
		q: l.value(op.Q).at, in: in.column(op.FirstQuery), key: key.at, in_stride: C.int(in.stride), key_stride: C.int(key.stride),
		q_norm: l.memory.floats(op.QNorm, 1), k_norm: l.memory.floats(op.KNorm, 1), eps: C.float(op.Eps),
		frequencies: l.memory.floats(op.Rope.InvFreq, 1), rope_scale: C.float(op.Rope.Scale),
		heads: C.int(heads), dim: C.int(index.Dim), ratio: C.int(index.Ratio),
	}
	l.emit(func(s *step, p *phase) {
		args.pages = r.indexPages(s, op.Slot)
		args.rows = p.rows
		r.queue.Launch(r.kernels.sparse.writeIndex, [3]int{p.count, ceilDiv(heads+1, C.ROW_THREADS/warp)}, &args)
	})
	return nil
}

// scoreStride is the room for one token's scores, in a sequence of some length.
func (r *runner) scoreStride(length int) int {
	return roundUp(ceilDiv(length, r.layout.Index.Ratio), 4)
}

func (l *lowering) chooseRuns(op engine.ChooseRuns) error {
	if err := l.checkIndex(op, op.Slot); err != nil {
		return err
	}
	r := l.runner
	out := l.value(op.Out)
	q := l.value(op.Q)
	longestRow := 4 * r.scoreStride(l.limits.Context)
	scoreBytes := min(max(l.card.Processors*scoreBytesPerProcessor, longestRow), l.rows[l.phase]*longestRow)
	args := C.struct_choose_args{
		scores: l.temporary("runs' scores", scoreBytes), out_stride: C.int(out.stride),
		heads: C.int(op.Q.Width / l.layout.Index.Dim), ratio: C.int(l.layout.Index.Ratio), width: C.int(op.Out.Width),
	}
	l.emit(func(s *step, p *phase) {
		stride := r.scoreStride(cmp.Or(s.longest, r.limits.Context))
		atOnce := scoreBytes / (4 * stride)
		args.pages = r.indexPages(s, op.Slot)
		args.score_stride = C.int(stride)
		for first := 0; first < p.count; first += atOnce {
			args.out = out.at + address(first*out.rowBytes())
			args.q = q.at + address(first*q.rowBytes())
			args.rows = p.rows + address(first*sizeOf[C.struct_row]())
			r.launchChoice(min(atOnce, p.count-first), s.generating, &args)
		}
	})
	return nil
}

// launchChoice scores and chooses the runs of some rows.
func (r *runner) launchChoice(rows int, generating bool, args *C.struct_choose_args) {
	blockRows := scoredChunkRows
	if generating {
		blockRows = 1
	}
	args.count = C.int(rows)
	args.block_rows = C.int(blockRows)
	rowBlocks := ceilDiv(rows, blockRows)
	runBlocks := min(ceilDiv(int(args.score_stride), C.ROW_THREADS/warp*C.SCORED_RUNS), ceilDiv(scoringWaves*r.card.Processors, rowBlocks))
	r.queue.Launch(r.kernels.sparse.score, [3]int{rowBlocks, runBlocks}, args)
	r.queue.Launch(r.kernels.sparse.choose, [3]int{rows}, args)
}

// attendToRuns needs no plan from the host, since no token has more keys than its runs hold.
func (l *lowering) attendToRuns(op engine.Attend) error {
	if err := l.checkIndex(op, op.Slot); err != nil {
		return err
	}
	r := l.runner
	g := l.groups[op.Slot.Group]
	v := sparseVariant(l.layout.KVShape)
	heads := l.attention[op.Slot.Group].heads
	share := heads / g.kvHeads
	bands := ceilDiv(share, band)
	// So many parts of rows run at once.
	resident := max(l.card.Processors*v.blocksThatFit(decode, l.card)/(g.kvHeads*bands), 1)
	mostParts := ceilDiv(op.Runs.Width*l.layout.Index.Ratio, partTiles*v.keys)

	runs := l.value(op.Runs)
	args := C.struct_sparse_args{
		attend: l.attendArgs(op), runs: runs.at, runs_stride: C.int(runs.stride), width: C.int(op.Runs.Width), ratio: C.int(l.layout.Index.Ratio),
	}
	args.attend.partials = l.temporary("partial results of runs", g.partialBytes(resident*share))
	l.emit(func(s *step, p *phase) {
		parts := max(min(resident/p.count, mostParts), 1)
		args.attend.pages = r.pages(s, op.Slot)
		args.attend.rows = p.rows
		args.parts = C.int(parts)
		r.queue.Launch(r.kernels.sparse.attend, [3]int{p.count, g.kvHeads, bands * parts}, &args)
		if parts > 1 {
			r.queue.Launch(r.kernels.sparse.merge, [3]int{p.count, heads}, &args)
		}
	})
	return nil
}

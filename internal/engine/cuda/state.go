package cuda

// #include "kernels/state_args.h"
import "C"

import (
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
)

// A step stores the state of its certain tokens as it goes. It computes its drafts from that
// state too, but only keeps their inputs. Once the tokens are picked, the card finds the drafts
// that were right, and each recurrent operation goes through those again to store their state.

// clearedPerBlock is the most bytes that one block of clear_blocks takes.
const clearedPerBlock = 32 << 10

// stateRuns says where a step's sequences are listed for the recurrent operations.
type stateRuns struct {
	runs, runOfRow address
	count          int
	// mostDrafts is zero if no sequence has any, and otherwise a bound.
	mostDrafts int
}

// putStateRuns lists the sequences of a step that has so many rows, with its padding.
func (r *runner) putStateRuns(batch []engine.Seq, rows int, generating bool) stateRuns {
	var runs []C.struct_state_run
	var next C.struct_state_run
	runOfRow := make([]int32, rows)
	for i, seq := range batch {
		next.count = C.int(len(seq.Tokens))
		next.certain = C.int(len(seq.Tokens) - seq.Drafts)
		next.pick += C.int(seq.Scored())
		runs = append(runs, next)
		for range seq.Tokens {
			runOfRow[next.row] = int32(i)
			next.row++
		}
		next.kept += C.int(seq.Drafts)
		next.pick += C.int(seq.Picks())
	}
	if generating {
		// The number of runs then follows from that of rows, so it makes no further kinds of graph.
		runs = append(runs, make([]C.struct_state_run, min(rows, r.limits.Seqs)-len(runs))...)
	}
	listed := stateRuns{runs: put(&r.input, runs), runOfRow: put(&r.input, runOfRow), count: len(runs)}
	if next.kept > 0 {
		listed.mostDrafts = r.limits.Drafts
	}
	return listed
}

// stateOf returns the state from a part on, for the runs of a step.
func (r *runner) stateOf(s *step, runs address, part int) C.struct_state {
	l := &r.layout
	return C.struct_state{
		pool: s.kv, blocks: s.blocks, rows: s.phases[allRows].rows, runs: runs, run_of_row: s.state.runOfRow,
		block_bytes: C.longlong(l.BlockBytes()), page_size: C.int(l.PageSize), page_blocks: C.int(l.PageBlocks(engine.StateGroup)),
		block_parts: C.int(l.BlockLayers(engine.StateGroup)), part_bytes: C.int(l.LayerBytes(engine.StateGroup)), part: C.int(part),
	}
}

// commitDrafts follows sampling, and stores the state of the drafts that were right.
func (r *runner) commitDrafts(s *step) {
	if s.state.mostDrafts == 0 {
		return
	}
	args := C.struct_accept_args{accepted: r.accepted, runs: s.state.runs, rows: s.phases[allRows].rows, ids: r.sampler.ids, count: C.int(s.state.count)}
	r.queue.Launch(r.kernels.state.accept, [3]int{ceilDiv(s.state.count, warp)}, &args)
	for _, commit := range r.target.commits {
		commit(s)
	}
}

// clearing zeroes the same bytes of each layer in some blocks. Operations leave gaps in a state
// page and among index keys, where the block's last user would otherwise reach the store.
type clearing struct {
	args           C.struct_clear_args
	blocks, layers int
}

// putClearings lists what has to be zeroed in the pages that a batch starts.
func (r *runner) putClearings(s *step, batch []engine.Seq) (all []clearing) {
	l := &r.layout
	add := func(group, first, bytes, layers int) {
		blocks := r.startedBlocks(group, batch)
		if len(blocks) == 0 {
			return
		}
		all = append(all, clearing{blocks: len(blocks), layers: layers, args: C.struct_clear_args{
			first: s.kv + address(first), blocks: put(&r.input, blocks),
			block_bytes: C.longlong(l.BlockBytes()), layer_bytes: C.longlong(l.LayerBytes(group)), bytes: C.longlong(bytes),
		}})
	}
	if l.HasState() {
		add(engine.StateGroup, 0, l.BlockBytes(), 1)
	}
	if l.Index.Dim > 0 {
		add(0, l.KVBytes(0), l.Index.PageBytes(l.PageSize), l.BlockLayers(0))
	}
	return all
}

// startedBlocks returns the blocks of a group's pages whose first token is in the batch.
func (r *runner) startedBlocks(group int, batch []engine.Seq) (blocks []int32) {
	n := r.layout.PageBlocks(group)
	for _, seq := range batch {
		started := seq.Blocks[group][r.layout.Pages(seq.Pos)*n : r.layout.Pages(seq.Pos+len(seq.Tokens))*n]
		for page := range slices.Chunk(started, n) {
			if page[0] != engine.NoPage {
				blocks = append(blocks, page...)
			}
		}
	}
	return blocks
}

// mostStartedBlocks bounds what startedBlocks returns.
func (r *runner) mostStartedBlocks(group int) int {
	return (r.limits.Tokens/r.layout.PageSize + r.limits.Seqs) * r.layout.PageBlocks(group)
}

func (r *runner) launchClearing(c clearing) {
	r.queue.Launch(r.kernels.state.clear, [3]int{c.blocks, ceilDiv(int(c.args.bytes), clearedPerBlock), c.layers}, &c.args)
}

// stateInputBytes is the most that putStateRuns and putClearings write.
func (r *runner) stateInputBytes() (bytes int) {
	if r.layout.HasState() {
		bytes += r.limits.Seqs*sizeOf[C.struct_state_run]() + 4*r.limits.Tokens + 4*r.mostStartedBlocks(engine.StateGroup) + 3*inputAlign
	}
	if r.layout.Index.Dim > 0 {
		bytes += 4*r.mostStartedBlocks(0) + inputAlign
	}
	return bytes
}

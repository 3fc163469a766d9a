package cuda

// #include "kernels/args.h"
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cuda/gpu"
	"github.com/terrace-kv/terrace/internal/engine/cuda/nvidia"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/transfer/device"
)

const (
	// depth is how many steps may be queued.
	depth = 2
)

// queued is a step whose tokens have yet to be collected.
type queued struct {
	done  nvidia.Event
	picks []C.struct_pick
	// first has the count of saturated numbers, even if the step picks nothing.
	first *C.struct_pick
}

type runner struct {
	layout engine.Layout
	limits engine.Limits
	groups []*pageGroup
	card   nvidia.Card
	// paths are the first group's.
	paths Paths
	vocab int
	draft *engine.Draft
	// formats are those of the quantised weights.
	formats []engine.Format

	memory  memory
	weights map[*engine.Matrix]weight
	// panel has room for the most rows of a packed weight that are widened at once.
	panel      address
	panelBytes int
	// drafter is nil if there is no draft, or the limits allow it no block.
	target, drafter *pass
	partials        *gpu.Buffer
	workspace       address
	sampler         sampler
	prefixer        *prefixer // nil unless the target's attention has prefixes
	matmuls         []*matmulSite
	input           input
	blocks          []int32
	hostRows        []*hostRows
	// accepted has a run for each sequence's drafts that were right. Only a program with state has it.
	accepted address
	// saturated is the card's counter, which only FP8 pages have. saturatedSoFar is what the host last saw of it.
	saturated      address
	saturatedSoFar uint64

	context    *nvidia.Context
	queue      *nvidia.Stream
	kernels    kernels
	multiplier *nvidia.Multiplier
	graphs     graphs
	closers    []func()

	// pool is the pages of the last step.
	pool gpu.Buffer

	last        *step
	sampled     []engine.Seq           // of the last step, with those that are only scored
	draftTokens []C.struct_draft_token // pinned
	picks       [depth][]C.struct_pick // pinned, and used in turn
	turn        int
	pending     []queued
	// scoredLogits is the host's copy of one sequence's. It is kept to spare the allocations.
	scoredLogits []float32
}

// newRunner takes the paths of each group of pages.
func (b *Backend) newRunner(p *engine.Program, l engine.Limits, paths []Paths) *runner {
	return &runner{
		layout: p.KV.Layout(l.PageSize), limits: l, groups: newPageGroups(p.KV, l.PageSize, paths, b.gpu.Card), card: b.gpu.Card,
		paths: paths[0], vocab: p.Logits.Width, draft: p.Draft, formats: p.QuantizedFormats(), weights: map[*engine.Matrix]weight{},
	}
}

func (r *runner) mostPicks() int { return r.limits.LogitRows() }

// build takes all the card's memory that the runner needs. It fails if the program
// has an operation that the kernels cannot run.
func (r *runner) build(p *engine.Program) (err error) {
	for _, f := range r.formats {
		if err := supportsFormat(f); err != nil {
			return err
		}
	}
	if r.layout.FP8 {
		r.saturated = r.memory.take(counterBytes)
	}
	r.target, err = r.lowerProgram(p)
	if err != nil {
		return err
	}
	if r.target.attention[0].prefix != nil {
		r.prefixer = r.newPrefixer(&r.target.attention[0])
	}
	partialBytes := r.partialBytes(r.target, r.mostPicks())
	r.input.size = r.inputBytes(r.target) + r.stateInputBytes()
	if p.Draft != nil && r.limits.Drafts >= p.Draft.Block {
		r.drafter, err = r.lowerDraft(p.Draft)
		if err != nil {
			return err
		}
		partialBytes = max(partialBytes, r.partialBytes(r.drafter, r.limits.Drafts))
		r.input.size = max(r.input.size, r.inputBytes(r.drafter))
	}
	r.partials = r.memory.buffer(partialBytes)
	if r.panelBytes > 0 {
		r.panel = r.memory.take(r.panelBytes)
	}
	r.workspace, r.input.at = r.memory.take(nvidia.WorkspaceBytes), r.memory.take(r.input.size)
	r.sampler = newSampler(&r.memory, r.limits.Seqs, r.mostPicks(), r.vocab, r.card)
	return nil
}

// partialBytes is the room for a pass's partial results, when so many rows may be in families.
func (r *runner) partialBytes(p *pass, rows int) (bytes int) {
	for i, g := range r.groups {
		bytes = max(bytes, g.partialBytes(p.attention[i].mostSlots(rows)))
	}
	return bytes
}

func (r *runner) open(d *gpu.Device, p *engine.Program) error {
	context, err := d.Context()
	if err != nil {
		return err
	}
	r.context = context
	if err := r.loadKernels(d.Host.Compiler, p); err != nil {
		return err
	}
	r.closers = append(r.closers, r.memory.free)
	stream, err := d.NewStream()
	if err != nil {
		return err
	}
	r.memory.gpu, r.memory.stream = d, stream.(*gpu.Stream)
	r.queue = r.memory.stream.Queue
	r.closers = append(r.closers, stream.Close)
	err = r.build(p)
	r.memory.host = nil
	if err := errors.Join(err, r.memory.err, stream.Record().Wait()); err != nil {
		return err
	}

	pickBytes := r.mostPicks() * sizeOf[C.struct_pick]()
	draftTokenBytes := r.limits.Drafts * sizeOf[C.struct_draft_token]()
	pinned, err := context.AllocPinned(depth*pickBytes + draftTokenBytes + r.input.size)
	if err != nil {
		return err
	}
	r.input.host, r.closers = pinned[depth*pickBytes+draftTokenBytes:], append(r.closers, func() { context.FreePinned(pinned) })
	for i := range r.picks {
		r.picks[i] = unsafe.Slice((*C.struct_pick)(unsafe.Pointer(&pinned[i*pickBytes])), r.mostPicks())
	}
	r.draftTokens = unsafe.Slice((*C.struct_draft_token)(unsafe.Pointer(&pinned[depth*pickBytes])), r.limits.Drafts)
	if err := r.pinHostRows(); err != nil {
		return err
	}
	if r.multiplier, err = d.Host.BLAS.NewMultiplier(r.queue, raw(r.workspace)); err != nil {
		return err
	}
	r.graphs = newGraphs(d.Host.Driver.Version)
	r.closers = append(r.closers, r.multiplier.Close, r.graphs.kept.Purge)
	if r.prefixer == nil {
		return nil
	}
	dnn, err := d.Host.DNN()
	if err != nil {
		return err
	}
	return r.openPrefixer(dnn)
}

func (r *runner) Close() {
	for len(r.pending) > 0 {
		_, _ = r.Finish()
	}
	for i := len(r.closers) - 1; i >= 0; i-- {
		r.closers[i]()
	}
}

func (r *runner) Step(kv device.Buffer, batch []engine.Seq) ([]sample.Token, error) {
	if err := r.Start(kv, batch); err != nil {
		return nil, err
	}
	return r.Finish()
}

func (r *runner) Start(kv device.Buffer, batch []engine.Seq) error {
	pool := kv.(*gpu.Buffer)
	if err := r.limits.CheckStep(&r.layout, batch, pool.Size/r.layout.BlockBytes(), r.vocab); err != nil {
		return err
	}
	if err := r.usePool(pool); err != nil {
		return err
	}
	r.last = &step{kv: addressOf(pool)}
	r.sampled = r.prepare(r.last, batch)
	r.run()
	return nil
}

// usePool prepares for steps whose pages are in this buffer.
func (r *runner) usePool(pool *gpu.Buffer) error {
	needsMap := func(g *pageGroup) bool { return g.paths.Has(HopperAttention) }
	if *pool == r.pool || !slices.ContainsFunc(r.groups, needsMap) {
		return nil
	}
	// Graphs hold the old descriptions.
	r.graphs.kept.Purge()
	r.pool = gpu.Buffer{}
	for _, g := range r.groups {
		if err := g.describePool(r.context, pool.Address, pool.Size); err != nil {
			return fmt.Errorf("%w: %w", engine.ErrDevice, err)
		}
	}
	r.pool = *pool
	return nil
}

func (r *runner) Repeat() {
	args := C.struct_advance_args{rows: r.last.phases[allRows].rows, ids: r.sampler.ids}
	r.queue.Launch(r.kernels.advance, [3]int{len(r.sampled)}, &args)
	r.sampler.repeat()
	r.run()
}

// run queues the last step's kernels, and the sampling of its tokens.
func (r *runner) run() {
	r.turn = (r.turn + 1) % depth
	count := 0
	for _, seq := range r.sampled {
		count += seq.LogitRows()
	}
	picks := r.picks[r.turn][:count]
	first := &r.picks[r.turn][0]
	capture := r.launch(r.last)
	if count > 0 {
		r.pick(picks)
		r.commitDrafts(r.last)
	} else {
		r.reportSaturated(first)
	}
	r.pending = append(r.pending, queued{r.queue.Record(r.last.generating), picks, first})
	capture()
}

// copy moves whole words with a kernel. The card's copy engines take one copy at
// a time, so there a step's few bytes would wait behind whole pages.
func (r *runner) copy(to, from address, bytes int) { r.copyWith(r.kernels.copy, to, from, bytes) }

func (r *runner) copyWith(kernel nvidia.Kernel, to, from address, bytes int) {
	r.queue.Launch(kernel, [3]int{ceilDiv(bytes/8, C.ROW_THREADS)}, &C.struct_copy_args{to: to, from: from, words: C.int(bytes / 8)})
}

// pinnedAt returns the address of pinned memory, which is the same on the card.
func pinnedAt[T any](values []T) address { return address(uintptr(unsafe.Pointer(&values[0]))) }

func (r *runner) Finish() ([]sample.Token, error) {
	q := r.pending[0]
	r.pending = r.pending[1:]
	err := q.done.Wait()
	tokens := make([]sample.Token, 0, len(q.picks))
	row := 0
	for _, seq := range r.sampled {
		if err == nil {
			err = r.score(seq, row)
		}
		row += seq.Scored()
		first := len(tokens)
		for i := range seq.Picks() {
			tokens = append(tokens, r.sampler.token(&q.picks[row+i], seq.Sample))
		}
		r.sampler.accept(seq, tokens[first:])
		if err == nil {
			err = r.readLogits(seq.Logits, row, seq.Picks())
		}
		row += seq.Picks()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", engine.ErrDevice, err)
	}
	if r.saturated != 0 {
		r.saturatedSoFar = uint64(q.first.saturated)
	}
	return tokens, nil
}

// readLogits does nothing if dst is nil.
func (r *runner) readLogits(dst []float32, first, rows int) error {
	if dst == nil {
		return nil
	}
	stream, logits := r.memory.stream, r.target.logits
	for i := range rows {
		stream.ToHost(bytesOf(dst[i*r.vocab:][:r.vocab]), device.Span{Buffer: logits.buffer, Off: 4 * (first + i) * logits.stride, Len: 4 * r.vocab})
	}
	return stream.Record().Wait()
}

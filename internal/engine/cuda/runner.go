package cuda

// #include "kernels/args.h"
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/terrace-kv/terrace/internal/device"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/gpu"
	"github.com/terrace-kv/terrace/internal/nvidia"
)

const (
	// keptGraphs bounds the batch sizes whose graph is kept.
	keptGraphs = 128
	// depth is how many steps may be queued.
	depth = 2
)

type graphKey struct {
	kv   address
	seqs int
}

// queued is a step whose tokens have yet to be collected.
type queued struct {
	done  nvidia.Event
	picks []C.struct_pick
}

type runner struct {
	layout    engine.Layout
	limits    engine.Limits
	variant   variant
	attention attention
	vocab     int

	memory              memory
	launches            [2][]launch
	logits              value
	partials, workspace address
	sampler             sampler
	input               input
	blocks              []int32

	queue      *nvidia.Stream
	kernels    kernels
	multiplier *nvidia.Multiplier
	graphs     *simplelru.LRU[graphKey, nvidia.Graph]
	closers    []func()

	last    *step
	picks   [depth][]C.struct_pick // pinned, and used in turn
	turn    int
	pending []queued
}

func (b *Backend) newRunner(p *engine.Program, l engine.Limits) *runner {
	v := variantOf(p.KV, l.PageSize)
	return &runner{layout: p.KV.Layout(l.PageSize), limits: l, variant: v, attention: newAttention(p, v, b.gpu.Card), vocab: p.Logits.Width}
}

// build takes all the card's memory that the runner needs.
func (r *runner) build(p *engine.Program) {
	r.lower(p)
	floats := 0
	for kind, queries := range r.attention.queries {
		_, partials := r.attention.most(kind, r.limits)
		floats = max(floats, partials*r.layout.Heads*queries*(r.variant.dim+2))
	}
	r.partials, r.workspace, r.input.at = r.memory.take(4*floats), r.memory.take(nvidia.WorkspaceBytes), r.memory.take(r.inputBytes())
	r.sampler = newSampler(&r.memory, r.limits.Seqs, r.vocab)
}

func (r *runner) open(d *gpu.Device, p *engine.Program) error {
	image, err := cubin(d.Host.Compiler, d.Arch, r.variant)
	if err != nil {
		return err
	}
	context, err := d.Context()
	if err != nil {
		return err
	}
	module, err := context.Load(image)
	if err != nil {
		return err
	}
	r.closers = append(r.closers, module.Close, r.memory.free)
	if r.kernels, err = findKernels(module, r.variant); err != nil {
		return err
	}
	stream, err := d.NewStream()
	if err != nil {
		return err
	}
	r.memory.gpu, r.memory.stream = d, stream.(*gpu.Stream)
	r.queue, r.closers = r.memory.stream.Queue, append(r.closers, stream.Close)
	r.build(p)
	r.memory.host = nil
	if err := errors.Join(r.memory.err, stream.Record().Wait()); err != nil {
		return err
	}

	pickBytes := r.limits.Seqs * sizeOf[C.struct_pick]()
	pinned, err := context.AllocPinned(depth*pickBytes + r.inputBytes())
	if err != nil {
		return err
	}
	r.input.host, r.closers = pinned[depth*pickBytes:], append(r.closers, func() { context.FreePinned(pinned) })
	for i := range r.picks {
		r.picks[i] = unsafe.Slice((*C.struct_pick)(unsafe.Pointer(&pinned[i*pickBytes])), r.limits.Seqs)
	}
	if r.multiplier, err = d.Host.BLAS.NewMultiplier(r.queue, raw(r.workspace)); err != nil {
		return err
	}
	r.graphs, _ = simplelru.NewLRU(keptGraphs, func(_ graphKey, g nvidia.Graph) { g.Close() })
	r.closers = append(r.closers, r.multiplier.Close, r.graphs.Purge)
	return nil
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
	r.last = r.prepare(addressOf(pool), batch)
	r.copy(r.input.at, pinnedAt(r.input.host), r.input.used)
	r.run()
	return nil
}

func (r *runner) Repeat() {
	s := r.last
	args := C.struct_advance_args{rows: s.phases[allRows].rows, sampled_rows: s.phases[sampledRows].rows, picks: r.sampler.picks}
	r.queue.Launch(r.kernels.advance, [3]int{len(s.sampled)}, &args)
	r.sampler.repeat()
	r.run()
}

// run queues the last step's kernels, and the copy of its tokens.
func (r *runner) run() {
	s := r.last
	key := graphKey{s.kv, len(s.sampled)}
	graph, replay := r.graphs.Get(key)
	if replay = replay && s.decoding; replay {
		r.queue.Replay(graph)
	} else {
		r.launchAll(s)
	}
	r.turn = (r.turn + 1) % depth
	picks := r.picks[r.turn][:len(s.sampled)]
	if len(picks) > 0 {
		r.copy(pinnedAt(picks), r.sampler.picks, len(bytesOf(picks)))
	}
	r.pending = append(r.pending, queued{r.queue.Record(s.decoding), picks})
	// A size is captured while it first runs, when cuBLASLt has loaded all it needs.
	if s.decoding && !replay {
		r.graphs.Add(key, r.queue.Capture(func() { r.launchAll(s) }))
	}
}

// copy moves whole words with a kernel. The card's copy engines take one copy at
// a time, so there a step's few bytes would wait behind whole pages.
func (r *runner) copy(to, from address, bytes int) {
	r.queue.Launch(r.kernels.copy, [3]int{ceilDiv(bytes/8, C.ROW_THREADS)}, &C.struct_copy_args{to: to, from: from, words: C.int(bytes / 8)})
}

// pinnedAt returns the address of pinned memory, which is the same on the card.
func pinnedAt[T any](values []T) address { return address(uintptr(unsafe.Pointer(&values[0]))) }

func (r *runner) launchAll(s *step) {
	for i := range s.phases {
		if s.phases[i].count == 0 {
			return
		}
		for _, launch := range r.launches[i] {
			launch(s, &s.phases[i])
		}
	}
	r.queue.Launch(r.kernels.sample, [3]int{len(s.sampled)}, &C.struct_sample_args{
		picks: r.sampler.picks, logits: r.logits.at, rows: s.phases[sampledRows].rows, draws: s.draws,
		histories: addressOf(r.sampler.histories), scratch: r.sampler.scratch, vocab: C.int(r.vocab), stride: C.int(r.logits.stride),
	})
}

func (r *runner) Finish() ([]sample.Token, error) {
	q := r.pending[0]
	r.pending = r.pending[1:]
	err := q.done.Wait()
	tokens := make([]sample.Token, len(q.picks))
	for i, seq := range r.last.sampled {
		if tokens[i] = r.sampler.token(&q.picks[i], seq.Sample); seq.Logits != nil && err == nil {
			stream := r.memory.stream
			stream.ToHost(bytesOf(seq.Logits), device.Span{Buffer: r.logits.buffer, Off: 4 * i * r.logits.stride, Len: 4 * r.vocab})
			err = stream.Record().Wait()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", engine.ErrDevice, err)
	}
	return tokens, nil
}

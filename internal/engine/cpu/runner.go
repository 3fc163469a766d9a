package cpu

// #include "cpu.h"
import "C"

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/terrace-kv/terrace/internal/device"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
)

// Footprint is the memory that Load takes.
func (b *Backend) Footprint(p *engine.Program, l engine.Limits) int64 {
	return int64(b.compile(p, l, nil).size) + int64(C.cpu_scratch_bytes(C.int(b.threads)))
}

// Load packs the weights and starts the threads.
func (b *Backend) Load(p *engine.Program, l engine.Limits) (engine.Runner, error) {
	if p.KV.HeadDim > C.MAX_HEAD_DIM {
		return nil, fmt.Errorf("head_dim is %d, and the CPU engine takes at most %d", p.KV.HeadDim, C.MAX_HEAD_DIM)
	}
	if l.PageSize <= 0 || l.PageSize%engine.PageQuantum != 0 {
		return nil, fmt.Errorf("the page size must be a multiple of %d, not %d", engine.PageQuantum, l.PageSize)
	}
	memory, err := b.Device().Alloc(b.compile(p, l, nil).size)
	if err != nil {
		return nil, err
	}
	c := b.compile(p, l, memory.Host())
	r := &runner{
		layout: p.KV.Layout(l.PageSize), limits: l, memory: memory, ops: c.ops, logits: c.values[p.Logits],
		samplers: make([]sample.Sampler, b.threads),
	}
	g := C.struct_geometry{
		kv_heads: C.int32_t(p.KV.Heads), head_dim: C.int32_t(p.KV.HeadDim), page_size: C.int32_t(l.PageSize),
		block_layers: C.int32_t(r.layout.BlockLayers), layer_bytes: C.int64_t(r.layout.LayerBytes),
		max_rows: C.int32_t(l.Tokens), max_seqs: C.int32_t(l.Seqs),
	}
	for group := range p.KV.Groups {
		g.page_blocks[group] = C.int32_t(r.layout.PageBlocks(group))
	}
	if r.engine, err = b.start(g, c.heads); err != nil {
		memory.Free()
		return nil, err
	}
	return r, nil
}

func (b *Backend) start(g C.struct_geometry, heads int) (*C.struct_engine, error) {
	e := C.cpu_new(b.class.id, C.int(b.threads), &g, C.int(heads))
	if e == nil {
		return nil, fmt.Errorf("can't start %d CPU threads: out of memory or over the process limit", b.threads)
	}
	return e, nil
}

type runner struct {
	layout   engine.Layout
	limits   engine.Limits
	memory   device.Buffer
	engine   *C.struct_engine
	ops      []C.struct_op
	logits   C.struct_value
	samplers []sample.Sampler

	// The step's input, flattened. Kept to spare the allocations.
	tokens, blocks []int32
	seqs           []C.struct_seq
}

func (r *runner) Step(kv device.Buffer, batch []engine.Seq) ([]sample.Token, error) {
	if err := r.flatten(batch, len(kv.Host())/r.layout.BlockBytes()); err != nil {
		return nil, err
	}
	C.cpu_step(r.engine, &r.ops[0], C.int(len(r.ops)), (*C.char)(address(kv.Host())),
		(*C.int32_t)(&r.tokens[0]), &r.seqs[0], C.int(len(r.seqs)), (*C.int32_t)(&r.blocks[0]))
	return r.sample(batch), nil
}

// flatten also checks every index that the kernels will follow.
func (r *runner) flatten(batch []engine.Seq, blocks int) error {
	r.tokens, r.blocks, r.seqs = r.tokens[:0], r.blocks[:0], r.seqs[:0]
	for _, s := range batch {
		if len(s.Tokens) == 0 || s.Pos < 0 || len(s.Blocks) != len(r.layout.Groups) {
			return fmt.Errorf("sequence has %d tokens at %d and %d page tables", len(s.Tokens), s.Pos, len(s.Blocks))
		}
		seq := C.struct_seq{row: C.int32_t(len(r.tokens)), count: C.int32_t(len(s.Tokens)), pos: C.int32_t(s.Pos),
			sampled: flag(s.Sample != nil)}
		for group, table := range s.Blocks {
			n := r.layout.PageBlocks(group)
			first, end := r.layout.FirstPage(group, s.Pos)*n, r.layout.Pages(s.Pos+len(s.Tokens))*n
			if len(table) < end || !within(table[first:end], blocks) {
				return fmt.Errorf("page table of group %d lacks pages for position %d", group, s.Pos)
			}
			seq.table[group] = C.int32_t(len(r.blocks) - first)
			r.blocks = append(r.blocks, table[first:end]...)
		}
		r.tokens = append(r.tokens, s.Tokens...)
		r.seqs = append(r.seqs, seq)
	}
	if len(batch) == 0 || len(batch) > r.limits.Seqs || len(r.tokens) > r.limits.Tokens {
		return fmt.Errorf("step of %d tokens in %d sequences is outside %+v", len(r.tokens), len(batch), r.limits)
	}
	if !within(r.tokens, int(r.logits.width)) {
		return fmt.Errorf("token outside the vocabulary of %d", r.logits.width)
	}
	return nil
}

func within(indexes []int32, n int) bool {
	for _, i := range indexes {
		if i < 0 || int(i) >= n {
			return false
		}
	}
	return true
}

func (r *runner) sample(batch []engine.Seq) []sample.Token {
	var sampled []engine.Seq
	for _, s := range batch {
		if s.Sample != nil {
			sampled = append(sampled, s)
		}
	}
	tokens := make([]sample.Token, len(sampled))
	pick := func(worker int) {
		for i := worker; i < len(sampled); i += len(r.samplers) {
			row := unsafe.Add(unsafe.Pointer(r.logits.data), i*int(r.logits.row_bytes))
			logits := unsafe.Slice((*float32)(row), r.logits.width)
			copy(sampled[i].Logits, logits)
			tokens[i] = r.samplers[worker].Pick(logits, sampled[i].Sample)
		}
	}
	var wg sync.WaitGroup
	for worker := 1; worker < min(len(r.samplers), len(sampled)); worker++ {
		wg.Go(func() { pick(worker) })
	}
	pick(0)
	wg.Wait()
	return tokens
}

func (r *runner) Close() {
	C.cpu_free(r.engine)
	r.memory.Free()
}

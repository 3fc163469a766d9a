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
	if err := l.CheckShape(p.KV, C.MAX_HEAD_DIM); err != nil {
		return nil, fmt.Errorf("the CPU engine %w", err)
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
		max_rows: C.int32_t(l.Tokens), max_seqs: C.int32_t(l.Seqs), fp8: flag(p.KV.FP8),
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
	if err := r.limits.CheckStep(&r.layout, batch, len(kv.Host())/r.layout.BlockBytes(), int(r.logits.width)); err != nil {
		return nil, err
	}
	r.flatten(batch)
	C.cpu_step(r.engine, &r.ops[0], C.int(len(r.ops)), (*C.char)(address(kv.Host())),
		(*C.int32_t)(&r.tokens[0]), &r.seqs[0], C.int(len(r.seqs)), (*C.int32_t)(&r.blocks[0]))
	return r.sample(batch), nil
}

func (r *runner) flatten(batch []engine.Seq) {
	r.tokens, r.blocks, r.seqs = r.tokens[:0], r.blocks[:0], r.seqs[:0]
	for _, s := range batch {
		seq := C.struct_seq{row: C.int32_t(len(r.tokens)), count: C.int32_t(len(s.Tokens)), pos: C.int32_t(s.Pos),
			sampled: flag(s.Sample != nil)}
		for group := range s.Blocks {
			first, blocks := r.layout.InUse(group, s)
			seq.table[group], r.blocks = C.int32_t(len(r.blocks)-first), append(r.blocks, blocks...)
		}
		r.tokens = append(r.tokens, s.Tokens...)
		r.seqs = append(r.seqs, seq)
	}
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

package cpu

// #include "cpu.h"
import "C"

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/transfer/device"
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
	sized := b.compile(p, l, nil)
	if sized.err != nil {
		return nil, sized.err
	}
	memory, err := b.Device().Alloc(sized.size)
	if err != nil {
		return nil, err
	}
	c := b.compile(p, l, memory.Host())
	r := &runner{
		layout: p.KV.Layout(l.PageSize), limits: l, memory: memory, ops: c.step, logits: c.values[p.Logits],
		commit: c.commit, lookups: c.lookups, samplers: make([]sample.Sampler, b.threads),
	}
	if d := p.Draft; d != nil {
		r.draft = draft{d, c.draft, c.chain, c.values[d.Logits], c.values[d.Confidence]}
	}
	g := C.struct_geometry{
		page_size: C.int32_t(l.PageSize), fp8: flag(p.KV.FP8),
		max_rows: C.int32_t(max(l.Tokens, l.Drafts)), max_seqs: C.int32_t(l.Seqs), max_heads: C.int32_t(c.heads),
	}
	for group := range p.KV.Groups {
		heads, _ := p.KV.GroupHeads(group)
		g.max_kv_heads = max(g.max_kv_heads, C.int32_t(heads))
	}
	if r.engine, err = b.start(g); err != nil {
		memory.Free()
		return nil, err
	}
	return r, nil
}

func (b *Backend) start(g C.struct_geometry) (*C.struct_engine, error) {
	e := C.cpu_new(b.class.id, b.class.integers, C.int(b.threads), &g)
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
	commit   []C.struct_op // nil without a state group
	lookups  []lookup
	logits   C.struct_value
	draft    draft
	samplers []sample.Sampler

	// The step's input, flattened. Kept to spare the allocations.
	tokens, blocks []int32
	seqs           []C.struct_seq
}

func (r *runner) Step(kv device.Buffer, batch []engine.Seq) ([]sample.Token, error) {
	if err := r.limits.CheckStep(&r.layout, batch, len(kv.Host())/r.layout.BlockBytes(), int(r.logits.width)); err != nil {
		return nil, err
	}
	if err := r.lookUp(batch); err != nil {
		return nil, err
	}
	r.run(r.ops, kv, batch)
	picked := r.sample(batch)
	if r.commit != nil {
		r.commitDrafts(kv, batch, picked)
	}
	return picked, nil
}

func (r *runner) run(ops []C.struct_op, kv device.Buffer, batch []engine.Seq) {
	r.flatten(batch)
	r.runFlattened(ops, kv)
}

func (r *runner) runFlattened(ops []C.struct_op, kv device.Buffer) {
	C.cpu_step(r.engine, &ops[0], C.int(len(ops)), (*C.char)(address(kv.Host())),
		(*C.int32_t)(&r.tokens[0]), &r.seqs[0], C.int(len(r.seqs)), (*C.int32_t)(unsafe.SliceData(r.blocks)))
}

func (r *runner) flatten(batch []engine.Seq) {
	r.tokens = r.tokens[:0]
	r.blocks = r.blocks[:0]
	r.seqs = r.seqs[:0]
	for _, s := range batch {
		seq := C.struct_seq{row: C.int32_t(len(r.tokens)), count: C.int32_t(len(s.Tokens)), pos: C.int32_t(s.Pos),
			picks: C.int32_t(s.LogitRows()), drafts: C.int32_t(s.Drafts), shared: C.int32_t(s.Shared)}
		for group := range s.Blocks {
			first, blocks := r.layout.InUse(group, s)
			seq.table[group] = C.int32_t(len(r.blocks) - first)
			r.blocks = append(r.blocks, blocks...)
		}
		r.tokens = append(r.tokens, s.Tokens...)
		r.seqs = append(r.seqs, seq)
	}
}

func (r *runner) sample(batch []engine.Seq) []sample.Token {
	var sampled []engine.Seq
	// For each of those, first has the place of its tokens in the result, and rows that of its logits.
	first := []int{0}
	var rows []int
	row := 0
	for _, s := range batch {
		if s.Scoring != nil {
			s.Scoring.Fill(len(r.samplers), func(i int) []float32 { return rowOf(r.logits, row+i) })
		}
		if s.Sample != nil {
			first = append(first, first[len(sampled)]+s.Picks())
			rows = append(rows, row+s.Scored())
			sampled = append(sampled, s)
		}
		row += s.LogitRows()
	}
	tokens := make([]sample.Token, first[len(sampled)])
	r.eachSampler(len(sampled), func(sampler *sample.Sampler, i int) {
		s, own := sampled[i], tokens[first[i]:first[i+1]]
		drafts := s.Tokens[len(s.Tokens)-s.Drafts:]
		for k := range own {
			keepLogits(s, k, rowOf(r.logits, rows[i]+k))
		}
		for k := 0; k == 0 || k < len(own) && own[k-1].ID == drafts[k-1]; k++ {
			own[k] = sampler.Pick(rowOf(r.logits, rows[i]+k), s.Sample, drafts[:k]...)
		}
	})
	return tokens
}

// eachSampler spreads n jobs over the threads.
func (r *runner) eachSampler(n int, job func(*sample.Sampler, int)) {
	work := func(worker int) {
		for i := worker; i < n; i += len(r.samplers) {
			job(&r.samplers[worker], i)
		}
	}
	var wg sync.WaitGroup
	for worker := 1; worker < min(len(r.samplers), n); worker++ {
		wg.Go(func() { work(worker) })
	}
	work(0)
	wg.Wait()
}

func rowOf(v C.struct_value, row int) []float32 {
	return unsafe.Slice((*float32)(unsafe.Add(unsafe.Pointer(v.data), row*int(v.row_bytes))), v.width)
}

func keepLogits(s engine.Seq, row int, logits []float32) {
	copy(s.Logits[min(row*len(logits), len(s.Logits)):], logits)
}

// SaturatedKV counts the numbers so far that were too large for FP8 pages, and were stored
// as the largest that fits. It may be called during a step, but not after Close.
func (r *runner) SaturatedKV() uint64 { return uint64(C.cpu_saturated(r.engine)) }

func (r *runner) Close() {
	C.cpu_free(r.engine)
	r.memory.Free()
}

// Package trial runs a program by itself, in ways that bring out a backend's
// mistakes: pages are scattered over memory that starts as NaNs, and other
// sequences share its steps.
package trial

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/transfer/device"
)

// Rig is a loaded program, with pages for as many sequences as its limits allow.
type Rig struct {
	Runner engine.Runner
	KV     device.Buffer
	Seqs   []engine.Seq
	// SkipSnapshots makes Step leave out two in three of the state pages that it may.
	SkipSnapshots bool

	layout engine.Layout
	stream device.Stream
	nans   []byte
}

// New returns a rig, which must be closed.
func New(b engine.Backend, p *engine.Program, l engine.Limits) (_ *Rig, err error) {
	r := &Rig{layout: p.KV.Layout(l.PageSize), Seqs: make([]engine.Seq, l.Seqs)}
	defer func() {
		if err != nil {
			r.Close()
		}
	}()
	pages, perPage := r.layout.Pages(l.Context), 0
	for g := range r.layout.Groups {
		perPage += r.layout.PageBlocks(g)
	}
	free := rand.New(rand.NewPCG(1, uint64(l.Tokens))).Perm(pages * perPage * l.Seqs)
	if r.Runner, err = b.Load(p, l); err != nil {
		return nil, err
	}
	if r.stream, err = b.Device().NewStream(); err != nil {
		return nil, err
	}
	if r.KV, err = b.Device().Alloc(len(free) * r.layout.BlockBytes()); err != nil {
		return nil, err
	}
	r.nans = bytes.Repeat([]byte{0xff}, r.layout.BlockBytes())
	for i := range r.Seqs {
		for g := range r.layout.Groups {
			table := make([]int32, pages*r.layout.PageBlocks(g))
			for j := range table {
				table[j], free = int32(free[0]), free[1:]
			}
			r.Seqs[i].Blocks = append(r.Seqs[i].Blocks, table)
			if err := r.poison(table); err != nil {
				return nil, err
			}
		}
	}
	return r, nil
}

// Close frees the rig.
func (r *Rig) Close() {
	if r.Runner != nil {
		r.Runner.Close()
	}
	if r.stream != nil {
		r.stream.Close()
	}
	if r.KV != nil {
		r.KV.Free()
	}
}

func (r *Rig) poison(blocks []int32) error {
	for _, block := range blocks {
		r.stream.ToDevice(device.Span{Buffer: r.KV, Off: int(block) * len(r.nans), Len: len(r.nans)}, r.nans)
	}
	return r.stream.Record().Wait()
}

// Page returns the bytes of one of a sequence's pages, as the store would get them.
func (r *Rig) Page(seq, group, page int) ([]byte, error) {
	data := make([]byte, r.layout.PageBytes(group))
	n, at := r.layout.PageBlocks(group), 0
	for i, block := range r.Seqs[seq].Blocks[group][page*n:][:n] {
		used := r.layout.UsedBytes(group, i)
		r.stream.ToHost(data[at:][:used], device.Span{Buffer: r.KV, Off: int(block) * r.layout.BlockBytes(), Len: used})
		at += used
	}
	return data, r.stream.Record().Wait()
}

// batch returns the sequences of the next step.
func (r *Rig) batch() []engine.Seq {
	batch := slices.Clone(r.Seqs)
	for i := range batch {
		s := &batch[i]
		s.Before = s.Before[:min(s.Pos, len(s.Before))]
		if !r.SkipSnapshots || !r.layout.HasState() {
			continue
		}
		table, n := slices.Clone(s.Blocks[engine.StateGroup]), r.layout.PageBlocks(engine.StateGroup)
		lastCertain := (s.Pos + len(s.Tokens) - s.Drafts - 1) / r.layout.PageSize
		for page := r.layout.Pages(s.Pos); page < lastCertain; page++ {
			if page%3 != 2 {
				copy(table[page*n:], slices.Repeat([]int32{engine.NoPage}, n))
			}
		}
		s.Blocks = [][]int32{s.Blocks[0], table}
	}
	return batch
}

// Step runs all the sequences and moves them on, as if every draft were accepted. It keeps their Before.
// Pages that fall behind the window, even if none is, become NaNs again.
func (r *Rig) Step() ([]sample.Token, error) {
	batch := r.batch()
	tokens, err := r.Runner.Step(r.KV, batch)
	for i := range r.Seqs {
		s := &r.Seqs[i]
		for g := 0; g < len(s.Blocks) && err == nil; g++ {
			n := r.layout.PageBlocks(g)
			err = r.poison(s.Blocks[g][r.layout.FirstPage(g, s.Pos)*n : r.layout.FirstPage(g, s.Pos+len(s.Tokens)-s.Drafts)*n])
		}
		s.Before = slices.Concat(batch[i].Before, s.Tokens)
		s.Pos += len(s.Tokens)
	}
	return tokens, err
}

// Setup says how Logits batches its work.
type Setup struct {
	PageSize, Chunk int
	// Others is the number of unrelated sequences that share the steps.
	Others int
	// SkipSnapshots is as in Rig.
	SkipSnapshots bool
}

// Logits runs tokens through a program, and returns the logits after each of
// the positions, which ascend.
func Logits(b engine.Backend, p *engine.Program, s Setup, tokens []int32, positions []int) (out [][]float32, err error) {
	r, err := New(b, p, engine.Limits{PageSize: s.PageSize, Tokens: s.Chunk * (1 + s.Others), Seqs: 1 + s.Others, Context: len(tokens)})
	if err != nil {
		return nil, err
	}
	defer r.Close()
	r.SkipSnapshots = s.SkipSnapshots
	random := rand.New(rand.NewPCG(uint64(s.Chunk), uint64(s.PageSize)))
	main := &r.Seqs[s.Others/2]
	for len(out) < len(positions) && err == nil {
		stop := positions[len(out)] + 1
		count := min(s.Chunk, stop-main.Pos)
		for i := range r.Seqs {
			seq := &r.Seqs[i]
			seq.Tokens = tokens[:1+random.IntN(count)]
			seq.Sample = nil
			seq.Logits = nil
			if seq != main && random.IntN(3) > 0 {
				seq.Sample = &sample.Request{}
			}
		}
		main.Tokens = tokens[main.Pos:][:count]
		if main.Pos+count == stop {
			main.Sample = &sample.Request{}
			main.Logits = make([]float32, p.Logits.Width)
			out = append(out, main.Logits)
		}
		_, err = r.Step()
	}
	return out, err
}

// Tolerance is the largest Distance allowed between two ways of running a small program.
// FP8 pages have more, because the two may round a number that is near a midpoint to
// different neighbours.
func Tolerance(fp8 bool) float64 {
	if fp8 {
		return 0.12
	}
	return 0.03
}

// Distance returns the largest ‖got − want‖ / ‖want‖ over the rows. It is NaN
// if any number is.
func Distance(got, want [][]float32) (worst float64) {
	for i := range want {
		var off, size float64
		for j, w := range want[i] {
			off += math.Pow(float64(got[i][j]-w), 2)
			size += math.Pow(float64(w), 2)
		}
		worst = max(worst, math.Sqrt(off/size))
	}
	return worst
}

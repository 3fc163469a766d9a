package cuda

// #include "kernels/args.h"
import "C"

import "github.com/terrace-kv/terrace/internal/engine"

// A step's phases: its operations before the program's Select, and after it.
const (
	allRows = iota
	sampledRows
)

type phase struct {
	count int
	rows  address
	work  [][2]work // by window, then by kernel
}

// step says where on the card the parts of a step's input are.
type step struct {
	phases                         [2]phase
	kv, sampledFrom, draws, blocks address
	// decoding says that every sequence has one token, and samples. The addresses
	// and launches then depend only on kv and on the number of sequences.
	decoding bool
	sampled  []engine.Seq
}

// input is a step's input in pinned memory, and its place on the card.
type input struct {
	host []byte
	at   address
	used int
}

const inputAlign = 16

func put[T any](in *input, values []T) address {
	start := in.used
	in.used += ceilDiv(copy(in.host[start:][:len(values)*sizeOf[T]()], bytesOf(values)), inputAlign) * inputAlign
	return in.at + address(start)
}

// inputBytes is the most that prepare writes.
func (r *runner) inputBytes() int {
	l, bytes := r.limits, 0
	part := func(n int) { bytes += n + inputAlign }
	part(l.Tokens * sizeOf[C.struct_row]())
	part(l.Seqs * sizeOf[C.struct_row]())
	part(l.Seqs * sizeOf[C.struct_draw]())
	part(l.Seqs * 4)
	for range l.Seqs {
		part(ceilDiv(r.vocab, 32) * 4)
	}
	for range 2 * len(r.attention.windows) {
		for kind := range r.attention.queries {
			items, _ := r.attention.most(kind, l)
			part(items * sizeOf[C.struct_item]())
		}
	}
	for group := range r.layout.Groups {
		part(l.Seqs * r.layout.Pages(l.Context) * r.layout.PageBlocks(group) * 4)
	}
	return bytes
}

// prepare lays out a step's input. The page tables and masks come last, since
// only their sizes change between decode steps.
func (r *runner) prepare(kv address, batch []engine.Seq) *step {
	s := &step{kv: kv, decoding: true}
	var rows [2][]C.struct_row
	var runs [2][]run
	var from []int32
	r.blocks = r.blocks[:0]
	for _, seq := range batch {
		var row C.struct_row
		for group := range seq.Blocks {
			first, blocks := r.layout.InUse(group, seq)
			row.table[group], r.blocks = C.int(len(r.blocks)-first), append(r.blocks, blocks...)
		}
		runs[allRows] = append(runs[allRows], run{len(rows[allRows]), len(seq.Tokens), seq.Pos})
		for i, token := range seq.Tokens {
			row.token, row.pos = C.int(token), C.int(seq.Pos+i)
			rows[allRows] = append(rows[allRows], row)
		}
		if s.decoding = s.decoding && len(seq.Tokens) == 1 && seq.Sample != nil; seq.Sample != nil {
			runs[sampledRows] = append(runs[sampledRows], run{len(from), 1, int(row.pos)})
			rows[sampledRows], from, s.sampled = append(rows[sampledRows], row), append(from, int32(len(rows[allRows])-1)), append(s.sampled, seq)
		}
	}

	in := &r.input
	in.used = 0
	for i := range s.phases {
		p := &s.phases[i]
		*p = phase{count: len(rows[i]), rows: put(in, rows[i]), work: make([][2]work, len(r.attention.windows))}
		for at, window := range r.attention.windows {
			for kind := range p.work[at] {
				items, w := r.attention.plan(kind, runs[i], window, s.decoding)
				w.items = put(in, items)
				p.work[at][kind] = w
			}
		}
	}
	draws := r.sampler.draws(s.sampled)
	s.sampledFrom, s.draws = put(in, from), put(in, draws)
	s.blocks = put(in, r.blocks)
	for i, seq := range s.sampled {
		if mask := seq.Sample.Mask; mask != nil {
			draws[i].mask = C.int((put(in, mask) - s.draws) / 4)
		}
	}
	copy(in.host[s.draws-in.at:], bytesOf(draws))
	return s
}

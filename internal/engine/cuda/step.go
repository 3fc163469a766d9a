package cuda

// #include "kernels/args.h"
import "C"

import (
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
)

// A step's phases: its operations before the program's Select, and after it. A
// draft's chain is the second phase of its pass.
const (
	allRows = iota
	sampledRows
)

type phase struct {
	count int
	rows  address
	work  []work // by view
}

// step says where on the card the parts of a step's input are. It is all that
// launches depend on, so equal steps can replay one graph.
type step struct {
	phases                         [2]phase
	kv, sampledFrom, draws, blocks address
	state                          stateRuns
	// longest is the most tokens that a sequence has after the step. It is zero in one that is generating.
	longest int
	// generating says that no sequence has prompt left. The step is then padded to a
	// bucket of rows, and laid out so that others are likely to equal it.
	generating bool
	// drafting marks a pass of the draft, and keepsLogits one whose logits are wanted.
	drafting, keepsLogits bool
}

func (r *runner) passOf(s *step) *pass {
	if s.drafting {
		return r.drafter
	}
	return r.target
}

// input is a step's input in pinned memory, and its place on the card.
type input struct {
	host       []byte
	at         address
	size, used int
}

const inputAlign = 16

func put[T any](in *input, values []T) address {
	start := in.used
	in.used += ceilDiv(copy(in.host[start:][:len(values)*sizeOf[T]()], bytesOf(values)), inputAlign) * inputAlign
	return in.at + address(start)
}

// inputBytes is the most that prepare writes.
func (r *runner) inputBytes(p *pass) int {
	l, bytes := r.limits, 0
	part := func(n int) { bytes += n + inputAlign }
	for i, rows := range p.rows {
		part(rows * sizeOf[C.struct_row]())
		for _, v := range p.views[i] {
			a := &p.attention[v.group]
			// A chunk with a prefix may be two runs.
			part(a.mostItems(rows, 2*l.Seqs) * sizeOf[C.struct_item]())
			part(rows * a.share * sizeOf[C.struct_join]())
		}
	}
	part(p.rows[sampledRows] * sizeOf[C.struct_draw]())
	part(p.rows[sampledRows] * 4)
	for range l.Seqs {
		part(ceilDiv(r.vocab, 32) * 4)
	}
	for group := range r.layout.Groups {
		part(l.Seqs * r.layout.Pages(l.Context) * r.layout.PageBlocks(group) * 4)
	}
	return bytes
}

// listing is a batch as rows.
type listing struct {
	rows [2][]C.struct_row
	runs [2][]run
	// from has each sampled row's place among all.
	from []int32
	// sampled has the sequences that get logits, whether to be sampled or scored.
	sampled []engine.Seq
}

// list also gathers the batch's page tables in r.blocks.
func (r *runner) list(batch []engine.Seq, drafting bool) (l listing) {
	r.blocks = r.blocks[:0]
	sharedWithSampled := 0
	for _, seq := range batch {
		var row C.struct_row
		for group := range seq.Blocks {
			first, blocks := r.layout.InUse(group, seq)
			row.table[group] = C.int(len(r.blocks) - first)
			r.blocks = append(r.blocks, blocks...)
		}
		start := len(l.rows[allRows])
		count := len(seq.Tokens)
		l.runs[allRows] = append(l.runs[allRows], run{row: start, count: count, pos: seq.Pos, shared: seq.Shared, chunk: !drafting && count > 1+seq.Drafts})
		for i, token := range seq.Tokens {
			row.token, row.pos = C.int(token), C.int(seq.Pos+i)
			l.rows[allRows] = append(l.rows[allRows], row)
		}
		sharedWithSampled = min(sharedWithSampled, seq.Shared)
		logitRows := seq.LogitRows()
		if logitRows == 0 {
			continue
		}
		first := count - logitRows
		if drafting { // the chain starts from the block's first token
			first = 0
		}
		l.runs[sampledRows] = append(l.runs[sampledRows], run{row: len(l.from), count: logitRows, pos: seq.Pos + first, shared: sharedWithSampled})
		for i := start + first; i < start+first+logitRows; i++ {
			l.rows[sampledRows] = append(l.rows[sampledRows], l.rows[allRows][i])
			l.from = append(l.from, int32(i))
		}
		l.sampled = append(l.sampled, seq)
		sharedWithSampled = seq.Pos
	}
	return l
}

// pad fills a listing up to so many sampled rows, each of which has `block` among all rows.
func (l *listing) pad(sampled, block int) {
	padding := C.struct_row{pos: C.PADDING}
	for len(l.from) < sampled {
		l.from = append(l.from, int32(len(l.rows[allRows])))
		l.rows[sampledRows] = append(l.rows[sampledRows], padding)
		l.rows[allRows] = append(l.rows[allRows], slices.Repeat([]C.struct_row{padding}, block)...)
	}
}

// prepare completes a step and queues the copy of its input. It returns the sequences that get logits.
func (r *runner) prepare(s *step, batch []engine.Seq) []engine.Seq {
	sampled := r.layOut(s, batch)
	var clearings []clearing
	if !s.drafting {
		clearings = r.putClearings(s, batch)
		for _, host := range r.hostRows {
			host.fill(batch, s.phases[allRows].count)
		}
	}
	r.copy(r.input.at, pinnedAt(r.input.host), r.input.used)
	for _, c := range clearings {
		r.launchClearing(c)
	}
	return sampled
}

// layOut writes a step's input to pinned memory. The page tables and masks come last,
// since their sizes change the most often.
func (r *runner) layOut(s *step, batch []engine.Seq) []engine.Seq {
	l := r.list(batch, s.drafting)
	pass := r.passOf(s)
	scores := slices.ContainsFunc(batch, func(seq engine.Seq) bool { return seq.Scoring != nil })
	s.generating = s.drafting || len(l.from) == len(l.rows[allRows]) && !scores
	if s.drafting {
		l.pad(min(bucket(len(batch)), pass.mostGenerating()), r.draft.Block)
	} else if s.generating {
		l.pad(min(bucket(len(l.from)), pass.mostGenerating()), 1)
	} else {
		for _, seq := range batch {
			s.longest = max(s.longest, seq.Pos+len(seq.Tokens))
		}
	}
	in := &r.input
	in.used = 0
	r.putPhases(s, &l)
	if r.layout.HasState() && !s.drafting {
		s.state = r.putStateRuns(batch, len(l.rows[allRows]), s.generating)
	}

	var draws []C.struct_draw
	if s.drafting {
		for _, seq := range batch {
			draws = append(draws, r.sampler.plainDraw(seq.Sample))
		}
	} else {
		draws = r.sampler.draws(l.sampled)
	}
	draws = append(draws, make([]C.struct_draw, len(l.from)-len(draws))...)
	s.sampledFrom = put(in, l.from)
	s.draws = put(in, draws)
	s.blocks = put(in, r.blocks)
	for i, seq := range l.sampled {
		if seq.Sample != nil && seq.Sample.Mask != nil && !s.drafting {
			picked := l.runs[sampledRows][i].row + seq.Scored()
			draws[picked].mask = C.int((put(in, seq.Sample.Mask) - s.draws) / 4)
		}
	}
	copy(in.host[s.draws-in.at:], bytesOf(draws))
	return l.sampled
}

// putPhases writes the rows and the plans of attention. Where every row is sampled, the
// second phase has those of the first.
func (r *runner) putPhases(s *step, l *listing) {
	pass := r.passOf(s)
	var rows address
	var planned map[view]work
	for i := range s.phases {
		if i == allRows || !s.generating || s.drafting {
			rows = put(&r.input, l.rows[i])
			planned = map[view]work{}
		}
		p := phase{count: len(l.rows[i]), rows: rows}
		paddedRows := 0
		if s.generating {
			paddedRows = p.count
		}
		for _, v := range pass.views[i] {
			if _, ok := planned[v]; !ok {
				planned[v] = r.putPlan(pass.attention[v.group].plan(v, l.runs[i], paddedRows))
			}
			p.work = append(p.work, planned[v])
		}
		s.phases[i] = p
	}
}

func (r *runner) putPlan(p plan) work {
	items := put(&r.input, p.items)
	joins := put(&r.input, p.joins)
	return work{items: items, joins: joins, counts: p.counts, joinCount: len(p.joins), prefixed: p.prefixed}
}

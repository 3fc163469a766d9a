package cuda

// #include "kernels/args.h"
import "C"

import (
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/nvidia"
)

// attention cuts a step's attention into items that fill the card evenly.
type attention struct {
	heads, kvHeads int
	windows        []int // of the program's layers
	// For each kernel: a block's queries, the fewest keys that are worth a part,
	// and the items that the card runs at once.
	queries, partKeys, resident [2]int
}

func newAttention(p *engine.Program, v variant, card nvidia.Card) attention {
	a := attention{kvHeads: p.KV.Heads, heads: p.KV.Heads}
	for _, op := range p.Ops {
		switch op := op.(type) {
		case engine.WriteKV:
			a.heads = op.Q.Width / p.KV.HeadDim
		case engine.Attend:
			if !slices.Contains(a.windows, op.Window) {
				a.windows = append(a.windows, op.Window)
			}
		}
	}
	a.partKeys = [2]int{prefill: 4 * v.keys, decode: v.keys}
	for kind := range a.queries {
		// Each block costs 1 KiB more, and a processor has registers for 256 such threads.
		threads, queries, sharedBytes := v.block(kind)
		blocks := min(card.SharedBytes/(sharedBytes+1024), 256/threads)
		a.queries[kind], a.resident[kind] = queries, max(card.Processors*blocks/a.kvHeads, 1)
	}
	return a
}

func (a *attention) windowIndex(window int) int { return slices.Index(a.windows, window) }

// budget is the most items that so many tiles are split into. Decode tiles get
// several each, since one may have a hundred times the keys of the others.
func (a *attention) budget(kind, tiles int) int {
	if kind == decode {
		tiles *= 4
	}
	return max(a.resident[kind], tiles)
}

// most returns the most items of a kernel in a step, and the most that leave
// partial results.
func (a *attention) most(kind int, l engine.Limits) (items, partials int) {
	share := a.heads / a.kvHeads
	if kind == decode {
		items = a.budget(decode, l.Seqs*ceilDiv(share, band))
		return items, items
	}
	return a.budget(prefill, l.Tokens*share/a.queries[prefill]+l.Seqs), a.resident[prefill]
}

// run is one sequence's rows in a phase.
type run struct{ row, count, pos int }

// work is one launch of an attention kernel, and the merge that follows it.
type work struct {
	items        address
	count, tiles int
	// mergeQueries is the most queries in a tile that is split.
	mergeQueries int
}

// plan lists one kernel's items. If fixed, the launches depend on nothing but
// the number of runs, so that a graph can replay them for any lengths.
func (a *attention) plan(kind int, runs []run, window int, fixed bool) (items []C.struct_item, w work) {
	share, total := a.heads/a.kvHeads, 0
	var keys []int
	for _, r := range runs {
		queries := r.count * share
		if narrow := r.count == 1 || queries <= band; narrow != (kind == decode) {
			continue
		}
		// The last queries see the most keys, so they start first.
		for first := (queries - 1) / a.queries[kind] * a.queries[kind]; first >= 0; first -= a.queries[kind] {
			count := min(queries-first, a.queries[kind])
			seen := r.pos + (first+count-1)/share + 1
			if window > 0 {
				seen = min(seen, window+count/share)
			}
			items = append(items, C.struct_item{row: C.int(r.row), first: C.int(first), count: C.int(count)})
			keys, total = append(keys, seen), total+seen
		}
	}
	if w.tiles = len(items); w.tiles == 0 {
		return nil, w
	}
	budget, slot := a.budget(kind, w.tiles), 0
	for i, seen := range keys {
		parts := min(1+(budget-w.tiles)*seen/total, ceilDiv(seen, a.partKeys[kind]))
		items[i].parts, items[i].slot = C.int(parts), C.int(slot)
		if parts > 1 || fixed {
			w.mergeQueries, slot = max(w.mergeQueries, int(items[i].count)), slot+parts
		}
		for part := items[i]; int(part.part)+1 < parts; items = append(items, part) {
			part.part++
		}
	}
	if fixed {
		items = append(items, make([]C.struct_item, budget-len(items))...)
	}
	w.count = len(items)
	return items, w
}

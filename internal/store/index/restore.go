package index

import "github.com/terrace-kv/terrace/internal/store/space"

// Restore adds a page that the disk has, wherever it lies. A record that
// overlaps another is removed instead. Fit must follow the last one.
func (x *Index) Restore(r Record) {
	free := x.tiers[disk].space
	for _, run := range r.Runs {
		free.Resize(max(free.Capacity(), run.End()))
	}
	if !free.Claim(r.Runs) {
		x.removed = append(x.removed, r.Key)
		return
	}
	e := x.entries.ensure(r.Key)
	x.describe(e, r.Page)
	e.used, e.sum = r.Used, r.Sum
	x.Advance(r.Used)
	x.attach(e, disk, r.Runs)
}

// Move is a page that has to be copied from one place on the disk to another.
// Runs that are in both places stay where they are.
type Move struct {
	Record
	From []space.Run
}

// Fit evicts until the restored pages fit the budget, and finds new places for
// those that lie beyond its end.
func (x *Index) Fit(budget int64) []Move {
	tier := &x.tiers[disk]
	budget = budget / space.Block * space.Block
	if tier.space.Capacity() <= budget {
		return nil
	}
	for tier.space.Capacity()-tier.space.Free() > budget && x.evict(disk, leaf) {
	}
	tier.space.Resize(budget)
	var moves []Move
	for i := id(1); i <= x.entries.last; i++ {
		e := x.entries.at(i)
		if !e.in[disk] {
			continue
		}
		var to []space.Run
		from, moved := x.runs(e, disk), false
		for _, run := range from {
			inside := min(max(budget-run.Start, 0), run.Len)
			if inside > 0 {
				to = append(to, space.Run{Start: run.Start, Len: inside})
			}
			if inside < run.Len {
				to, moved = append(to, tier.space.Take(run.Len-inside)...), true
			}
		}
		if moved {
			delete(tier.scattered, e.id)
			x.place(e, disk, to)
			moves = append(moves, Move{x.record(e), from})
		}
	}
	return moves
}

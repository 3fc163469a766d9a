// Package space hands out a range of equal blocks. A page gets one run of blocks
// where it can and several where it must, so every free block is usable,
// whatever sizes came before.
package space

import (
	"cmp"
	"slices"

	"github.com/google/btree"
)

// Block is the unit of allocation, and the alignment that direct I/O needs.
const Block = 4096

// Run is a range of bytes. Both fields are multiples of Block.
type Run struct{ Start, Len int64 }

// End returns the first byte after the run.
func (r Run) End() int64 { return r.Start + r.Len }

// Round returns the bytes that a page of this size takes.
func Round(size int64) int64 { return (size + Block - 1) / Block * Block }

// Allocator tracks the free runs. It is not safe for concurrent use.
type Allocator struct {
	byStart, byLen *btree.BTreeG[Run]
	capacity, free int64
	// counted says that Take and Give only change free. Every run then starts at zero.
	counted bool
}

// New returns an allocator of the whole blocks in capacity bytes.
func New(capacity int64) *Allocator {
	a := &Allocator{
		byStart: btree.NewG(32, func(a, b Run) bool { return a.Start < b.Start }),
		byLen:   btree.NewG(32, func(a, b Run) bool { return cmp.Or(cmp.Compare(a.Len, b.Len), cmp.Compare(a.Start, b.Start)) < 0 }),
	}
	a.Resize(capacity)
	return a
}

// Capacity returns the size of the range.
func (a *Allocator) Capacity() int64 { return a.capacity }

// Free returns the bytes that nobody holds.
func (a *Allocator) Free() int64 { return a.free }

// Resize moves the end of the range. Runs held beyond it are forgotten.
func (a *Allocator) Resize(capacity int64) {
	old := a.capacity
	a.capacity = capacity / Block * Block
	if a.capacity > old {
		a.Give(Run{old, a.capacity - old})
	}
	for last, ok := a.byStart.Max(); ok && last.End() > a.capacity; last, ok = a.byStart.Max() {
		a.remove(last)
		a.add(Run{last.Start, a.capacity - last.Start})
	}
}

// Take returns runs for size bytes, or nil if too few are free.
func (a *Allocator) Take(size int64) []Run {
	need := Round(size)
	if need > a.free {
		return nil
	}
	if a.counted {
		a.free -= need
		return []Run{{0, need}}
	}
	var runs []Run
	for need > 0 {
		best, _ := a.byLen.Max()
		a.byLen.AscendGreaterOrEqual(Run{Len: need}, func(r Run) bool { best = r; return false })
		taken := Run{best.Start, min(best.Len, need)}
		a.remove(best)
		a.add(Run{taken.End(), best.Len - taken.Len})
		runs, need = append(runs, taken), need-taken.Len
	}
	slices.SortFunc(runs, func(a, b Run) int { return cmp.Compare(a.Start, b.Start) })
	return runs
}

// FreeWithin returns whatever is free of a run.
func (a *Allocator) FreeWithin(within Run) (runs []Run) {
	a.byStart.AscendRange(a.atOrBefore(within.Start), Run{Start: within.End()}, func(r Run) bool {
		if start, end := max(r.Start, within.Start), min(r.End(), within.End()); start < end {
			runs = append(runs, Run{start, end - start})
		}
		return true
	})
	return runs
}

// TakeWithin takes whatever is free of a run.
func (a *Allocator) TakeWithin(within Run) []Run {
	runs := a.FreeWithin(within)
	for _, r := range runs {
		a.Claim(r)
	}
	return runs
}

// Claim takes exactly this run, unless any part of it is not free.
func (a *Allocator) Claim(r Run) bool {
	around := a.atOrBefore(r.Start)
	if around.End() < r.End() {
		return false
	}
	a.remove(around)
	a.add(Run{around.Start, r.Start - around.Start})
	a.add(Run{r.End(), around.End() - r.End()})
	return true
}

// Give frees a run, and joins it to its free neighbours.
func (a *Allocator) Give(r Run) {
	if a.counted {
		a.free += r.Len
		return
	}
	if before := a.atOrBefore(r.Start); before.Len > 0 && before.End() == r.Start {
		a.remove(before)
		r = Run{before.Start, before.Len + r.Len}
	}
	if after, ok := a.byStart.Get(Run{Start: r.End()}); ok {
		a.remove(after)
		r.Len += after.Len
	}
	a.add(r)
}

func (a *Allocator) atOrBefore(start int64) (found Run) {
	a.byStart.DescendLessOrEqual(Run{Start: start}, func(r Run) bool { found = r; return false })
	return found
}

func (a *Allocator) add(r Run) {
	if r.Len > 0 {
		a.byStart.ReplaceOrInsert(r)
		a.byLen.ReplaceOrInsert(r)
		a.free += r.Len
	}
}

func (a *Allocator) remove(r Run) {
	a.byStart.Delete(r)
	a.byLen.Delete(r)
	a.free -= r.Len
}

package retention

import (
	"iter"
	"slices"
)

// Prefix is a chain of full pages, and the window pages that a tier has beside it.
type Prefix struct {
	Pages, WindowPages         int
	PageBytes, WindowPageBytes int64
	// Held lists the places that have a window page, in order.
	Held []int
	// Needed reports whether the window that ends at a place must stay, as one
	// at a fork does.
	Needed func(at int) bool
}

// Retain says for each index into Held, last first, whether that page is worth
// keeping. Every turn leaves windows behind. It keeps the newest whole one, those
// that are needed, and anchors whose gaps grow with their distance from the end.
func (p Prefix) Retain() iter.Seq2[int, bool] {
	return func(yield func(int, bool) bool) {
		shape := Shape{PageBytes: p.PageBytes, WindowPageBytes: p.WindowPageBytes}
		last, keepFrom := p.Pages, p.Pages
		for n, at := range slices.Backward(p.Held) {
			if back := min(p.WindowPages-1, at); n >= back && p.Held[n-back] == at-back {
				gap := last - at
				anchor := shape.repays(gap, p.WindowPages) && 2*gap >= p.Pages-last
				if last == p.Pages || anchor || p.Needed(at) {
					last, keepFrom = at, at-back
				}
			}
			if !yield(n, at >= keepFrom) {
				return
			}
		}
	}
}

// Package retention says which window pages of a sequence are worth storing,
// and which of those are worth keeping. Nodes, the store and the replay share it.
package retention

import "slices"

// spacing is the tokens between the windows kept along a long sequence. It
// bounds the recompute after a fork that nobody foresaw.
const spacing = 8192

// Shape is a model's pages. Without a window group, WindowPages is zero. A snapshot
// of recurrent state is a window of one page.
type Shape struct {
	PageBytes, WindowPageBytes int64
	WindowPages                int
}

// Set is the places, counted in pages, at which a sequence's window is kept.
type Set struct {
	every, windowPages int
	ends               []int
}

// New returns the checkpoints of a prompt. An exact replay recomputes the last
// token, and a next turn may rewrite the last few, so the window one page before
// its end is kept too.
func New(pageSize int, shape Shape, promptTokens int) Set {
	end := promptTokens / pageSize
	return Set{max(spacing/pageSize, 1), shape.WindowPages, []int{end - 1, end}}
}

// Add keeps the window after so many pages too.
func (s *Set) Add(pages int) {
	if !slices.Contains(s.ends, pages) {
		s.ends = append(s.ends, pages)
	}
}

// Keeps reports whether a window page belongs to a checkpoint.
func (s *Set) Keeps(page int) bool {
	covers := func(end int) bool { return end-s.windowPages <= page && page < end }
	return covers((page/s.every+1)*s.every) || slices.ContainsFunc(s.ends, covers)
}

// Ends returns the checkpoints other than the evenly spaced ones.
func (s *Set) Ends() []int { return s.ends }

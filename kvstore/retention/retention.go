// Package retention says which window pages of a sequence are worth storing,
// and which of those are worth keeping. Nodes, the store and the replay share it.
//
// A snapshot of recurrent state is a window of one page, and may weigh as much as a dozen
// full pages. So the rules weigh the full pages that a window saves against its own bytes.
package retention

import "slices"

// spacing is the fewest tokens between the windows taken along a long sequence. They
// bound the recompute after a fork that nobody foresaw.
const spacing = 8192

// rewrittenTokens is how many of a prompt's last tokens the next turn is likely to change.
// It covers the opening of a reply, which a chat template may write differently afterwards.
const rewrittenTokens = 32

// anchorRatio limits the windows that are held only in case of a fork: the full pages
// that such a window saves are at least this many times its size.
const anchorRatio = 16

// Shape is a model's pages. Without a window group, WindowPages is zero.
type Shape struct {
	PageBytes, WindowPageBytes int64
	WindowPages                int
}

// repays reports whether saving so many full pages at a fork is worth holding so many window pages.
func (s Shape) repays(savedPages, windowPages int) bool {
	return int64(savedPages)*s.PageBytes >= anchorRatio*int64(windowPages)*s.WindowPageBytes
}

// Set is the places, counted in pages, at which a sequence's window is kept.
type Set struct {
	shape Shape
	// The spaced checkpoints start at first. Their gaps double until they are widest.
	first, widest int
	// end is the prompt's whole pages, and ends the checkpoints that are not spaced.
	end  int
	ends []int
	// lastFork is the latest of ends before end, or zero.
	lastFork int
}

// New returns the checkpoints of a prompt. If the shape has windows, they are at the
// prompt's end and spaced along it.
func New(pageSize int, shape Shape, promptTokens int) Set {
	s := Set{shape: shape, first: max(spacing/pageSize, 1), end: promptTokens / pageSize}
	s.widest = s.first
	// A snapshot of recurrent state is the usual window of this kind.
	heavy := shape.WindowPages == 1 && shape.WindowPageBytes > shape.PageBytes
	for heavy && shape.PageBytes > 0 && !shape.repays(s.widest, shape.WindowPages) {
		s.widest *= 2
	}
	// An exact replay recomputes the last token, and a next turn may rewrite the last few.
	// The window a page earlier takes one more page, which is little unless it is a snapshot.
	if !heavy || LastPageMayChange(pageSize, promptTokens) {
		s.Add(s.end - 1)
	}
	s.Add(s.end)
	return s
}

// LastPageMayChange reports whether a prompt ends so soon after its last whole page that the next turn may rewrite that page.
func LastPageMayChange(pageSize, promptTokens int) bool {
	return promptTokens%pageSize < rewrittenTokens
}

// Add keeps the window after so many pages too.
func (s *Set) Add(pages int) {
	if !slices.Contains(s.ends, pages) {
		s.ends = append(s.ends, pages)
	}
	if pages < s.end {
		s.lastFork = max(s.lastFork, pages)
	}
}

// Keeps reports whether a window page belongs to a checkpoint.
func (s *Set) Keeps(page int) bool {
	covers := func(end int) bool { return end-s.shape.WindowPages <= page && page < end }
	if covers(s.spacedAfter(page)) || slices.ContainsFunc(s.ends, covers) {
		return true
	}
	return covers(s.end-1) && s.guardsLongRewrite()
}

// guardsLongRewrite reports whether there is a checkpoint a page before the prompt's end in any
// case. A longer rewrite is rare, so a snapshot for it must save much.
func (s *Set) guardsLongRewrite() bool { return s.shape.repays(s.end-1-s.lastFork, 1) }

// Checkpoints returns, in no order, those of a sequence of so many pages. One may lie past its end.
func (s *Set) Checkpoints(pages int) []int {
	all := slices.Clone(s.ends)
	if s.guardsLongRewrite() {
		all = append(all, s.end-1)
	}
	for end := 0; end < pages; {
		end = s.spacedAfter(end)
		all = append(all, end)
	}
	return all
}

// spacedAfter returns the first spaced checkpoint after a page.
func (s *Set) spacedAfter(page int) int {
	gap := s.first
	for gap <= page && gap < s.widest {
		gap *= 2
	}
	return (page/gap + 1) * gap
}

// Ends returns the checkpoints at which a later prompt is likely to part from this one.
func (s *Set) Ends() []int { return s.ends }

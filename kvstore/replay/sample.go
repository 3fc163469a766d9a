package replay

import (
	"slices"

	"github.com/terrace-kv/terrace/kvstore/retention"
)

// A quick run plays one page in several, which stands for them all. Most turns add fewer pages than
// that, so what they leave at a prompt's end would be lost, and the cache would seem larger than it is.
// This file puts two such things back: the windows, and the short branches.

// stepped returns the shape in which a page stands for step of them. A whole window keeps its size.
func stepped(s Shape, step int) Shape {
	out := Shape{PageBytes: s.PageBytes * int64(step), WindowPages: (s.WindowPages + step - 1) / step}
	if s.WindowPages > 0 {
		out.WindowPageBytes = s.WindowPageBytes * int64(s.WindowPages) / int64(out.WindowPages)
	}
	return out
}

// stub is a branch that is shorter than the step, and that every later request leaves, such as a reply
// whose reasoning is dropped. It is played as one page of its own size. A request without one has the zero stub.
type stub struct {
	pages int
	// These count the window pages at its end, and those that its fork keeps.
	atEnd, atFork int
}

func (s stub) bytes(shape Shape) int64 {
	return int64(s.pages)*shape.PageBytes + int64(s.atEnd+s.atFork)*shape.WindowPageBytes
}

// stubOf returns a request's stub.
func (t *Trace) stubOf(index, step int) stub {
	r := &t.requests[index]
	pages := r.Pages - r.continued
	if r.continued == 0 || pages == 0 || pages >= step {
		return stub{}
	}
	window := t.Models[r.Model].WindowPages
	atFork := window
	if r.Shared > 0 && r.Shared < t.requests[r.From].Pages { // it overlaps the window at the request's own fork
		atFork = min(window, r.continued-r.Shared)
	}
	return stub{pages, min(pages, window), atFork}
}

// mostOwed is how many windows too many the turns so far can count as having played.
const mostOwed = 8

// addStandIns gives the turn further window pages, until they take the room that its windows would among all
// pages. They lie just before its end, so the next turn's lookup lets go of them as it would of the real ones.
func (p *player) addStandIns(kept retention.Set) {
	t := &p.turn
	played := 0
	for i := max(t.usable-t.WindowPages, 0); i < len(t.chain); i++ {
		if t.hasWindow(i) {
			played++
		}
	}
	windowPages := p.trace.Models[t.Model].WindowPages
	p.owedWindows += float64(t.unsampledWindows(kept, windowPages)*t.WindowPages)/float64(windowPages) - float64(played)
	for i := len(t.chain) - 1; i >= 0 && p.owedWindows >= 1; i-- {
		if !t.hasWindow(i) {
			t.standIns = append(t.standIns, i)
			p.owedWindows--
		}
	}
	// Only the next few turns make up for what this one could not.
	p.owedWindows = min(max(p.owedWindows, -mostOwed*float64(t.WindowPages)), 1)
}

// unsampledWindows counts the window pages that the turn would load or take if every page were played, apart from those of stubs.
func (t *turn) unsampledWindows(kept retention.Set, windowPages int) int {
	covered := t.repeated()
	if t.usable < t.played(covered) {
		covered = t.chain[t.usable].depth
	}
	count := min(windowPages, covered)
	if covered == t.Shared {
		count -= t.left.atFork
	}
	for _, end := range slices.Sorted(slices.Values(kept.Checkpoints(t.Pages))) {
		from := max(covered, end-windowPages)
		covered = max(covered, min(end, t.Pages))
		count += max(covered-from, 0)
	}
	return count - t.stub.atEnd - t.stub.atFork
}

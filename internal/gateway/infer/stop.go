package infer

// stopFilter passes text through up to the first stop string, holding back any
// tail that may yet grow into one. The stop that ends first wins, and among
// those the longest, so the result does not depend on how the text is split.
type stopFilter struct {
	stops []stopMatcher
	held  string
	// muted lets stop strings through, and keep ends the text after its stop string, not before it.
	muted, keep bool
}

func newStopFilter(stops []string) *stopFilter {
	f := &stopFilter{stops: make([]stopMatcher, len(stops))}
	for i, stop := range stops {
		f.stops[i] = newStopMatcher(stop)
	}
	return f
}

// write returns the text that is now safe to send, and the stop string that ends it, if any.
func (f *stopFilter) write(text string) (safe, stop string) {
	all := f.held + text
	hold := len(f.held)
	for i := len(f.held); i < len(all); i++ {
		hold = 0
		found := 0
		for j := range f.stops {
			m := &f.stops[j]
			m.matched = m.step(m.matched, all[i])
			if m.matched == len(m.stop) && f.muted {
				m.matched = int(m.border[m.matched-1])
			}
			hold = max(hold, m.matched)
			if m.matched == len(m.stop) {
				found = max(found, m.matched)
			}
		}
		if found > 0 {
			f.held = ""
			stop = all[i+1-found : i+1]
			if f.keep {
				return all[:i+1], stop
			}
			return all[:i+1-found], stop
		}
	}
	f.held = all[len(all)-hold:]
	return all[:len(all)-hold], ""
}

// flush returns the text that was held back, and starts afresh.
func (f *stopFilter) flush() (held string) {
	held, f.held = f.held, ""
	if held != "" {
		for i := range f.stops {
			f.stops[i].matched = 0
		}
	}
	return held
}

// stopMatcher is a Knuth-Morris-Pratt automaton for one non-empty string.
type stopMatcher struct {
	stop    string
	border  []int32 // border[i] is the longest proper prefix of stop[:i+1] that also ends it
	matched int
}

func newStopMatcher(stop string) stopMatcher {
	m := stopMatcher{stop: stop, border: make([]int32, len(stop))}
	for i := 1; i < len(stop); i++ {
		m.border[i] = int32(m.step(int(m.border[i-1]), stop[i]))
	}
	return m
}

func (m *stopMatcher) step(matched int, b byte) int {
	for matched > 0 && m.stop[matched] != b {
		matched = int(m.border[matched-1])
	}
	if m.stop[matched] == b {
		matched++
	}
	return matched
}

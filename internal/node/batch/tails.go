package batch

import (
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/devicetier"
	"github.com/terrace-kv/terrace/kvstore/miss"
)

// A cached prefix seldom ends where a page does. The tokens after its last whole page
// are its tail. Their KV may be in any page on the device that follows the same whole
// pages: a cached one, whole or partial, or one that an active sequence is still filling.
// The request copies that page, and goes on in the copy.
//
// The whole page is copied, whatever its layout. What lies past the matching tokens is
// like the KV of a rejected draft: it is overwritten before attention reads it. For the
// same reason, a step may write further on in the source during the copy.
// Neither holds for recurrent state, which must match to its last token (snapshots.go).

// tailMatch is where the device has the KV of a tail.
type tailMatch struct {
	miss.Tail
	// sources has a page for each group. It is nil if no token matches.
	sources []*devicetier.Page
	// changing is set if a step may yet write to a source.
	changing bool
	// inFullGroup is the tokens that match there, even if a missing window makes them useless.
	inFullGroup int
}

// matchTail looks for the leading tokens of the page at an index. before has the key
// that the page extends in each group, and tokens has fewer than a page.
func (sc *scheduler) matchTail(index int, before []kvstore.Key, tokens []int32) tailMatch {
	none := tailMatch{Tail: miss.Tail{Wanted: len(tokens)}}
	m := tailMatch{Tail: miss.Tail{Tokens: len(tokens), Wanted: len(tokens)}}
	for g, key := range before {
		if g == windowGroup && sc.layout.HasState() {
			state, common := sc.matchState(index, key, tokens[:m.Tokens])
			if state == nil {
				return none
			}
			m.Tokens = common
			m.Ends = true
			m.sources = append(m.sources, state)
			break
		}
		source, common := sc.pool.Closest(key, tokens)
		ends := source != nil && common == len(source.Tokens())
		changing := false
		for _, other := range sc.active {
			page, theirs := other.privatePage(g, index, key)
			if n := devicetier.CommonPrefix(theirs, tokens); n > common {
				source = page
				common = n
				ends = n == len(theirs)
				changing = other.mayWrite()
			}
		}
		if common == 0 {
			return none
		}
		if g == fullGroup {
			m.Ends = ends
			m.inFullGroup = common
			none.inFullGroup = common
		}
		m.Tokens = min(m.Tokens, common)
		m.sources = append(m.sources, source)
		m.changing = m.changing || changing
	}
	parts := !m.Ends && m.Tokens < m.Wanted
	if index == 0 && parts && m.Tokens < devicetier.LeastOpening {
		return none
	}
	return m
}

// wholeOnly cuts a match back to the end of a cached prompt or reply, or else to nothing.
// What is left confirms a guess at all of that, but none at its next token.
func (m tailMatch) wholeOnly() miss.Tail {
	none := miss.Tail{Wanted: m.Wanted}
	if m.Tokens == 0 || !m.sources[fullGroup].Published() {
		return none
	}
	if m.Ends {
		return m.Tail
	}
	// A repeat asks for all but the prompt's last token.
	prompt := m.sources[fullGroup].PromptTokens()
	if prompt < 2 || m.Tokens < prompt-1 {
		return none
	}
	return miss.Tail{Tokens: min(m.Tokens, prompt), Wanted: m.Wanted}
}

// privatePage returns the sequence's page at an index and the tokens that are computed in
// it, if that page is private and extends the key.
func (s *seq) privatePage(group, index int, before kvstore.Key) (*devicetier.Page, []int32) {
	c := &s.kv.chains[group]
	page := c.page(index)
	from := index * s.layout.PageSize
	if page == nil || page.Published() || s.err != nil || s.kv.computed <= from || c.before(index) != before {
		return nil, nil
	}
	return page, s.tokens[from:min(s.kv.computed, from+s.layout.PageSize)]
}

// tailOf is matchTail for a sequence's own page at an index.
func (sc *scheduler) tailOf(s *seq, index int) tailMatch {
	var before []kvstore.Key
	for g := range s.kv.chains {
		before = append(before, s.kv.chains[g].before(index))
	}
	return sc.matchTail(index, before, kvstore.TailTokens(s.tokens[:s.reusableTokens()+1], index, s.layout.PageSize))
}

// pageCopy is a copy within the device. Its source is pinned until it ends.
type pageCopy struct{ to, from *devicetier.Page }

// beginTail gives a loading sequence private pages for the tail that follows its whole
// pages. They have its KV once the copies are done, and endTail must follow.
func (sc *scheduler) beginTail(s *seq) (tail miss.Tail, copies []pageCopy) {
	index := s.wholePages()
	sc.releaseFrom(s, index)
	m := sc.tailOf(s, index)
	if index == 0 && m.inFullGroup >= devicetier.LeastOpening && m.inFullGroup < m.Wanted {
		s.kv.forksInFirstPage = true
	}
	// Every source is secured first, or making room for one copy could evict another's source.
	for g, source := range m.sources {
		// The sequence's own page will replace a tail that matches to its end. And where there
		// is no room for both a page and its copy, the page would be evicted anyway.
		replaced := len(source.Tokens()) == m.Tokens
		if source.Idle() && (replaced || sc.room() < len(source.Blocks())) {
			s.put(g, index, sc.pool.Take(source))
		} else {
			sc.pool.Borrow(source)
		}
	}
	for g, source := range m.sources {
		if s.kv.chains[g].page(index) != nil {
			continue
		}
		page := sc.alloc(g)
		if page == nil {
			sc.pool.Unpin(source)
			m.Tail = miss.Tail{Wanted: m.Wanted}
			continue
		}
		s.put(g, index, page)
		copies = append(copies, pageCopy{to: page, from: source})
	}
	return m.Tail, copies
}

// endTail ends the copies, which have supplied so many tokens.
func (sc *scheduler) endTail(s *seq, copies []pageCopy, tokens int) {
	for _, c := range copies {
		sc.pool.Unpin(c.from)
	}
	if tokens == 0 {
		sc.releaseFrom(s, s.wholePages())
	}
	s.kv.computed += tokens
}

// keepTail leaves a sequence's partial last pages in the cache.
func (sc *scheduler) keepTail(s *seq) {
	index := s.wholePages()
	if s.kv.computed%sc.layout.PageSize == 0 || s.err != nil {
		return
	}
	for g := range s.kv.chains {
		sc.pool.KeepTail(s.put(g, index, nil), s.tailLabel(g))
	}
}

// awaitsTail reports whether s, whose whole pages are on the device, repeats the
// tokens of a leader that has yet to compute them.
func (sc *scheduler) awaitsTail(s, leader *seq) bool {
	index := s.reusable()
	end := s.reusableTokens()
	from := index * sc.layout.PageSize
	switch {
	case from == end || leader.state == ended:
		return false
	case sc.layout.HasState(): // the leader's state will not stop there
		return false
	case len(leader.tokens) <= end || leader.kv.computed >= end:
		return false
	case leader.inHandOff() && leader.reusable() > index: // a prefill node cannot be hurried
		return false
	case leader.kv.chains[fullGroup].before(index) != s.kv.chains[fullGroup].before(index):
		return false
	case devicetier.CommonPrefix(leader.tokens[from:end], s.tokens[from:end]) < end-from:
		return false
	}
	return sc.tailOf(s, index).Tokens < end-from
}

package index

import (
	"cmp"
	"slices"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
	"github.com/terrace-kv/terrace/kvstore/retention"
)

// Keep grants a hint from a time on, as kvstore.Client.Keep describes. With WindowPages but no
// window ids, a place's window page is the last that named the full page there as its parent.
func (x *Index) Keep(full, window []kvstore.ID, terms kvstore.HintTerms, now int64) (kept []bool) {
	kept = make([]bool, len(full), 2*len(full))
	if terms.WindowPages > 0 {
		kept = kept[:2*len(full)]
	}
	for t := range x.tiers {
		share := x.hintShare(terms.Tenant, t)
		if share == 0 {
			continue
		}
		chain := x.hintedChain(full, window, terms, now)
		chosen, passed := chain.choose(share)
		x.grant(t, terms.Tenant, chosen)
		for _, c := range chosen {
			kept[c.answer] = true
		}
		// Each turn of a conversation hints a later window, and the earlier ones must not pile up.
		for _, c := range passed {
			if c.entry.hint[t] != 0 && x.hintedUntil(c.entry, t) <= c.until {
				x.unhint(c.entry, t)
			}
		}
		x.meetShare(terms.Tenant, t, share)
	}
	return kept
}

// candidate is a page that a hint names.
type candidate struct {
	id kvstore.ID
	// entry may be nil for a page that has yet to come.
	entry *entry
	// size is zero if the store neither has the page nor expects it.
	size  int64
	until int64
	// answer is its index in the result of Keep.
	answer int
	// endsHint is set for the last window page of a prefix that the hint names.
	endsHint bool
}

func (c *candidate) bytes() int64 { return space.Round(c.size) }

func (c *candidate) stored() bool { return c.entry != nil && c.entry.present() }

// hintedChain is a hint's pages, up to the end of its longest prefix.
type hintedChain struct {
	// window is empty without a window group.
	full, window []candidate
	windowPages  int
}

func (x *Index) hintedChain(full, window []kvstore.ID, terms kvstore.HintTerms, now int64) hintedChain {
	length := 0
	for _, p := range terms.Prefixes {
		length = max(length, p.Pages)
	}
	newCandidate := func(id kvstore.ID, e *entry, answer int, comingSize int64) candidate {
		c := candidate{id: id, entry: e, answer: answer}
		switch {
		case c.stored() && !e.transient:
			c.size = int64(e.size)
		case c.stored() || answer >= len(terms.Coming) || !terms.Coming[answer]:
		case e != nil && e.hinted(): // an earlier hint has been charged for this size
			c.size = int64(e.size)
		default:
			c.size = comingSize
		}
		return c
	}

	chain := hintedChain{full: make([]candidate, length), windowPages: terms.WindowPages}
	if terms.WindowPages > 0 {
		chain.window = make([]candidate, length)
	}
	var e *entry
	for i, id := range full[:length] {
		e = x.entries.after(e, id)
		chain.full[i] = newCandidate(id, e, i, terms.PageBytes)
		switch {
		case terms.WindowPages == 0:
		case len(window) > 0:
			chain.window[i] = newCandidate(window[i], x.entries.find(window[i]), len(full)+i, terms.WindowPageBytes)
		case e != nil:
			if w := x.child(e, e.windowPage); w != nil {
				chain.window[i] = newCandidate(w.id, w, len(full)+i, 0)
			}
		}
	}

	for _, p := range terms.Prefixes {
		for i := range p.Pages {
			chain.full[i].until = max(chain.full[i].until, now+int64(p.For))
		}
		if p.Pages > 0 && len(chain.window) > 0 {
			chain.window[p.Pages-1].endsHint = true
		}
	}
	for i := range chain.window {
		chain.window[i].until = chain.full[i].until
	}
	return chain
}

// choose returns the pages to keep within a share, and the stored window pages that are not worth it.
func (c hintedChain) choose(share int64) (chosen, passed []candidate) {
	length, bytes := c.longestWithin(share)
	chosen = make([]candidate, 0, length+c.windowPages)
	room := share - bytes
	usable := 0
	shape := c.prefix(length)
	for n, keep := range shape.Retain() {
		at := shape.Held[n]
		page := c.window[at]
		if keep && page.bytes() <= room {
			chosen = append(chosen, page)
			room -= page.bytes()
			usable = max(usable, at+1)
		} else if page.stored() {
			passed = append(passed, page)
		}
	}
	// Of a prefix that is cut short, the pages after the last window would serve nobody.
	if length < len(c.window) {
		length = usable
	}
	for _, page := range c.full[:length] {
		if page.size > 0 {
			chosen = append(chosen, page)
		}
	}
	return chosen, passed
}

// longestWithin returns how many full pages fit a share beside one window, and their bytes.
func (c hintedChain) longestWithin(share int64) (length int, bytes int64) {
	windowPageBytes := largest(c.window)
	for i, page := range c.full {
		windowBytes := int64(min(i+1, c.windowPages)) * windowPageBytes
		if bytes+page.bytes()+windowBytes > share {
			return i, bytes
		}
		bytes += page.bytes()
	}
	return len(c.full), bytes
}

func largest(pages []candidate) (bytes int64) {
	for i := range pages {
		bytes = max(bytes, pages[i].bytes())
	}
	return bytes
}

// prefix describes so many leading pages to the rule that picks a lookup's windows. A hint also needs
// the windows that it names, and the first that was ever named, which often ends a shared document.
func (c hintedChain) prefix(length int) retention.Prefix {
	p := retention.Prefix{Pages: length, WindowPages: c.windowPages, PageBytes: largest(c.full), WindowPageBytes: largest(c.window)}
	for i, page := range c.window[:min(length, len(c.window))] {
		if page.size > 0 {
			p.Held = append(p.Held, i)
		}
	}
	first := slices.IndexFunc(c.window, func(page candidate) bool { return page.endsHint || page.stored() && page.entry.endsHint })
	p.Needed = func(at int) bool { return at == first || c.window[at].endsHint || c.forksAfter(at) }
	return p
}

// forksAfter reports whether another chain parts from this one after a page.
func (c hintedChain) forksAfter(at int) bool {
	e := c.full[at].entry
	if e == nil {
		return false
	}
	others := e.continued
	if at+1 < len(c.full) && c.full[at+1].stored() {
		others--
	}
	return others > 0
}

// grant makes pages their tenant's newest hints: one for each time at which some of them end.
func (x *Index) grant(t int, tenant string, pages []candidate) {
	hs := &x.tiers[t].hints
	for i, c := range pages {
		pages[i].until = max(c.until, x.hintedUntil(c.entry, t))
	}
	// A chain's end is kept no longer than its start, so in this order it is also displaced first.
	slices.SortStableFunc(pages, func(a, b candidate) int { return cmp.Compare(a.until, b.until) })
	var earlier []hintID
	var h *hint
	for _, c := range pages {
		if h == nil || h.until != c.until {
			h = hs.begin(tenant, c.until)
		}
		e := c.entry
		if e == nil {
			e = x.entries.ensure(c.id)
		}
		if !e.present() {
			e.size = uint32(c.size)
		}
		earlier = append(earlier, e.hint[t])
		x.joinHint(e, t, h)
		e.endsHint = e.endsHint || c.endsHint
	}
	slices.Sort(earlier)
	for _, id := range slices.Compact(earlier) {
		if h := hs.byID[id]; h != nil {
			x.compactHint(h, t)
		}
	}
}

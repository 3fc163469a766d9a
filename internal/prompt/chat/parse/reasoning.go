package parse

import "strings"

// reasoning reads up to the tag that closes it.
func (p *Parser) reasoning() {
	p.onlyThought = true
	p.inThought = true
	p.spaces()
	var doc markdown
	gap := ""
	last := ""
	startsLine := true
	// A call inside reasoning is read ahead, since its arguments may quote the closing tag.
	// That stops after a broken call runs into the tag, so that no text is read many times over.
	looksAhead := !p.Constrained
	for p.has(1) {
		if p.at(0, ThinkClose) && (p.Constrained || !p.closeIsQuoted(&doc, last+gap)) {
			p.next(len(ThinkClose))
			break
		}
		last = ""
		if looksAhead && p.atAny(0, p.Format.Tags) {
			start := p.position()
			whole := p.lookAhead()
			last = p.since(start)
			if !whole && strings.Contains(last, ThinkClose) {
				last, looksAhead = "", false
				p.rewind(start)
			} else if p.foundCall && startsLine && !doc.inQuote() && !p.has(1) && p.stopped {
				// The model has ended on calls without closing its reasoning, so they count.
				p.thoughtLeftOpen = true
				p.rewind(start)
				break
			}
		}
		if last == "" {
			last = p.until("<" + whiteSpace)
			doc.write(last)
		}
		text := strings.TrimRight(last, whiteSpace)
		p.emit(Reasoning, gap+text)
		gap = last[len(text):] + p.spaces()
		last = text
		doc.write(gap)
		startsLine = strings.HasSuffix(gap, "\n")
	}
	p.onlyThought = false
	p.inThought = false
	if p.Constrained {
		p.skip(p.AfterThought) // any more white space belongs to the answer's format
	} else {
		p.spaces()
	}
}

// lookAhead takes the calls that come next and emits nothing. It reports whether their
// arguments were whole and well formed.
func (p *Parser) lookAhead() (whole bool) {
	p.lookingAhead = true
	p.foundCall = false
	p.onlyThought = false
	whole = true
	for whole && p.atAny(0, p.Format.Tags) {
		p.foundCall = p.Format.read(p, false)
		whole = p.foundCall && p.call.whole()
		p.spaces()
	}
	p.lookingAhead, p.onlyThought = false, true
	return whole
}

// closeIsQuoted reports whether the closing tag that comes next is only being talked about.
func (p *Parser) closeIsQuoted(doc *markdown, before string) bool {
	mark := "`"
	if strings.HasSuffix(before, `"`) || strings.HasSuffix(before, "'") {
		mark = before[len(before)-1:]
	} else if !doc.inQuote() {
		return false
	}
	// A quotation may have been left open, so a closing quote or a later closing tag must confirm it.
	p.onlyThought = false
	p.inThought = false
	quoted := p.at(len(ThinkClose), mark) || p.occursAfter(len(ThinkClose), ThinkClose)
	p.onlyThought = true
	p.inThought = true
	return quoted
}

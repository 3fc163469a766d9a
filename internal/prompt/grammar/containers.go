package grammar

import "slices"

// maxIndent bounds white space, in which a model could otherwise stay for ever.
const maxIndent = 40

// space is nothing, one space, or a new line and its indent. It has read count bytes.
type space struct{ flat }

func (space) expand(m *machine, s *stack) {
	m.enter(s.up)
	if s.count <= maxIndent {
		m.wait(s)
	}
}

func (space) step(p place, b byte) (place, bool) {
	switch {
	case p.count > 0:
		return place{count: p.count + 1}, b == ' ' || b == '\t'
	case b == ' ':
		return place{count: maxIndent + 1}, true
	}
	return place{count: 1}, b == '\n'
}

// members is what an object or an array holds. A place's index and count say how far it has got.
type members interface {
	// each yields the members that may come next, each with the place after it.
	each(at frame, yield func(rule, place) bool)
	complete(place) bool
	// needs is the greatest height of a member that must be there.
	needs() int32
}

// container is the punctuation of an object or an array.
type container struct {
	measured
	*punctuation
	members
}

// A container's phases.
const (
	beforeOpen = iota
	afterOpen
	beforeFirst
	afterMember
	afterComma
	beforeMember
	beforeClose
)

func (c *container) expand(m *machine, s *stack) {
	then := func(phase int32) frame { return s.at(place{phase: phase, index: s.index, count: s.count}) }
	switch s.phase {
	case beforeOpen:
		inside := then(afterOpen)
		inside.depth++
		m.call(c.open, inside)
	case afterOpen:
		m.call(c.padding, then(beforeFirst))
	case afterComma:
		m.call(c.gap, then(beforeMember))
	case beforeFirst, beforeMember:
		if s.phase == beforeFirst && c.complete(s.place) {
			m.jump(c.close, s.frame)
		}
		c.each(s.frame, func(member rule, next place) bool {
			next.phase = afterMember
			m.call(member, s.at(next))
			return true
		})
	case afterMember:
		if c.complete(s.place) {
			m.call(c.padding, s.at(place{phase: beforeClose}))
		}
		c.each(s.frame, func(member rule, _ place) bool {
			if fits(member, s.depth) {
				m.call(c.comma, then(afterComma))
				return false
			}
			return true
		})
	case beforeClose:
		m.jump(c.close, s.frame)
	}
}

func (c *container) measure() bool { return c.lower(c.needs() + 1) }

// properties come in their order, and then any others. count members have come, and
// index is that of the next declared one.
type properties struct {
	declared []rule
	required []bool
	// requiredFrom counts the required ones from each index on.
	requiredFrom []int32
	// other may be nil. Its key may repeat, so it counts only once towards the span's least.
	other rule
	span
}

func (p *properties) countRequired() {
	p.requiredFrom = make([]int32, len(p.required)+1)
	for i, required := range slices.Backward(p.required) {
		p.requiredFrom[i] = p.requiredFrom[i+1]
		if required {
			p.requiredFrom[i]++
		}
	}
}

func (p *properties) each(at frame, yield func(rule, place) bool) {
	count := at.count + 1
	next := place{index: at.index, count: count}
	if p.most == unbounded {
		next.count = min(count, p.least) // further counting would tell nothing
	}
	// spare counts the members that could follow the one yielded.
	var spare int32
	if count < p.least {
		for _, member := range append(slices.Clip(p.declared[at.index:]), p.other) {
			if member != nil && fits(member, at.depth) {
				spare++
			}
		}
	}
	for int(next.index) < len(p.declared) {
		member := p.declared[next.index]
		required := p.required[next.index]
		next.index++
		if spare > 0 && fits(member, at.depth) {
			spare--
		}
		viable := count+spare >= p.least && count+p.requiredFrom[next.index] <= p.most
		if viable && !yield(member, next) || required {
			return
		}
	}
	if p.other != nil && p.has(int(count)) {
		yield(p.other, next)
	}
}

func (p *properties) complete(at place) bool {
	return p.requiredFrom[at.index] == 0 && at.count >= p.least
}

func (p *properties) needs() (most int32) {
	missing := int(p.least - p.requiredFrom[0])
	var optional []int32
	for i, member := range p.declared {
		if p.required[i] {
			most = max(most, member.height())
		} else if missing > 0 {
			optional = append(optional, member.height())
		}
	}
	if missing <= 0 {
		return most
	}
	if p.other != nil {
		optional = append(optional, p.other.height())
	}
	if missing > len(optional) {
		return never
	}
	slices.Sort(optional)
	return max(most, optional[missing-1])
}

// items has a rule for each leading item, and then one for the rest.
type items struct {
	rules []rule
	span
}

func (a *items) each(at frame, yield func(rule, place) bool) {
	index := at.index
	last, next := int32(len(a.rules)-1), index+1
	if a.most == unbounded {
		next = min(next, max(a.least, last)) // further counting would tell nothing
	}
	if index < a.most {
		yield(a.rules[min(index, last)], place{index: next})
	}
}

func (a *items) complete(at place) bool { return at.index >= a.least }

func (a *items) needs() (most int32) {
	for _, item := range a.rules[:min(int(a.least), len(a.rules))] {
		most = max(most, item.height())
	}
	return most
}

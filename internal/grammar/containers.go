package grammar

// maxIndent bounds white space, in which a model could otherwise stay for ever.
const maxIndent = 40

var (
	comma, colon     = literal(","), literal(":", ": ")
	braces, brackets = [2]rule{literal("{"), literal("}")}, [2]rule{literal("["), literal("]")}
)

// space is nothing, one space, or a new line and its indent. It has read count bytes.
type space struct{ flat }

func (space) expand(m *machine, s *stack) {
	if m.enter(s.up); s.count <= maxIndent {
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

// members is what an object or an array holds. An index says how far it has got.
type members interface {
	// each yields the members that may come next, each with the index after it.
	each(index int32, yield func(rule, int32) bool)
	complete(index int32) bool
	// needs is the greatest height of a member that must be there.
	needs() int32
}

// container is the punctuation of an object or an array.
type container struct {
	measured
	ends [2]rule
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
	then := func(phase int32) frame { return s.at(place{phase: phase, index: s.index}) }
	switch s.phase {
	case beforeOpen:
		inside := then(afterOpen)
		inside.depth++
		m.call(c.ends[0], inside)
	case afterOpen, afterComma:
		m.call(space{}, then(s.phase+1))
	case beforeFirst, beforeMember:
		if s.phase == beforeFirst && c.complete(0) {
			m.jump(c.ends[1], s.frame)
		}
		c.each(s.index, func(member rule, next int32) bool {
			m.call(member, s.at(place{phase: afterMember, index: next}))
			return true
		})
	case afterMember:
		if c.complete(s.index) {
			m.call(space{}, s.at(place{phase: beforeClose}))
		}
		c.each(s.index, func(member rule, _ int32) bool {
			if fits(member, s.depth) {
				m.call(comma, then(afterComma))
				return false
			}
			return true
		})
	case beforeClose:
		m.jump(c.ends[1], s.frame)
	}
}

func (c *container) measure() bool { return c.lower(c.needs() + 1) }

// properties come in their order, and then any others.
type properties struct {
	declared []rule
	required []bool
	// needed is the index after the last required one.
	needed int32
	other  rule // or nil
}

func (p *properties) each(index int32, yield func(rule, int32) bool) {
	for ; int(index) < len(p.declared); index++ {
		if !yield(p.declared[index], index+1) || p.required[index] {
			return
		}
	}
	if p.other != nil {
		yield(p.other, index)
	}
}

func (p *properties) complete(index int32) bool { return index >= p.needed }

func (p *properties) needs() (most int32) {
	for i, member := range p.declared {
		if p.required[i] {
			most = max(most, member.height())
		}
	}
	return most
}

// items has a rule for each leading item, and then one for the rest.
type items struct {
	rules []rule
	span
}

func (a *items) each(index int32, yield func(rule, int32) bool) {
	last, next := int32(len(a.rules)-1), index+1
	if a.most == unbounded {
		next = min(next, max(a.least, last)) // further counting would tell nothing
	}
	if index < a.most {
		yield(a.rules[min(index, last)], next)
	}
}

func (a *items) complete(index int32) bool { return index >= a.least }

func (a *items) needs() (most int32) {
	for _, item := range a.rules[:min(int(a.least), len(a.rules))] {
		most = max(most, item.height())
	}
	return most
}

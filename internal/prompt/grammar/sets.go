package grammar

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
)

// An array with uniqueItems needs memory, which a machine's transitions lack. So its
// rule stops at each comma. There the machine reads the last item back from the text,
// and goes on with a new rule that leaves that item out. A mask cannot see past such
// a comma, and allows only what must fit: white space, and the quote of a string.

// maxSetItems limits such an array.
const maxSetItems = 4096

// domain is what a set's items are drawn from.
type domain struct {
	listed   []*value // distinct scalars
	strings  []language
	integers []progression
	// onlyStrings says that every item starts with a quote.
	onlyStrings bool
	notation    *notation
}

// set is an array of distinct scalars, from after those that it has seen.
type set struct {
	*domain
	span
	seen []*value
	item rule // for the next one, or nil
}

// A set's phases. Those from setAtComma on are never fed a byte, and serve only masks.
const (
	setBeforeOpen = iota
	setBeforeSpace
	setBeforeItem
	setAfterItem
	setBeforeClose
	setAtComma
	setAfterSpace
	setAfterQuote
)

func (*set) height() int32 { return 1 }

func (*set) step(p place, _ byte) (place, bool) { return p, false }

func (r *set) expand(m *machine, s *stack) {
	then := func(phase int32) frame { return s.at(place{phase: phase}) }
	marks := r.notation.array
	switch s.phase {
	case setBeforeOpen:
		inside := then(setBeforeSpace)
		inside.depth++
		m.call(marks.open, inside)
	case setBeforeSpace:
		if len(r.seen) == 0 {
			m.call(marks.padding, then(setBeforeItem))
		} else {
			m.call(marks.gap, then(setBeforeItem))
		}
	case setBeforeItem:
		if len(r.seen) == 0 && r.least == 0 {
			m.jump(marks.close, s.frame)
		}
		if r.most > 0 {
			m.call(r.item, then(setAfterItem))
		}
	case setAfterItem:
		count := int32(len(r.seen)) + 1
		if count >= r.least {
			m.call(marks.padding, then(setBeforeClose))
		}
		if count < r.most {
			m.call(marks.comma, then(setAtComma))
		}
	case setBeforeClose:
		m.jump(marks.close, s.frame)
	case setAtComma:
		m.wait(s)
		m.built.atSetComma = true
		m.call(marks.gap, then(setAfterSpace))
	case setAfterSpace:
		m.wait(s)
		if r.onlyStrings {
			m.call(r.notation.strings.quote, then(setAfterQuote))
		}
	case setAfterQuote:
		m.wait(s)
	}
}

// except returns the rule for an item that is none of some values, or nil if that is too much work.
func (d *domain) except(c *compiler, seen []*value) rule {
	taken := map[string]bool{}
	for _, v := range seen {
		taken[c.canonical(v)] = true
	}
	var texts []string
	for _, v := range d.listed {
		if !taken[c.canonical(v)] {
			var text strings.Builder
			d.notation.spell(&text, v, "")
			texts = append(texts, text.String())
		}
	}
	var rules []rule
	if len(texts) > 0 {
		rules = append(rules, literal(texts...))
	}
	for _, l := range d.strings {
		l.automaton = c.intersect(l.automaton, c.allBut(stringsAmong(seen)))
		q := c.newQuoted(l, d.notation.strings)
		if q == nil {
			return nil
		}
		if q.viable(0, 0) {
			rules = append(rules, q)
		}
	}
	for _, p := range d.integers {
		if !c.spend(objectWork * (len(seen) + len(p.except))) {
			return nil
		}
		if r := p.without(seen).rule(); r != nil {
			rules = append(rules, r)
		}
	}
	return &choice{items: rules}
}

// set returns the arrays of distinct items that all the schemas allow, or nil if there
// are none. It is false if the items are of a kind that it cannot tell apart.
func (s *schemaCompiler) set(schemas []*value, length span) (_ rule, ok bool) {
	d, size := &domain{onlyStrings: true, notation: s.notation}, int64(0)
	taken := map[string]bool{}
	for _, p := range s.combined(schemas) {
		allowed := s.kinds(p)
		values, listed := s.listed(p, allowed)
		if !listed {
			if allowed&(fractionKind|arrayKind|objectKind) != 0 {
				return nil, false
			}
			values = s.constants(p, allowed)
			s.noteUnenforcedNegations(p, allowed)
		}
		for _, v := range values {
			if kindOf(v)&(arrayKind|objectKind) != 0 {
				return nil, false
			}
			if text, isString := scalar[string](v); isString && !s.notation.strings.fence.runs(text) {
				continue
			}
			if key := s.canonical(v); !taken[key] {
				taken[key] = true
				d.listed = append(d.listed, v)
			}
			d.onlyStrings = d.onlyStrings && kindOf(v) == stringKind
		}
		if !listed && allowed&stringKind != 0 {
			l := s.fenced(s.language(p), s.notation.strings)
			count, ok := s.count(l.automaton, l.span, maxSetItems)
			if !ok {
				return nil, false
			}
			d.strings = append(d.strings, l)
			size = max(size, count)
		}
		if !listed && allowed&integerKind != 0 {
			integers, ok := s.progression(p, allowed)
			if !ok {
				return nil, false
			}
			d.integers = append(d.integers, integers)
			size = max(size, integers.count(integers.low, integers.high))
			d.onlyStrings = false
		}
	}
	// Alternatives may share values, so only the largest is sure to be there.
	length.most = min(length.most, int32(min(max(size, int64(len(d.listed))), maxSetItems)))
	if length.least > length.most {
		return nil, length.least <= maxSetItems
	}
	item := d.except(s.compiler, nil)
	return &set{domain: d, span: length, item: item}, item != nil
}

// passSetComma returns the state that follows one whose sets are at a comma, which ends text.
func (m *machine) passSetComma(at int32, text []byte) (int32, error) {
	successors := map[*set]*set{}
	c := newCompiler(4 * compileWork)
	c.automatonWork = c.limit
	m.begin()
	m.built.final = m.states[at].final
	for _, t := range m.states[at].threads {
		r, isSet := t.rule.(*set)
		if !isSet && !servesMasks(t.up) {
			m.enter(t)
		}
		if !isSet || t.phase != setAtComma {
			continue
		}
		if successors[r] == nil {
			last := lastScalar(text[:len(text)-1], r.notation.strings)
			next := &set{domain: r.domain, span: r.span, seen: append(slices.Clip(r.seen), last)}
			next.item = r.except(c, next.seen)
			if next.item == nil || c.err != nil {
				return dead, errLongSet
			}
			successors[r] = next
		}
		m.enter(m.intern(frame{rule: successors[r], place: place{phase: setBeforeSpace}, depth: t.depth, up: t.up}))
	}
	to := m.finish()
	if m.overLimit() {
		return dead, errAmbiguous
	}
	return to, nil
}

func servesMasks(s *stack) bool {
	if s == nil {
		return false
	}
	_, isSet := s.rule.(*set)
	return isSet && s.phase > setAtComma
}

// lastScalar reads the item with which the text of an array ends.
func lastScalar(text []byte, style *stringStyle) *value {
	if before, isString := bytes.CutSuffix(text, []byte(style.quoteText)); isString && style.raw {
		start := bytes.LastIndex(before, []byte(style.quoteText)) + len(style.quoteText)
		return &value{token: string(before[start:])}
	}
	start := bytes.LastIndexAny(text, "[, \t\n") + 1
	if text[len(text)-1] == '"' {
		// A quote inside a string follows a backslash, and the opening one does not.
		start = bytes.LastIndexByte(text[:len(text)-1], '"')
		for text[start-1] == '\\' {
			start = bytes.LastIndexByte(text[:start], '"')
		}
	}
	d := json.NewDecoder(bytes.NewReader(text[start:]))
	d.UseNumber()
	token, _ := d.Token() // a rule has read it
	return &value{token: token}
}

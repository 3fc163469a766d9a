package grammar

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"slices"
)

// values returns a rule for each kind of value that the parts allow.
func (s *schemaCompiler) values(p parts) []rule {
	if values, listed := s.listed(p, s.kinds(p)); listed {
		return s.literals(values)
	}
	allowed := s.intendedKinds(p)
	s.noteUnenforcedNegations(p, allowed)
	return append(s.literals(s.constants(p, allowed)), s.unlisted(p, allowed, s.notation.strings)...)
}

// unlisted returns the rules for numbers, strings, arrays and objects, as far as those kinds are allowed.
func (s *schemaCompiler) unlisted(p parts, allowed kinds, style *stringStyle) (rules []rule) {
	add := func(k kinds, build func() rule) {
		if allowed&k != 0 {
			if r := build(); r != nil {
				rules = append(rules, r)
			}
		}
	}
	add(numberKinds, func() rule { return s.numbers(p, allowed) })
	add(stringKind, func() rule { return s.quoted(p, style) })
	add(arrayKind, func() rule { return s.array(p) })
	add(objectKind, func() rule { return s.object(p, pairWriter{s}) })
	return rules
}

// span returns the tightest bounds under two keywords.
func (p parts) span(least, most string) span {
	low, high := 0.0, float64(unbounded)
	for _, v := range p {
		if n, ok := scalar[json.Number](v.get(least)); ok {
			f, _ := n.Float64()
			low = max(low, math.Ceil(f))
		}
		if n, ok := scalar[json.Number](v.get(most)); ok {
			f, _ := n.Float64()
			high = min(high, math.Floor(f))
		}
	}
	return span{int32(min(low, unbounded)), int32(max(high, -1))}
}

func (s *schemaCompiler) bounds(p parts) (low, high bound) {
	for _, v := range p {
		read := func(b *bound, sign int64, inclusive, exclusive string) {
			for _, keyword := range []string{inclusive, exclusive} {
				if n, ok := scalar[json.Number](v.get(keyword)); ok && s.spend(8*objectWork+len(n)) {
					// In draft 4 the exclusive keyword is a flag on the other.
					b.tighten(new(big.Rat).Mul(exact(string(n)), big.NewRat(sign, 1)), keyword == exclusive || v.get(exclusive).is(true))
				}
			}
		}
		read(&low, 1, "minimum", "exclusiveMinimum")
		read(&high, -1, "maximum", "exclusiveMaximum")
		if name, _ := scalar[string](v.get("format")); len(name) <= len("uint64") && integerFormats[name][0] != "" {
			s.spend(16 * objectWork)
			low.tighten(exact(integerFormats[name][0]), false)
			high.tighten(exact("-"+integerFormats[name][1]), false)
		}
	}
	return low, high
}

// numbers returns the numbers that the parts allow, or nil if there are none.
func (s *schemaCompiler) numbers(p parts, allowed kinds) rule {
	if allowed&numberKinds == fractionKind {
		i := slices.IndexFunc(p, func(v *value) bool { return v.barred&integerKind != 0 })
		s.ignore(p[i], "type", whyNoNegation)
	}
	step := s.step(p, allowed)
	excludes := slices.ContainsFunc(s.excluded(p), func(v *value) bool { return kindOf(v)&numberKinds != 0 })
	if step != nil && (excludes || allowed&fractionKind != 0 || step.Cmp(big.NewRat(1, 1)) != 0) {
		if multiples, ok := s.progression(p, allowed); ok {
			return multiples.rule()
		}
		if holder := p.firstWith("multipleOf"); holder != nil {
			s.ignore(holder, "multipleOf", fmt.Sprintf("its multiples have over %d digits", maxExactDigits))
		} else {
			s.ignore(p[0], "not", fmt.Sprintf("the integers have over %d digits", maxExactDigits))
		}
	}
	low, high := s.bounds(p)
	if allowed&fractionKind == 0 {
		return s.number(low, high, 0)
	}
	return s.number(low, high, fractionDigits)
}

// step returns what all allowed numbers are multiples of, or nil.
func (s *schemaCompiler) step(p parts, allowed kinds) (step *big.Rat) {
	if allowed&fractionKind == 0 {
		step = big.NewRat(1, 1)
	}
	for _, v := range p {
		if n, ok := scalar[json.Number](v.get("multipleOf")); ok && s.wellFormed(v, "multipleOf") && s.err == nil {
			step = commonMultiple(step, exact(string(n)))
			s.spend(8*objectWork + step.Num().BitLen())
		}
	}
	return step
}

// progression returns the numbers of parts that have a step.
func (s *schemaCompiler) progression(p parts, allowed kinds) (progression, bool) {
	low, high := s.bounds(p)
	s.spend(16 * objectWork)
	multiples, ok := newProgression(low, high, s.step(p, allowed))
	if !ok {
		return multiples, false
	}
	return multiples.without(s.excluded(p)), true
}

// language returns the strings that the parts allow.
func (s *schemaCompiler) language(p parts) language {
	l := language{anyString, p.span("minLength", "maxLength")}
	narrow := func(schema *value, keyword string, a *automaton, whyNil string) {
		pair := [2]*automaton{l.automaton, a}
		both, ok := s.intersections[pair]
		if !ok {
			both = s.intersect(l.automaton, a)
			s.intersections[pair] = both
		}
		switch {
		case a == nil:
			s.ignore(schema, keyword, whyNil)
		case both == nil:
			s.ignore(schema, keyword, whyTooLarge)
		case keyword == "format" && !(*both)[0].final && len((*both)[0].edges) == 0:
			s.ignore(schema, keyword, "none of its usual spellings fits the other keywords")
		default:
			l.automaton = both
		}
	}
	for _, v := range p {
		if source, ok := scalar[string](v.get("pattern")); ok {
			narrow(v, "pattern", s.pattern(source, surely), whyNoPattern)
		}
		if b := v.violates; b != nil && b.keyword == "pattern" {
			source, _ := scalar[string](b.schema.get("pattern"))
			narrow(b.schema, "pattern", s.withoutMatch(source), whyNoPattern)
		} else if b != nil {
			narrow(b.schema, b.keyword, s.allBut(stringsAmong(s.excluded(parts{v}))), whyTooLarge)
		}
	}
	for _, v := range p {
		for _, keyword := range []string{"format", "contentEncoding"} {
			source, known := formatPattern(v, keyword)
			if !known {
				name, _ := scalar[string](v.get(keyword))
				s.ignore(v, keyword, fmt.Sprintf("%.40q is not supported; use a pattern", name))
			} else if source != "" {
				narrow(v, keyword, s.pattern(source, surely), whyNoPattern)
			}
		}
	}
	return l
}

// fenced leaves out the strings that a style cannot write. Its automaton is nil if that is too much work.
func (c *compiler) fenced(l language, style *stringStyle) language {
	l.automaton = c.intersect(l.automaton, style.fence)
	return l
}

// quoted returns the strings that the parts allow, or nil if there are none.
func (s *schemaCompiler) quoted(p parts, style *stringStyle) rule {
	type styled struct {
		language
		*stringStyle
	}
	key := styled{s.language(p), style}
	r, ok := s.scalars[key]
	if ok {
		return r
	}
	l := s.fenced(key.language, style)
	q := s.newQuoted(l, style)
	if q == nil {
		keyword := "minLength"
		if l.automaton == nil {
			keyword = "pattern"
		}
		s.ignore(p.firstWith(keyword), keyword, whyTooLarge)
		key.automaton = anyString
		q = s.newQuoted(s.fenced(key.language, style), style)
	}
	if q != nil && q.viable(0, 0) {
		r = q
	}
	s.scalars[key] = r
	return r
}

package grammar

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"
	"unicode/utf8"
)

// kinds is a set of JSON types.
type kinds uint8

const (
	nullKind kinds = 1 << iota
	booleanKind
	integerKind
	fractionKind
	stringKind
	arrayKind
	objectKind

	numberKinds = integerKind | fractionKind
	allKinds    = objectKind<<1 - 1
)

var (
	kindsByName = map[string]kinds{
		"null": nullKind, "boolean": booleanKind, "integer": integerKind, "number": numberKinds,
		"string": stringKind, "array": arrayKind, "object": objectKind,
	}
	// kindsByKeyword says what a schema without a type is surely meant to be.
	kindsByKeyword = map[string]kinds{
		"properties": objectKind, "required": objectKind, "additionalProperties": objectKind,
		"items": arrayKind, "prefixItems": arrayKind,
	}
	null, boolean = literal("null"), literal("true", "false")
)

// values returns a rule for each kind of value that the parts allow.
func (s *schemaCompiler) values(p parts) []rule {
	allowed := s.kinds(p)
	if texts, listed := s.listed(p, allowed); listed {
		if len(texts) == 0 {
			return nil
		}
		return []rule{literal(texts...)}
	}
	if allowed == allKinds {
		var meant kinds
		for _, v := range p {
			for keyword, k := range kindsByKeyword {
				if v.get(keyword) != nil {
					meant |= k
				}
			}
		}
		if meant != 0 {
			allowed = meant
		}
	}
	var rules []rule
	add := func(k kinds, build func() rule) {
		if allowed&k != 0 {
			if r := build(); r != nil {
				rules = append(rules, r)
			}
		}
	}
	add(nullKind, func() rule { return null })
	add(booleanKind, func() rule { return boolean })
	add(numberKinds, func() rule {
		low, high := s.bounds(p)
		if allowed&fractionKind == 0 {
			return s.number(low, high, 0)
		}
		return s.number(low, high, fractionDigits)
	})
	add(stringKind, func() rule { return s.quoted(p) })
	add(arrayKind, func() rule { return s.array(p) })
	add(objectKind, func() rule { return s.object(p) })
	return rules
}

func (s *schemaCompiler) kinds(p parts) kinds {
	allowed := allKinds
	for _, v := range p {
		t := v.get("type")
		if t == nil || t.token == nil {
			continue
		}
		names := t.items
		if !t.is(json.Delim('[')) {
			names = []*value{t}
		}
		var own kinds
		for _, item := range names {
			name, _ := scalar[string](item)
			if own |= kindsByName[name]; kindsByName[name] == 0 {
				s.fail(fmt.Errorf("type %.200q is not one of object, array, string, number, integer, boolean and null", fmt.Sprint(item.token)))
			}
		}
		s.spend(len(names))
		allowed &= own
	}
	return allowed
}

// listed returns the values that every enum and const has, if there are any of those.
func (s *schemaCompiler) listed(p parts, allowed kinds) (texts []string, found bool) {
	var lists [][]*value
	for _, v := range p {
		if one := v.get("const"); one != nil {
			lists = append(lists, []*value{one})
		}
		if enum := v.get("enum"); enum.is(json.Delim('[')) {
			lists = append(lists, enum.items)
		}
	}
	if len(lists) == 0 {
		return nil, false
	}
	spell := func(v *value, gap string) string {
		var b strings.Builder
		if s.err == nil {
			v.spell(&b, gap)
			s.spend(objectWork + b.Len())
		}
		return b.String()
	}
	votes := map[string]int{}
	for i, list := range lists[1:] {
		for _, v := range list {
			if text := spell(v, ""); votes[text] == i {
				votes[text]++
			}
		}
	}
	allows := s.checker(p, allowed)
	for _, v := range lists[0] {
		if text := spell(v, ""); s.err == nil && votes[text] == len(lists)-1 && allows(v) {
			if texts = append(texts, text); len(v.items)+len(v.names) > 0 {
				texts = append(texts, spell(v, " "))
			}
		}
	}
	return texts, true
}

// checker tests a listed value against its type, and a scalar against its bounds.
func (s *schemaCompiler) checker(p parts, allowed kinds) func(*value) bool {
	low, high := s.bounds(p)
	length, pattern := p.span("minLength", "maxLength"), s.firstPattern(p)
	return func(v *value) bool {
		kind := nullKind
		switch t := v.token.(type) {
		case bool:
			kind = booleanKind
		case json.Delim:
			if kind = arrayKind; t == '{' {
				kind = objectKind
			}
		case json.Number:
			n := exact(string(t))
			if kind = fractionKind; n.IsInt() {
				kind = integerKind
			}
			if !s.spend(objectWork) || !low.allows(n) || !high.allows(n.Neg(n)) {
				return false
			}
		case string:
			kind = stringKind
			if n := int32(utf8.RuneCountInString(t)); n < length.least || n > length.most || pattern != nil && !s.accepts(*pattern, t) {
				return false
			}
		}
		return allowed&kind != 0
	}
}

func (c *compiler) accepts(a automaton, text string) bool {
	now := []int32{0}
	for _, r := range text {
		var next []int32
		for _, i := range now {
			if !c.spend(4 * len(a[i].edges)) {
				return false
			}
			for _, e := range a[i].edges {
				if has, _ := e.char.holds(r, r); has {
					next = append(next, e.to)
				}
			}
		}
		slices.Sort(next)
		now = slices.Compact(next)
	}
	return slices.ContainsFunc(now, func(i int32) bool { return a[i].final })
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
	}
	return low, high
}

// firstPattern returns the first pattern that can be enforced, or nil.
func (s *schemaCompiler) firstPattern(p parts) *automaton {
	for _, v := range p {
		if source, ok := scalar[string](v.get("pattern")); ok {
			if a := s.pattern(source); a != nil {
				return a
			}
		}
	}
	return nil
}

// quoted returns the strings that the parts allow, or nil if there are none.
func (s *schemaCompiler) quoted(p parts) rule {
	a := s.firstPattern(p)
	for _, v := range p {
		if name, _ := scalar[string](v.get("format")); a == nil && s.spend(len(name)) && formats[name] != "" {
			a = s.pattern(formats[name])
		}
	}
	if a == nil {
		a = anyString
	}
	length := p.span("minLength", "maxLength")
	key := [2]any{a, length}
	r, ok := s.scalars[key]
	if ok {
		return r
	}
	q, work := newQuoted(*a, length)
	if s.spend(work); q == nil {
		q, _ = newQuoted(*anyString, length)
	}
	if q.viable(0, 0) {
		r = q
	}
	s.scalars[key] = r
	return r
}

package grammar

import (
	"encoding/json"
	"slices"
	"strings"
)

// listedBy returns the values that a schema lists, if the keyword is its enum or const.
func (v *value) listedBy(keyword string) []*value {
	switch argument := v.get(keyword); {
	case keyword == "const" && argument != nil:
		return []*value{argument}
	case keyword == "enum":
		return argument.list()
	}
	return nil
}

// lists returns the values of each enum and const.
func (p parts) lists() (lists [][]*value) {
	for _, v := range p {
		if v.get("const") != nil {
			lists = append(lists, v.listedBy("const"))
		}
		if v.get("enum").is(json.Delim('[')) {
			lists = append(lists, v.listedBy("enum"))
		}
	}
	return lists
}

// listed returns the values that the parts allow, if they have an enum or a const.
func (s *schemaCompiler) listed(p parts, allowed kinds) (values []*value, found bool) {
	lists := p.lists()
	if len(lists) == 0 {
		return nil, false
	}
	return s.filter(lists[0], p, allowed), true
}

var constants = []*value{{token: nil}, {token: true}, {token: false}}

// constants returns those of null, true and false that the parts allow.
func (s *schemaCompiler) constants(p parts, allowed kinds) []*value {
	return s.filter(constants, p, allowed)
}

// combinators are the keywords that alternatives has multiplied out.
var combinators = []string{"$ref", "allOf", "anyOf", "oneOf", "not", "if"}

// filter returns the values that pass the parts' own keywords.
func (s *schemaCompiler) filter(values []*value, p parts, allowed kinds) []*value {
	return slices.DeleteFunc(slices.Clone(values), func(v *value) bool {
		return !s.spend(len(p)) || kindOf(v)&allowed == 0 || slices.ContainsFunc(p, func(part *value) bool {
			if part.violates != nil {
				return !s.breaks(*part.violates, v)
			}
			return slices.ContainsFunc(s.constraints(part), func(keyword string) bool {
				return !slices.Contains(combinators, keyword) && !s.passes(part, keyword, v)
			})
		})
	})
}

// passes reports whether a keyword allows a value. If that is in doubt, it ignores the keyword.
func (s *schemaCompiler) passes(schema *value, keyword string, v *value) bool {
	if s.holds(schema, keyword, v, surely) {
		return true
	}
	inDoubt := s.holds(schema, keyword, v, possibly)
	if inDoubt {
		s.ignore(schema, keyword, whyInDoubt)
	}
	return inDoubt
}

// breaks reports whether a value violates a keyword. If that is in doubt, it ignores the keyword.
func (s *schemaCompiler) breaks(b violation, v *value) bool {
	if !s.holds(b.schema, b.keyword, v, possibly) {
		return true
	}
	inDoubt := !s.holds(b.schema, b.keyword, v, surely)
	if inDoubt {
		s.ignore(b.schema, b.keyword, whyInDoubt)
	}
	return inDoubt
}

const (
	whyInDoubt  = "a value or a name that the schema lists may not satisfy it"
	whyTooLarge = "it is too large together with the other keywords for that string"
)

// literals returns a rule for some values, if there are any.
func (s *schemaCompiler) literals(values []*value) []rule {
	var texts []string
	for _, v := range values {
		for i, gap := range s.notation.gaps {
			if s.err != nil || i > 0 && len(v.items)+len(v.names) == 0 {
				break
			}
			var b strings.Builder
			if s.notation.spell(&b, v, gap) {
				texts = append(texts, b.String())
			}
			s.spend(objectWork + b.Len())
		}
	}
	if len(texts) == 0 {
		return nil
	}
	return []rule{literal(texts...)}
}

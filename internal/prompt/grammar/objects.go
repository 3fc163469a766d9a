package grammar

import (
	"encoding/json"
	"fmt"
	"slices"
)

// maxKeyPatterns limits an object's patternProperties. Each subset of them gets a rule.
const maxKeyPatterns = 4

// keyPattern is one of a schema's patternProperties.
type keyPattern struct {
	holder, schema *value
	source         string
}

// required returns the names that the parts require.
func (s *schemaCompiler) required(p parts) (names []string) {
	for _, v := range p {
		if items := v.get("required").list(); s.spend(1 + len(items)) {
			names = append(names, stringsAmong(items)...)
		}
	}
	return names
}

// memberWriter makes the rules for an object's members, whose values must satisfy all of some schemas.
type memberWriter interface {
	punctuation() *punctuation
	named(name string, schemas []*value) rule
	// unnamed returns nil if none of the keys can be written, and is false if they are too much work.
	unnamed(keys language, schemas []*value) (rule, bool)
}

// noValue is the rule that has no text.
var noValue = &choice{measured: measured{never}}

// pairWriter writes each member as a key, a colon and a value.
type pairWriter struct{ *schemaCompiler }

func (w pairWriter) punctuation() *punctuation { return w.notation.object }

func (w pairWriter) named(name string, schemas []*value) rule {
	key, ok := w.notation.spellKey(name)
	if !ok {
		return noValue
	}
	return w.pair(literal(key), schemas)
}

func (w pairWriter) unnamed(keys language, schemas []*value) (rule, bool) {
	for _, style := range []*stringStyle{w.notation.bareKeys, w.notation.strings} {
		if style == nil {
			continue
		}
		key := w.newQuoted(w.fenced(keys, style), style)
		if key == nil {
			return nil, false
		}
		if key.viable(0, 0) {
			return w.pair(key, schemas), true
		}
	}
	return nil, true
}

func (w pairWriter) pair(key rule, schemas []*value) rule {
	m := &sequence{measured: measured{never}}
	w.track(m, 3)
	m.items = []rule{key, w.notation.colon, w.all(schemas)}
	return m
}

// object returns the objects that the parts allow, or nil if there are none.
func (s *schemaCompiler) object(p parts, writer memberWriter) rule {
	var names []string
	required := map[string]bool{}
	note := func(more []string, must bool) {
		for _, name := range more {
			was, ok := required[name]
			required[name] = was || must
			if s.spend(objectWork+len(name)) && !ok {
				names = append(names, name)
			}
		}
	}
	var keySchemas []*value
	declaresKeys, allowsAdditional := false, false
	for _, v := range p {
		note(v.get("properties").keys(), false)
		declaresKeys = declaresKeys || v.origin == nil && (v.get("properties").is(json.Delim('{')) || len(v.get("patternProperties").keys()) > 0)
		allowsAdditional = allowsAdditional || v.get("additionalProperties") != nil && !v.get("additionalProperties").is(nil)
		keySchemas = append(keySchemas, v.get("propertyNames"))
	}
	// Keys that nothing describes come only if the schema asks for them, or describes none.
	open := allowsAdditional || !declaresKeys
	note(s.required(p), true)
	patterns := s.keyPatterns(p)
	var keys []language
	if open || len(patterns) > 0 {
		var listed []string
		keys, listed = s.keys(keySchemas)
		note(listed, false)
	}
	if len(names) > maxThreads {
		s.fail(errTooWide)
	}

	members := &properties{span: p.span("minProperties", "maxProperties")}
	r := s.track(&container{measured{never}, writer.punctuation(), members}, len(names))
	for _, name := range names {
		if s.err != nil {
			return nil
		}
		members.declared = append(members.declared, writer.named(name, s.valueSchemas(p, patterns, name)))
		members.required = append(members.required, required[name])
	}
	members.countRequired()
	members.other = s.otherMembers(p, writer, patterns, keys, names, open)
	if members.other != nil && int(members.least) > len(names)+1 {
		s.ignore(p.firstWith("minProperties"), "minProperties", "it needs two or more keys that the schema does not name")
		members.least = 1
	}
	if max(members.least, members.requiredFrom[0]) > members.most {
		return nil
	}
	return r
}

// keyPatterns returns the parts' patternProperties, or none if they cannot all be enforced.
func (s *schemaCompiler) keyPatterns(p parts) (patterns []keyPattern) {
	for _, v := range p {
		all := v.get("patternProperties")
		for _, source := range all.keys() {
			switch {
			case len(patterns) == maxKeyPatterns:
				s.ignore(v, "patternProperties", fmt.Sprintf("an object may have at most %d patterns", maxKeyPatterns))
				return nil
			case s.pattern(source, surely) == nil:
				s.ignore(v, "patternProperties", whyNoPattern)
				return nil
			}
			patterns = append(patterns, keyPattern{v, all.get(source), source})
		}
	}
	return patterns
}

// keys returns the keys that all the schemas allow: kinds of string, and single ones.
func (s *schemaCompiler) keys(schemas []*value) (languages []language, listed []string) {
	for _, p := range s.combined(schemas) {
		allowed := s.kinds(p) & stringKind
		if values, ok := s.listed(p, allowed); ok {
			listed = append(listed, stringsAmong(values)...)
		} else if allowed != 0 {
			s.noteUnenforcedNegations(p, allowed)
			languages = append(languages, s.language(p))
		}
	}
	return languages, listed
}

// valueSchemas returns the schemas that apply to the value of a named property.
func (s *schemaCompiler) valueSchemas(p parts, patterns []keyPattern, name string) []*value {
	schemas := p.property(name)
	for _, pattern := range patterns {
		if s.matches(pattern.source, name, possibly) {
			schemas = append(schemas, pattern.schema)
		}
	}
	for _, v := range p {
		if s.isAdditional(v, name, surely) {
			schemas = append(schemas, v.get("additionalProperties"))
		}
		if v.get("propertyNames") != nil && !s.passes(v, "propertyNames", objectOf(name, nothing)) {
			schemas = append(schemas, nothing)
		}
	}
	return schemas
}

// otherMembers returns the rule for members whose key is none of names, or nil if there are
// none. Otherwise a declared name could come again, with a value that its schema forbids.
func (s *schemaCompiler) otherMembers(p parts, writer memberWriter, patterns []keyPattern, keys []language, names []string, open bool) rule {
	var members []rule
	for subset := range 1 << len(patterns) {
		// These keys match the patterns in the subset, and no others.
		var schemas []*value
		matched := map[*value]bool{}
		for i, pattern := range patterns {
			if subset>>i&1 != 0 {
				schemas = append(schemas, pattern.schema)
				matched[pattern.holder] = true
			}
		}
		for _, v := range p {
			if !matched[v] {
				schemas = append(schemas, v.get("additionalProperties"))
			}
		}
		if subset == 0 && !open || slices.ContainsFunc(schemas, func(v *value) bool { return v.is(false) }) {
			continue
		}
		a := s.allBut(names)
		for i, pattern := range patterns {
			if subset>>i&1 != 0 {
				a = s.intersect(a, s.pattern(pattern.source, surely))
			} else {
				a = s.intersect(a, s.withoutMatch(pattern.source))
			}
		}
		for _, l := range keys {
			l.automaton = s.intersect(a, l.automaton)
			member, ok := writer.unnamed(l, slices.Clone(schemas))
			switch {
			case !ok && len(patterns) > 0:
				s.ignore(patterns[0].holder, "patternProperties", whyTooLarge)
			case !ok:
				s.ignore(p.firstWith("propertyNames"), "propertyNames", whyTooLarge)
			case member != nil:
				members = append(members, member)
			}
		}
	}
	if len(members) == 0 {
		return nil
	}
	return s.track(&choice{measured{never}, members}, len(members))
}

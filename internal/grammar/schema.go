package grammar

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// parts are schemas whose own keywords must all hold. Their references and
// combinators are already dealt with.
type parts []*value

var onlyNull = &value{id: -1, fields: map[string]*value{"type": {token: "null"}}}

// nested is a rule whose height is found once all the rules of its schema exist.
type nested interface {
	rule
	// measure lowers the height to what the rule's parts allow, and reports a change.
	measure() bool
}

// schemaCompiler turns one document into rules.
type schemaCompiler struct {
	*compiler
	root *value
	// expanded has each schema's alternatives, and open those being worked out.
	expanded map[*value][]parts
	open     map[*value]bool
	// A set of schemas gets its rule before that is filled, which ties up recursion.
	rules    map[string]rule
	unfilled []func()
	nested   []nested
	size     int // of nested, with their parts
}

func (c *compiler) schema(text string) rule {
	root := c.parse(text)
	if _, isBool := scalar[bool](root); !isBool && !root.is(json.Delim('{')) {
		c.fail(errors.New("the schema is neither an object nor a boolean"))
	}
	s := &schemaCompiler{compiler: c, root: root, expanded: map[*value][]parts{}, open: map[*value]bool{}, rules: map[string]rule{}}
	r := s.all([]*value{root})
	for i := 0; i < len(s.unfilled) && c.err == nil; i++ {
		s.unfilled[i]()
	}
	for changed := true; changed && c.spend(s.size); {
		changed = false
		for _, n := range slices.Backward(s.nested) {
			changed = n.measure() || changed
		}
	}
	if !fits(r, 0) {
		c.fail(errUnsatisfiable)
	}
	return r
}

func (s *schemaCompiler) track(n nested, size int) rule {
	s.spend(objectWork + size)
	s.nested, s.size = append(s.nested, n), s.size+1+size
	return n
}

// all returns the values that every one of the schemas allows.
func (s *schemaCompiler) all(schemas []*value) rule {
	schemas = s.distinct(schemas)
	var key []byte
	for _, v := range slices.SortedFunc(slices.Values(schemas), func(a, b *value) int { return cmp.Compare(a.id, b.id) }) {
		key = binary.AppendVarint(key, int64(v.id))
	}
	if r := s.rules[string(key)]; r != nil {
		return r
	}
	r := &choice{measured: measured{never}}
	s.rules[string(key)] = s.track(r, 0)
	s.unfilled = append(s.unfilled, func() {
		alternatives := []parts{nil}
		for _, v := range schemas {
			alternatives = s.both(alternatives, s.alternatives(v))
		}
		for _, p := range alternatives {
			if s.spend(objectWork * (1 + len(p))) {
				r.items = append(r.items, s.values(p)...)
			}
		}
		s.size += len(r.items)
	})
	return r
}

// distinct drops absent and repeated schemas, in place.
func (s *schemaCompiler) distinct(schemas []*value) []*value {
	s.spend(objectWork + 4*len(schemas))
	seen := map[*value]bool{nil: true}
	return slices.DeleteFunc(schemas, func(v *value) bool {
		was := seen[v]
		seen[v] = true
		return was
	})
}

// alternatives multiplies out a schema's references and combinators.
func (s *schemaCompiler) alternatives(v *value) []parts {
	not := v.get("not") // Zod writes an absent value as "not": {}
	if out, ok := s.expanded[v]; ok || v.is(false) || not.is(true) || not.is(json.Delim('{')) && len(not.names) == 0 {
		return out
	}
	if s.open[v] {
		s.fail(errors.New("a $ref leads back to itself with no object or array in between"))
	} else if len(s.open) > maxSchemaDepth {
		s.fail(fmt.Errorf("a chain of references and combinators is over %d long", maxSchemaDepth))
	}
	if !s.spend(objectWork) {
		return nil
	}
	s.open[v] = true
	defer delete(s.open, v)

	out := []parts{{v}}
	if ref, ok := scalar[string](v.get("$ref")); ok {
		target, err := s.root.resolve(ref)
		if err != nil {
			s.fail(err)
			return nil
		}
		out = s.both(out, s.alternatives(target))
	}
	for _, part := range v.get("allOf").list() {
		out = s.both(out, s.alternatives(part))
	}
	for _, keyword := range []string{"anyOf", "oneOf"} {
		if options := v.get(keyword); options.is(json.Delim('[')) {
			var either []parts
			for _, option := range options.items {
				if more := s.alternatives(option); s.spend(4 * len(more)) {
					either = append(either, more...)
				}
			}
			out = s.both(out, either)
		}
	}
	if v.get("nullable").is(true) {
		out = append(out, parts{onlyNull})
	}
	s.expanded[v] = out
	return out
}

func (s *schemaCompiler) both(left, right []parts) (out []parts) {
	if len(left)*len(right) > maxThreads {
		s.fail(errTooWide)
	}
	for _, a := range left {
		for _, b := range right {
			if s.err != nil {
				return nil
			}
			out = append(out, s.distinct(slices.Concat(a, b)))
		}
	}
	return out
}

func (s *schemaCompiler) object(p parts) rule {
	var names []string
	required := map[string]bool{}
	note := func(name string, must bool) {
		was, ok := required[name]
		if required[name] = was || must; !ok {
			names = append(names, name)
		}
		s.spend(objectWork + len(name))
	}
	var others []*value
	listed := false
	for _, v := range p {
		if declared := v.get("properties"); declared.is(json.Delim('{')) {
			listed = true
			for _, name := range declared.names {
				note(name, false)
			}
		}
		if other := v.get("additionalProperties"); other != nil && other.token != nil {
			others = append(others, other)
		}
	}
	for _, v := range p {
		for _, item := range v.get("required").list() {
			if name, ok := scalar[string](item); s.spend(1) && ok {
				note(name, true)
			}
		}
	}
	if len(names) > maxThreads {
		s.fail(errTooWide)
	}

	members := &properties{}
	r := s.track(&container{measured{never}, braces, members}, len(names))
	member := func(key rule, schemas []*value) rule {
		m := &sequence{measured: measured{never}}
		s.track(m, 3)
		m.items = []rule{key, colon, s.all(schemas)}
		return m
	}
	for i, name := range names {
		if s.err != nil {
			return nil
		}
		schemas := make([]*value, len(p))
		for j, v := range p {
			schemas[j] = cmp.Or(v.get("properties").get(name), v.get("additionalProperties"))
		}
		members.declared = append(members.declared, member(literal(spellScalar(name)), schemas))
		if members.required = append(members.required, required[name]); required[name] {
			members.needed = int32(i + 1)
		}
	}
	var patterns *value
	if len(p) == 1 && len(names) == 0 {
		patterns = p[0].get("patternProperties")
	}
	if patterns.is(json.Delim('{')) && len(patterns.names) == 1 {
		if keys := s.pattern(patterns.names[0]); keys != nil {
			key, work := newQuoted(*keys, span{0, unbounded})
			if s.spend(work) && key != nil {
				members.other = member(key, []*value{patterns.get(patterns.names[0])})
			}
			return r
		}
	}
	if (!listed || len(others) > 0) && !slices.ContainsFunc(others, func(v *value) bool { return v.is(false) }) {
		for _, name := range names {
			s.spend(4 * objectWork * len(name))
		}
		if s.err != nil {
			return nil
		}
		// A declared name must not come again, with a value of another kind.
		key, _ := newQuoted(allBut(names), span{0, unbounded})
		members.other = member(key, others)
	}
	return r
}

func (s *schemaCompiler) array(p parts) rule {
	members := &items{span: p.span("minItems", "maxItems")}
	if members.least > members.most {
		return nil
	}
	prefixes, rests, longest := make([][]*value, len(p)), make([]*value, len(p)), 0
	for j, v := range p {
		prefixes[j], rests[j] = v.get("prefixItems").list(), v.get("items")
		if rests[j].is(json.Delim('[')) { // a tuple, as drafts before 2020 write it
			prefixes[j], rests[j] = rests[j].items, v.get("additionalItems")
		}
		longest = max(longest, len(prefixes[j]))
	}
	r := s.track(&container{measured{never}, brackets, members}, longest+1)
	for i := 0; i <= longest && s.err == nil; i++ {
		schemas := slices.Clone(rests)
		for j, prefix := range prefixes {
			if i < len(prefix) {
				schemas[j] = prefix[i]
			}
		}
		members.rules = append(members.rules, s.all(schemas))
	}
	return r
}

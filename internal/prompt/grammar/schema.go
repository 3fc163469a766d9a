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

var onlyNull = &value{id: -1, barred: allKinds &^ nullKind}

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
	// notation is nil if the schema only validates.
	notation *notation

	// These cache what has been worked out for each schema: its alternatives, those of its
	// negation, its constraining keywords, and the values of its enum.
	expanded     map[*value][]parts
	negated      map[*value][]parts
	constraining map[*value][]string
	enums        map[*value]map[string]bool
	// open has the schemas that are being worked out, to catch cycles.
	open map[*value]bool

	// empty is the first schema whose keywords leave no value.
	empty *value
	// depth is the current depth of validation.
	depth int
	// oneOfWork is the work spent on keeping the options of oneOf apart.
	oneOfWork int

	// rules has the rule for each set of schemas. A rule is registered first and filled in
	// later, by its function in unfilled, so that a recursive schema can refer to it.
	rules    map[string]rule
	unfilled []func()
	// nested has the rules whose height is still to be found, and size counts them with their parts.
	nested []nested
	size   int
}

func (c *compiler) schemaCompiler(root *value) *schemaCompiler {
	return &schemaCompiler{
		compiler:     c,
		root:         root,
		expanded:     map[*value][]parts{},
		open:         map[*value]bool{},
		negated:      map[*value][]parts{},
		constraining: map[*value][]string{},
		enums:        map[*value]map[string]bool{},
		rules:        map[string]rule{},
	}
}

// schemaKey is a schema, and how its values are written.
type schemaKey struct {
	text     string
	notation *notation
	// parameters says that the root is an object whose members are written as parameters.
	parameters bool
}

func (c *compiler) schema(key schemaKey) rule {
	if known := c.schemas[key]; known != nil {
		return known
	}
	root := c.parse(key.text)
	if _, isBool := scalar[bool](root); !isBool && !root.is(json.Delim('{')) {
		c.fail(errors.New("the schema is neither an object nor a boolean"))
	}
	s := c.schemaCompiler(root)
	s.notation = key.notation
	var r rule
	if key.parameters {
		r = s.parameters(key.text)
	} else {
		r = s.all([]*value{root})
	}
	for i := 0; i < len(s.unfilled) && c.err == nil; i++ {
		s.unfilled[i]()
	}
	for changed := true; changed && c.spend(s.size); {
		changed = false
		for _, n := range slices.Backward(s.nested) {
			changed = n.measure() || changed
		}
	}
	switch {
	case c.err != nil || fits(r, 0):
	case s.empty != nil:
		c.fail(fmt.Errorf("%w: none fits %q at %.300s", errUnsatisfiable, s.constraints(s.empty), s.empty.location()))
	case key.parameters || key.notation.strings.raw:
		c.fail(fmt.Errorf("%w and can be written in this model's format for calls", errUnsatisfiable))
	default:
		c.fail(errUnsatisfiable)
	}
	c.schemas[key] = r
	return r
}

func (s *schemaCompiler) track(n nested, size int) rule {
	s.spend(objectWork + size)
	s.nested = append(s.nested, n)
	s.size += 1 + size
	return n
}

// all returns the rule for the values that every one of the schemas allows.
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
		for _, p := range s.combined(schemas) {
			if s.err != nil {
				return
			}
			r.items = append(r.items, s.values(p)...)
		}
		if len(r.items) == 0 && s.empty == nil && len(schemas) > 0 && !slices.ContainsFunc(schemas, func(v *value) bool { return v.is(false) }) {
			s.empty = schemas[0]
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

// combined returns alternatives for the values that every one of the schemas allows.
func (s *schemaCompiler) combined(schemas []*value) []parts {
	out := []parts{nil}
	for _, v := range schemas {
		if v != nil {
			out = s.conjoin(out, s.alternatives(v))
		}
	}
	for _, p := range out {
		if s.spend(objectWork * (1 + len(p))) {
			s.noteUnenforced(p, s.kinds(p))
		}
	}
	return out
}

// enter marks a schema as being worked out, and reports whether that may go on.
func (s *schemaCompiler) enter(v *value) bool {
	if s.open[v] {
		s.fail(errors.New("a $ref leads back to itself with no object or array in between"))
	} else if len(s.open) > maxSchemaDepth {
		s.fail(errLongChain)
	}
	if kindOf(v)&(schemaKinds|nullKind) == 0 && s.ignored == nil {
		s.ignored = fmt.Errorf("%.300s is not a schema, which must be an object or a boolean", v.location())
	}
	s.open[v] = true
	return s.spend(objectWork)
}

// target returns what a schema's $ref points to, or nil if it has none.
func (s *schemaCompiler) target(v *value) *value {
	ref, ok := scalar[string](v.get("$ref"))
	if !ok || !s.spend(len(ref)/4) {
		return nil
	}
	// A schema with an $id is a document of its own.
	document := v
	for document.parent != nil {
		if id, _ := scalar[string](document.get("$id")); id != "" && id[0] != '#' {
			break
		}
		document = document.parent
		s.spend(1)
	}
	target, err := document.resolve(ref)
	if err != nil {
		// Bundlers leave an $id on schemas whose references they have rewritten.
		target, err = s.root.resolve(ref)
	}
	if err != nil {
		s.fail(fmt.Errorf("at %.300s, %w", v.location(), err))
	}
	return target
}

// alternatives multiplies out a schema's references and combinators. An absent schema allows any value.
func (s *schemaCompiler) alternatives(v *value) []parts {
	if v == nil {
		return []parts{nil}
	}
	if out, ok := s.expanded[v]; ok || v.is(false) || !s.enter(v) {
		return out
	}
	defer delete(s.open, v)

	out := []parts{{v}}
	if target := s.target(v); target != nil {
		out = s.conjoin(out, s.alternatives(target))
	}
	for _, part := range v.get("allOf").list() {
		out = s.conjoin(out, s.alternatives(part))
	}
	if options := v.get("anyOf"); options.is(json.Delim('[')) {
		var either []parts
		for _, option := range options.items {
			if more := s.alternatives(option); s.spend(4 * len(more)) {
				either = append(either, more...)
			}
		}
		out = s.conjoin(out, either)
	}
	if v.get("oneOf").is(json.Delim('[')) {
		out = s.oneOf(out, v)
	}
	out = s.conditions(out, v)
	if v.get("nullable").is(true) {
		out = append(out, parts{onlyNull})
	}
	s.expanded[v] = slices.Clip(out)
	return s.expanded[v]
}

// conjoin pairs alternatives, and leaves out the pairs that have no type in common.
func (s *schemaCompiler) conjoin(left, right []parts) (out []parts) {
	if len(left)*len(right) > maxThreads {
		s.fail(errTooWide)
	}
	for _, a := range left {
		for _, b := range right {
			if s.err != nil {
				return nil
			}
			if p := s.distinct(slices.Concat(a, b)); s.kinds(p) != 0 {
				out = append(out, p)
			}
		}
	}
	return out
}

// itemSchemas returns the schemas of an array's first items, and that of the rest.
func itemSchemas(v *value) (prefix []*value, rest *value) {
	if items := v.get("items"); items.is(json.Delim('[')) { // a tuple, as drafts before 2020 write it
		return items.items, v.get("additionalItems")
	}
	return v.get("prefixItems").list(), v.get("items")
}

func (s *schemaCompiler) array(p parts) rule {
	members := &items{span: p.span("minItems", "maxItems")}
	if members.least > members.most {
		return nil
	}
	prefixes := make([][]*value, len(p))
	rests := make([]*value, len(p))
	longest := 0
	for j, v := range p {
		prefixes[j], rests[j] = itemSchemas(v)
		longest = max(longest, len(prefixes[j]))
	}
	if i := slices.IndexFunc(p, func(v *value) bool { return v.get("uniqueItems").is(true) }); i >= 0 && members.most > 1 {
		if longest == 0 {
			if r, ok := s.set(rests, members.span); ok {
				return r
			}
		}
		s.ignore(p[i], "uniqueItems", fmt.Sprintf("it needs up to %d items of one schema, which are strings, integers or scalars from an enum", maxSetItems))
	}
	r := s.track(&container{measured{never}, s.notation.array, members}, longest+1)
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

package parse

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// maxSteps bounds all the work on one schema, whose references may branch or loop.
// Past it, arguments have no types.
const maxSteps = 1 << 18

// Signature is what a tool's schema says about the types of its arguments.
type Signature struct {
	root map[string]any
	// declared has the arguments that the root and its alternatives name, and other stands for the rest.
	declared map[string]Parameter
	other    Parameter
	// open says that the schema describes arguments that it does not name.
	open  bool
	steps int
}

// ReadSignature takes any schema. What it cannot follow leaves arguments without types.
func ReadSignature(schema json.RawMessage) *Signature {
	s := &Signature{declared: map[string]Parameter{}}
	_ = json.Unmarshal(schema, &s.root) // without a schema, values are typed by their look
	named := map[string][]any{}
	var others []any
	for _, object := range s.alternatives([]any{s.root}) {
		properties, _ := object["properties"].(map[string]any)
		patterns, _ := object["patternProperties"].(map[string]any)
		if !s.spend(len(properties) + len(patterns)) {
			break
		}
		for name, property := range properties {
			named[name] = append(named[name], property)
		}
		for _, pattern := range slices.Sorted(maps.Keys(patterns)) {
			others = append(others, patterns[pattern])
		}
		if additional, ok := object["additionalProperties"].(map[string]any); ok {
			others = append(others, additional)
		}
	}
	// The order is fixed, so that the limit on work falls on the same arguments in every process.
	for _, name := range slices.Sorted(maps.Keys(named)) {
		s.declared[name] = s.parameter(named[name])
	}
	s.open = len(others) > 0
	s.other = s.parameter(others)
	return s
}

func (s *Signature) spend(steps int) bool {
	s.steps += steps
	return s.steps <= maxSteps
}

// Work counts the steps that reading the schema took.
func (s *Signature) Work() int { return s.steps }

// Names returns the names of the declared arguments, in order.
func (s *Signature) Names() []string { return slices.Sorted(maps.Keys(s.declared)) }

// Other returns what is known of an argument that is not declared.
func (s *Signature) Other() Parameter { return s.other }

// Parameter returns what is known of an argument.
func (s *Signature) Parameter(name string) Parameter {
	if parameter, ok := s.declared[name]; ok {
		return parameter
	}
	return s.other
}

// takes reports whether the tool has such an argument. One that declares none may have any.
func (s *Signature) takes(name string) bool {
	_, declared := s.declared[name]
	return name != "" && (declared || s.open || len(s.declared) == 0)
}

// impliedTypes has the type that a schema without one is meant to have, by its keywords.
var impliedTypes = map[string]string{
	"properties": "object", "additionalProperties": "object", "required": "object", "items": "array", "prefixItems": "array",
	"pattern": "string", "minLength": "string", "maxLength": "string",
}

// parameter describes an argument that may have any of some schemas.
func (s *Signature) parameter(schemas []any) (p Parameter) {
	var implied []string
	nullable := false
	for _, schema := range s.alternatives(schemas) {
		kinds := list(schema["type"])
		values := slices.Clip(list(schema["enum"]))
		if value, ok := schema["const"]; ok {
			values = append(values, value)
		}
		if !s.spend(len(kinds) + len(values)) {
			return Parameter{}
		}
		for _, kind := range kinds {
			if kind, ok := kind.(string); ok {
				p.types = append(p.types, strings.Replace(kind, "integer", "number", 1))
			}
		}
		for _, value := range values {
			p.types = append(p.types, typeOf(value))
			if text, ok := value.(string); ok {
				p.listed = append(p.listed, text)
			}
		}
		for keyword, kind := range impliedTypes {
			if schema[keyword] != nil && len(kinds)+len(values) == 0 {
				implied = append(implied, kind)
			}
		}
		nullable = nullable || schema["nullable"] == true
	}
	p.types = append(p.types, implied...)
	for i, kind := range p.types {
		p.types[i] = cmp.Or(pythonTypes[kind], kind)
	}
	if nullable && len(p.types) > 0 {
		p.types = append(p.types, "null")
	}
	slices.Sort(p.types)
	slices.Sort(p.listed)
	p.types = slices.Compact(p.types)
	return p
}

// alternatives returns schemas, and those that they refer to or are made of.
func (s *Signature) alternatives(queue []any) (found []map[string]any) {
	seen := map[string]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		object, _ := queue[0].(map[string]any)
		found = append(found, object)
		if ref, ok := object["$ref"].(string); ok && !seen[ref] && s.spend(len(ref)) {
			queue = append(queue, s.resolve(ref))
			seen[ref] = true
		}
		for _, keyword := range []string{"anyOf", "oneOf", "allOf"} {
			if parts := list(object[keyword]); s.spend(len(parts)) {
				queue = append(queue, parts...)
			}
		}
	}
	return found
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

func (s *Signature) resolve(ref string) (schema any) {
	path, local := strings.CutPrefix(ref, "#/")
	if !local {
		return nil
	}
	schema = s.root
	for key := range strings.SplitSeq(path, "/") {
		object, _ := schema.(map[string]any)
		schema = object[pointerEscapes.Replace(key)]
	}
	return schema
}

func list(value any) []any {
	if items, ok := value.([]any); ok || value == nil {
		return items
	}
	return []any{value}
}

// typeOf names the type of decoded JSON.
func typeOf(value any) string {
	switch value.(type) {
	case map[string]any:
		return "object"
	case []any:
		return "array"
	case string:
		return "string"
	case bool:
		return "boolean"
	case nil:
		return "null"
	}
	return "number"
}

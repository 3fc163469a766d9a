package parse

import (
	"encoding/json"
	"slices"
	"strings"
)

// maxVisits bounds the work on a schema whose references branch or loop.
const maxVisits = 256

// Signature is the schema of a tool's arguments.
type Signature struct{ root map[string]any }

// ReadSignature takes any JSON.
func ReadSignature(schema json.RawMessage) *Signature {
	s := new(Signature)
	_ = json.Unmarshal(schema, &s.root) // without a schema, values are typed by their look
	return s
}

// Argument returns the JSON types that an argument may have, or none if any will
// do, with integers as numbers. If only some strings are allowed, words has them.
func (s *Signature) Argument(name string) (types, words []string) {
	anyString := false
	for _, object := range s.alternatives(s.root) {
		properties, _ := object["properties"].(map[string]any)
		for _, schema := range s.alternatives(properties[name]) {
			values := slices.Concat(list(schema["enum"]), list(schema["const"]))
			for _, kind := range list(schema["type"]) {
				anyString = anyString || kind == "string" && len(values) == 0
				if kind, ok := kind.(string); ok {
					types = append(types, strings.Replace(kind, "integer", "number", 1))
				}
			}
			for _, value := range values {
				if word, ok := value.(string); ok {
					words = append(words, word)
				}
				text, _ := json.Marshal(value)
				types = append(types, typeOf(string(text)))
			}
		}
	}
	if slices.Sort(types); anyString {
		words = nil
	}
	return slices.Compact(types), words
}

// alternatives returns a schema, and those that it refers to or is made of.
func (s *Signature) alternatives(schema any) (found []map[string]any) {
	for queue := []any{schema}; len(queue) > 0 && len(found) < maxVisits; queue = queue[1:] {
		if object, ok := queue[0].(map[string]any); ok {
			found = append(found, object)
			queue = append(queue, s.resolve(object["$ref"]))
			for _, keyword := range []string{"anyOf", "oneOf", "allOf"} {
				parts := list(object[keyword])
				queue = append(queue, parts[:min(len(parts), maxVisits)]...)
			}
		}
	}
	return found
}

func (s *Signature) resolve(ref any) (schema any) {
	text, _ := ref.(string)
	path, local := strings.CutPrefix(text, "#/")
	if !local {
		return nil
	}
	schema = s.root
	for key := range strings.SplitSeq(path, "/") {
		object, _ := schema.(map[string]any)
		schema = object[key]
	}
	return schema
}

func list(value any) []any {
	if items, ok := value.([]any); ok || value == nil {
		return items
	}
	return []any{value}
}

// typeOf names the type of valid JSON.
func typeOf(text string) string {
	switch text[0] {
	case '{':
		return "object"
	case '[':
		return "array"
	case '"':
		return "string"
	case 't', 'f':
		return "boolean"
	case 'n':
		return "null"
	}
	return "number"
}

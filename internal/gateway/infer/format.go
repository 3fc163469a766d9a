package infer

import (
	"cmp"
	"encoding/json"
)

// Syntax is the language in which a Format is written.
type Syntax int

// The languages of formats.
const (
	JSONSchema Syntax = iota
	// Regex must match the whole text.
	Regex
	// OneOf is a list of texts.
	OneOf
	// EBNF is the dialect of llama.cpp and XGrammar, which starts at the rule root.
	EBNF
	// Lark is the dialect of OpenAI's custom tools, which starts at the rule start.
	Lark
)

// Format limits a text to a set of texts.
type Format struct {
	// Field is the API's name for it, for errors.
	Field  string
	Syntax Syntax
	// Schema is for JSONSchema. Strict refuses one that cannot be enforced in full.
	Schema json.RawMessage
	Strict bool
	// Source is for Regex, EBNF and Lark, and Choices for OneOf. These are always enforced in full.
	Source  string
	Choices []string
}

// NewFormat reads the kinds of format that all the APIs share. Text has none.
func NewFormat(field, kind string, schema json.RawMessage, strict bool) (*Format, error) {
	switch cmp.Or(kind, "text") {
	case "text":
		return nil, nil
	case "json_object":
		return &Format{Field: field, Schema: []byte(`{"type":"object"}`)}, nil
	case "json_schema":
		if absent(schema) {
			return nil, Invalid(field, "of type json_schema needs a schema")
		}
		return &Format{Field: field, Schema: schema, Strict: strict}, checkSchema(field, "has a schema that ", schema, true)
	}
	return nil, Invalid(field, "must have the type text, json_object or json_schema, not %.40q", kind)
}

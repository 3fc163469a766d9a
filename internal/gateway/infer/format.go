package infer

import (
	"cmp"
	"encoding/json"

	"github.com/terrace-kv/terrace/internal/prompt/grammar"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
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

// language takes a format of any syntax but JSONSchema.
func (f *Format) language() *pb.GrammarLanguage {
	switch f.Syntax {
	case OneOf:
		return &pb.GrammarLanguage{Source: &pb.GrammarLanguage_OneOf{OneOf: &pb.GrammarTexts{Texts: f.Choices}}}
	case EBNF:
		return &pb.GrammarLanguage{Source: &pb.GrammarLanguage_Ebnf{Ebnf: f.Source}}
	case Lark:
		return &pb.GrammarLanguage{Source: &pb.GrammarLanguage_Lark{Lark: f.Source}}
	}
	return &pb.GrammarLanguage{Source: &pb.GrammarLanguage_Regex{Regex: f.Source}}
}

// take adds the format to a budget, and returns its grammar. No text of that has one of the barred starts.
func (f *Format) take(budget *grammar.Budget, barredStarts []string) (*pb.Grammar, error) {
	g := grammar.JSON(string(f.Schema)) // which never starts with a tag
	if f.Syntax != JSONSchema {
		language := f.language()
		language.BarredStarts = barredStarts
		g = grammar.Language(language)
	}
	if err := budget.Take(g, f.Strict); err != nil {
		return nil, f.unenforceable(err)
	}
	return g, nil
}

func (f *Format) unenforceable(why error) error {
	return Invalid(f.Field, "cannot be enforced: %v", why)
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

package jsonin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// formatExtras limit the reply's text. Each schema is an object, or a string that holds one.
type formatExtras struct {
	// These are SGLang's.
	Regex      string          `json:"regex"`
	EBNF       string          `json:"ebnf"`
	JSONSchema json.RawMessage `json:"json_schema"`

	// Structured is vLLM's.
	Structured struct {
		JSON       json.RawMessage `json:"json"`
		Regex      string          `json:"regex"`
		Choice     []string        `json:"choice"`
		Grammar    string          `json:"grammar"`
		JSONObject bool            `json:"json_object"`

		NoWhitespace  json.RawMessage `json:"disable_any_whitespace"`
		NoAdditional  json.RawMessage `json:"disable_additional_properties"`
		Whitespace    json.RawMessage `json:"whitespace_pattern"`
		StructuralTag json.RawMessage `json:"structural_tag"`
	} `json:"structured_outputs"`

	// These are vLLM's older names.
	GuidedJSON       json.RawMessage `json:"guided_json"`
	GuidedRegex      string          `json:"guided_regex"`
	GuidedChoice     []string        `json:"guided_choice"`
	GuidedGrammar    string          `json:"guided_grammar"`
	GuidedWhitespace json.RawMessage `json:"guided_whitespace_pattern"`
	StructuralTag    json.RawMessage `json:"structural_tag"`
}

// refuseStructuredOptions refuses the parts of structured_outputs that only vLLM has.
func (e *formatExtras) refuseStructuredOptions() error {
	return cmp.Or(
		Refuse("structured_outputs.disable_any_whitespace", e.Structured.NoWhitespace, "", "false"),
		Refuse("structured_outputs.disable_additional_properties", e.Structured.NoAdditional, "", "false"),
		Refuse("structured_outputs.whitespace_pattern", e.Structured.Whitespace, ""),
		Refuse("structured_outputs.structural_tag", e.Structured.StructuralTag, ""),
	)
}

func (e *formatExtras) applyFormat(req *infer.Request, caller infer.Caller) error {
	errOptions := e.refuseStructuredOptions()
	if errOptions != nil && caller.Model.External { // vLLM gets the whole field from req.Extra
		errOptions = nil
		e.Structured = formatExtras{}.Structured
	} else {
		delete(req.Extra, "structured_outputs")
	}
	if err := cmp.Or(
		errOptions,
		Refuse("guided_whitespace_pattern", e.GuidedWhitespace, ""),
		Refuse("structural_tag", e.StructuralTag, ""),
	); err != nil {
		return err
	}
	formats, err := e.formats()
	if err != nil {
		return err
	}
	for _, format := range formats {
		// Clients send json_object beside a schema, which says more.
		if req.Format != nil && (format.Syntax != infer.JSONSchema || !isAnyObject(req.Format)) {
			return infer.Invalid(format.Field, "cannot be used together with %s", req.Format.Field)
		}
		// An external engine enforces more keywords than the gateway can check.
		format.Strict = format.Strict && !caller.Model.External
		req.Format = format
	}
	return nil
}

func isAnyObject(format *infer.Format) bool {
	anyObject, _ := infer.NewFormat("", "json_object", nil, false)
	return bytes.Equal(format.Schema, anyObject.Schema)
}

// formats returns one for each field that is given.
func (e *formatExtras) formats() ([]*infer.Format, error) {
	var anyObject *infer.Format
	if e.Structured.JSONObject {
		anyObject, _ = infer.NewFormat("structured_outputs.json_object", "json_object", nil, false)
	}
	sglangJSON, errSGLang := schemaFormat("json_schema", e.JSONSchema)
	vllmJSON, errVLLM := schemaFormat("structured_outputs.json", e.Structured.JSON)
	guidedJSON, errGuided := schemaFormat("guided_json", e.GuidedJSON)
	choice, errChoice := choiceFormat("structured_outputs.choice", e.Structured.Choice)
	guidedChoice, errGuidedChoice := choiceFormat("guided_choice", e.GuidedChoice)
	formats := []*infer.Format{
		anyObject, sglangJSON, vllmJSON, guidedJSON, choice, guidedChoice,
		sourceFormat("regex", infer.Regex, e.Regex),
		sourceFormat("structured_outputs.regex", infer.Regex, e.Structured.Regex),
		sourceFormat("guided_regex", infer.Regex, e.GuidedRegex),
		sourceFormat("ebnf", infer.EBNF, e.EBNF),
		sourceFormat("structured_outputs.grammar", grammarSyntax(e.Structured.Grammar), e.Structured.Grammar),
		sourceFormat("guided_grammar", grammarSyntax(e.GuidedGrammar), e.GuidedGrammar),
	}
	formats = slices.DeleteFunc(formats, func(format *infer.Format) bool { return format == nil })
	return formats, cmp.Or(errSGLang, errVLLM, errGuided, errChoice, errGuidedChoice)
}

// schemaFormat is strict, since these fields promise a reply that fits the schema.
func schemaFormat(field string, schema json.RawMessage) (*infer.Format, error) {
	if Absent(schema) {
		return nil, nil
	}
	var text string
	if json.Unmarshal(schema, &text) == nil {
		schema = bytes.TrimSpace([]byte(text))
		if err := Decode(schema, new(struct{})); err != nil {
			return nil, infer.Invalid(field, "does not hold a schema: %v", err)
		}
	}
	return infer.NewFormat(field, "json_schema", schema, true)
}

func choiceFormat(field string, choices []string) (*infer.Format, error) {
	if choices == nil {
		return nil, nil
	}
	if len(choices) == 0 {
		return nil, infer.Invalid(field, "must hold at least one text")
	}
	return &infer.Format{Field: field, Syntax: infer.OneOf, Choices: choices}, nil
}

func sourceFormat(field string, syntax infer.Syntax, source string) *infer.Format {
	if source == "" {
		return nil
	}
	return &infer.Format{Field: field, Syntax: syntax, Source: source}
}

// ebnfRule matches a line that begins a rule in EBNF. Lark's rules have a single colon.
var ebnfRule = regexp.MustCompile(`(?m)^\s*[\w-]+\s*::=`)

// grammarSyntax tells the two dialects that vLLM takes in one field.
func grammarSyntax(source string) infer.Syntax {
	if ebnfRule.MatchString(source) {
		return infer.EBNF
	}
	return infer.Lark
}
